//! Grants the leases that a worker asks for by id. A claim, by contrast, takes whatever is next.

use fencepost_domain::access::scopes;
use fencepost_domain::events::EventType;
use fencepost_store as store;
use fencepost_store::events::EventSubject;
use fencepost_store::infra::idempotency::BoundKey;
use fencepost_store::leases::{FencedAttempt, NewHeartbeat, Renewal};
use fencepost_wire::{Attempt, AttemptId, Code, Error, Lease, Result, Scope, StaleReason, TaskId};
use serde_json::json;

use super::claims::Claims;
use super::fences::SavedLease;
use crate::access::caller::Caller;
use crate::access::idempotency::{IdempotencyKey, Replayable};
use crate::access::permission::{Can, Work};
use crate::access::visibility::read_attempt;
use crate::infra::batcher::only;
use crate::infra::database::UnitOfWork;
use crate::tasks::edit::TaskEdit;

impl Claims {
    /// Starts exactly this task. That skips what is left of a backoff, and nothing else that holds
    /// a task back.
    pub async fn start_task(
        &self,
        caller: &Can<Work>,
        id: TaskId,
        key: IdempotencyKey,
    ) -> Result<Replayable<Lease>> {
        self.grant(
            caller,
            key.bind(caller, "start_task", &id),
            Wanted::Task(id),
        )
        .await
    }

    pub async fn take_over(
        &self,
        caller: &Can<Work>,
        id: AttemptId,
        key: IdempotencyKey,
    ) -> Result<Replayable<Lease>> {
        self.grant(
            caller,
            key.bind(caller, "take_over", &id),
            Wanted::Attempt(id),
        )
        .await
    }

    async fn grant(
        &self,
        caller: &Caller,
        key: Option<BoundKey>,
        wanted: Wanted,
    ) -> Result<Replayable<Lease>> {
        let Replayable { value, replayed } = self.commit_grant(caller, key, wanted).await?;
        Ok(Replayable {
            value: self
                .messages
                .attach_to(caller, value)
                .await?
                .map_err(Error::conflict)?,
            replayed,
        })
    }

    async fn commit_grant(
        &self,
        caller: &Caller,
        key: Option<BoundKey>,
        wanted: Wanted,
    ) -> Result<Replayable<Lease>> {
        let mut tx = self.db.begin(caller.tenant()).await?;
        if let Some(saved) = tx.replay(key).await? {
            return Ok(Replayable::replay(
                self.fences.read_lease(&mut tx, caller, saved).await?,
            ));
        }
        let attempt = match wanted {
            Wanted::Task(id) => TaskEdit::lock(&mut tx, caller, id).await?.start().await?,
            Wanted::Attempt(id) => take_over(&mut tx, caller, id).await?,
        };
        let saved = SavedLease::of(&attempt);
        let lease = self.fences.read_lease(&mut tx, caller, saved).await?;
        tx.commit_with_outcome(&saved).await?;
        Ok(Replayable::fresh(lease))
    }
}

enum Wanted {
    Task(TaskId),
    Attempt(AttemptId),
}

/// A takeover is a heartbeat under the next generation, so the same predicate says whether the
/// lease holds.
async fn take_over(tx: &mut UnitOfWork, caller: &Caller, id: AttemptId) -> Result<Attempt> {
    let attempt = read_attempt(tx, caller, id).await?;
    if attempt.worker != *caller.actor() && !caller.has(Scope::Admin) {
        let detail = format!(
            "another caller claimed this attempt, so {}",
            scopes::missing(&[Scope::Admin])
        );
        return Err(Error::new(Code::InsufficientScope, detail));
    }
    store::tasks::lock_rows(tx, &[attempt.task_id], None).await?;
    let generation = supersede(tx, caller, &attempt).await?;
    let fenced = FencedAttempt::current(
        caller.tenant(),
        &Attempt {
            generation,
            ..attempt
        },
    );
    let Renewal { attempt, spent, .. } = only(
        store::leases::heartbeat(
            tx,
            &[&NewHeartbeat {
                fenced,
                progress: None,
                observed: None,
                request_id: None,
            }],
        )
        .await?,
    )?;
    if let Some(spent) = spent {
        return Err(Error {
            detail: spent.detail,
            ..Error::stale(StaleReason::BudgetSpent)
        });
    }
    Ok(attempt)
}

/// Voids the fence of an attempt whose task is locked, and returns its next generation.
pub(crate) async fn supersede(
    tx: &mut UnitOfWork,
    caller: &Caller,
    attempt: &Attempt,
) -> Result<u32> {
    let generation = store::leases::supersede(tx, attempt.id).await?;
    let subject = EventSubject::Task {
        id: attempt.task_id,
        agent: Some(&attempt.agent),
        attempt: Some(attempt.id),
    };
    let data = json!({ "number": attempt.number, "generation": generation });
    tx.emit(EventType::AttemptTakenOver, subject, caller.author(), data)
        .await?;
    Ok(generation)
}
