//! When workers last asked for each agent's tasks.

use chrono::{DateTime, Utc};
use fencepost_wire::{Name, TenantId};
use sqlx::query;

use crate::rows::each;
use crate::{Result, Tx};

impl Tx {
    pub async fn note_workers(&mut self, seen: &[(TenantId, Name)]) -> Result<()> {
        // In one order, against deadlocks between replicas.
        let upsert = query(
            "insert into fencepost.workers_seen (tenant_id, agent, at)
             select *, now() from unnest($1::uuid[], $2::text[]) order by 1, 2
             on conflict (tenant_id, agent) do update set at = now()",
        );
        let upsert =
            upsert.bind(each(seen, |(tenant, _)| tenant.0)).bind(each(seen, |(_, agent)| agent.as_str()));
        self.calls.execute(upsert).await.map(drop)
    }

    pub async fn worker_seen_at(&mut self, agent: &Name) -> Result<Option<DateTime<Utc>>> {
        let select = query("select at from fencepost.workers_seen where tenant_id = $1 and agent = $2");
        self.calls.optional(select.bind(self.tenant.0).bind(agent.as_str()), |row| row.next()).await
    }
}
