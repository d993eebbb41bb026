//! Reading approvals.

use std::sync::Arc;

use fencepost_store::approvals::ApprovalFilter;
use fencepost_store::{self as store, Detail, Position, Tx};
use fencepost_wire::{
    Approval, ApprovalId, ApprovalPolicy, ApprovalQuery, ApprovalState, Error, Name, Page, Result,
    Scope, WaitQuery,
};

use super::due_reviews::Reviews;
use crate::access::caller::Caller;
use crate::access::permission::{Can, ReadOwnWork, ReadTasks};
use crate::events::watcher::Watcher;
use crate::infra::Infra;
use crate::infra::database::Database;
use crate::infra::paging::{self, Paging};

pub(crate) fn approval_not_found() -> Error {
    Error::not_found("approval")
}

pub(crate) async fn read_approval(
    tx: &mut Tx,
    caller: &Caller,
    id: ApprovalId,
    detail: Detail,
) -> Result<Approval> {
    store::approvals::find(tx, id, caller.agent_scope(), detail)
        .await?
        .ok_or_else(approval_not_found)
}

/// Reads the agent's current approval policy, so that removing an approver takes effect at once.
pub(crate) async fn agent_policy(tx: &mut Tx, agent: Option<&Name>) -> Result<ApprovalPolicy> {
    let Some(name) = agent else {
        return Ok(ApprovalPolicy::default());
    };
    Ok(store::catalog::find_agent(tx, name)
        .await?
        .map(|agent| agent.approval)
        .unwrap_or_default())
}

/// Gives each pending approval its `deadline`.
async fn add_deadlines(tx: &mut Tx, approvals: &mut [Approval]) -> Result<()> {
    let mut pending = Vec::from_iter(
        approvals
            .iter_mut()
            .filter(|approval| approval.state == ApprovalState::Pending),
    );
    if pending.is_empty() {
        return Ok(());
    }
    let ids = Vec::from_iter(pending.iter().map(|approval| approval.id));
    let timeouts = store::approvals::timeouts(tx, &ids).await?;
    for approval in &mut pending {
        let timeout = timeouts.get(&approval.id).unwrap_or(&approval.expires_at);
        approval.deadline = Some(approval.expires_at.min(*timeout));
    }
    Ok(())
}

/// Reads approvals. `decisions` decides them.
pub struct Approvals {
    db: Database,
    watcher: Arc<Watcher>,
    reviews: Arc<Reviews>,
}

impl Approvals {
    pub(crate) fn new(infra: &Infra, watcher: &Arc<Watcher>, reviews: &Arc<Reviews>) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            watcher: watcher.clone(),
            reviews: reviews.clone(),
        })
    }

    /// With `tasks:work` alone, a caller reads the questions that it asked.
    pub async fn get(
        &self,
        caller: &Can<ReadOwnWork>,
        id: ApprovalId,
        query: &WaitQuery,
    ) -> Result<Approval> {
        let wait = paging::wait(query.wait_seconds)?;
        self.reviews.catch_up(caller).await;
        let mut tx = self.db.read(caller.tenant()).await?;
        let mut found = read_approval(&mut tx, caller, id, Detail::Full).await?;
        add_deadlines(&mut tx, std::slice::from_mut(&mut found)).await?;
        drop(tx);
        if !caller.has(Scope::TasksRead)
            && (found.attempt_id.is_none() || found.requested_by != *caller.actor())
        {
            return Err(approval_not_found());
        }
        if wait.is_zero() {
            return Ok(found);
        }
        let tenant = caller.tenant();
        let reread = || async move {
            store::approvals::find(&mut self.db.read(tenant).await?, id, None, Detail::Summary)
                .await
        };
        Ok(
            match self
                .watcher
                .watch(tenant, Some(caller), wait, reread, |now| {
                    now.state != ApprovalState::Pending
                })
                .await
            {
                Some(later) => Approval {
                    content: found.content,
                    report: found.report,
                    deadline: found
                        .deadline
                        .filter(|_| later.state == ApprovalState::Pending),
                    ..later
                },
                None => found,
            },
        )
    }

    pub async fn list(
        &self,
        caller: &Can<ReadTasks>,
        query: &ApprovalQuery,
    ) -> Result<Page<Approval>> {
        let paging = Paging::new(query.limit, query.cursor.as_deref())?;
        self.reviews.catch_up(caller).await;
        let states = if query.state.is_some() {
            query.state.as_slice()
        } else {
            ApprovalState::ALL
        };
        let filter = ApprovalFilter {
            states,
            task: query.task_id,
            run: query.run_id,
            agent_scope: caller.agent_scope(),
        };
        let mut tx = self.db.read(caller.tenant()).await?;
        let before = paging.after.unwrap_or_default();
        let mut found = store::approvals::list_within(
            &mut tx,
            &filter,
            before,
            paging.fetch(),
            fencepost_wire::limits::PAGE_BYTES,
        )
        .await?;
        add_deadlines(&mut tx, &mut found.items).await?;
        Ok(paging.page_of_rows(found, |approval| Position {
            at: approval.created_at,
            id: approval.id.0,
        }))
    }
}
