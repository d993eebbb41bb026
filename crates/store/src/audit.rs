//! The checkpoints of a tenant's log.

use chrono::{DateTime, Utc};
use fencepost_domain::digest::Digest;
use fencepost_wire::TenantId;
use sqlx::query;

use crate::rows::{self, Columns};
use crate::{Result, Tx};

#[derive(Default)]
pub struct AuditHead {
    /// Of the last checkpoint.
    pub position: i64,
    pub hash: Option<Digest>,
    /// Retention has removed the events up to here.
    pub pruned_position: i64,
    /// Says so, signed.
    pub start_statement: Option<String>,
}

pub struct StoredCheckpoint {
    pub position: i64,
    pub at: DateTime<Utc>,
    /// One for each event since the checkpoint before.
    pub hashes: Vec<Digest>,
    pub statement: String,
}

fn head(row: &mut Columns<'_>) -> Result<AuditHead> {
    Ok(AuditHead {
        position: row.next()?,
        hash: row.next::<Option<Vec<u8>>>()?.and_then(|hash| hash.try_into().ok()),
        pruned_position: row.next()?,
        start_statement: row.next()?,
    })
}

impl Tx {
    /// The tenants who have events that no checkpoint covers.
    pub async fn tenants_to_seal(&mut self) -> Result<Vec<TenantId>> {
        let select = query(
            "select tenant_id from fencepost.event_heads e
             where position > coalesce((select a.position from fencepost.audit_heads a where a.tenant_id = e.tenant_id), 0)",
        );
        self.calls.all(select, |row| row.next()).await
    }

    pub async fn audit_head(&mut self) -> Result<AuditHead> {
        let select = query(
            "select position, hash, pruned_position, start_statement from fencepost.audit_heads where tenant_id = $1",
        );
        Ok(self.calls.optional(select.bind(self.tenant.0), head).await?.unwrap_or_default())
    }

    /// Makes sealing and pruning take turns.
    pub async fn lock_audit_head(&mut self) -> Result<AuditHead> {
        let upsert = query(
            "insert into fencepost.audit_heads as h (tenant_id) values ($1)
             on conflict (tenant_id) do update set position = h.position
             returning position, hash, pruned_position, start_statement",
        );
        self.calls.one(upsert.bind(self.tenant.0), head).await
    }

    pub async fn add_checkpoint(&mut self, checkpoint: &StoredCheckpoint) -> Result<()> {
        let insert = query(
            "with added as (
                insert into fencepost.checkpoints (tenant_id, position, at, hashes, statement) values ($1, $2, $3, $4, $5)
             )
             update fencepost.audit_heads set position = $2, hash = $6 where tenant_id = $1",
        )
        .bind(self.tenant.0)
        .bind(checkpoint.position)
        .bind(checkpoint.at)
        .bind(checkpoint.hashes.as_flattened())
        .bind(&checkpoint.statement)
        .bind(checkpoint.hashes.last());
        self.calls.execute(insert).await.map(drop)
    }

    /// Those with `after < position <= until`, but for any after the first that reaches `after + span`.
    pub async fn checkpoints(&mut self, after: i64, until: i64, span: u32) -> Result<Vec<StoredCheckpoint>> {
        let select = query(
            "select position, at, hashes, statement from fencepost.checkpoints
             where tenant_id = $1 and position > $2 and position <= least($3, (
                select min(position) from fencepost.checkpoints where tenant_id = $1 and position >= $2 + $4
             ))
             order by position",
        );
        let select = select.bind(self.tenant.0).bind(after).bind(until).bind(rows::int(span));
        let checkpoints = self.calls.all(select, |row| {
            Ok(StoredCheckpoint {
                position: row.next()?,
                at: row.next()?,
                hashes: row.next::<Vec<u8>>()?.as_chunks().0.into(),
                statement: row.next()?,
            })
        });
        checkpoints.await
    }

    /// Deletes the events and checkpoints with `after < position <= until`.
    pub async fn prune_log(&mut self, after: i64, until: i64, start_statement: &str) -> Result<()> {
        let delete = query(
            "with events as (
                delete from fencepost.events where tenant_id = $1 and position > $2 and position <= $3
             ), checkpoints as (
                delete from fencepost.checkpoints where tenant_id = $1 and position > $2 and position <= $3
             )
             update fencepost.audit_heads set pruned_position = $3, start_statement = $4 where tenant_id = $1",
        );
        self.calls
            .execute(delete.bind(self.tenant.0).bind(after).bind(until).bind(start_statement))
            .await
            .map(drop)
    }
}
