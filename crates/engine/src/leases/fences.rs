//! Fences: putting one in each lease, and checking the one that a worker sends.

use std::sync::Arc;

use fencepost_store::leases::{FencedAttempt, GrantedLease, LeaseTerms};
use fencepost_store::{self as store, Tx};
use fencepost_wire::{Attempt, AttemptId, Lease, Result, TaskState, Usage};
use serde::{Deserialize, Serialize};

use crate::access::caller::Caller;
use crate::access::keys::Keys;
use crate::access::visibility::{read_attempt, read_task};
use crate::approvals::reviews;
use crate::infra::database::UnitOfWork;
use crate::tasks::edit::TaskEdit;

/// What a replay needs to give the same lease again. It names the generation, so a replay never
/// yields a later generation's fence.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct SavedLease {
    pub attempt: AttemptId,
    pub generation: u32,
}

impl SavedLease {
    pub fn of(attempt: &Attempt) -> Self {
        Self {
            attempt: attempt.id,
            generation: attempt.generation,
        }
    }
}

/// Mints and checks fences.
pub struct Fences {
    keys: Arc<Keys>,
}

impl Fences {
    pub(crate) fn new(keys: &Arc<Keys>) -> Arc<Self> {
        Arc::new(Self { keys: keys.clone() })
    }

    pub(crate) fn lease(
        &self,
        GrantedLease {
            task,
            attempt,
            lease_seconds,
            agent_instruction,
            approvals,
        }: GrantedLease,
    ) -> Lease {
        Lease {
            fence: self.keys.fence.mint(attempt.id, attempt.generation),
            attempt_ref: None,
            message: None,
            task,
            attempt,
            lease_seconds,
            agent_instruction,
            approvals,
        }
    }

    /// Rebuilds a saved lease. The attempt is read afresh, so a worker can see if it has ended
    /// since.
    pub(crate) async fn read_lease(
        &self,
        tx: &mut Tx,
        caller: &Caller,
        saved: SavedLease,
    ) -> Result<Lease> {
        let attempt = read_attempt(tx, caller, saved.attempt).await?;
        let LeaseTerms {
            lease_seconds,
            mut agent_instruction,
        } = store::leases::lease_terms(tx, attempt.id).await?;
        let task = read_task(tx, caller, attempt.task_id).await?;
        let approvals = store::approvals::review_notes(tx, task.id).await?.covers;
        // The agent's instruction may have changed since the attempt began.
        if let Some(id) = task.approval_id.filter(|_| !approvals.is_empty()) {
            agent_instruction = reviews::approved_instruction(tx, id).await?;
        }
        let attempt = Attempt {
            generation: saved.generation,
            ..attempt
        };
        Ok(self.lease(GrantedLease {
            task,
            attempt,
            lease_seconds,
            agent_instruction,
            approvals,
        }))
    }

    /// Locks the task of an attempt whose fence holds.
    pub(crate) async fn lock_attempt(
        &self,
        tx: &mut Tx,
        caller: &Caller,
        id: AttemptId,
        fence: &str,
    ) -> Result<Attempt> {
        let fenced = self.fenced(caller, id, fence, Usage::default());
        store::leases::lock_fenced(tx, &fenced).await?
    }

    /// Locks the attempt's task for adding a log entry or an artifact. With `late`, it also accepts
    /// an ended attempt whose task is `uncertain` because the outcome is missing.
    pub(crate) async fn lock_for_evidence(
        &self,
        tx: &mut UnitOfWork,
        caller: &Caller,
        id: AttemptId,
        fence: &str,
        late: bool,
    ) -> Result<Attempt> {
        if late {
            let attempt = read_attempt(tx, caller, id).await?;
            // Locking the task applies `on_expiry`, even if the lease has only just run out.
            let open = TaskEdit::lock(tx, caller, attempt.task_id).await?;
            let generation = self.keys.fence.generation(id, fence);
            if let Some(last) = &open.task().latest_attempt
                && open.task().state == TaskState::Uncertain
                && last.id == id
                && Some(last.generation) == generation
            {
                return Ok(last.clone());
            }
        }
        self.lock_attempt(tx, caller, id, fence).await
    }

    pub(super) fn fenced(
        &self,
        caller: &Caller,
        attempt: AttemptId,
        fence: &str,
        usage: Usage,
    ) -> FencedAttempt {
        let generation = self.keys.fence.generation(attempt, fence);
        FencedAttempt {
            tenant: caller.tenant(),
            agent_scope: caller.agent_scope().cloned(),
            attempt,
            generation,
            usage,
        }
    }
}
