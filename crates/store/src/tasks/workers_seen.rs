//! When workers last asked for each agent's tasks.

use chrono::{DateTime, Utc};
use fencepost_wire::{Name, TenantId};

use crate::infra::bind::each;
use crate::infra::statement::query;
use crate::{Result, Tx};

pub async fn record_workers_seen(tx: &mut Tx, seen: &[(TenantId, Name)]) -> Result<()> {
    // All replicas write in the same order, so that they cannot deadlock.
    let upsert = query(sql!(
        "insert into fencepost.workers_seen (tenant_id, agent, at)
         select *, now() from unnest($1::uuid[], $2::text[]) order by 1, 2
         on conflict (tenant_id, agent) do update set at = now()"
    ));
    let upsert = upsert
        .bind(each(seen, |(tenant, _)| tenant.0))
        .bind(each(seen, |(_, agent)| agent.as_str()));
    tx.execute(upsert).await
}

pub async fn worker_seen_at(tx: &mut Tx, agent: &Name) -> Result<Option<DateTime<Utc>>> {
    let select = query(sql!(
        "select at from fencepost.workers_seen where tenant_id = $1 and agent = $2"
    ))
    .bind(tx.tenant().0)
    .bind(agent.as_str());
    tx.optional_value(select).await
}
