//! How long tenants' rows are kept, and deleting the rest.

use fencepost_wire::{Retention, TenantId};
use sqlx::FromRow;

use crate::infra::bind;
use crate::infra::rows::Nullable;
use crate::infra::statement::query;
use crate::{Result, Tx, access};

/// A tenant who may have rows to delete.
pub struct TenantRetention {
    pub tenant: TenantId,
    pub deleted: bool,
    pub retention: Retention,
}

#[derive(FromRow)]
pub struct Pruned {
    #[sqlx(try_from = "i32")]
    pub deliveries: u32,
    #[sqlx(try_from = "i32")]
    pub runs: u32,
    #[sqlx(try_from = "i32")]
    pub tasks: u32,
    /// More can go once the receipts that are now due have been signed.
    pub wants_signing: bool,
}

#[derive(FromRow)]
struct RetentionRow {
    #[sqlx(try_from = "Nullable<i32>")]
    keep_tasks_seconds: Option<u32>,
    #[sqlx(try_from = "Nullable<i32>")]
    keep_events_seconds: Option<u32>,
    #[sqlx(try_from = "Nullable<i32>")]
    keep_receipts_seconds: Option<u32>,
}

impl From<RetentionRow> for Retention {
    fn from(row: RetentionRow) -> Self {
        Self {
            tasks_seconds: row.keep_tasks_seconds,
            events_seconds: row.keep_events_seconds,
            receipts_seconds: row.keep_receipts_seconds,
        }
    }
}

pub async fn find_retention(tx: &mut Tx) -> Result<Retention> {
    let select = query(sql!(
        "select keep_tasks_seconds, keep_events_seconds, keep_receipts_seconds from fencepost.tenants where tenant_id = $1"
    )).bind(tx.tenant().0);
    Ok(tx.one::<RetentionRow>(select).await?.into())
}

pub async fn set_retention(tx: &mut Tx, retention: Retention) -> Result<()> {
    let update = query(
        sql!("update fencepost.tenants set keep_tasks_seconds = $2, keep_events_seconds = $3, keep_receipts_seconds = $4
         where tenant_id = $1"),
    )
    .bind(tx.tenant().0)
    .bind(retention.tasks_seconds.map(bind::int))
    .bind(retention.events_seconds.map(bind::int))
    .bind(retention.receipts_seconds.map(bind::int));
    tx.execute(update).await?;
    access::recheck_limits(tx).await
}

#[derive(FromRow)]
struct TenantRetentionRow {
    tenant_id: TenantId,
    deleted: bool,
    #[sqlx(flatten)]
    retention: RetentionRow,
}

impl From<TenantRetentionRow> for TenantRetention {
    fn from(row: TenantRetentionRow) -> Self {
        Self {
            tenant: row.tenant_id,
            deleted: row.deleted,
            retention: row.retention.into(),
        }
    }
}

pub async fn tenants_to_prune(tx: &mut Tx) -> Result<Vec<TenantRetention>> {
    let select = query(
        sql!("select tenant_id, deleted_at is not null as deleted, keep_tasks_seconds, keep_events_seconds, keep_receipts_seconds from fencepost.tenants
         where deleted_at is not null or keep_tasks_seconds is not null or keep_events_seconds is not null"),
    );
    tx.all_as::<TenantRetentionRow, _>(select).await
}

/// Takes the tenant's pruning lock. Returns false if another replica holds it.
pub async fn try_lock_pruning(tx: &mut Tx) -> Result<bool> {
    let lock = query(sql!(
        "select pg_try_advisory_xact_lock(hashtext('prune'), hashtext($1::text))"
    ))
    .bind(tx.tenant().0);
    tx.value(lock).await
}

/// Deletes up to `limit` each of old deliveries, runs and tasks.
pub async fn prune_work(tx: &mut Tx, seconds: u32, limit: u32) -> Result<Pruned> {
    let call = query(sql!(
        "select deliveries, runs, tasks, wants_signing from ",
        routine!("prune_work($1, $2, $3)")
    ))
    .bind(tx.tenant().0)
    .bind(bind::int(seconds))
    .bind(bind::int(limit));
    tx.one(call).await
}

/// Deletes up to `limit` tokens that expired this long ago, and returns how many.
pub async fn prune_tokens(tx: &mut Tx, seconds: u32, limit: u32) -> Result<u64> {
    let delete = query(sql!(
        "delete from fencepost.tokens where id = any (array(
            select id from fencepost.tokens
            where tenant_id = $1 and expires_at < now() - make_interval(secs => $2) limit $3
         ))
         returning true"
    ))
    .bind(tx.tenant().0)
    .bind(bind::int(seconds))
    .bind(bind::int(limit));
    tx.count_returned(delete).await
}

/// Deletes up to `limit` receipts that were signed this long ago and whose tasks or runs are gone,
/// and returns how many.
pub async fn prune_receipts(tx: &mut Tx, seconds: u32, limit: u32) -> Result<u64> {
    // `revision > 0` is always true, and selects the partial index `receipts_by_age`.
    let delete = query(sql!(
        "delete from fencepost.receipts where ctid = any (array(
            select ctid from fencepost.receipts r
            where revision > 0 and tenant_id = $1 and signed_at < now() - make_interval(secs => $2)
                and not exists (select from fencepost.tasks t where t.id = r.subject_id offset 0)
                and not exists (select from fencepost.runs u where u.id = r.subject_id offset 0)
            order by signed_at limit $3
         ))
         returning true"
    ))
    .bind(tx.tenant().0)
    .bind(bind::int(seconds))
    .bind(bind::int(limit));
    tx.count_returned(delete).await
}

/// Deletes a batch of a deleted tenant's rows, and returns whether more are left.
pub async fn purge_tenant(tx: &mut Tx, limit: u32) -> Result<bool> {
    let call = query(sql!("select ", routine!("purge_tenant($1, $2)")))
        .bind(tx.tenant().0)
        .bind(bind::int(limit));
    tx.value(call).await
}
