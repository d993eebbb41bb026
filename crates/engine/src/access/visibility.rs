//! Which tasks and attempts a caller may read, and how much of each.

use fencepost_store::{self as store, Detail, Tx};
use fencepost_wire::{Attempt, AttemptId, AttemptState, Result, Scope, Task, TaskId};

use super::caller::Caller;
use crate::infra::support::{attempt_not_found, task_not_found};

pub(crate) async fn read_task(tx: &mut Tx, caller: &Caller, id: TaskId) -> Result<Task> {
    store::tasks::find(tx, id, caller.agent_scope(), Detail::Full)
        .await?
        .ok_or_else(task_not_found)
}

pub(crate) async fn read_attempt(tx: &mut Tx, caller: &Caller, id: AttemptId) -> Result<Attempt> {
    store::leases::find_attempt(tx, id, caller.agent_scope())
        .await?
        .ok_or_else(attempt_not_found)
}

/// Reads a task without its input. A caller without `tasks:read` gets only a task that it is
/// working on.
pub(crate) async fn read_own_task(tx: &mut Tx, caller: &Caller, id: TaskId) -> Result<Task> {
    let is_own = |task: &Task| {
        let live = task
            .latest_attempt
            .as_ref()
            .filter(|attempt| attempt.state == AttemptState::Active);
        caller.has(Scope::TasksRead)
            || live.is_some_and(|attempt| attempt.worker == *caller.actor())
    };
    store::tasks::find(tx, id, caller.agent_scope(), Detail::Summary)
        .await?
        .filter(is_own)
        .ok_or_else(task_not_found)
}

/// Hides the payloads of others' tasks from a caller who may only write. Otherwise the caller could
/// read a task by sending it a command.
pub(crate) fn shown_to(caller: &Caller, task: Task) -> Task {
    if caller.has(Scope::TasksRead)
        || caller.has(Scope::TasksWork)
        || task.created_by == *caller.actor()
    {
        return task;
    }
    Task {
        instruction: None,
        input: None,
        result: None,
        ..task
    }
}
