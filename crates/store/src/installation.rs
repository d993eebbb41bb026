//! What belongs to no tenant: keys, and the liveness stamp.

use sqlx::query;
use uuid::Uuid;

use crate::{Calls, Result, Tx};

pub struct SealedKey {
    pub id: Uuid,
    pub sealed: Vec<u8>,
}

impl Tx {
    pub async fn has_keys(&mut self) -> Result<bool> {
        self.calls.one(query("select exists (select from fencepost.keys)"), |row| row.next()).await
    }

    /// The key for a purpose. `candidate` becomes it if there is none yet, whichever of two servers is first.
    pub async fn key(&mut self, purpose: &str, candidate: SealedKey) -> Result<SealedKey> {
        let insert = query(
            "insert into fencepost.keys (id, purpose, sealed) values ($1, $2, $3) on conflict do nothing",
        );
        self.calls.execute(insert.bind(candidate.id).bind(purpose).bind(candidate.sealed)).await?;
        let select = query("select id, sealed from fencepost.keys where purpose = $1").bind(purpose);
        self.calls.one(select, |row| Ok(SealedKey { id: row.next()?, sealed: row.next()? })).await
    }
}

impl Calls {
    /// Says that a replica is serving. After an outage it renews leases, and returns how many.
    pub async fn stamp(&mut self) -> Result<u32> {
        self.one(query(concat!("select ", routine!("stamp()"))), |row| row.next()).await
    }
}
