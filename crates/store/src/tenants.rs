use fencepost_wire::{Installation, Name, Tenant, TenantId};
use sqlx::query;

use crate::rows::{self, Columns};
use crate::{Result, Tx};

macro_rules! tenant_columns {
    () => {
        "tenant_id, slug, suspended_at, (select paused_at from fencepost.pauses p where p.tenant_id = tenants.tenant_id),
         (select count(*)::integer from fencepost.attempts a where a.leased and a.tenant_id = tenants.tenant_id), created_at"
    };
}

fn tenant(row: &mut Columns<'_>) -> Result<Tenant> {
    Ok(Tenant {
        id: row.next()?,
        slug: row.next()?,
        suspended_at: row.next()?,
        paused_at: row.next()?,
        leases: row.next()?,
        created_at: row.next()?,
    })
}

impl Tx {
    /// `None` if the slug is taken.
    pub async fn insert_tenant(&mut self, id: TenantId, slug: &Name) -> Result<Option<Tenant>> {
        let insert = query(concat!(
            "insert into fencepost.tenants (tenant_id, slug) values ($1, $2) on conflict (slug) do nothing returning ",
            tenant_columns!()
        ));
        self.calls.optional(insert.bind(id.0).bind(slug.as_str()), tenant).await
    }

    pub async fn find_tenant(&mut self, slug: &Name) -> Result<Option<Tenant>> {
        let select = query(concat!("select ", tenant_columns!(), " from fencepost.tenants where slug = $1"));
        self.calls.optional(select.bind(slug.as_str()), tenant).await
    }

    /// `None` once the tenant is deleted.
    pub async fn slug(&mut self) -> Result<Option<Name>> {
        let select = query("select slug from fencepost.tenants where tenant_id = $1");
        self.calls.one(select.bind(self.tenant.0), |row| row.next()).await
    }

    pub async fn list_tenants(&mut self, after: Option<&Name>, limit: u32) -> Result<Vec<Tenant>> {
        let select = query(concat!(
            "select ",
            tenant_columns!(),
            " from fencepost.tenants where slug > $1 order by slug limit $2"
        ));
        self.calls.all(select.bind(rows::name(after).unwrap_or("")).bind(rows::int(limit)), tenant).await
    }

    /// False if that changes nothing.
    pub async fn set_suspended(&mut self, suspended: bool) -> Result<bool> {
        let update = query(
            "update fencepost.tenants set suspended_at = case when $2 then now() end
             where tenant_id = $1 and slug is not null and (suspended_at is not null) <> $2 returning true",
        );
        Ok(self.calls.execute(update.bind(self.tenant.0).bind(suspended)).await? > 0)
    }

    /// The tenant, or the installation. False if that changes nothing.
    pub async fn set_paused(&mut self, paused: bool) -> Result<bool> {
        let change = query(match paused {
            true => {
                "insert into fencepost.pauses (tenant_id) values ($1) on conflict do nothing returning true"
            }
            false => "delete from fencepost.pauses where tenant_id = $1 returning true",
        });
        Ok(self.calls.execute(change.bind(self.tenant.0)).await? > 0)
    }

    /// Across tenants.
    pub async fn installation(&mut self) -> Result<Installation> {
        let select = query(
            "select (select paused_at from fencepost.pauses where tenant_id = $1),
                (select count(*)::integer from fencepost.attempts where leased)",
        );
        let version = env!("CARGO_PKG_VERSION");
        let read = |row: &mut Columns<'_>| {
            Ok(Installation { version: version.into(), paused_at: row.next()?, leases: row.next()? })
        };
        self.calls.one(select.bind(crate::INSTALLATION.0), read).await
    }

    /// Frees the slug, and leaves the rows to be purged. False if that was done already.
    pub async fn mark_tenant_deleted(&mut self) -> Result<bool> {
        let update = query(
            "update fencepost.tenants set slug = null, deleted_at = now() where tenant_id = $1 and slug is not null returning true",
        );
        Ok(self.calls.execute(update.bind(self.tenant.0)).await? > 0)
    }
}
