//! What the runs and tasks around an approval tell about it.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use fencepost_wire::{ApprovalId, AttemptId, Json, RunId, TaskId};
use sqlx::FromRow;
use uuid::Uuid;

use crate::infra::bind::each;
use crate::infra::statement::query;
use crate::{Result, Tx};

#[derive(FromRow)]
struct TimeoutRow {
    id: ApprovalId,
    at: Option<DateTime<Utc>>,
}

/// Returns when the attempt or the run that waits for each approval times out, if it does.
pub async fn timeouts(
    tx: &mut Tx,
    ids: &[ApprovalId],
) -> Result<HashMap<ApprovalId, DateTime<Utc>>> {
    let select = query(sql!(
        "select a.id, least((select timeout_at from fencepost.attempts where task_id = a.task_id and leased), ",
        routine!(
            "run_deadline(coalesce(a.run_id, (select parent_id from fencepost.tasks where id = a.task_id)))"
        ),
        ") as at from (select * from fencepost.approvals where id = any ($1) offset 0) a"
    ));
    let rows = tx
        .all::<TimeoutRow>(select.bind(each(ids, |id| id.0)))
        .await?;
    Ok(rows
        .into_iter()
        .filter_map(|row| Some((row.id, row.at?)))
        .collect())
}

/// Returns the cost of the whole tree that this run or task is part of.
pub async fn cost_around(tx: &mut Tx, work: Uuid) -> Result<u64> {
    let select = query(sql!(
        "select least(sum(",
        routine!("cost_of(tree.id)"),
        "), 9e18)::bigint from ",
        routine!("tree_of("),
        routine!("root_of($1)) tree(id)")
    ));
    tx.count(select.bind(work)).await
}

/// Lists the latest attempts of the steps' tasks in the whole tree that this run is part of, newest
/// first. Tasks that a worker delegated are left out.
pub async fn step_attempts_around(tx: &mut Tx, run: RunId) -> Result<Vec<AttemptId>> {
    let select = query(sql!(
        "select t.latest_attempt_id from ",
        routine!("tree_of("),
        routine!("root_of($1)) tree(id)"),
        ", lateral (select * from fencepost.tasks where id = tree.id offset 0) t
         where t.bond = 'step' and t.latest_attempt_id is not null order by t.id desc"
    ));
    tx.values(select.bind(run.0)).await
}

#[derive(FromRow)]
pub struct Observation {
    pub attempt_id: AttemptId,
    pub task_id: TaskId,
    pub observed: Json,
}

/// Returns what the workers of these attempts observed, newest first.
pub async fn observations(tx: &mut Tx, ids: &[AttemptId]) -> Result<Vec<Observation>> {
    let select = query(sql!(
        "select id as attempt_id, task_id, observed from (select * from fencepost.attempts where id = any ($1) offset 0) a
         where observed is not null order by task_id desc"
    ));
    tx.all(select.bind(each(ids, |id| id.0))).await
}
