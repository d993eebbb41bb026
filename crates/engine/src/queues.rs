//! Each agent's backlog, and whether a worker comes for it.

use std::collections::HashSet;
use std::sync::Mutex;

use fencepost_store::Tx;
use fencepost_wire::{Agent, Error, Name, Page, PageQuery, Queue, Result, TenantId};

use crate::paging::Paging;
use crate::permission::ReadTasks;
use crate::wakeups::lock;
use crate::{Can, Engine};

/// The agents whose work was asked for since the last write, so that no claim pays for one.
#[derive(Default)]
pub(crate) struct WorkersSeen(Mutex<HashSet<(TenantId, Name)>>);

impl WorkersSeen {
    pub fn add(&self, tenant: TenantId, agent: &Name) {
        lock(&self.0).insert((tenant, agent.clone()));
    }
}

impl Engine {
    pub async fn queue(&self, caller: &Can<ReadTasks>, name: &Name) -> Result<Queue> {
        caller.check_reach(name)?;
        self.note_workers().await?;
        let mut tx = self.begin(caller).await?;
        let agent = tx.agent(name).await?.ok_or_else(|| Error::not_found("agent"))?;
        describe(&mut tx, agent).await
    }

    pub async fn list_queues(&self, caller: &Can<ReadTasks>, query: &PageQuery) -> Result<Page<Queue>> {
        let paging = Paging::of(query)?;
        self.note_workers().await?;
        let mut tx = self.begin(caller).await?;
        let agents = match caller.reach() {
            Some(own) => Vec::from_iter(tx.agent(own).await?),
            None => tx.list_agents(paging.after.as_ref(), paging.fetch()).await?,
        };
        let (page, mut items) = (paging.page(agents, |agent| agent.name.clone()), Vec::new());
        for agent in page.items {
            items.push(describe(&mut tx, agent).await?);
        }
        Ok(Page { items, next_cursor: page.next_cursor })
    }

    pub(crate) async fn note_workers(&self) -> Result<()> {
        let seen = Vec::from_iter(std::mem::take(&mut *lock(&self.workers_seen.0)));
        if seen.is_empty() {
            return Ok(());
        }
        let mut tx = self.store.begin_across_tenants().await?;
        tx.note_workers(&seen).await?;
        Ok(tx.commit().await?)
    }
}

async fn describe(tx: &mut Tx, Agent { name, paused, .. }: Agent) -> Result<Queue> {
    Ok(Queue {
        backlog: tx.backlog(Some(&name)).await?,
        worker_seen_at: tx.worker_seen_at(&name).await?,
        agent: name,
        paused,
    })
}
