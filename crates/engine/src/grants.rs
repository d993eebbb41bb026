//! Leases that a worker asks for by id, where a claim takes whatever is next.

use fencepost_domain::access;
use fencepost_store::{Beat, Fenced, Key, NewEvent, Renewal, Subject, Tx};
use fencepost_wire::{Attempt, AttemptId, Code, Error, Json, Lease, Result, Scope, StaleReason, TaskId};
use serde_json::json;

use crate::group_commit::only;
use crate::idempotency::Change;
use crate::leases::LeaseMemo;
use crate::open_task::OpenTask;
use crate::permission::Work;
use crate::{Caller, Can, Engine, IdempotencyKey, Replayable, attempts};

impl Engine {
    /// Starts exactly this task. That skips what is left of a backoff, and nothing else that holds a task back.
    pub async fn start_task(
        &self,
        caller: &Can<Work>,
        id: TaskId,
        key: IdempotencyKey,
    ) -> Result<Replayable<Lease>> {
        self.grant(caller, key.bind(caller, "start_task", &id), Target::Task(id)).await
    }

    pub async fn take_over(
        &self,
        caller: &Can<Work>,
        id: AttemptId,
        key: IdempotencyKey,
    ) -> Result<Replayable<Lease>> {
        self.grant(caller, key.bind(caller, "take_over", &id), Target::Attempt(id)).await
    }

    async fn grant(&self, caller: &Caller, key: Option<Key>, target: Target) -> Result<Replayable<Lease>> {
        let Replayable { value, replayed } = self.commit_grant(caller, key, target).await?;
        Ok(Replayable { value: self.with_message(caller, value).await?.map_err(Error::conflict)?, replayed })
    }

    async fn commit_grant(
        &self,
        caller: &Caller,
        key: Option<Key>,
        target: Target,
    ) -> Result<Replayable<Lease>> {
        let (mut change, memo) = Change::begin(self.begin(caller).await?, key).await?;
        if let Some(memo) = memo {
            return Ok(Replayable::replay(self.read_lease(&mut change, caller, memo).await?));
        }
        let attempt = match target {
            Target::Task(id) => OpenTask::lock(&mut change, caller, id).await?.start().await?,
            Target::Attempt(id) => take_over(&mut change, caller, id).await?,
        };
        let memo = LeaseMemo::of(&attempt);
        let lease = self.read_lease(&mut change, caller, memo).await?;
        change.commit(self, Json::of(&memo)).await?;
        Ok(Replayable::fresh(lease))
    }
}

enum Target {
    Task(TaskId),
    Attempt(AttemptId),
}

/// A takeover is a heartbeat under the next generation, so the same predicate says whether the lease holds.
async fn take_over(tx: &mut Tx, caller: &Caller, id: AttemptId) -> Result<Attempt> {
    let attempt = tx.attempt(id, caller.reach()).await?.ok_or_else(attempts::missing)?;
    if attempt.worker != *caller.actor() && !caller.has(Scope::Admin) {
        let detail = format!("another caller claimed this attempt, so {}", access::missing(&[Scope::Admin]));
        return Err(Error::new(Code::InsufficientScope, detail));
    }
    tx.lock_task(attempt.task_id, None).await?;
    let generation = supersede(tx, caller, &attempt).await?;
    let fenced = Fenced::current(caller.tenant(), &Attempt { generation, ..attempt });
    let Renewal { attempt, spent, .. } =
        only(tx.heartbeat(&[&Beat { fenced, progress: None, observed: None, request_id: None }]).await?)?;
    if let Some(spent) = spent {
        return Err(Error { detail: spent.detail, ..Error::stale(StaleReason::BudgetSpent) });
    }
    Ok(attempt)
}

/// Voids the fence of an attempt whose task is locked, and returns its next generation.
pub(crate) async fn supersede(tx: &mut Tx, caller: &Caller, attempt: &Attempt) -> Result<u32> {
    let generation = tx.supersede(attempt.id).await?;
    let subject =
        Subject::Task { id: attempt.task_id, agent: Some(&attempt.agent), attempt: Some(attempt.id) };
    let data = json!({ "number": attempt.number, "generation": generation });
    tx.stage_event(NewEvent { kind: "attempt.taken_over", subject, author: caller.author(), data }).await?;
    Ok(generation)
}
