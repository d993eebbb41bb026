//! What is kept of a request that had an `Idempotency-Key`.

use fencepost_domain::infra::digest::Digest;
use fencepost_wire::{Json, TenantId};
use sqlx::FromRow;

use super::bind::{self, each};
use super::rows::item_index;
use super::statement::query;
use crate::{Connection, Result, Tx};

/// An `Idempotency-Key`, bound to its caller and operation, and the request that came with it.
#[derive(Clone, Copy)]
pub struct BoundKey {
    pub tenant: TenantId,
    pub id: Digest,
    pub fingerprint: Digest,
}

pub struct IdempotencyRecord {
    pub same_request: bool,
    /// A replay rebuilds its reply from the outcome, which is usually an id.
    pub outcome: Json,
}

#[derive(FromRow)]
struct RecordRow {
    item: i32,
    fingerprint: Digest,
    memo: Json,
}

/// Locks the keys until the transaction ends, and says what is remembered under each.
pub async fn load(
    connection: &mut Connection,
    keys: &[BoundKey],
) -> Result<Vec<Option<IdempotencyRecord>>> {
    let call = query(sql!(
        "select item, fingerprint, memo from ",
        routine!("recall($1, $2)")
    ))
    .bind(each(keys, |key| key.tenant.0))
    .bind(each(keys, |key| key.id));
    let mut records = each(keys, |_| None);
    for row in connection.all::<RecordRow>(call).await? {
        let index = item_index(row.item);
        records[index] = Some(IdempotencyRecord {
            same_request: row.fingerprint == keys[index].fingerprint,
            outcome: row.memo,
        });
    }
    Ok(records)
}

pub async fn save(connection: &mut Connection, entries: &[(BoundKey, Json)]) -> Result<()> {
    let call = query(sql!("select ", routine!("remember($1, $2, $3, $4)")))
        .bind(each(entries, |(key, _)| key.tenant.0))
        .bind(each(entries, |(key, _)| key.id))
        .bind(each(entries, |(key, _)| key.fingerprint))
        .bind(each(entries, |(_, outcome)| outcome.as_str()));
    connection.execute(call).await
}

/// Forgets a key whose reply reached nobody. Returns false if a replay has given that reply out
/// meanwhile.
pub async fn delete(tx: &mut Tx, key: BoundKey) -> Result<bool> {
    tx.value(query(sql!("select ", routine!("forget($1)"))).bind(key.id))
        .await
}

/// Deletes up to `limit` keys that are over a day old, and returns how many.
pub async fn delete_old(tx: &mut Tx, limit: u32) -> Result<u64> {
    let delete = query(sql!(
        "delete from fencepost.idempotency_keys where id = any (array(
            select id from fencepost.idempotency_keys where created_at < now() - interval '25 hours'
            order by created_at limit $1 for update skip locked))
         returning true"
    ));
    tx.count_returned(delete.bind(bind::int(limit))).await
}
