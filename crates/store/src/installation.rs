//! What belongs to no tenant: keys, and the liveness stamp.

use chrono::{DateTime, Utc};
use fencepost_wire::KeyPurpose;
use sqlx::query;
use uuid::Uuid;

use crate::rows::{self, Columns};
use crate::{Calls, Result, Tx};

pub struct SealedKey {
    pub id: Uuid,
    pub purpose: KeyPurpose,
    pub sealed: Vec<u8>,
    pub created_at: DateTime<Utc>,
    pub retires_at: Option<DateTime<Utc>>,
}

pub(crate) const KEYS: &str = "select id, purpose, sealed, created_at, retires_at from fencepost.keys
    where retires_at is null or retires_at > clock_timestamp() order by created_at desc";

pub(crate) fn sealed_key(row: &mut Columns<'_>) -> Result<SealedKey> {
    Ok(SealedKey {
        id: row.next()?,
        purpose: row.next()?,
        sealed: row.next()?,
        created_at: row.next()?,
        retires_at: row.next()?,
    })
}

impl Tx {
    /// Makes changes to the keys take turns.
    pub async fn lock_keys(&mut self) -> Result<()> {
        self.calls
            .execute(query("select pg_advisory_xact_lock(hashtext('fencepost'), hashtext('keys'))"))
            .await
            .map(drop)
    }

    /// Those that have not retired, newest first.
    pub async fn keys(&mut self) -> Result<Vec<SealedKey>> {
        self.calls.all(query(KEYS), sealed_key).await
    }

    pub async fn insert_key(&mut self, id: Uuid, purpose: KeyPurpose, sealed: &[u8]) -> Result<()> {
        let insert = query("insert into fencepost.keys (id, purpose, sealed) values ($1, $2, $3)");
        self.calls.execute(insert.bind(id).bind(purpose.as_str()).bind(sealed)).await.map(drop)
    }

    pub async fn delete_key(&mut self, id: Uuid) -> Result<()> {
        self.calls.execute(query("delete from fencepost.keys where id = $1").bind(id)).await.map(drop)
    }

    /// Has the token keys retire after `overlap_seconds`, or else when the last token does. None gets longer than it had.
    pub async fn retire_token_keys(&mut self, overlap_seconds: Option<u32>) -> Result<()> {
        let update = query(
            "update fencepost.keys set retires_at = least(retires_at, coalesce(
                clock_timestamp() + make_interval(secs => $1),
                (select max(expires_at) from fencepost.tokens where revoked_at is null),
                clock_timestamp()
             ))
             where purpose = 'token'",
        );
        self.calls.execute(update.bind(overlap_seconds.map(rows::int))).await.map(drop)
    }
}

impl Calls {
    /// Says that a replica is serving. After an outage it renews leases, and returns how many.
    pub async fn stamp(&mut self) -> Result<u32> {
        self.one(query(concat!("select ", routine!("stamp()"))), |row| row.next()).await
    }
}
