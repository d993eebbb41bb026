//! Values that a worker saves under its fence, and that the task's later attempts read.

use std::sync::Arc;

use fencepost_domain::events::EventType;
use fencepost_domain::infra::check;
use fencepost_store as store;
use fencepost_store::events::EventSubject;
use fencepost_wire::{
    AttemptId, Checkpoints, Error, Result, SaveCheckpoint, SavedCheckpoint, limits,
};
use serde_json::json;

use super::fences::Fences;
use crate::access::idempotency::{IdempotencyKey, Replayable};
use crate::access::permission::{Can, ReadOwnWork, Work};
use crate::access::visibility::{read_attempt, read_own_task};
use crate::infra::Infra;
use crate::infra::database::Database;

/// Keeps tasks' checkpoints.
pub struct Checkpointing {
    db: Database,
    fences: Arc<Fences>,
}

impl Checkpointing {
    pub(crate) fn new(infra: &Infra, fences: &Arc<Fences>) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            fences: fences.clone(),
        })
    }

    pub async fn save(
        &self,
        caller: &Can<Work>,
        id: AttemptId,
        request: SaveCheckpoint,
        key: IdempotencyKey,
    ) -> Result<Replayable<SavedCheckpoint>> {
        check::line("name", &request.name, limits::KEY_CHARS)?;
        check::json("value", Some(&request.value), limits::PAYLOAD_BYTES)?;
        let key = key.bind(caller, "save_checkpoint", &(id, &request));
        let mut tx = self.db.begin(caller.tenant()).await?;
        if let Some(saved) = tx.replay(key).await? {
            return Ok(Replayable::replay(saved));
        }
        let attempt = self
            .fences
            .lock_attempt(&mut tx, caller, id, &request.fence)
            .await?;
        let bytes = request.value.as_str().len();
        let sizes = store::leases::checkpoint_sizes(&mut tx, &attempt, &request.name).await?;
        check::count(
            "the task's checkpoints",
            sizes.others + 1,
            limits::CHECKPOINTS,
        )?;
        if sizes.others_bytes + bytes > limits::CHECKPOINTS_BYTES {
            return Err(Error::too_large(
                "the task's checkpoints",
                limits::CHECKPOINTS_BYTES,
            ));
        }
        let saved =
            store::leases::save_checkpoint(&mut tx, &attempt, &request.name, &request.value)
                .await?;
        let subject = EventSubject::Task {
            id: attempt.task_id,
            agent: Some(&attempt.agent),
            attempt: Some(id),
        };
        // A tenant's storage is summed from its events, so a value that replaces another counts
        // only for what it adds.
        let data = json!({"bytes": bytes.saturating_sub(sizes.replaced_bytes)});
        tx.emit(
            EventType::AttemptCheckpointed,
            subject,
            caller.author(),
            data,
        )
        .await?;
        tx.commit_with_outcome(&saved).await?;
        Ok(Replayable::fresh(saved))
    }

    pub async fn list(&self, caller: &Can<ReadOwnWork>, id: AttemptId) -> Result<Checkpoints> {
        let mut tx = self.db.begin(caller.tenant()).await?;
        let attempt = read_attempt(&mut tx, caller, id).await?;
        read_own_task(&mut tx, caller, attempt.task_id).await?;
        Ok(Checkpoints {
            items: store::leases::list_checkpoints(&mut tx, &attempt).await?,
        })
    }
}
