//! What callers may ask of one task: assign, cancel, retry and resolve.

use fencepost_domain::{budget, check};
use fencepost_store::Key;
use fencepost_wire::{
    AssignTask, CancelTask, Code, Error, Json, Name, ResolveTask, Result, Scope, StaleReason, Task, TaskId,
    limits,
};

use crate::idempotency::Change;
use crate::open_task::OpenTask;
use crate::permission::{Report, WriteTasks};
use crate::{Caller, Can, Engine, IdempotencyKey, Replayable, approvals, tasks};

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
        caller: &Can<Report>,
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
        check::json("observed", request.observed.as_ref(), limits::REPORT_BYTES)?;
        budget::check_usage(request.usage)?;
        if request.fence.is_none() && (request.usage.is_some() || request.observed.is_some()) {
            return Err(Error::invalid(
                "fence",
                "only the attempt's worker can report `usage` or `observed`",
            ));
        }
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
            return Ok(Replayable::replay(tasks::shown_to(
                caller,
                tasks::read(&mut change, caller, id).await?,
            )));
        }
        let mut open = OpenTask::lock(&mut change, caller, id).await?;
        let queues_it = matches!(order, Order::Assign(_) | Order::Retry);
        let former_agent = open.task().agent.clone();
        match order {
            Order::Assign(agent) => open.assign(&agent).await?,
            Order::Cancel(reason) => open.cancel(reason.as_deref()).await?,
            Order::Retry => open.retry(self).await?,
            Order::Resolve(request) => {
                self.check_last_fence(open.task(), request.fence.as_deref())?;
                open.resolve(&request).await?;
            }
        }
        approvals::review_if_due(&mut change, id).await?;
        let task = tasks::read(&mut change, caller, id).await?;
        // Its review has failed it, which is not what was asked for.
        if queues_it && task.state.is_finished() {
            return Err(Error::conflict(format!(
                "the task could not run: {}",
                task.reason.unwrap_or_default()
            )));
        }
        change.commit(self, Json::of(&id)).await?;
        // A task that leaves an agent lets the next one with its key try.
        self.wakeups.task_ready(
            caller.tenant(),
            former_agent.as_ref().filter(|former| task.agent.as_ref() != Some(former)),
        );
        self.wakeups.task_ready(caller.tenant(), task.agent.as_ref());
        self.wakeups.rouse_run_of(caller.tenant(), &task);
        Ok(Replayable::fresh(tasks::shown_to(caller, task)))
    }

    fn check_last_fence(&self, task: &Task, fence: Option<&str>) -> Result<()> {
        let (Some(fence), Some(last)) = (fence, &task.latest_attempt) else { return Ok(()) };
        match self.keys.fence.generation(last.id, fence) {
            Some(generation) if generation == last.generation => Ok(()),
            Some(_) => Err(Error::stale(StaleReason::Superseded)),
            None => Err(Error::stale(StaleReason::WrongFence)),
        }
    }
}

enum Order {
    Assign(Name),
    Cancel(Option<String>),
    Retry,
    Resolve(ResolveTask),
}
