//! JSON values by key, for a tenant or for one of its agents.

use std::sync::Arc;

use fencepost_domain::events::EventType;
use fencepost_domain::infra::{check, digest};
use fencepost_domain::workflows::MemoryStep;
use fencepost_store as store;
use fencepost_store::events::{Author, EventSubject};
use fencepost_wire::{
    Error, Json, MemoryAction, MemoryEntry, MemoryKey, MemoryQuery, MemoryScope, Page, PutMemory,
    Result, limits,
};
use serde_json::json;

use super::fences::Fences;
use crate::access::caller::Caller;
use crate::access::permission::{Can, ReadOwnWork, WriteMemory};
use crate::catalog::versions::{Precondition, Put};
use crate::infra::Infra;
use crate::infra::database::{Database, UnitOfWork};
use crate::infra::paging::{Paging, bad_cursor, in_query};

const SWEEP_BATCH: u32 = 1_000;
const MAX_TTL_SECONDS: u32 = 3_650 * 86_400;

fn missing() -> Error {
    Error::not_found("key")
}

fn check_agent_scope(caller: &Caller, scope: &MemoryScope) -> Result<()> {
    scope.0.as_ref().map_or_else(
        || caller.check_unbound(),
        |agent| caller.check_agent_scope(agent),
    )
}

/// Keeps JSON values by key.
pub struct Memory {
    db: Database,
    fences: Arc<Fences>,
}

impl Memory {
    pub(crate) fn new(infra: &Infra, fences: &Arc<Fences>) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            fences: fences.clone(),
        })
    }

    pub async fn get(
        &self,
        caller: &Can<ReadOwnWork>,
        scope: &MemoryScope,
        key: &MemoryKey,
    ) -> Result<MemoryEntry> {
        check_agent_scope(caller, scope)?;
        store::leases::find_memory(&mut self.db.read(caller.tenant()).await?, scope, &key.0)
            .await?
            .ok_or_else(missing)
    }

    pub async fn list(
        &self,
        caller: &Can<ReadOwnWork>,
        scope: &MemoryScope,
        query: &MemoryQuery,
    ) -> Result<Page<MemoryEntry>> {
        check_agent_scope(caller, scope)?;
        let paging = Paging::<String>::new(query.limit, query.cursor.as_deref())?;
        let prefix = query.prefix.as_deref().unwrap_or_default();
        check::short_text("prefix", prefix, limits::KEY_CHARS).map_err(in_query)?;
        // The key is in hex, so that a cursor can go in a URL as it is.
        let after = data_encoding::HEXLOWER
            .decode(paging.after.as_deref().unwrap_or_default().as_bytes())
            .ok();
        let after = after
            .and_then(|key| String::from_utf8(key).ok())
            .filter(|key| !key.contains('\0'))
            .ok_or_else(bad_cursor)?;
        let entries = store::leases::list_memory(
            &mut self.db.read(caller.tenant()).await?,
            scope,
            prefix,
            &after,
            paging.fetch(),
            limits::PAGE_BYTES,
        )
        .await?;
        Ok(paging.page_of_rows(entries, |entry| {
            data_encoding::HEXLOWER.encode(entry.key.as_bytes())
        }))
    }

    pub async fn put(
        &self,
        caller: &Can<WriteMemory>,
        scope: &MemoryScope,
        key: &MemoryKey,
        request: PutMemory,
        expected: Precondition,
    ) -> Result<Put<MemoryEntry>> {
        check_agent_scope(caller, scope)?;
        let mut tx = self.db.begin(caller.tenant()).await?;
        match (request.attempt_id, &request.fence) {
            (Some(attempt), Some(fence)) => {
                // The tenant's lock comes first, because a run that holds it locks tasks and memory
                // in either order.
                tx.lock_tenant().await?;
                drop(
                    self.fences
                        .lock_attempt(&mut tx, caller, attempt, fence)
                        .await?,
                )
            }
            (None, None) => {}
            _ => return Err(Error::invalid("fence", "goes together with `attempt_id`")),
        }
        let put = Slot {
            scope,
            key: &key.0,
            expected,
            author: caller.author(),
        }
        .put(&mut tx, &request.value, request.ttl_seconds)
        .await??;
        tx.commit().await?;
        Ok(put)
    }

    pub async fn delete(
        &self,
        caller: &Can<WriteMemory>,
        scope: &MemoryScope,
        key: &MemoryKey,
        expected: Precondition,
    ) -> Result<()> {
        check_agent_scope(caller, scope)?;
        let mut tx = self.db.begin(caller.tenant()).await?;
        Slot {
            scope,
            key: &key.0,
            expected,
            author: caller.author(),
        }
        .delete(&mut tx)
        .await??
        .ok_or_else(missing)?;
        Ok(tx.commit().await?)
    }

    /// Deletes a batch of expired entries, and returns whether more may be due.
    pub(crate) async fn sweep(&self) -> Result<bool> {
        let mut tx = self.db.begin_across_tenants().await?;
        let swept = store::leases::sweep_memory(&mut tx, SWEEP_BATCH).await?;
        tx.commit().await?;
        Ok(swept == u64::from(SWEEP_BATCH))
    }
}

/// Performs a `memory` step and returns its output. Here and below, the inner error is a refusal
/// and the outer one the database's.
pub(crate) async fn perform(
    tx: &mut UnitOfWork,
    step: MemoryStep,
    author: &Author,
) -> Result<Result<Json>> {
    let MemoryStep {
        action,
        agent,
        key,
        value,
        ttl_seconds,
        if_version,
    } = step;
    let expected = if_version.map_or(Precondition::None, |version| {
        version.map_or(Precondition::Absent, |version| {
            Precondition::OneOf(vec![version])
        })
    });
    let slot = Slot {
        scope: &MemoryScope(agent),
        key: &key,
        expected,
        author,
    };
    // An absent entry has the same fields, so that a template can still read them.
    let shown = |entry: Option<MemoryEntry>| {
        entry.map_or(
            Json::of(&json!({"key": key, "value": null, "version": null})),
            |entry| Json::of(&entry),
        )
    };
    Ok(match action {
        MemoryAction::Get => Ok(shown(
            store::leases::find_memory(tx, slot.scope, &key).await?,
        )),
        MemoryAction::List => {
            let entries = store::leases::list_memory(
                tx,
                slot.scope,
                &key,
                "",
                limits::PAGE_MAX + 1,
                usize::MAX,
            )
            .await?
            .items;
            check::count(
                "the keys with this prefix",
                entries.len(),
                limits::PAGE_MAX as usize,
            )
            .map(|()| Json::of(&entries))
        }
        MemoryAction::Put => slot
            .put(tx, &value, ttl_seconds)
            .await?
            .map(|put| shown(Some(put.value))),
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
    async fn lock(&self, tx: &mut UnitOfWork) -> Result<Result<Option<MemoryEntry>>> {
        if let Some(agent) = &self.scope.0
            && !store::catalog::hold_agent(tx, agent).await?
        {
            return Ok(Err(Error::not_found("agent")));
        }
        store::leases::lock_memory(tx, self.scope).await?;
        let before = store::leases::find_memory(tx, self.scope, self.key).await?;
        Ok(self
            .expected
            .check(before.as_ref().map(|entry| entry.version))
            .map(|()| before))
    }

    async fn put(
        &self,
        tx: &mut UnitOfWork,
        value: &Json,
        ttl_seconds: Option<u32>,
    ) -> Result<Result<Put<MemoryEntry>>> {
        let before = self.lock(tx).await?;
        let keys = if matches!(before, Ok(None)) {
            store::leases::count_memory(tx, self.scope).await? as usize + 1
        } else {
            0
        };
        let checked = check::json("value", Some(value), limits::MEMORY_BYTES)
            .and(check::range(
                "ttl_seconds",
                ttl_seconds.unwrap_or(1),
                1..=MAX_TTL_SECONDS,
            ))
            .and(check::count("keys", keys, limits::MEMORY_KEYS));
        match checked.and(before) {
            Ok(before) => {
                self.announce(tx, EventType::MemoryUpdated).await?;
                Ok(Ok(Put {
                    value: store::leases::put_memory(tx, self.scope, self.key, value, ttl_seconds)
                        .await?,
                    created: before.is_none(),
                }))
            }
            Err(refusal) => Ok(Err(refusal)),
        }
    }

    /// Deletes the entry, and returns what it held.
    async fn delete(&self, tx: &mut UnitOfWork) -> Result<Result<Option<MemoryEntry>>> {
        let before = self.lock(tx).await?;
        if let Ok(Some(_)) = before {
            store::leases::delete_memory(tx, self.scope, self.key).await?;
            self.announce(tx, EventType::MemoryDeleted).await?;
        }
        Ok(before)
    }

    async fn announce(&self, tx: &mut UnitOfWork, kind: EventType) -> Result<()> {
        let subject = self
            .scope
            .0
            .as_ref()
            .map_or(EventSubject::None, EventSubject::Named);
        let data = json!({"key": digest::of(self.key)});
        Ok(tx.emit(kind, subject, self.author, data).await?)
    }
}
