//! Reading and listing tasks.

use fencepost_wire::{BlockedBy, Name, Task, TaskId, TaskState, limits};
use sqlx::FromRow;
use uuid::Uuid;

use super::row::{TaskRow, TaskSummaryRow};
use crate::infra::bind::{self, each};
use crate::infra::statement::{Sql, Statement, query};
use crate::{Detail, Position, Result, Rows, Tx};

pub struct TaskFilter<'a> {
    pub states: &'a [TaskState],
    pub agent: Option<&'a Name>,
    pub labels: &'a [(&'a str, &'a str)],
}

/// Where a task stands among those that were delegated.
#[derive(FromRow)]
pub struct Family {
    #[sqlx(try_from = "i32")]
    pub depth: u32,
    /// How many descendants the topmost task has.
    #[sqlx(try_from = "i32")]
    pub descendants: u32,
    /// The owners of the budgets that its children share.
    #[sqlx(rename = "payers")]
    pub budget_owners: Vec<String>,
}

/// A query of a page of tasks, whose `id` and `created_at` come between `$before` and `$after`.
macro_rules! select_page {
    ($filter:expr, $before:expr, $after:expr) => {
        match $filter.labels {
            [] => sql!(
                $before,
                "select * from ",
                routine!("newest_tasks($1, $2, $3, $4, $5, $6)"),
                $after
            ),
            _ => sql!(
                $before,
                "select * from ",
                routine!("newest_labelled_tasks($1, $2, $3, $4, $5, $6, $7, $8)"),
                $after
            ),
        }
    };
}

/// `agent_scope` is the agent that the caller is confined to, if any.
pub async fn find(
    tx: &mut Tx,
    id: TaskId,
    agent_scope: Option<&Name>,
    detail: Detail,
) -> Result<Option<Task>> {
    let select = query(sql!(
        "select ",
        task_columns!(),
        " from ",
        routine!("read_task($1, case when $4 then 2147483647 end) r"),
        " where (r.task).tenant_id = $2 and ($3::text is null or (r.task).agent = $3)"
    ));
    let select = select
        .bind(id.0)
        .bind(tx.tenant().0)
        .bind(bind::name(agent_scope))
        .bind(detail == Detail::Full);
    let row = tx.optional::<TaskRow>(select).await?;
    Ok(row.map(|row| row.into_task(detail)))
}

/// Lists tasks, newest first, without instructions, inputs and results.
pub async fn list(
    tx: &mut Tx,
    filter: &TaskFilter<'_>,
    before: Position,
    limit: u32,
) -> Result<Rows<Task>> {
    let text = select_page!(
        filter,
        concat!("select ", task_summary_columns!(), " from ("),
        concat!(
            ") page, ",
            routine!("read_task(page.id, null) r"),
            " order by page.created_at desc, page.id desc"
        )
    );
    let select = bind_page(tx, text, filter, before, limit);
    Ok(tx
        .page::<TaskSummaryRow>(select, limits::PAGE_BYTES)
        .await?
        .map(Into::into))
}

/// Lists the tasks that a run or a task made, oldest first, with their results and without their
/// inputs.
pub async fn list_children(
    tx: &mut Tx,
    parent: Uuid,
    after: Option<TaskId>,
    limit: u32,
    max_bytes: usize,
) -> Result<Rows<Task>> {
    let select = query(sql!(
        "select ",
        task_columns!(),
        " from (
            select id, sum(octet_length(result)) over (order by id rows between unbounded preceding and 2 preceding) as earlier_bytes
            from (select id, result from fencepost.tasks where parent_id = $1 and id > $2 order by parent_id, id limit $3) t
         ) page, lateral (select * from ",
        routine!("read_task(page.id, null)"),
        " where coalesce(earlier_bytes, 0) <= $4 offset 0) r order by page.id"
    )).bind(parent).bind(after.map(Uuid::from).unwrap_or_default()).bind(bind::int(limit)).bind(bind::bigint(max_bytes as u64));
    let rows = tx.page::<TaskRow>(select, max_bytes).await?;
    Ok(rows.map(|row| row.into_task(Detail::Summary)))
}

/// Returns why none of the agent's tasks can start now, if that is so.
pub async fn agent_blocked_by(tx: &mut Tx, agent: &Name) -> Result<Option<BlockedBy>> {
    let select = query(sql!(
        "select json_build_object('kind', gate.kind, 'detail', gate.detail, 'until', gate.until)::text from fencepost.agents a, ",
        routine!("gate_of(a, clock_timestamp()) gate"),
        " where a.tenant_id = $1 and a.name = $2 and gate.slots = 0"
    ))
    .bind(tx.tenant().0)
    .bind(agent.as_str());
    tx.optional_record(select).await
}

pub async fn family_of(tx: &mut Tx, id: TaskId) -> Result<Family> {
    let call = query(sql!(
        "select depth, descendants, payers from ",
        routine!("family_of($1)")
    ));
    tx.one(call.bind(id.0)).await
}

/// Returns only the positions of the tasks that [`list`] would return.
pub async fn list_positions(
    tx: &mut Tx,
    filter: &TaskFilter<'_>,
    before: Position,
    limit: u32,
) -> Result<Vec<Position>> {
    let select = bind_page(tx, select_page!(filter, "", ""), filter, before, limit);
    tx.all(select).await
}

fn bind_page(
    tx: &Tx,
    text: Sql,
    filter: &TaskFilter<'_>,
    before: Position,
    limit: u32,
) -> Statement<'static> {
    let mut select = query(text)
        .bind(tx.tenant().0)
        .bind(before.at)
        .bind(before.id)
        .bind(bind::int(limit))
        .bind(each(filter.states, |state| state.as_str()))
        .bind(bind::name(filter.agent));
    if !filter.labels.is_empty() {
        select = select
            .bind(each(filter.labels, |label| label.0))
            .bind(each(filter.labels, |label| label.1));
    }
    select
}
