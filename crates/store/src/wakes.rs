//! Agents whose workers sleep.

use fencepost_wire::{Name, TenantId};
use sqlx::query;

use crate::{Calls, Result, Tx, rows};

/// A call to make.
pub struct Wake {
    pub tenant: TenantId,
    pub slug: Name,
    pub agent: Name,
    pub url: String,
    pub secret_name: Name,
}

impl Calls {
    pub async fn claim_wakes(&mut self, limit: u32) -> Result<Vec<Wake>> {
        let call =
            query(concat!("select tenant, slug, name, url, secret from ", routine!("claim_wakes($1)")));
        let wakes = self.all(call.bind(rows::int(limit)), |row| {
            Ok(Wake {
                tenant: row.next()?,
                slug: row.next()?,
                agent: row.next()?,
                url: row.next()?,
                secret_name: row.next()?,
            })
        });
        wakes.await
    }
}

impl Tx {
    pub(crate) async fn set_wakeable(&mut self, agent: &Name, wakeable: bool) -> Result<()> {
        let change = query(if wakeable {
            "insert into fencepost.wakes (tenant_id, agent) values ($1, $2)
             on conflict (tenant_id, agent) do update set waiting_task = null"
        } else {
            "delete from fencepost.wakes where tenant_id = $1 and agent = $2"
        });
        self.calls.execute(change.bind(self.tenant.0).bind(agent.as_str())).await.map(drop)
    }
}
