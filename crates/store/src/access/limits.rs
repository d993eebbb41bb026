//! What operators allow tenants.

use std::time::Duration;

use fencepost_domain::usage::flow;
use fencepost_wire::{Error as Refusal, TenantId, TenantLimits};
use sqlx::FromRow;

use crate::infra::bind;
use crate::infra::rows::{Nullable, rate};
use crate::infra::statement::query;
use crate::{LockedTx, Result, Store, Tx};

/// What a tenant's token bucket gave.
pub struct GrantedRequests {
    pub granted: u32,
    /// How long until the bucket has a request again, if it granted none.
    pub retry_in: Duration,
}

/// Turns a routine's verdict about a limit into a refusal.
pub(crate) fn limit_refusal(verdict: &str) -> Option<Refusal> {
    match verdict {
        "queue_full" => Some(flow::queue_full()),
        "storage_full" => Some(flow::storage_full()),
        "too_many_to_replace" => Some(flow::too_many_to_replace()),
        _ => None,
    }
}

#[derive(FromRow)]
struct RequestsRow {
    #[sqlx(try_from = "i32")]
    granted: u32,
    retry_in_seconds: f64,
}

#[derive(FromRow)]
struct LimitsRow {
    #[sqlx(try_from = "Nullable<i32>")]
    request_limit: Option<u32>,
    #[sqlx(try_from = "Nullable<i32>")]
    request_seconds: Option<u32>,
    #[sqlx(try_from = "Nullable<i32>")]
    max_queued_tasks: Option<u32>,
    #[sqlx(try_from = "Nullable<i64>")]
    max_stored_bytes: Option<u64>,
}

impl From<LimitsRow> for TenantLimits {
    fn from(row: LimitsRow) -> Self {
        Self {
            request_rate: rate(row.request_limit, row.request_seconds),
            max_queued_tasks: row.max_queued_tasks,
            max_stored_bytes: row.max_stored_bytes,
        }
    }
}

impl Store {
    pub async fn take_requests(&self, tenant: TenantId, wanted: u32) -> Result<GrantedRequests> {
        let call = query(sql!(
            "select granted, retry_in_seconds from ",
            routine!("take_requests($1, $2)")
        ))
        .bind(tenant.0)
        .bind(bind::int(wanted));
        let row: RequestsRow = self.request_connection(tenant).await?.one(call).await?;
        Ok(GrantedRequests {
            granted: row.granted,
            retry_in: Duration::try_from_secs_f64(row.retry_in_seconds).unwrap_or_default(),
        })
    }
}

/// Reads the tenant's limits, with defaults for those that are not set.
pub async fn find_limits(tx: &mut Tx) -> Result<TenantLimits> {
    let select = query(sql!(
        "select (l).request_limit, (l).request_seconds, ",
        routine!("max_queued_tasks(l) as max_queued_tasks, "),
        routine!("max_stored_bytes(l) as max_stored_bytes"),
        " from (select (select l from fencepost.tenant_limits l where tenant_id = $1)) own(l)"
    ))
    .bind(tx.tenant().0);
    Ok(tx.one::<LimitsRow>(select).await?.into())
}

/// Returns why the tenant is given no new work, if it is over a limit.
pub async fn exceeded_limit(tx: &mut Tx) -> Result<Option<Refusal>> {
    let select = query(sql!(
        "select excess from fencepost.tenant_limits where tenant_id = $1"
    ))
    .bind(tx.tenant().0);
    let found = tx.optional_value::<Option<String>>(select).await?;
    Ok(found.flatten().as_deref().and_then(limit_refusal))
}

/// Works out again whether the tenant is over a limit. Call this after changing a limit or the
/// retention.
pub async fn recheck_limits(tx: &mut Tx) -> Result<()> {
    let call = query(sql!("select ", routine!("judge_limits($1)"))).bind(tx.tenant().0);
    tx.execute(call).await
}

/// Stores the limits, refills the token bucket, and has the queue counted again.
pub async fn set_limits(tx: &mut LockedTx<'_>, limits: &TenantLimits) -> Result<()> {
    let upsert = query(
        sql!("insert into fencepost.tenant_limits (tenant_id, request_limit, request_tokens, request_seconds, max_queued_tasks, max_stored_bytes)
         values ($1, $2, $2::integer, $3, $4, $5)
         on conflict (tenant_id) do update set
            request_limit = $2, request_tokens = excluded.request_tokens, request_seconds = $3, max_queued_tasks = $4,
            max_stored_bytes = $5, refilled_at = default, queue_room = default, counted_at = default, queue_safe_until = default"),
    )
    .bind(tx.tenant().0)
    .bind(limits.request_rate.map(|rate| bind::int(rate.limit)))
    .bind(limits.request_rate.map(|rate| bind::int(rate.per_seconds)))
    .bind(limits.max_queued_tasks.map(bind::int))
    .bind(limits.max_stored_bytes.map(bind::bigint));
    tx.execute(upsert).await?;
    recheck_limits(tx).await
}
