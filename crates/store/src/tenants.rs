use fencepost_wire::{Name, Tenant, TenantId};
use sqlx::query;

use crate::rows::{self, Columns};
use crate::{Result, Tx};

fn tenant(row: &mut Columns<'_>) -> Result<Tenant> {
    Ok(Tenant { id: row.next()?, slug: row.next()?, suspended_at: row.next()?, created_at: row.next()? })
}

impl Tx {
    /// `None` if the slug is taken.
    pub async fn insert_tenant(&mut self, id: TenantId, slug: &Name) -> Result<Option<Tenant>> {
        let insert = query(
            "insert into fencepost.tenants (tenant_id, slug) values ($1, $2) on conflict (slug) do nothing
             returning tenant_id, slug, suspended_at, created_at",
        );
        self.calls.optional(insert.bind(id.0).bind(slug.as_str()), tenant).await
    }

    pub async fn find_tenant(&mut self, slug: &Name) -> Result<Option<Tenant>> {
        let select =
            query("select tenant_id, slug, suspended_at, created_at from fencepost.tenants where slug = $1");
        self.calls.optional(select.bind(slug.as_str()), tenant).await
    }

    /// `None` once the tenant is deleted.
    pub async fn slug(&mut self) -> Result<Option<Name>> {
        let select = query("select slug from fencepost.tenants where tenant_id = $1");
        self.calls.one(select.bind(self.tenant.0), |row| row.next()).await
    }

    pub async fn list_tenants(&mut self, after: Option<&Name>, limit: u32) -> Result<Vec<Tenant>> {
        let select = query(
            "select tenant_id, slug, suspended_at, created_at from fencepost.tenants where slug > $1 order by slug limit $2",
        );
        self.calls.all(select.bind(rows::name(after).unwrap_or("")).bind(rows::int(limit)), tenant).await
    }

    /// `None` if that changes nothing.
    pub async fn set_suspended(&mut self, suspended: bool) -> Result<Option<Tenant>> {
        let update = query(
            "update fencepost.tenants set suspended_at = case when $2 then now() end
             where tenant_id = $1 and slug is not null and (suspended_at is not null) <> $2
             returning tenant_id, slug, suspended_at, created_at",
        );
        self.calls.optional(update.bind(self.tenant.0).bind(suspended), tenant).await
    }

    /// Frees the slug, and leaves the rows to be purged. False if that was done already.
    pub async fn mark_tenant_deleted(&mut self) -> Result<bool> {
        let update = query(
            "update fencepost.tenants set slug = null, deleted_at = now() where tenant_id = $1 and slug is not null returning true",
        );
        Ok(self.calls.execute(update.bind(self.tenant.0)).await? > 0)
    }
}
