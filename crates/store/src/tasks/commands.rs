//! Locking tasks, and changing them as callers command.

use fencepost_domain::tasks::lifecycle::TaskFacts;
use fencepost_wire::{Json, Name, Task, TaskId, TaskState};
use sqlx::FromRow;

use super::row::TaskRow;
use crate::events::Author;
use crate::infra::bind::{self, each};
use crate::infra::statement::query;
use crate::{Detail, LockedTx, Result, Tx};

/// A task under its row lock.
pub struct LockedTask {
    /// The task has its result, but not its input.
    pub task: Task,
    /// True while the task's latest attempt still has its lease.
    pub leased: bool,
}

/// What a command on many tasks needs to know of each.
pub struct LockedTaskSummary {
    pub id: TaskId,
    pub agent: Option<Name>,
    pub facts: TaskFacts,
}

/// What an assignment or a resolution leaves a task as.
pub struct TaskChange<'a> {
    pub state: TaskState,
    pub agent: Option<&'a Name>,
    pub result: Option<&'a Json>,
    pub reason: Option<&'a str>,
}

#[derive(FromRow)]
struct LockedTaskRow {
    #[sqlx(flatten)]
    task: TaskRow,
    leased: bool,
}

#[derive(FromRow)]
struct LockedSummaryRow {
    id: TaskId,
    agent: Option<Name>,
    state: TaskState,
    leased: bool,
    is_step: bool,
}

impl From<LockedSummaryRow> for LockedTaskSummary {
    fn from(row: LockedSummaryRow) -> Self {
        Self {
            id: row.id,
            facts: TaskFacts {
                state: row.state,
                leased: row.leased,
                is_step: row.is_step,
                assigned: row.agent.is_some(),
            },
            agent: row.agent,
        }
    }
}

/// `agent_scope` is the agent that the caller is confined to, if any.
pub async fn lock(
    tx: &mut LockedTx<'_>,
    id: TaskId,
    agent_scope: Option<&Name>,
) -> Result<Option<LockedTask>> {
    if lock_rows(tx, &[id], agent_scope).await?.is_empty() {
        return Ok(None);
    }
    let select = query(sql!(
        "select ",
        task_columns!(),
        ", (r.attempt).leased is true as leased from ",
        routine!("read_task($1, null) r")
    ));
    let row = tx.optional::<LockedTaskRow>(select.bind(id.0)).await?;
    Ok(row.map(|row| LockedTask {
        task: row.task.into_task(Detail::Summary),
        leased: row.leased,
    }))
}

/// Locks those of the tasks that still belong to `agent`, if that is given. Returns them newest
/// first.
pub async fn lock_all(
    tx: &mut LockedTx<'_>,
    ids: &[TaskId],
    agent: Option<&Name>,
) -> Result<Vec<LockedTaskSummary>> {
    let locked = lock_rows(tx, ids, agent).await?;
    let select = query(
        sql!("select id, agent, state, exists (select from fencepost.attempts a where a.task_id = t.id and leased offset 0) as leased,
            bond is not distinct from 'step' as is_step
         from fencepost.tasks t where id = any ($1) order by created_at desc, id desc"),
    );
    tx.all_as::<LockedSummaryRow, _>(select.bind(each(&locked, |id| id.0)))
        .await
}

/// Locks the rows alone, which is enough to change a task's attempt but not the task.
///
/// A statement that has waited for a lock sees other tables as they were before, so this one reads
/// nothing else.
pub async fn lock_rows(tx: &mut Tx, ids: &[TaskId], agent: Option<&Name>) -> Result<Vec<TaskId>> {
    let lock = query(
        sql!("select id from fencepost.tasks where id = any ($1) and tenant_id = $2 and ($3::text is null or agent = $3)
         order by id for no key update"),
    ).bind(each(ids, |id| id.0)).bind(tx.tenant().0).bind(bind::name(agent));
    tx.values(lock).await
}

/// Cancels or fails locked tasks, and stages their events.
pub async fn stop(
    tx: &mut LockedTx<'_>,
    ids: &[TaskId],
    state: TaskState,
    reason: Option<&str>,
    by: &Author,
) -> Result<()> {
    let call = query(sql!(
        "select ",
        routine!(
            "stop_tasks(
                p_tasks => $1, p_state => $2, p_reasons => $3, p_issuers => $4,
                p_subjects => $5, p_requests => $6
            )"
        )
    ))
    .bind(each(ids, |id| id.0))
    .bind(state.as_str())
    .bind(each(ids, |_| reason))
    .bind(each(ids, |_| &*by.issuer))
    .bind(each(ids, |_| &*by.subject))
    .bind(each(ids, |_| by.request_id.as_deref()));
    tx.execute(call).await
}

/// Makes locked tasks ready again, and stages their events.
pub async fn reopen(tx: &mut LockedTx<'_>, ids: &[TaskId], by: &Author) -> Result<()> {
    let call = query(sql!("select ", routine!("reopen_tasks($1, $2, $3, $4)")));
    tx.execute(
        call.bind(each(ids, |id| id.0))
            .bind(&*by.issuer)
            .bind(&*by.subject)
            .bind(by.request_id.as_deref()),
    )
    .await
}

pub async fn change(tx: &mut LockedTx<'_>, id: TaskId, change: TaskChange<'_>) -> Result<()> {
    let call = query(sql!("select ", routine!("change_task($1, $2, $3, $4, $5)")))
        .bind(id.0)
        .bind(change.state.as_str())
        .bind(bind::name(change.agent))
        .bind(bind::json(change.result))
        .bind(change.reason);
    tx.execute(call).await
}
