//! Deciding an approval, which lets its task or its run go on.

use std::sync::Arc;

use fencepost_domain::approvals::approval::{self, Decider};
use fencepost_store::Detail;
use fencepost_store::events::Author;
use fencepost_wire::{Approval, ApprovalId, ApprovalPolicy, Decide, Result, Scope};

use crate::access::caller::Caller;
use crate::access::idempotency::{IdempotencyKey, Replayable};
use crate::access::permission::{Can, DecideApprovals};
use crate::approvals::reading::{agent_policy, read_approval};
use crate::approvals::{ledger, reviews};
use crate::infra::Infra;
use crate::infra::database::{Database, UnitOfWork};
use crate::tasks::edit::TaskEdit;
use crate::workflows::executor::Executor;
use crate::workflows::session::RunSession;

/// Records people's decisions on approvals.
pub struct Decisions {
    pub(super) db: Database,
    pub(super) executor: Arc<Executor>,
}

impl Decisions {
    pub(crate) fn new(infra: &Infra, executor: &Arc<Executor>) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            executor: executor.clone(),
        })
    }

    /// Takes the lock of the approval's task or run, so that racing decisions have one outcome.
    pub async fn decide(
        &self,
        caller: &Can<DecideApprovals>,
        id: ApprovalId,
        request: Decide,
        key: IdempotencyKey,
    ) -> Result<Replayable<Approval>> {
        let key = key.bind(caller, "decide", &(id, &request));
        let mut tx = self.db.begin(caller.tenant()).await?;
        if tx.replay::<()>(key).await?.is_some() {
            let mut session = self.executor.session(&mut tx);
            return Ok(Replayable::replay(
                lock_and_read(&mut session, caller, id).await?,
            ));
        }
        self.record(tx, caller, id, request).await
    }

    pub(crate) async fn record(
        &self,
        mut tx: UnitOfWork,
        caller: &Caller,
        id: ApprovalId,
        request: Decide,
    ) -> Result<Replayable<Approval>> {
        let mut session = self.executor.session(&mut tx);
        let approval = lock_and_read(&mut session, caller, id).await?;
        let policy = policy_of(&mut session, &approval).await?;
        let decider = decider(caller);
        let Some(state) = approval::decide(&approval, &policy, &decider, &request)? else {
            return Ok(Replayable::replay(approval));
        };
        let decided_by = Some(caller.actor().clone());
        let decided_at = Some(session.tx.now().await?);
        let decided = Approval {
            state,
            decided_by,
            decided_at,
            note: request.note,
            answer: request.answer,
            ..approval
        };
        ledger::record(session.tx, &decided, caller.author()).await?;
        catch_up(&mut session, caller, &decided, Some(caller.author())).await?;
        session.finish().await?;
        tx.wake_workers(decided.agent.as_ref());
        tx.commit_with_outcome(&()).await?;
        Ok(Replayable::fresh(decided))
    }
}

pub(super) async fn policy_of(
    session: &mut RunSession<'_>,
    approval: &Approval,
) -> Result<ApprovalPolicy> {
    match approval.run_id.zip(approval.step.as_ref()) {
        Some((run, step)) => session.policy_of(run, step).await,
        None => agent_policy(session.tx, approval.agent.as_ref()).await,
    }
}

pub(super) fn decider(caller: &Caller) -> Decider<'_> {
    Decider {
        actor: caller.actor(),
        minters: caller.minters(),
    }
}

/// Locks what waits for the approval, and brings that up to date.
async fn catch_up(
    session: &mut RunSession<'_>,
    caller: &Caller,
    approval: &Approval,
    decider: Option<&Author>,
) -> Result<()> {
    if let Some(task) = approval.task_id {
        TaskEdit::lock(session.tx, caller, task).await?;
        reviews::review(session.tx, task, decider).await?;
    }
    match approval.run_id {
        Some(run) => session.advance(run).await,
        None => Ok(()),
    }
}

async fn lock_and_read(
    session: &mut RunSession<'_>,
    caller: &Caller,
    id: ApprovalId,
) -> Result<Approval> {
    let asked = read_approval(session.tx, caller, id, Detail::Summary).await?;
    catch_up(session, caller, &asked, None).await?;
    let detail = if caller.has(Scope::TasksRead) {
        Detail::Full
    } else {
        Detail::Summary
    };
    read_approval(session.tx, caller, id, detail).await
}
