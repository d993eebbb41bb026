//! The installation's keys, which this crate sees only encrypted.

use chrono::{DateTime, Utc};
use fencepost_wire::{Jwk, KeyPurpose};
use sqlx::FromRow;
use uuid::Uuid;

use crate::infra::bind;
use crate::infra::statement::{Sql, query};
use crate::{Result, Tx};

#[derive(FromRow)]
pub struct EncryptedKey {
    pub id: Uuid,
    pub purpose: KeyPurpose,
    #[sqlx(rename = "sealed")]
    pub encrypted: Vec<u8>,
    pub created_at: DateTime<Utc>,
    pub retires_at: Option<DateTime<Utc>>,
}

pub(crate) const KEYS: Sql = sql!(
    "select id, purpose, sealed, created_at, retires_at from fencepost.keys
    where retires_at is null or retires_at > clock_timestamp() order by created_at desc"
);

/// Makes changes to the keys take turns.
pub async fn lock_keys(tx: &mut Tx) -> Result<()> {
    tx.execute(query(sql!(
        "select pg_advisory_xact_lock(hashtext('fencepost'), hashtext('keys'))"
    )))
    .await
}

/// Lists the keys that have not retired, newest first.
pub async fn list_keys(tx: &mut Tx) -> Result<Vec<EncryptedKey>> {
    tx.all(query(KEYS)).await
}

pub async fn insert_key(
    tx: &mut Tx,
    id: Uuid,
    purpose: KeyPurpose,
    encrypted: &[u8],
) -> Result<()> {
    let insert = query(sql!(
        "insert into fencepost.keys (id, purpose, sealed) values ($1, $2, $3)"
    ));
    tx.execute(insert.bind(id).bind(purpose.as_str()).bind(encrypted))
        .await
}

pub async fn delete_key(tx: &mut Tx, id: Uuid) -> Result<()> {
    tx.execute(query(sql!("delete from fencepost.keys where id = $1")).bind(id))
        .await
}

/// Retires the token keys after `overlap_seconds`, or else when the last token expires. No key's
/// retirement is put off.
pub async fn retire_token_keys(tx: &mut Tx, overlap_seconds: Option<u32>) -> Result<()> {
    let update = query(sql!(
        "update fencepost.keys set retires_at = least(retires_at, coalesce(
            clock_timestamp() + make_interval(secs => $1),
            (select max(expires_at) from fencepost.tokens where revoked_at is null),
            clock_timestamp()
         ))
         where purpose = 'token'"
    ));
    tx.execute(update.bind(overlap_seconds.map(bind::int)))
        .await
}

/// Lists the public keys that came with those imported tenants which the transaction sees.
pub async fn imported_keys(tx: &mut Tx) -> Result<Vec<Jwk>> {
    tx.records(query(sql!(
        "select distinct on (id) jwk from fencepost.imported_keys order by id"
    )))
    .await
}
