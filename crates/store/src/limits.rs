//! What operators allow tenants.

use std::time::Duration;

use fencepost_wire::{TenantId, TenantLimits};
use sqlx::query;

use crate::{Result, Store, Tx, rows};

/// What a tenant's token bucket gave.
pub struct Requests {
    pub granted: u32,
    /// Until it has one again, if it gave none.
    pub retry_in: Duration,
}

impl Store {
    pub async fn take_requests(&self, tenant: TenantId, wanted: u32) -> Result<Requests> {
        let call =
            query(concat!("select granted, retry_in_seconds from ", routine!("take_requests($1, $2)")));
        let call = call.bind(tenant.0).bind(rows::int(wanted));
        let (granted, seconds) =
            self.request_calls().await?.one(call, |row| Ok((row.next()?, row.next()?))).await?;
        Ok(Requests { granted, retry_in: Duration::try_from_secs_f64(seconds).unwrap_or_default() })
    }
}

impl Tx {
    pub async fn limits(&mut self) -> Result<TenantLimits> {
        let select = query(
            "select request_limit, request_seconds, max_queued_tasks from fencepost.tenant_limits where tenant_id = $1",
        );
        let limits = self.calls.optional(select.bind(self.tenant.0), |row| {
            Ok(TenantLimits { request_rate: row.rate()?, max_queued_tasks: row.next()? })
        });
        Ok(limits.await?.unwrap_or_default())
    }

    /// Fills the token bucket, and has the queue counted again.
    pub async fn set_limits(&mut self, limits: &TenantLimits) -> Result<()> {
        self.lock_flow().await?;
        let upsert = query(
            "insert into fencepost.tenant_limits (tenant_id, request_limit, request_tokens, request_seconds, max_queued_tasks)
             values ($1, $2, $2::integer, $3, $4)
             on conflict (tenant_id) do update set
                request_limit = $2, request_tokens = excluded.request_tokens, request_seconds = $3, max_queued_tasks = $4,
                refilled_at = default, queue_room = default, counted_at = default",
        )
        .bind(self.tenant.0)
        .bind(limits.request_rate.map(|rate| rows::int(rate.limit)))
        .bind(limits.request_rate.map(|rate| rows::int(rate.per_seconds)))
        .bind(limits.max_queued_tasks.map(rows::int));
        self.calls.execute(upsert).await.map(drop)
    }
}
