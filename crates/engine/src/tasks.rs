//! Reading tasks. `create` makes them, `commands` changes them, and `claims` and `attempts` work them.

use fencepost_domain::{check, task};
use fencepost_store::{Position, TaskFilter, Tx};
use fencepost_wire::{
    Attempt, AttemptState, Error, Page, PageQuery, Result, Scope, Task, TaskId, TaskQuery, TaskState,
    WaitQuery, limits,
};

use crate::paging::{self, Paging, bad_query, in_query};
use crate::permission::ReadTasks;
use crate::{Caller, Can, Engine};

impl Engine {
    pub async fn task(&self, caller: &Can<ReadTasks>, id: TaskId, query: &WaitQuery) -> Result<Task> {
        let wait = paging::wait(query.wait_seconds)?;
        if !wait.is_zero() {
            read(&mut self.begin(caller).await?, caller, id).await?;
            self.watch_task(caller.tenant(), Some(caller), id, wait).await;
            self.reauthenticate(caller).await?;
        }
        read(&mut self.begin(caller).await?, caller, id).await
    }

    pub async fn list_tasks(&self, caller: &Can<ReadTasks>, query: &TaskQuery) -> Result<Page<Task>> {
        let paging = Paging::new(query.limit, query.cursor.as_deref())?;
        check::count("label", query.label.len(), limits::LABELS).map_err(in_query)?;
        let labels: Vec<_> = query.label.iter().map(|label| label_filter(label)).collect::<Result<_>>()?;
        let states = if query.state.is_some() { query.state.as_slice() } else { TaskState::ALL };
        let filter = TaskFilter { states, agent: caller.narrow(query.agent.as_ref())?, labels: &labels };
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

/// Without its input. A caller who cannot read tasks gets only one that it is working on.
pub(crate) async fn read_if_own(tx: &mut Tx, caller: &Caller, id: TaskId) -> Result<Task> {
    let is_own = |task: &Task| {
        let live = task.latest_attempt.as_ref().filter(|attempt| attempt.state == AttemptState::Active);
        caller.has(Scope::TasksRead) || live.is_some_and(|attempt| attempt.worker == *caller.actor())
    };
    tx.task(id, caller.reach(), false).await?.filter(is_own).ok_or_else(missing)
}

/// A caller who may only write does not get to read other callers' tasks by steering them.
pub(crate) fn shown_to(caller: &Caller, task: Task) -> Task {
    if caller.has(Scope::TasksRead) || caller.has(Scope::TasksWork) || task.created_by == *caller.actor() {
        return task;
    }
    Task { instruction: None, input: None, result: None, ..task }
}

/// Reads the query parameter `label`.
pub(crate) fn label_filter(label: &str) -> Result<(&str, &str)> {
    let pair = label.split_once(':').filter(|(name, value)| task::check_label(name, value).is_ok());
    pair.ok_or_else(|| bad_query("label", "expected `name:value`"))
}
