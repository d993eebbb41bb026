//! Values by key. One that has expired counts as absent, whenever it is swept.

use fencepost_wire::{Json, MemoryEntry, MemoryScope};
use sqlx::query;

use crate::rows::{self, Columns, Statement};
use crate::{Result, Tx};

macro_rules! select_live {
    ($columns:literal, $rest:literal) => {
        concat!(
            "select ", $columns, " from fencepost.memory
             where tenant_id = $1 and agent = $2 and coalesce(expires_at, 'infinity') > clock_timestamp() ",
            $rest
        )
    };
}

fn entry(row: &mut Columns<'_>) -> Result<MemoryEntry> {
    Ok(MemoryEntry {
        key: row.next()?,
        value: row.next()?,
        version: row.next()?,
        expires_at: row.next()?,
        updated_at: row.next()?,
    })
}

impl Tx {
    fn in_scope(&self, text: &'static str, scope: &MemoryScope) -> Statement<'static> {
        query(text).bind(self.tenant.0).bind(rows::name(scope.0.as_ref()).unwrap_or_default().to_owned())
    }

    /// Writers to one scope take turns, which is what lets them compare, and count its keys.
    pub async fn lock_memory(&mut self, scope: &MemoryScope) -> Result<()> {
        let lock = self
            .in_scope("select pg_advisory_xact_lock(hashtext('memory'), hashtext($1::text || $2))", scope);
        self.calls.execute(lock).await.map(drop)
    }

    pub async fn memory(&mut self, scope: &MemoryScope, key: &str) -> Result<Option<MemoryEntry>> {
        let select =
            self.in_scope(select_live!("key, value, version, expires_at, updated_at", "and key = $3"), scope);
        self.calls.optional(select.bind(key), entry).await
    }

    pub async fn list_memory(
        &mut self,
        scope: &MemoryScope,
        prefix: &str,
        after: &str,
        limit: u32,
    ) -> Result<Vec<MemoryEntry>> {
        let text = select_live!(
            "key, value, version, expires_at, updated_at",
            "and key >= $3 and starts_with(key, $3) and key > $4 order by key limit $5"
        );
        self.calls
            .all(self.in_scope(text, scope).bind(prefix).bind(after).bind(rows::int(limit)), entry)
            .await
    }

    pub async fn count_memory(&mut self, scope: &MemoryScope) -> Result<u64> {
        self.calls.one(self.in_scope(select_live!("count(*)", ""), scope), |row| row.next()).await
    }

    /// A key's versions start anywhere, so that one from before a deletion does not match again.
    pub async fn put_memory(
        &mut self,
        scope: &MemoryScope,
        key: &str,
        value: &Json,
        ttl_seconds: Option<u32>,
    ) -> Result<MemoryEntry> {
        let text = "insert into fencepost.memory as old (tenant_id, agent, key, value, expires_at, updated_at, version)
             values ($1, $2, $3, $4, clock_timestamp() + make_interval(secs => $5), clock_timestamp(), 1 + random() * 1e9)
             on conflict (tenant_id, agent, key) do update set
                value = $4, expires_at = excluded.expires_at, updated_at = excluded.updated_at, version = old.version % 2000000000 + 1
             returning key, value, version, expires_at, updated_at";
        self.calls
            .one(
                self.in_scope(text, scope).bind(key).bind(value.as_str()).bind(ttl_seconds.map(rows::int)),
                entry,
            )
            .await
    }

    pub async fn delete_memory(&mut self, scope: &MemoryScope, key: &str) -> Result<()> {
        let delete = self
            .in_scope("delete from fencepost.memory where tenant_id = $1 and agent = $2 and key = $3", scope);
        self.calls.execute(delete.bind(key)).await.map(drop)
    }

    /// Across tenants. Returns how many went.
    pub async fn sweep_memory(&mut self, limit: u32) -> Result<u64> {
        let delete = query(
            "delete from fencepost.memory where ctid = any (array(
                select ctid from fencepost.memory where expires_at < now() order by expires_at limit $1 for update skip locked
             )) returning true",
        );
        self.calls.execute(delete.bind(rows::int(limit))).await
    }
}
