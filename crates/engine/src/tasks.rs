//! Making and reading tasks. `commands` changes them, and `claims` and `attempts` work them.

use chrono::{DateTime, Utc};
use fencepost_domain::task;
use fencepost_store::{self as store, Calls, NewTask, Position, TaskFilter, Tx};
use fencepost_wire::{
    Attempt, CreateTask, Error, Page, PageQuery, Result, Task, TaskId, TaskQuery, TaskState, TenantId, limits,
};

use crate::group_commit::{Operation, Outcome, ROW_WEIGHT, only};
use crate::paging::{Paging, bad_query};
use crate::permission::{ReadTasks, WriteTasks};
use crate::wakeups::Wakeups;
use crate::{Caller, Can, Engine, IdempotencyKey, Replayable, agents};

impl Engine {
    pub async fn create_task(
        &self,
        caller: &Can<WriteTasks>,
        request: CreateTask,
        key: IdempotencyKey,
    ) -> Result<Replayable<Task>> {
        let Replayable { value, replayed } =
            self.create(caller, vec![Ok(request)], key, "create_task").await?;
        Ok(Replayable { value: only(value)?, replayed })
    }

    /// An item may be an error already, so that one which did not parse keeps its place.
    pub async fn create_tasks(
        &self,
        caller: &Can<WriteTasks>,
        requests: Vec<Result<CreateTask>>,
        key: IdempotencyKey,
    ) -> Result<Replayable<Vec<Result<Task>>>> {
        self.create(caller, requests, key, "create_tasks").await
    }

    async fn create(
        &self,
        caller: &Caller,
        requests: Vec<Result<CreateTask>>,
        key: IdempotencyKey,
        operation: &str,
    ) -> Result<Replayable<Vec<Result<Task>>>> {
        let key = key.bind(caller, operation, &requests);
        let items = requests.into_iter().map(|request| new_task(caller, request?)).collect();
        let (mut tasks, mut rereader) = (Vec::new(), self.rereader(caller));
        for outcome in self.creates.submit(key, items).await? {
            tasks.push(match outcome {
                Ok(Outcome::Fresh(task)) => Ok(task),
                Ok(Outcome::Recalled(id)) => rereader.task(id, true).await?,
                Err(error) => Err(error),
            });
        }
        Ok(rereader.finish(tasks))
    }

    pub async fn task(&self, caller: &Can<ReadTasks>, id: TaskId) -> Result<Task> {
        read(&mut self.begin(caller).await?, caller, id).await
    }

    pub async fn list_tasks(&self, caller: &Can<ReadTasks>, query: &TaskQuery) -> Result<Page<Task>> {
        let paging = Paging::new(query.limit, query.cursor.as_deref())?;
        if let Some(agent) = &query.agent {
            caller.check_reach(agent)?;
        }
        if query.label.len() > limits::LABELS {
            return Err(bad_query("label", format_args!("more than the limit of {}", limits::LABELS)));
        }
        let labels = query.label.iter().map(|label| {
            let pair = label.split_once(':').filter(|(name, value)| task::check_label(name, value).is_ok());
            pair.ok_or_else(|| bad_query("label", "expected `name:value`"))
        });
        let labels: Vec<_> = labels.collect::<Result<_>>()?;
        let states = if query.state.is_some() { query.state.as_slice() } else { TaskState::ALL };
        let filter = TaskFilter { states, agent: query.agent.as_ref().or(caller.reach()), labels: &labels };
        let tasks = self
            .begin(caller)
            .await?
            .list_tasks(&filter, paging.after.unwrap_or_default(), paging.fetch())
            .await?;
        Ok(paging.page(tasks, |task| Position { at: task.created_at, id: task.id.0 }))
    }

    pub async fn list_attempts(
        &self,
        caller: &Can<ReadTasks>,
        id: TaskId,
        query: &PageQuery,
    ) -> Result<Page<Attempt>> {
        let paging = Paging::of(query)?;
        let mut tx = self.begin(caller).await?;
        tx.task(id, caller.reach(), false).await?.ok_or_else(missing)?;
        let attempts = tx.list_attempts(id, paging.after.unwrap_or(0), paging.fetch()).await?;
        Ok(paging.page(attempts, |attempt| attempt.number))
    }
}

pub(crate) fn missing() -> Error {
    Error::not_found("task")
}

pub(crate) async fn read(tx: &mut Tx, caller: &Caller, id: TaskId) -> Result<Task> {
    tx.task(id, caller.reach(), true).await?.ok_or_else(missing)
}

fn new_task(caller: &Caller, mut fields: CreateTask) -> Result<NewTask> {
    task::check_new(&fields, limits::PAYLOAD_BYTES)?;
    match &fields.agent {
        Some(agent) => caller.check_reach(agent)?,
        None => fields.agent = caller.reach().cloned(),
    }
    Ok(NewTask {
        tenant: caller.tenant(),
        id: crate::new_id(),
        fields,
        source: None,
        creator: caller.actor().clone(),
    })
}

pub(crate) enum Create {}

impl Operation for Create {
    type Item = NewTask;
    type Stored = DateTime<Utc>;
    type Done = Task;
    type Memo = TaskId;

    fn tenant(task: &NewTask) -> TenantId {
        task.tenant
    }

    fn weight(task: &NewTask) -> usize {
        let CreateTask { input, instruction, .. } = &task.fields;
        ROW_WEIGHT
            + input.as_ref().map_or(0, |input| input.as_str().len())
            + instruction.as_ref().map_or(0, String::len)
    }

    async fn apply(calls: &mut Calls, tasks: &[&NewTask]) -> store::Result<Vec<Result<DateTime<Utc>>>> {
        let made = calls.create_tasks(tasks).await?;
        let refusal = |task: &NewTask| {
            task.fields.agent.as_ref().map_or_else(missing, |agent| agents::unknown("agent", agent))
        };
        Ok(made.into_iter().zip(tasks).map(|(at, task)| at.ok_or_else(|| refusal(task))).collect())
    }

    fn memo(task: &NewTask, _: &DateTime<Utc>) -> Option<TaskId> {
        Some(task.id)
    }

    fn finish(wakeups: &Wakeups, task: NewTask, created_at: DateTime<Utc>) -> Task {
        wakeups.task_ready(task.tenant, task.fields.agent.as_ref());
        wakeups.events_staged();
        task.into_task(created_at)
    }
}
