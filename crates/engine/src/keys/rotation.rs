//! Rotating the signing keys and the master key, while every replica goes on serving.

use fencepost_domain::{access, check};
use fencepost_store::{Key, NewEvent, SealedKey, Subject};
use fencepost_wire::{
    AddMasterKey, Error, Json, KeyInfo, KeyList, KeyPurpose, Result, RetireMasterKeys, RotateKeys, Secret,
};
use serde_json::{Value, json};

use super::{KeyBytes, MasterKey, insert, open_root, random_key};
use crate::idempotency::Change;
use crate::permission::Operate;
use crate::{Caller, Can, Engine, IdempotencyKey, Replayable};

impl Engine {
    pub async fn list_keys(&self, caller: &Can<Operate>) -> Result<KeyList> {
        Ok(describe(self.begin(caller).await?.keys().await?))
    }

    /// An `evidence` key never retires, since what it signed must verify for good.
    pub async fn rotate_keys(
        &self,
        caller: &Can<Operate>,
        request: RotateKeys,
        key: IdempotencyKey,
    ) -> Result<Replayable<KeyList>> {
        check::range(
            "overlap_seconds",
            request.overlap_seconds.unwrap_or(0),
            0..=access::MAX_TOKEN_TTL_SECONDS,
        )?;
        let (mut change, replay) = self.begin_key_change(key.bind(caller, "rotate_keys", &request)).await?;
        if let Some(replay) = replay {
            return Ok(replay);
        }
        change.retire_token_keys(request.overlap_seconds).await?;
        for purpose in [KeyPurpose::Token, KeyPurpose::Evidence] {
            insert(&mut change, &self.keys.root, purpose, &random_key()).await?;
        }
        let rotated = self.commit_key_change(change, caller, "key.rotated", json!(request)).await?;
        // The other replicas follow within a second, and so does this one if that fails.
        let _ = self.fresh_signers().await;
        self.callers.invalidate_all();
        Ok(rotated)
    }

    /// It takes a master key too, or an operator's token and a backup would be enough to read every secret.
    pub async fn add_master_key(
        &self,
        caller: &Can<Operate>,
        request: AddMasterKey,
        key: IdempotencyKey,
    ) -> Result<Replayable<KeyList>> {
        let (mut change, replay) =
            self.begin_key_change(key.bind(caller, "add_master_key", &request)).await?;
        if let Some(replay) = replay {
            return Ok(replay);
        }
        let stored = change.keys().await?;
        let ((_, root), new) =
            (unlock("current_key", &request.current_key, &stored)?, parse("new_key", &request.new_key)?);
        if open_root(&new, &stored).is_some() {
            return Ok(Replayable::fresh(describe(stored)));
        }
        insert(&mut change, &new.sealer(), KeyPurpose::Master, &root).await?;
        self.commit_key_change(change, caller, "key.master_added", json!({})).await
    }

    pub async fn retire_master_keys(
        &self,
        caller: &Can<Operate>,
        request: RetireMasterKeys,
        key: IdempotencyKey,
    ) -> Result<Replayable<KeyList>> {
        let (mut change, replay) =
            self.begin_key_change(key.bind(caller, "retire_master_keys", &request)).await?;
        if let Some(replay) = replay {
            return Ok(replay);
        }
        let stored = change.keys().await?;
        let kept = unlock("keep_key", &request.keep_key, &stored)?.0.id;
        let others: Vec<_> =
            stored.iter().filter(|key| key.purpose == KeyPurpose::Master && key.id != kept).collect();
        for other in &others {
            change.delete_key(other.id).await?;
        }
        self.commit_key_change(change, caller, "key.master_retired", json!({"count": others.len()})).await
    }

    /// Also returns the reply, if the request was served before.
    async fn begin_key_change(&self, key: Option<Key>) -> Result<(Change, Option<Replayable<KeyList>>)> {
        let (mut change, memo) = Change::begin::<()>(self.store.begin_across_tenants().await?, key).await?;
        change.lock_keys().await?;
        let stored = change.keys().await?;
        Ok((change, memo.map(|()| Replayable::replay(describe(stored)))))
    }

    async fn commit_key_change(
        &self,
        mut change: Change,
        caller: &Caller,
        kind: &str,
        data: Value,
    ) -> Result<Replayable<KeyList>> {
        change.stage_event(NewEvent { kind, subject: Subject::None, author: caller.author(), data }).await?;
        let keys = describe(change.keys().await?);
        change.commit(self, Json::null()).await?;
        Ok(Replayable::fresh(keys))
    }
}

fn parse(field: &str, text: &Secret) -> Result<MasterKey> {
    text.0.parse().map_err(|why| Error::invalid(field, why))
}

fn unlock<'a>(field: &str, text: &Secret, stored: &'a [SealedKey]) -> Result<(&'a SealedKey, KeyBytes)> {
    open_root(&parse(field, text)?, stored)
        .ok_or_else(|| Error::invalid(field, "is not a master key of this installation"))
}

fn describe(stored: Vec<SealedKey>) -> KeyList {
    let info = |SealedKey { id, purpose, created_at, retires_at, .. }| KeyInfo {
        id: id.simple().to_string(),
        purpose,
        created_at,
        retires_at,
    };
    KeyList { items: stored.into_iter().map(info).collect() }
}
