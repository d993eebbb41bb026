//! How the tasks and child runs that steps wait for have ended.

use fencepost_domain::workflows::interpreter::Ending;
use fencepost_wire::{Json, RunId, RunState, TaskId, TaskState};
use sqlx::FromRow;

use super::SMALL_VALUE_BYTES;
use crate::infra::bind::{self, each};
use crate::infra::statement::query;
use crate::{Result, Tx};

#[derive(FromRow)]
struct EndingRow<Id, State> {
    id: Id,
    state: State,
    reason: Option<String>,
    output: Option<Json>,
    is_lost: bool,
}

impl<Id, State> From<EndingRow<Id, State>> for Ending<Id, State> {
    fn from(row: EndingRow<Id, State>) -> Self {
        Self {
            id: row.id,
            state: row.state,
            reason: row.reason,
            output: row.output,
            is_lost: row.is_lost,
        }
    }
}

/// Returns up to `limit` finished tasks among `ids`, and all uncertain ones.
pub async fn task_endings(
    tx: &mut Tx,
    ids: &[TaskId],
    limit: u32,
) -> Result<Vec<Ending<TaskId, TaskState>>> {
    let select = query(
        sql!("with own as materialized (select id, state, reason, result, latest_attempt_id, finished_at from fencepost.tasks where id = any ($1))
         select id, state, reason, result as output,
             exists (select from fencepost.attempts a where a.id = t.latest_attempt_id and a.state = 'expired' offset 0) as is_lost
         from (
            (select * from own where finished_at is not null order by finished_at limit $2)
            union all select * from own where state = 'uncertain'
         ) t"),
    );
    tx.all_as::<EndingRow<_, _>, _>(select.bind(each(ids, |id| id.0)).bind(bind::int(limit)))
        .await
}

pub async fn run_endings(
    tx: &mut Tx,
    ids: &[RunId],
    limit: u32,
) -> Result<Vec<Ending<RunId, RunState>>> {
    let select = query(sql!(
        "select id, state, record::json -> 'run' ->> 'reason' as reason, output, false as is_lost
         from (select * from fencepost.runs where id = any ($1) offset 0) r
         where finished_at is not null and next_order is null order by finished_at limit $2"
    ));
    tx.all_as::<EndingRow<_, _>, _>(select.bind(each(ids, |id| id.0)).bind(bind::int(limit)))
        .await
}

#[derive(FromRow)]
struct SizedEndingRow {
    #[sqlx(flatten)]
    ending: EndingRow<TaskId, TaskState>,
    is_large: bool,
}

/// Works like [`task_endings`], for the tasks of many runs. A task whose result is large comes
/// without an ending.
pub async fn small_task_endings(
    tx: &mut Tx,
    ids: &[TaskId],
) -> Result<Vec<(TaskId, Option<Ending<TaskId, TaskState>>)>> {
    let select = query(sql!(
        "select id, state, reason, case when not is_large then result end as output, is_large,
            exists (select from fencepost.attempts a where a.id = t.latest_attempt_id and a.state = 'expired' offset 0) as is_lost
         from (
            select id, state, reason, result, latest_attempt_id, finished_at, coalesce(octet_length(result), 0) > $2 as is_large
            from fencepost.tasks where id = any ($1) offset 0
         ) t
         where finished_at is not null or state = 'uncertain'"
    ));
    let select = select.bind(each(ids, |id| id.0)).bind(SMALL_VALUE_BYTES);
    let read = |row: SizedEndingRow| (row.ending.id, (!row.is_large).then(|| row.ending.into()));
    Ok(tx.all(select).await?.into_iter().map(read).collect())
}
