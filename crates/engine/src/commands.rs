//! Operations on one task. Each locks it, lets `domain::lifecycle` decide, and writes.

use fencepost_domain::lifecycle::{self, Command, Standing};
use fencepost_domain::{access, check};
use fencepost_store::{Beat, Fenced, Key, LockedTask, NewEvent, Subject, TaskChange, Tx};
use fencepost_wire::{
    AssignTask, Attempt, AttemptId, AttemptState, CancelTask, Code, Error, Json, Lease, Name, ResolveTask,
    Result, Scope, StaleReason, Task, TaskId, TaskState, limits,
};
use serde_json::{Value, json};

use crate::group_commit::only;
use crate::idempotency::Change;
use crate::leases::LeaseMemo;
use crate::permission::{Work, WriteTasks};
use crate::{Caller, Can, Engine, IdempotencyKey, Replayable, agents, attempts, tasks};

impl Engine {
    pub async fn assign_task(
        &self,
        caller: &Can<WriteTasks>,
        id: TaskId,
        request: AssignTask,
        key: IdempotencyKey,
    ) -> Result<Replayable<Task>> {
        caller.check_reach(&request.agent)?;
        let key = key.bind(caller, "assign_task", &(id, &request));
        self.command(caller, id, key, Order::Assign(request.agent)).await
    }

    pub async fn cancel_task(
        &self,
        caller: &Can<WriteTasks>,
        id: TaskId,
        request: CancelTask,
        key: IdempotencyKey,
    ) -> Result<Replayable<Task>> {
        let key = key.bind(caller, "cancel_task", &(id, &request));
        self.command(caller, id, key, Order::Cancel(check::reason(request.reason.as_ref()))).await
    }

    pub async fn retry_task(
        &self,
        caller: &Can<WriteTasks>,
        id: TaskId,
        key: IdempotencyKey,
    ) -> Result<Replayable<Task>> {
        self.command(caller, id, key.bind(caller, "retry_task", &id), Order::Retry).await
    }

    pub async fn resolve_task(
        &self,
        caller: &Can<Work>,
        id: TaskId,
        request: ResolveTask,
        key: IdempotencyKey,
    ) -> Result<Replayable<Task>> {
        if request.fence.is_none() && !caller.has(Scope::Admin) {
            return Err(Error::new(
                Code::InsufficientScope,
                "without the last `fence`, the token needs the scope `admin`",
            ));
        }
        check::json("result", request.result.as_ref(), limits::PAYLOAD_BYTES)?;
        let key = key.bind(caller, "resolve_task", &(id, &request));
        self.command(caller, id, key, Order::Resolve(request)).await
    }

    async fn command(
        &self,
        caller: &Caller,
        id: TaskId,
        key: Option<Key>,
        order: Order,
    ) -> Result<Replayable<Task>> {
        let (mut change, memo) = Change::begin::<TaskId>(self.begin(caller).await?, key).await?;
        if memo.is_some() {
            return Ok(Replayable::replay(tasks::read(&mut change, caller, id).await?));
        }
        let mut open = OpenTask::lock(&mut change, caller, id).await?;
        match order {
            Order::Assign(agent) => open.assign(&agent).await?,
            Order::Cancel(reason) => open.cancel(reason.as_deref()).await?,
            Order::Retry => open.retry().await?,
            Order::Resolve(request) => {
                self.check_last_fence(&open.locked.task, request.fence.as_deref())?;
                open.resolve(&request).await?;
            }
        }
        let task = tasks::read(&mut change, caller, id).await?;
        change.commit(self, Json::of(&id)).await?;
        self.wakeups.task_ready(caller.tenant(), task.agent.as_ref());
        Ok(Replayable::fresh(task))
    }

    fn check_last_fence(&self, task: &Task, fence: Option<&str>) -> Result<()> {
        let (Some(fence), Some(last)) = (fence, &task.latest_attempt) else { return Ok(()) };
        match self.keys.fence.generation(last.id, fence) {
            Some(generation) if generation == last.generation => Ok(()),
            Some(_) => Err(Error::stale(StaleReason::Superseded)),
            None => Err(Error::stale(StaleReason::WrongFence)),
        }
    }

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

enum Order {
    Assign(Name),
    Cancel(Option<String>),
    Retry,
    Resolve(ResolveTask),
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
    let generation = tx.supersede(id).await?;
    let fenced = Fenced { tenant: caller.tenant(), reach: None, attempt: id, generation: Some(generation) };
    let attempt = only(tx.heartbeat(&[&Beat { fenced, progress: None }]).await?)?;
    let subject = Subject::Task { id: attempt.task_id, agent: Some(&attempt.agent), attempt: Some(id) };
    let data = json!({ "number": attempt.number, "generation": generation });
    tx.stage_event(NewEvent { kind: "attempt.taken_over", subject, actor: caller.actor(), data }).await?;
    Ok(attempt)
}

/// A task under its lock, on behalf of a caller.
struct OpenTask<'a> {
    tx: &'a mut Tx,
    caller: &'a Caller,
    locked: LockedTask,
}

impl<'a> OpenTask<'a> {
    /// Ends a lease that has run out first, so that no answer depends on when the expiry pass last ran.
    async fn lock(tx: &'a mut Tx, caller: &'a Caller, id: TaskId) -> Result<Self> {
        let mut locked = tx.lock_task(id, caller.reach()).await?.ok_or_else(tasks::missing)?;
        if locked.leased
            && let Some(lapsed) = tx.lapsed_leases(Some((caller.tenant(), id)), 1).await?.first()
        {
            tx.end_attempts(&[&attempts::expiry(lapsed)]).await?;
            locked = tx.lock_task(id, caller.reach()).await?.ok_or_else(tasks::missing)?;
        }
        Ok(Self { tx, caller, locked })
    }

    fn decide(&self, command: Command) -> Result<TaskState> {
        let LockedTask { task, leased, .. } = &self.locked;
        lifecycle::decide(
            command,
            Standing { state: task.state, assigned: task.agent.is_some(), leased: *leased },
        )
    }

    async fn record(
        &mut self,
        kind: &str,
        agent: Option<&Name>,
        attempt: Option<AttemptId>,
        data: Value,
    ) -> Result<()> {
        let subject = Subject::Task { id: self.locked.task.id, agent, attempt };
        Ok(self.tx.stage_event(NewEvent { kind, subject, actor: self.caller.actor(), data }).await?)
    }

    async fn write(&mut self, change: TaskChange<'_>, event: &str, data: Value) -> Result<()> {
        self.record(event, change.agent, None, data).await?;
        Ok(self.tx.change_task(self.locked.task.id, change).await?)
    }

    async fn assign(&mut self, agent: &Name) -> Result<()> {
        let state = self.decide(Command::Assign)?;
        if !self.tx.hold_agent(agent).await? {
            return Err(agents::unknown("agent", agent));
        }
        let from = self.locked.task.agent.clone();
        if from.as_ref() == Some(agent) {
            return Ok(());
        }
        self.write(TaskChange::to(state, Some(agent)), "task.assigned", json!({ "from": from })).await
    }

    async fn cancel(&mut self, reason: Option<&str>) -> Result<()> {
        let state = self.decide(Command::Cancel)?;
        let Task { state: from, agent, latest_attempt, .. } = self.locked.task.clone();
        if from == state {
            return Ok(());
        }
        if let Some(live) = latest_attempt.filter(|attempt| attempt.state == AttemptState::Active) {
            self.tx.cancel_attempt(live.id, reason).await?;
            self.record("attempt.cancelled", agent.as_ref(), Some(live.id), json!({ "number": live.number }))
                .await?;
        }
        let change = TaskChange { reason, ..TaskChange::to(state, agent.as_ref()) };
        self.write(change, "task.cancelled", json!({ "from": from })).await
    }

    async fn retry(&mut self) -> Result<()> {
        let state = self.decide(Command::Retry)?;
        // If its agent has been deleted since, the task waits to be assigned to another.
        let agent = match self.locked.task.agent.clone() {
            Some(agent) if self.tx.hold_agent(&agent).await? => Some(agent),
            _ => None,
        };
        let change = TaskChange { reopen: true, ..TaskChange::to(state, agent.as_ref()) };
        self.write(change, "task.retried", json!({ "from": self.locked.task.state })).await
    }

    async fn resolve(&mut self, request: &ResolveTask) -> Result<()> {
        let task = self.locked.task.clone();
        let (result, reason) =
            (request.result.clone().unwrap_or_else(Json::null), check::reason(request.reason.as_ref()));
        let resolved_so_already = task.latest_attempt.is_some_and(|last| last.state == AttemptState::Expired)
            && (task.state.as_str(), task.result.as_ref(), &task.reason)
                == (request.outcome.as_str(), Some(&result), &reason);
        if resolved_so_already {
            return Ok(());
        }
        let state = self.decide(Command::Resolve(request.outcome))?;
        let change = TaskChange {
            result: request.result.as_ref(),
            reason: reason.as_deref(),
            ..TaskChange::to(state, task.agent.as_ref())
        };
        let by = if request.fence.is_some() { "worker" } else { "admin" };
        self.write(change, &format!("task.{state}"), json!({ "resolved_by": by })).await
    }

    async fn start(&mut self) -> Result<Attempt> {
        self.decide(Command::Start)?;
        let Task { id, agent, run_at, .. } = self.locked.task.clone();
        if let Some(run_at) = run_at.filter(|run_at| *run_at > self.locked.now) {
            return Err(Error::conflict(format!("the task is not due before {}", run_at.to_rfc3339())));
        }
        if let Some(agent) = agent
            && !self.tx.reserve_slot(&agent).await?
        {
            let paused = self.tx.agent(&agent).await?.is_some_and(|agent| agent.paused);
            let why = if paused { "is paused" } else { "is at its max_concurrency" };
            return Err(Error::conflict(format!("the agent `{agent}` {why}")));
        }
        self.tx.start_attempt(id, self.caller.actor()).await?;
        self.tx
            .task(id, None, false)
            .await?
            .and_then(|task| task.latest_attempt)
            .ok_or_else(attempts::missing)
    }
}
