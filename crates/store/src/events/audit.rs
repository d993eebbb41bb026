//! The checkpoints of a tenant's log.

use chrono::{DateTime, Utc};
use fencepost_domain::infra::digest::Digest;
use fencepost_wire::TenantId;
use sqlx::FromRow;

use crate::infra::bind;
use crate::infra::statement::query;
use crate::{Result, Tx};

#[derive(FromRow, Default)]
pub struct AuditHead {
    /// The position of the last checkpoint.
    pub position: i64,
    pub hash: Option<Digest>,
    /// Retention has removed the events up to here.
    pub pruned_position: i64,
    /// The signed statement that the log now starts after `pruned_position`.
    pub start_statement: Option<String>,
}

pub struct StoredCheckpoint {
    pub position: i64,
    pub at: DateTime<Utc>,
    /// There is one hash for each event since the previous checkpoint.
    pub hashes: Vec<Digest>,
    pub statement: String,
}

#[derive(FromRow)]
struct CheckpointRow {
    position: i64,
    at: DateTime<Utc>,
    hashes: Vec<u8>,
    statement: String,
}

impl From<CheckpointRow> for StoredCheckpoint {
    fn from(row: CheckpointRow) -> Self {
        Self {
            position: row.position,
            at: row.at,
            hashes: row.hashes.as_chunks().0.into(),
            statement: row.statement,
        }
    }
}

/// Lists the tenants who have events that no checkpoint covers.
pub async fn tenants_to_checkpoint(tx: &mut Tx) -> Result<Vec<TenantId>> {
    let select = query(
        sql!("select tenant_id from fencepost.event_heads e
         where position > coalesce((select a.position from fencepost.audit_heads a where a.tenant_id = e.tenant_id), 0)"),
    );
    tx.values(select).await
}

pub async fn audit_head(tx: &mut Tx) -> Result<AuditHead> {
    let select = query(sql!(
        "select position, hash, pruned_position, start_statement from fencepost.audit_heads where tenant_id = $1"
    )).bind(tx.tenant().0);
    Ok(tx.optional(select).await?.unwrap_or_default())
}

/// Makes checkpointing and pruning take turns.
pub async fn lock_audit_head(tx: &mut Tx) -> Result<AuditHead> {
    let upsert = query(sql!(
        "insert into fencepost.audit_heads as h (tenant_id) values ($1)
         on conflict (tenant_id) do update set position = h.position
         returning position, hash, pruned_position, start_statement"
    ))
    .bind(tx.tenant().0);
    tx.one(upsert).await
}

pub async fn add_checkpoint(tx: &mut Tx, checkpoint: &StoredCheckpoint) -> Result<()> {
    let insert = query(
        sql!("with added as (
            insert into fencepost.checkpoints (tenant_id, position, at, hashes, statement) values ($1, $2, $3, $4, $5)
         )
         update fencepost.audit_heads set position = $2, hash = $6 where tenant_id = $1"),
    )
    .bind(tx.tenant().0)
    .bind(checkpoint.position)
    .bind(checkpoint.at)
    .bind(checkpoint.hashes.as_flattened())
    .bind(&checkpoint.statement)
    .bind(checkpoint.hashes.last());
    tx.execute(insert).await
}

/// Lists the checkpoints with `after < position <= until`, stopping at the first that reaches
/// `after + span`.
pub async fn list_checkpoints(
    tx: &mut Tx,
    after: i64,
    until: i64,
    span: u32,
) -> Result<Vec<StoredCheckpoint>> {
    let select = query(sql!(
        "select position, at, hashes, statement from fencepost.checkpoints
         where tenant_id = $1 and position > $2 and position <= least($3, (
            select min(position) from fencepost.checkpoints where tenant_id = $1 and position >= $2 + $4
         ))
         order by position"
    ))
    .bind(tx.tenant().0)
    .bind(after)
    .bind(until)
    .bind(bind::int(span));
    tx.all_as::<CheckpointRow, _>(select).await
}

/// Deletes the events and checkpoints with `after < position <= until`.
pub async fn prune_log(tx: &mut Tx, after: i64, until: i64, start_statement: &str) -> Result<()> {
    let events = query(sql!("select ", routine!("delete_events($1, $2, $3)"))).bind(tx.tenant().0);
    tx.execute(events.bind(after).bind(until)).await?;
    let delete = query(sql!(
        "with checkpoints as (
            delete from fencepost.checkpoints where tenant_id = $1 and position > $2 and position <= $3
         )
         update fencepost.audit_heads set pruned_position = $3, start_statement = $4 where tenant_id = $1"
    ))
    .bind(tx.tenant().0)
    .bind(after)
    .bind(until)
    .bind(start_statement);
    tx.execute(delete).await
}
