//! A worker says which commit it is about to push, so that a hook can tell that push from a
//! person's.

use std::sync::Arc;

use fencepost_domain::infra::check;
use fencepost_domain::tasks::task;
use fencepost_store::{self as store, Detail};
use fencepost_wire::{AnnouncePush, AnnouncedPush, AttemptId, Result};

use super::fences::Fences;
use crate::access::idempotency::{IdempotencyKey, Replayable};
use crate::access::permission::{Can, Work};
use crate::access::visibility::read_attempt;
use crate::infra::Infra;
use crate::infra::database::Database;

/// Records the commits that workers push.
pub struct Pushes {
    db: Database,
    fences: Arc<Fences>,
}

impl Pushes {
    pub(crate) fn new(infra: &Infra, fences: &Arc<Fences>) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            fences: fences.clone(),
        })
    }

    pub async fn announce(
        &self,
        caller: &Can<Work>,
        id: AttemptId,
        request: AnnouncePush,
        key: IdempotencyKey,
    ) -> Result<Replayable<AnnouncedPush>> {
        task::check_commit("commit", &request.commit)?;
        let key = key.bind(caller, "announce_push", &(id, &request));
        let mut tx = self.db.begin(caller.tenant()).await?;
        if let Some(announced) = tx.replay(key).await? {
            return Ok(Replayable::replay(announced));
        }
        let task_id = read_attempt(&mut tx, caller, id).await?.task_id;
        // The delivery is unlinked from its pull request, so that the push does not cancel the work
        // before it reports. The delivery's lock goes before the task's, as in a cancellation.
        if let Some(delivery) = store::tasks::find(&mut tx, task_id, None, Detail::Summary)
            .await?
            .and_then(|task| task.source?.delivery_id)
        {
            store::hooks::link_delivery(&mut tx, delivery, None).await?;
        }
        self.fences
            .lock_attempt(&mut tx, caller, id, &request.fence)
            .await?;
        let announced = AnnouncedPush {
            task_id,
            commit: request.commit.to_ascii_lowercase(),
        };
        let earlier = store::hooks::add_push(&mut tx, task_id, &announced.commit).await?;
        check::count(
            "the pushes of one task",
            earlier as usize + 1,
            PUSHES_OF_A_TASK,
        )?;
        tx.commit_with_outcome(&announced).await?;
        Ok(Replayable::fresh(announced))
    }
}

const PUSHES_OF_A_TASK: usize = 1_000;
