//! Reads all of a tenant's rows, and writes them to another database.

use fencepost_wire::{Json, Jwk, RunId, TenantId};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use sqlx::{AssertSqlSafe, PgConnection, raw_sql};

use crate::infra::bind::each;
use crate::infra::statement::query;
use crate::{Result, Store, Tx};

/// One tenant as it was at one moment. It has a connection of its own and no deadline, since a
/// large table takes long to read.
pub struct Snapshot {
    connection: PgConnection,
    tenant: TenantId,
}

impl Snapshot {
    pub async fn take(store: &Store, tenant: TenantId) -> Result<Self> {
        let mut connection = store.requests.acquire().await?.detach();
        let begin = format!(
            "begin isolation level repeatable read read only; select {}('{{{}}}');
             set local statement_timeout = 0; set local lock_timeout = 0; set local idle_in_transaction_session_timeout = 0;
             set local enable_seqscan = on; set local bytea_output = 'hex'",
            routine!("enter"),
            tenant.0
        );
        raw_sql(AssertSqlSafe(begin))
            .execute(&mut connection)
            .await?;
        Ok(Self { connection, tenant })
    }

    /// Lists the tables in an order in which they can be imported.
    pub async fn tables(&mut self) -> Result<Vec<String>> {
        let select = sqlx::query_scalar(sql!("select * from ", routine!("tenant_tables()")).0);
        Ok(select.fetch_all(&mut self.connection).await?)
    }

    /// Reads the tenant's rows in one of [`Self::tables`], each as a JSON object.
    pub fn rows(&mut self, table: &str) -> BoxStream<'_, Result<Json>> {
        let select =
            format!(r#"select to_json(t)::text from fencepost."{table}" t where tenant_id = $1"#);
        let rows = sqlx::query_scalar(AssertSqlSafe(select))
            .bind(self.tenant.0)
            .fetch(&mut self.connection);
        rows.map_err(Into::into).boxed()
    }
}

/// Returns whether the database has the transaction's tenant, even as one that is being deleted.
pub async fn has_tenant(tx: &mut Tx) -> Result<bool> {
    let select =
        query(sql!("select from fencepost.tenants where tenant_id = $1")).bind(tx.tenant().0);
    Ok(tx.count_returned(select).await? > 0)
}

pub async fn a_run_awaiting_a_callback(tx: &mut Tx) -> Result<Option<RunId>> {
    let select = query(sql!(
        "select id from fencepost.runs r where tenant_id = $1 and finished_at is null and exists (
            select from json_each(r.spec::json -> 'steps') step
            where step.value ->> 'kind' = 'callback' and r.sheet::json -> step.key ->> 'state' not in ('succeeded', 'skipped')
         ) limit 1"
    )).bind(tx.tenant().0);
    Ok(tx.values(select).await?.pop())
}

pub async fn import_rows(tx: &mut Tx, table: &str, rows: &[Json]) -> Result<()> {
    let call = query(sql!("select ", routine!("import_rows($1, $2)")));
    tx.execute(call.bind(table).bind(Json::of(rows).as_str()))
        .await
}

/// Keeps the keys that signed the tenant's evidence so far, and revokes its tokens, which were
/// signed by a key that this installation lacks.
pub async fn finish_import(tx: &mut Tx, keys: &[Jwk]) -> Result<()> {
    let texts = each(keys, Json::of);
    let finish = query(sql!(
        "with revoked as (update fencepost.tokens set revoked_at = now() where tenant_id = $1 and revoked_at is null)
         insert into fencepost.imported_keys (tenant_id, id, jwk) select $1, unnest($2::text[]), unnest($3::text[])
         on conflict do nothing"
    ))
    .bind(tx.tenant().0)
    .bind(each(keys, |key| key.kid.as_str()))
    .bind(each(&texts, Json::as_str));
    tx.execute(finish).await
}
