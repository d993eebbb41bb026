//! Reads the tasks of a batch of reviews.

use chrono::{DateTime, Utc};
use fencepost_wire::{Task, TaskId};
use sqlx::FromRow;

use super::row::TaskRow;
use crate::approvals::{ReviewNotes, ReviewRow};
use crate::infra::bind::each;
use crate::infra::statement::query;
use crate::{Detail, Result, Tx};

/// A review reads a larger input by itself, so that the size of a batch stays bounded.
const SMALL_INPUT_BYTES: i32 = 16 << 10;

/// A locked task, with what its review needs.
pub struct TaskToReview {
    /// It has its instruction and its input only if those are small.
    pub task: Task,
    pub notes: ReviewNotes,
    pub has_approvals: bool,
    /// The database's time.
    pub now: DateTime<Utc>,
}

#[derive(FromRow)]
struct TaskToReviewRow {
    #[sqlx(flatten)]
    task: TaskRow,
    #[sqlx(flatten)]
    notes: ReviewRow,
    is_small: bool,
    has_approvals: bool,
    now: DateTime<Utc>,
}

/// Reads those of the tasks that exist, without their results.
pub async fn tasks_to_review(tx: &mut Tx, ids: &[TaskId]) -> Result<Vec<TaskToReview>> {
    let select = query(sql!(
        "select ",
        task_summary_columns!(),
        ", null::text as result, r.instruction, r.input, ",
        columns!("(r.task)": review_due revision expected_digest covers),
        ", (r.task).input_bytes <= $2 as is_small, clock_timestamp() as now,
            exists (select from fencepost.approvals a where a.task_id = wanted.id offset 0) as has_approvals
         from unnest($1::uuid[]) wanted(id), ",
        routine!("read_task(wanted.id, $2) r")
    ));
    let select = select.bind(each(ids, |id| id.0)).bind(SMALL_INPUT_BYTES);
    let read = |row: TaskToReviewRow| TaskToReview {
        task: row.task.into_task(if row.is_small {
            Detail::Full
        } else {
            Detail::Summary
        }),
        notes: row.notes.into(),
        has_approvals: row.has_approvals,
        now: row.now,
    };
    Ok(tx.all(select).await?.into_iter().map(read).collect())
}
