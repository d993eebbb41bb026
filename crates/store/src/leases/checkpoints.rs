//! Stores the values that workers save for their tasks' later attempts.

use chrono::{DateTime, Utc};
use fencepost_wire::{Attempt, Json, SavedCheckpoint, TaskCheckpoint};
use sqlx::FromRow;

use crate::infra::statement::{Sql, Statement, query};
use crate::{Result, Tx};

#[derive(FromRow)]
struct CheckpointRow {
    name: String,
    value: Json,
    saved_at: DateTime<Utc>,
}

impl From<CheckpointRow> for TaskCheckpoint {
    fn from(row: CheckpointRow) -> Self {
        Self {
            name: row.name,
            value: row.value,
            saved_at: row.saved_at,
        }
    }
}

/// How much room a task's checkpoints take, before one of them is saved.
#[derive(FromRow)]
pub struct CheckpointSizes {
    /// Counts those with other names.
    #[sqlx(try_from = "i64")]
    pub others: usize,
    #[sqlx(try_from = "i64")]
    pub others_bytes: usize,
    /// The size of the value that the save replaces, or 0.
    #[sqlx(try_from = "i64")]
    pub replaced_bytes: usize,
}

fn of_attempt(text: Sql, attempt: &Attempt) -> Statement<'_> {
    query(text)
        .bind(attempt.task_id.0)
        .bind(attempt.agent.as_str())
}

/// Lists what this attempt and the same agent's other attempts have saved for the task.
pub async fn list_checkpoints(tx: &mut Tx, attempt: &Attempt) -> Result<Vec<TaskCheckpoint>> {
    let select = sql!(
        "select name, value, saved_at from fencepost.task_checkpoints where task_id = $1 and agent = $2 order by name"
    );
    tx.all_as::<CheckpointRow, _>(of_attempt(select, attempt))
        .await
}

pub async fn checkpoint_sizes(
    tx: &mut Tx,
    attempt: &Attempt,
    name: &str,
) -> Result<CheckpointSizes> {
    let select = sql!(
        "select count(*) filter (where name <> $3) as others,
             coalesce(sum(octet_length(value)) filter (where name <> $3), 0) as others_bytes,
             coalesce(sum(octet_length(value)) filter (where name = $3), 0) as replaced_bytes
         from fencepost.task_checkpoints where task_id = $1 and agent = $2"
    );
    tx.one(of_attempt(select, attempt).bind(name)).await
}

/// The caller holds the task's lock.
pub async fn save_checkpoint(
    tx: &mut Tx,
    attempt: &Attempt,
    name: &str,
    value: &Json,
) -> Result<SavedCheckpoint> {
    let upsert = sql!(
        "insert into fencepost.task_checkpoints (task_id, agent, tenant_id, name, value, saved_at)
         values ($1, $2, $3, $4, $5, clock_timestamp())
         on conflict (task_id, agent, name) do update set value = excluded.value, saved_at = excluded.saved_at
         returning name, saved_at"
    );
    let upsert = of_attempt(upsert, attempt)
        .bind(tx.tenant().0)
        .bind(name)
        .bind(value.as_str());
    let (name, saved_at) = tx.one(upsert).await?;
    Ok(SavedCheckpoint { name, saved_at })
}
