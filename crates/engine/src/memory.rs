//! JSON values by key, for a tenant or for one of its agents.

use fencepost_domain::workflow::MemoryStep;
use fencepost_domain::{check, digest};
use fencepost_store::{Author, NewEvent, Subject, Tx};
use fencepost_wire::{
    Error, Json, MemoryAction, MemoryEntry, MemoryKey, MemoryQuery, MemoryScope, Page, PutMemory, Result,
    limits,
};
use serde_json::json;

use crate::paging::{Paging, bad_cursor, in_query};
use crate::permission::{ReadOwnWork, WriteMemory};
use crate::{Caller, Can, Engine, Precondition, Put};

const SWEEP_BATCH: u32 = 1_000;
const MAX_TTL_SECONDS: u32 = 3_650 * 86_400;

fn missing() -> Error {
    Error::not_found("key")
}

fn check_reach(caller: &Caller, scope: &MemoryScope) -> Result<()> {
    scope.0.as_ref().map_or_else(|| caller.check_unbound(), |agent| caller.check_reach(agent))
}

impl Engine {
    pub async fn memory(
        &self,
        caller: &Can<ReadOwnWork>,
        scope: &MemoryScope,
        key: &MemoryKey,
    ) -> Result<MemoryEntry> {
        check_reach(caller, scope)?;
        self.begin(caller).await?.memory(scope, &key.0).await?.ok_or_else(missing)
    }

    pub async fn list_memory(
        &self,
        caller: &Can<ReadOwnWork>,
        scope: &MemoryScope,
        query: &MemoryQuery,
    ) -> Result<Page<MemoryEntry>> {
        check_reach(caller, scope)?;
        let (paging, prefix) = (
            Paging::<String>::new(query.limit, query.cursor.as_deref())?,
            query.prefix.as_deref().unwrap_or_default(),
        );
        check::short_text("prefix", prefix, limits::KEY_CHARS).map_err(in_query)?;
        // In hex, so that a cursor can go in a URL as it is.
        let after =
            data_encoding::HEXLOWER.decode(paging.after.as_deref().unwrap_or_default().as_bytes()).ok();
        let after = after
            .and_then(|key| String::from_utf8(key).ok())
            .filter(|key| !key.contains('\0'))
            .ok_or_else(bad_cursor)?;
        let entries = self.begin(caller).await?.list_memory(scope, prefix, &after, paging.fetch()).await?;
        Ok(paging.page(entries, |entry| data_encoding::HEXLOWER.encode(entry.key.as_bytes())))
    }

    pub async fn put_memory(
        &self,
        caller: &Can<WriteMemory>,
        scope: &MemoryScope,
        key: &MemoryKey,
        request: PutMemory,
        expected: Precondition,
    ) -> Result<Put<MemoryEntry>> {
        check_reach(caller, scope)?;
        let mut tx = self.begin(caller).await?;
        match (request.attempt_id, &request.fence) {
            (Some(attempt), Some(fence)) => {
                // A run takes the locks of tasks and of memory in either order, under this one.
                tx.lock_flow().await?;
                drop(self.lock_for_evidence(&mut tx, caller, attempt, fence, false).await?)
            }
            (None, None) => {}
            _ => return Err(Error::invalid("fence", "goes together with `attempt_id`")),
        }
        let put = Slot { scope, key: &key.0, expected, author: caller.author() }
            .put(&mut tx, &request.value, request.ttl_seconds)
            .await??;
        self.commit(tx).await?;
        Ok(put)
    }

    pub async fn delete_memory(
        &self,
        caller: &Can<WriteMemory>,
        scope: &MemoryScope,
        key: &MemoryKey,
        expected: Precondition,
    ) -> Result<()> {
        check_reach(caller, scope)?;
        let mut tx = self.begin(caller).await?;
        Slot { scope, key: &key.0, expected, author: caller.author() }
            .delete(&mut tx)
            .await??
            .ok_or_else(missing)?;
        self.commit(tx).await
    }

    /// Returns whether more may be due.
    pub(crate) async fn sweep_memory(&self) -> Result<bool> {
        let mut tx = self.store.begin_across_tenants().await?;
        let swept = tx.sweep_memory(SWEEP_BATCH).await?;
        tx.commit().await?;
        Ok(swept == u64::from(SWEEP_BATCH))
    }
}

/// A step's output. Here and below, the inner error is a refusal and the outer one the database's.
pub(crate) async fn perform(tx: &mut Tx, step: MemoryStep, author: &Author) -> Result<Result<Json>> {
    let MemoryStep { action, agent, key, value, ttl_seconds, if_version } = step;
    let expected = if_version.map_or(Precondition::None, |version| {
        version.map_or(Precondition::Absent, |version| Precondition::OneOf(vec![version]))
    });
    let slot = Slot { scope: &MemoryScope(agent), key: &key, expected, author };
    // With the same fields, so that a template can read one that is absent.
    let shown = |entry: Option<MemoryEntry>| {
        entry.map_or(Json::of(&json!({"key": key, "value": null, "version": null})), |entry| Json::of(&entry))
    };
    Ok(match action {
        MemoryAction::Get => Ok(shown(tx.memory(slot.scope, &key).await?)),
        MemoryAction::List => {
            let entries = tx.list_memory(slot.scope, &key, "", limits::PAGE_MAX + 1).await?;
            check::count("the keys with this prefix", entries.len(), limits::PAGE_MAX as usize)
                .map(|()| Json::of(&entries))
        }
        MemoryAction::Put => slot.put(tx, &value, ttl_seconds).await?.map(|put| shown(Some(put.value))),
        MemoryAction::Delete => slot.delete(tx).await?.map(shown),
    })
}

struct Slot<'a> {
    scope: &'a MemoryScope,
    key: &'a str,
    expected: Precondition,
    author: &'a Author,
}

impl Slot<'_> {
    async fn lock(&self, tx: &mut Tx) -> Result<Result<Option<MemoryEntry>>> {
        if let Some(agent) = &self.scope.0
            && !tx.hold_agent(agent).await?
        {
            return Ok(Err(Error::not_found("agent")));
        }
        tx.lock_memory(self.scope).await?;
        let before = tx.memory(self.scope, self.key).await?;
        Ok(self.expected.check(before.as_ref().map(|entry| entry.version)).map(|()| before))
    }

    async fn put(
        &self,
        tx: &mut Tx,
        value: &Json,
        ttl_seconds: Option<u32>,
    ) -> Result<Result<Put<MemoryEntry>>> {
        let before = self.lock(tx).await?;
        let keys =
            if matches!(before, Ok(None)) { tx.count_memory(self.scope).await? as usize + 1 } else { 0 };
        let vetted = check::json("value", Some(value), limits::MEMORY_BYTES)
            .and(check::range("ttl_seconds", ttl_seconds.unwrap_or(1), 1..=MAX_TTL_SECONDS))
            .and(check::count("keys", keys, limits::MEMORY_KEYS));
        match vetted.and(before) {
            Ok(before) => {
                self.tell(tx, "memory.updated").await?;
                Ok(Ok(Put {
                    value: tx.put_memory(self.scope, self.key, value, ttl_seconds).await?,
                    created: before.is_none(),
                }))
            }
            Err(refusal) => Ok(Err(refusal)),
        }
    }

    /// Returns what it held.
    async fn delete(&self, tx: &mut Tx) -> Result<Result<Option<MemoryEntry>>> {
        let before = self.lock(tx).await?;
        if let Ok(Some(_)) = before {
            tx.delete_memory(self.scope, self.key).await?;
            self.tell(tx, "memory.deleted").await?;
        }
        Ok(before)
    }

    async fn tell(&self, tx: &mut Tx, kind: &str) -> Result<()> {
        let (subject, data) = (
            self.scope.0.as_ref().map_or(Subject::None, Subject::Named),
            json!({"key": digest::of(self.key)}),
        );
        Ok(tx.stage_event(NewEvent { kind, subject, author: self.author, data }).await?)
    }
}
