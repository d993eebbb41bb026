//! Stores values by key. An expired value counts as absent even before it is swept.

use chrono::{DateTime, Utc};
use fencepost_wire::{Json, MemoryEntry, MemoryScope};
use sqlx::FromRow;

use crate::infra::bind;
use crate::infra::statement::{Sql, Statement, query};
use crate::{Result, Rows, Tx};

macro_rules! select_live {
    ($columns:literal, $rest:literal) => {
        concat!(
            "select ", $columns, " from fencepost.memory
             where tenant_id = $1 and agent = $2 and coalesce(expires_at, 'infinity') > clock_timestamp() ",
            $rest
        )
    };
}

#[derive(FromRow)]
struct MemoryRow {
    key: String,
    value: Json,
    #[sqlx(try_from = "i32")]
    version: u32,
    expires_at: Option<DateTime<Utc>>,
    updated_at: DateTime<Utc>,
}

impl From<MemoryRow> for MemoryEntry {
    fn from(row: MemoryRow) -> Self {
        Self {
            key: row.key,
            value: row.value,
            version: row.version,
            expires_at: row.expires_at,
            updated_at: row.updated_at,
        }
    }
}

fn in_scope(tx: &Tx, text: Sql, scope: &MemoryScope) -> Statement<'static> {
    query(text)
        .bind(tx.tenant().0)
        .bind(bind::name(scope.0.as_ref()).unwrap_or_default().to_owned())
}

/// Locks a scope, so that its writers can compare versions and count keys.
pub async fn lock_memory(tx: &mut Tx, scope: &MemoryScope) -> Result<()> {
    let lock = in_scope(
        tx,
        sql!("select pg_advisory_xact_lock(hashtext('memory'), hashtext($1::text || $2))"),
        scope,
    );
    tx.execute(lock).await
}

pub async fn find_memory(
    tx: &mut Tx,
    scope: &MemoryScope,
    key: &str,
) -> Result<Option<MemoryEntry>> {
    let select = in_scope(
        tx,
        sql!(select_live!(
            "key, value, version, expires_at, updated_at",
            "and key = $3"
        )),
        scope,
    );
    Ok(tx
        .optional::<MemoryRow>(select.bind(key))
        .await?
        .map(Into::into))
}

pub async fn list_memory(
    tx: &mut Tx,
    scope: &MemoryScope,
    prefix: &str,
    after: &str,
    limit: u32,
    max_bytes: usize,
) -> Result<Rows<MemoryEntry>> {
    let text = sql!(select_live!(
        "key, value, version, expires_at, updated_at",
        "and key >= $3 and starts_with(key, $3) and key > $4 order by key limit $5"
    ));
    let statement = in_scope(tx, text, scope)
        .bind(prefix)
        .bind(after)
        .bind(bind::int(limit));
    Ok(tx
        .page::<MemoryRow>(statement, max_bytes)
        .await?
        .map(Into::into))
}

pub async fn count_memory(tx: &mut Tx, scope: &MemoryScope) -> Result<u64> {
    let statement = in_scope(tx, sql!(select_live!("count(*)", "")), scope);
    tx.count(statement).await
}

/// Stores a value. A key's first version is random, so that a version from before a deletion does
/// not match again.
pub async fn put_memory(
    tx: &mut Tx,
    scope: &MemoryScope,
    key: &str,
    value: &Json,
    ttl_seconds: Option<u32>,
) -> Result<MemoryEntry> {
    let text = sql!("insert into fencepost.memory as old (tenant_id, agent, key, value, expires_at, updated_at, version)
         values ($1, $2, $3, $4, clock_timestamp() + make_interval(secs => $5), clock_timestamp(), 1 + random() * 1e9)
         on conflict (tenant_id, agent, key) do update set
            value = $4, expires_at = excluded.expires_at, updated_at = excluded.updated_at, version = old.version % 2000000000 + 1
         returning key, value, version, expires_at, updated_at");
    let statement = in_scope(tx, text, scope)
        .bind(key)
        .bind(value.as_str())
        .bind(ttl_seconds.map(bind::int));
    Ok(tx.one::<MemoryRow>(statement).await?.into())
}

pub async fn delete_memory(tx: &mut Tx, scope: &MemoryScope, key: &str) -> Result<()> {
    let delete = in_scope(
        tx,
        sql!("delete from fencepost.memory where tenant_id = $1 and agent = $2 and key = $3"),
        scope,
    );
    tx.execute(delete.bind(key)).await
}

/// Deletes expired values of all tenants, and returns how many.
pub async fn sweep_memory(tx: &mut Tx, limit: u32) -> Result<u64> {
    let delete = query(
        sql!("delete from fencepost.memory where ctid = any (array(
            select ctid from fencepost.memory where expires_at < now() order by expires_at limit $1 for update skip locked
         )) returning true"),
    );
    tx.count_returned(delete.bind(bind::int(limit))).await
}
