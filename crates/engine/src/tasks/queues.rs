//! Each agent's backlog, and whether a worker comes for it.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fencepost_store::{self as store, Tx};
use fencepost_wire::{Agent, Error, Name, Page, Queue, QueueQuery, Result, TenantId};

use crate::access::permission::{Can, ReadTasks};
use crate::infra::Infra;
use crate::infra::background::{BackgroundTask, Pass};
use crate::infra::database::Database;
use crate::infra::paging::Paging;
use crate::infra::support::lock;

/// Shows each agent's backlog, and when a worker last asked for it.
pub struct Queues {
    db: Database,
    workers_seen: Mutex<HashSet<(TenantId, Name)>>,
}

impl Queues {
    pub(crate) fn new(infra: &Infra) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            workers_seen: Mutex::default(),
        })
    }

    pub async fn get(&self, caller: &Can<ReadTasks>, name: &Name) -> Result<Queue> {
        caller.check_agent_scope(name)?;
        self.record_workers().await?;
        let mut tx = self.db.begin(caller.tenant()).await?;
        let agent = store::catalog::find_agent(&mut tx, name)
            .await?
            .ok_or_else(|| Error::not_found("agent"))?;
        describe(&mut tx, agent).await
    }

    pub async fn list(&self, caller: &Can<ReadTasks>, query: &QueueQuery) -> Result<Page<Queue>> {
        let paging = Paging::new(query.limit, query.cursor.as_deref())?;
        self.record_workers().await?;
        let mut tx = self.db.begin(caller.tenant()).await?;
        let after = paging.after.as_ref();
        let agents = match (caller.agent_scope(), query.ready) {
            (Some(own), _) => Vec::from_iter(store::catalog::find_agent(&mut tx, own).await?),
            (None, None) => store::catalog::list_agents(&mut tx, after, paging.fetch()).await?,
            (None, Some(ready)) => {
                store::catalog::list_agents_by_readiness(&mut tx, ready, after, paging.fetch())
                    .await?
            }
        };
        let page = paging.page(agents, |agent| agent.name.clone());
        let mut items = Vec::new();
        for agent in page.items {
            items.push(describe(&mut tx, agent).await?);
        }
        items.retain(|queue| {
            query
                .ready
                .is_none_or(|ready| ready == (queue.backlog.ready > 0))
        });
        Ok(Page {
            items,
            next_cursor: page.next_cursor,
        })
    }

    /// Notes that a worker asked for the agent's tasks. The note is kept in memory, so that no
    /// claim pays for a write.
    pub(crate) fn saw_worker(&self, tenant: TenantId, agent: &Name) {
        lock(&self.workers_seen).insert((tenant, agent.clone()));
    }

    pub(crate) async fn record_workers(&self) -> Result<()> {
        let seen = Vec::from_iter(std::mem::take(&mut *lock(&self.workers_seen)));
        if seen.is_empty() {
            return Ok(());
        }
        let mut tx = self.db.begin_across_tenants().await?;
        store::tasks::record_workers_seen(&mut tx, &seen).await?;
        Ok(tx.commit().await?)
    }
}

async fn describe(tx: &mut Tx, Agent { name, paused, .. }: Agent) -> Result<Queue> {
    Ok(Queue {
        backlog: store::usage::backlog(tx, Some(&name)).await?,
        worker_seen_at: store::tasks::worker_seen_at(tx, &name).await?,
        blocked_by: store::tasks::agent_blocked_by(tx, &name).await?,
        agent: name,
        paused,
    })
}

impl BackgroundTask for Queues {
    const NAME: &str = "workers_seen";
    const PERIOD: Duration = Duration::from_secs(5);

    async fn run_once(self: &Arc<Self>) -> Result<Pass> {
        self.record_workers().await?;
        Ok(Pass::CaughtUp)
    }
}
