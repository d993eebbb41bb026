//! Tenants, and the pause of the whole installation.

use chrono::{DateTime, Utc};
use fencepost_wire::{Installation, Name, Tenant, TenantId};
use sqlx::FromRow;

use crate::infra::bind;
use crate::infra::statement::query;
use crate::{INSTALLATION, Result, Tx};

macro_rules! tenant_columns {
    () => {
        "tenant_id, slug, suspended_at, (select paused_at from fencepost.pauses p where p.tenant_id = tenants.tenant_id),
         (select count(*)::integer from fencepost.attempts a where a.leased and a.tenant_id = tenants.tenant_id) as leases, created_at"
    };
}

#[derive(FromRow)]
struct TenantRow {
    tenant_id: TenantId,
    slug: Name,
    suspended_at: Option<DateTime<Utc>>,
    paused_at: Option<DateTime<Utc>>,
    #[sqlx(try_from = "i32")]
    leases: u32,
    created_at: DateTime<Utc>,
}

impl From<TenantRow> for Tenant {
    fn from(row: TenantRow) -> Self {
        Self {
            id: row.tenant_id,
            slug: row.slug,
            suspended_at: row.suspended_at,
            paused_at: row.paused_at,
            leases: row.leases,
            created_at: row.created_at,
        }
    }
}

/// Adds a tenant. Returns `None` if the slug is taken.
pub async fn insert_tenant(tx: &mut Tx, id: TenantId, slug: &Name) -> Result<Option<Tenant>> {
    let insert = query(sql!(
        "insert into fencepost.tenants (tenant_id, slug) values ($1, $2) on conflict (slug) do nothing returning ",
        tenant_columns!()
    ));
    Ok(tx
        .optional::<TenantRow>(insert.bind(id.0).bind(slug.as_str()))
        .await?
        .map(Into::into))
}

pub async fn find_tenant(tx: &mut Tx, slug: &Name) -> Result<Option<Tenant>> {
    let select = query(sql!(
        "select ",
        tenant_columns!(),
        " from fencepost.tenants where slug = $1"
    ));
    Ok(tx
        .optional::<TenantRow>(select.bind(slug.as_str()))
        .await?
        .map(Into::into))
}

/// Returns the tenant's slug, or `None` once the tenant is deleted.
pub async fn tenant_slug(tx: &mut Tx) -> Result<Option<Name>> {
    let select = query(sql!(
        "select slug from fencepost.tenants where tenant_id = $1"
    ))
    .bind(tx.tenant().0);
    tx.value(select).await
}

pub async fn list_tenants(tx: &mut Tx, after: Option<&Name>, limit: u32) -> Result<Vec<Tenant>> {
    let select = query(sql!(
        "select ",
        tenant_columns!(),
        " from fencepost.tenants where slug > $1 order by slug limit $2"
    ));
    tx.all_as::<TenantRow, _>(
        select
            .bind(bind::name(after).unwrap_or(""))
            .bind(bind::int(limit)),
    )
    .await
}

/// Suspends or resumes the tenant. Returns false if nothing changed.
pub async fn set_suspended(tx: &mut Tx, suspended: bool) -> Result<bool> {
    let update = query(sql!(
        "update fencepost.tenants set suspended_at = case when $2 then now() end
         where tenant_id = $1 and slug is not null and (suspended_at is not null) <> $2 returning true"
    ))
    .bind(tx.tenant().0)
    .bind(suspended);
    Ok(tx.count_returned(update).await? > 0)
}

/// Pauses or resumes the transaction's tenant, which may be the installation. Returns false if
/// nothing changed.
pub async fn set_paused(tx: &mut Tx, paused: bool) -> Result<bool> {
    let change = query(match paused {
        true => {
            sql!("insert into fencepost.pauses (tenant_id) values ($1) on conflict do nothing returning true")
        }
        false => sql!("delete from fencepost.pauses where tenant_id = $1 returning true"),
    })
    .bind(tx.tenant().0);
    Ok(tx.count_returned(change).await? > 0)
}

#[derive(FromRow)]
struct InstallationRow {
    paused_at: Option<DateTime<Utc>>,
    #[sqlx(try_from = "i32")]
    leases: u32,
}

/// Reads the installation's state. The transaction must see all tenants.
pub async fn installation(tx: &mut Tx) -> Result<Installation> {
    let select = query(sql!(
        "select (select paused_at from fencepost.pauses where tenant_id = $1),
            (select count(*)::integer from fencepost.attempts where leased) as leases"
    ));
    let InstallationRow { paused_at, leases } = tx.one(select.bind(INSTALLATION.0)).await?;
    Ok(Installation {
        version: env!("CARGO_PKG_VERSION").into(),
        paused_at,
        leases,
    })
}

/// Frees the slug, and leaves the rows to be purged. Returns false if the tenant was already
/// deleted.
pub async fn mark_tenant_deleted(tx: &mut Tx) -> Result<bool> {
    let update = query(sql!(
        "update fencepost.tenants set slug = null, deleted_at = now() where tenant_id = $1 and slug is not null returning true"
    )).bind(tx.tenant().0);
    Ok(tx.count_returned(update).await? > 0)
}
