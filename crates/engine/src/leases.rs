//! Turns what the store granted into leases, the first time and on a replay.

use fencepost_store::{Granted, Tx};
use fencepost_wire::{Attempt, AttemptId, Lease, Result};
use serde::{Deserialize, Serialize};

use crate::{Caller, Engine, attempts, tasks};

/// Enough to give the same lease again. It names the generation, so a replay never yields a later one's fence.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct LeaseMemo {
    pub attempt: AttemptId,
    pub generation: u32,
}

impl LeaseMemo {
    pub fn of(attempt: &Attempt) -> Self {
        Self { attempt: attempt.id, generation: attempt.generation }
    }
}

impl Engine {
    pub(crate) fn lease(
        &self,
        Granted { task, attempt, lease_seconds, agent_instruction, approvals }: Granted,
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

    /// The attempt is as it stands now, so a worker can see if it has ended since.
    pub(crate) async fn read_lease(&self, tx: &mut Tx, caller: &Caller, memo: LeaseMemo) -> Result<Lease> {
        let attempt = tx.attempt(memo.attempt, caller.reach()).await?.ok_or_else(attempts::missing)?;
        let (lease_seconds, mut agent_instruction) = tx.lease_terms(attempt.id).await?;
        let task = tasks::read(tx, caller, attempt.task_id).await?;
        let approvals = tx.review_notes(task.id).await?.covers;
        // The agent's may have changed since the attempt began.
        if let Some(id) = task.approval_id.filter(|_| !approvals.is_empty()) {
            agent_instruction = crate::approvals::approved_instruction(tx, id).await?;
        }
        let attempt = Attempt { generation: memo.generation, ..attempt };
        Ok(self.lease(Granted { task, attempt, lease_seconds, agent_instruction, approvals }))
    }
}
