use chrono::{DateTime, Utc};
use fencepost_wire::{HookSpec, Json, Name, Rate, TenantId};
use sqlx::query;

use crate::rows::{self, Columns, Parsed, each};
use crate::{Calls, Result, Tx};

pub struct StoredHook {
    pub tenant: TenantId,
    pub name: Name,
    /// Without its secrets.
    pub spec: HookSpec,
    pub sealed_secrets: Vec<u8>,
    pub version: u32,
    pub created_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
}

macro_rules! hook_columns {
    ($row:literal) => {
        columns!($row: tenant_id name spec sealed_secrets version created_at updated_at)
    };
}

fn hook(row: &mut Columns<'_>) -> Result<StoredHook> {
    Ok(StoredHook {
        tenant: row.next()?,
        name: row.next()?,
        spec: row.next::<Parsed<_>>()?.0,
        sealed_secrets: row.next()?,
        version: row.next()?,
        created_at: row.next()?,
        updated_at: row.next()?,
    })
}

/// A hook, and what a delivery to it needs besides.
pub struct FoundHook {
    pub slug: Name,
    pub hook: StoredHook,
    pub request_rate: Option<Rate>,
    /// The database's time.
    pub now: DateTime<Utc>,
}

impl Calls {
    /// The hooks that are at these tenants' slugs and names, each once.
    pub async fn find_hooks(&mut self, addresses: &[&(Name, Name)]) -> Result<Vec<FoundHook>> {
        let select = query(concat!(
            "select slug, ",
            hook_columns!("(r.hook)"),
            ", (r.limits).request_limit, (r.limits).request_seconds, r.now from ",
            routine!("find_hooks($1, $2) r")
        ))
        .bind(each(addresses, |(slug, _)| slug.as_str()))
        .bind(each(addresses, |(_, name)| name.as_str()));
        self.all(select, |row| {
            Ok(FoundHook { slug: row.next()?, hook: hook(row)?, request_rate: row.rate()?, now: row.next()? })
        })
        .await
    }
}

impl Tx {
    pub async fn hook(&mut self, name: &Name) -> Result<Option<StoredHook>> {
        let select = query(concat!(
            "select ",
            hook_columns!("h"),
            " from fencepost.hooks h where tenant_id = $1 and name = $2"
        ));
        self.calls.optional(select.bind(self.tenant.0).bind(name.as_str()), hook).await
    }

    pub async fn list_hooks(&mut self, after: Option<&Name>, limit: u32) -> Result<Vec<StoredHook>> {
        let select = query(concat!(
            "select ",
            hook_columns!("h"),
            " from fencepost.hooks h where tenant_id = $1 and name > $2 order by name limit $3"
        ));
        self.calls
            .all(
                select.bind(self.tenant.0).bind(rows::name(after).unwrap_or("")).bind(rows::int(limit)),
                hook,
            )
            .await
    }

    pub async fn put_hook(
        &mut self,
        name: &Name,
        spec: &HookSpec,
        sealed_secrets: &[u8],
    ) -> Result<StoredHook> {
        let spec = Json::of(&HookSpec { secrets: None, ..spec.clone() });
        let upsert = query(concat!(
            "insert into fencepost.hooks as h (tenant_id, name, spec, sealed_secrets) values ($1, $2, $3, $4)
             on conflict (tenant_id, name) do update set spec = $3, sealed_secrets = $4, version = h.version + 1, updated_at = now()
             returning ",
            hook_columns!("h")
        ));
        self.calls
            .one(
                upsert.bind(self.tenant.0).bind(name.as_str()).bind(spec.as_str()).bind(sealed_secrets),
                hook,
            )
            .await
    }

    pub async fn delete_hook(&mut self, name: &Name) -> Result<()> {
        let delete = query("delete from fencepost.hooks where tenant_id = $1 and name = $2");
        self.calls.execute(delete.bind(self.tenant.0).bind(name.as_str())).await.map(drop)
    }
}
