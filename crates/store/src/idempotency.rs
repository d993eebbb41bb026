use fencepost_domain::digest::Digest;
use fencepost_wire::{Json, TenantId};
use sqlx::query;

use crate::rows::{self, each};
use crate::{Calls, Result, Tx};

/// An `Idempotency-Key`, bound to its caller and operation, and the request that came with it.
#[derive(Clone, Copy)]
pub struct Key {
    pub tenant: TenantId,
    pub id: Digest,
    pub fingerprint: Digest,
}

pub struct Remembered {
    pub same_request: bool,
    pub memo: Json,
}

impl Calls {
    /// Locks the keys until the transaction ends, and says what is remembered under each.
    pub async fn recall(&mut self, keys: &[Key]) -> Result<Vec<Option<Remembered>>> {
        let call = query(concat!("select item, fingerprint, memo from ", routine!("recall($1, $2)")))
            .bind(each(keys, |key| key.tenant.0))
            .bind(each(keys, |key| key.id));
        let mut remembered = each(keys, |_| None);
        for (item, fingerprint, memo) in
            self.all(call, |row| Ok((row.item()?, row.next::<Vec<u8>>()?, row.next()?))).await?
        {
            remembered[item] = Some(Remembered { same_request: fingerprint == keys[item].fingerprint, memo });
        }
        Ok(remembered)
    }

    pub async fn remember(&mut self, entries: &[(Key, Json)]) -> Result<()> {
        let call = query(concat!("select ", routine!("remember($1, $2, $3, $4)")))
            .bind(each(entries, |(key, _)| key.tenant.0))
            .bind(each(entries, |(key, _)| key.id))
            .bind(each(entries, |(key, _)| key.fingerprint))
            .bind(each(entries, |(_, memo)| memo.as_str()));
        self.execute(call).await.map(drop)
    }
}

impl Tx {
    /// Forgets a key whose reply reached nobody. False if a replay has given that reply out meanwhile.
    pub async fn forget(&mut self, key: Key) -> Result<bool> {
        self.calls.one(query(concat!("select ", routine!("forget($1)"))).bind(key.id), |row| row.next()).await
    }

    /// Deletes up to `limit` keys that are over a day old, and returns how many.
    pub async fn forget_old_keys(&mut self, limit: u32) -> Result<u64> {
        let delete = query(
            "delete from fencepost.idempotency_keys where id = any (array(
                select id from fencepost.idempotency_keys where created_at < now() - interval '25 hours'
                order by created_at limit $1 for update skip locked))
             returning true",
        );
        self.calls.execute(delete.bind(rows::int(limit))).await
    }
}
