//! The one way to change the database: a unit of work.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use fencepost_domain::events::EventType;
use fencepost_store::events::{Author, EventSubject, NewEvent};
use fencepost_store::infra::idempotency::{BoundKey, IdempotencyRecord};
use fencepost_store::{self as store, Connection, Store, Tx};
use fencepost_wire::{Code, Error, Json, Name, Result, RunId, TenantId};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::wakeups::Wakeups;

/// Opens units of work. Clones share its pools.
#[derive(Clone)]
pub(crate) struct Database {
    store: Store,
    wakeups: Arc<Wakeups>,
}

impl Database {
    pub fn new(store: Store, wakeups: Arc<Wakeups>) -> Self {
        Self { store, wakeups }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub async fn begin(&self, tenant: TenantId) -> store::Result<UnitOfWork> {
        Ok(self.unit_of_work(self.store.begin(tenant).await?))
    }

    /// Waits only briefly for a lock, because a background task has other tenants to serve.
    pub async fn begin_in_background(&self, tenant: TenantId) -> store::Result<UnitOfWork> {
        Ok(self.unit_of_work(self.store.begin_in_background(tenant).await?))
    }

    /// Sees every tenant. It is for operators and background tasks.
    pub async fn begin_across_tenants(&self) -> store::Result<UnitOfWork> {
        Ok(self.unit_of_work(self.store.begin_across_tenants().await?))
    }

    /// Uses a small pool of its own, so that a flood of reads cannot keep a heartbeat's token
    /// unchecked.
    pub async fn begin_token_lookup(&self) -> store::Result<UnitOfWork> {
        Ok(self.unit_of_work(self.store.begin_token_lookup().await?))
    }

    pub async fn begin_configuring(&self, tenant: TenantId) -> store::Result<Configuring> {
        let mut work = self.begin(tenant).await?;
        store::catalog::lock_definitions(&mut work).await?;
        Ok(Configuring(work))
    }

    /// Opens a plain transaction for reading. It is never committed.
    pub async fn read(&self, tenant: TenantId) -> store::Result<Tx> {
        self.store.begin(tenant).await
    }

    pub async fn read_across_tenants(&self) -> store::Result<Tx> {
        self.store.begin_across_tenants().await
    }

    pub async fn read_token_lookup(&self) -> store::Result<Tx> {
        self.store.begin_token_lookup().await
    }

    /// Each call on this connection commits by itself.
    pub async fn reserved_connection(&self) -> store::Result<Connection> {
        self.store.reserved_connection().await
    }

    fn unit_of_work(&self, tx: Tx) -> UnitOfWork {
        UnitOfWork {
            tx,
            wakeups: self.wakeups.clone(),
            key: None,
            after_commit: Vec::new(),
        }
    }
}

type AfterCommit = Box<dyn FnOnce(&Wakeups) + Send + Sync>;

/// A transaction, with its idempotency key, its events, and what is to happen once it has
/// committed. Dropping it rolls all of that back.
pub(crate) struct UnitOfWork {
    tx: Tx,
    wakeups: Arc<Wakeups>,
    key: Option<BoundKey>,
    after_commit: Vec<AfterCommit>,
}

impl UnitOfWork {
    /// Locks the request's idempotency key, if it has one. Returns what an earlier request with
    /// that key gave to [`Self::commit_with_outcome`].
    pub async fn replay<T: DeserializeOwned>(
        &mut self,
        key: Option<BoundKey>,
    ) -> Result<Option<T>> {
        let Some(key) = key else { return Ok(None) };
        self.key = Some(key);
        let record = store::infra::idempotency::load(&mut self.tx, &[key])
            .await?
            .pop()
            .flatten();
        record.map(saved_outcome).transpose()
    }

    /// Adds an event, which commits with the change that it tells of.
    pub async fn emit(
        &mut self,
        kind: EventType,
        subject: EventSubject<'_>,
        author: &Author,
        data: Value,
    ) -> store::Result<()> {
        store::events::stage(
            &mut self.tx,
            NewEvent {
                kind,
                subject,
                author,
                data,
            },
        )
        .await
    }

    pub fn after_commit(&mut self, action: impl FnOnce(&Wakeups) + Send + Sync + 'static) {
        self.after_commit.push(Box::new(action));
    }

    /// Wakes the agent's waiting workers after the commit.
    pub fn wake_workers(&mut self, agent: Option<&Name>) {
        let tenant = self.tx.tenant();
        if let Some(agent) = agent.cloned() {
            self.after_commit(move |wakeups| wakeups.task_ready(tenant, Some(&agent)));
        }
    }

    /// Wakes the run after the commit, so that it advances.
    pub fn wake_run(&mut self, run: RunId) {
        let tenant = self.tx.tenant();
        self.after_commit(move |wakeups| wakeups.wake_runs([(tenant, run)]));
    }

    pub async fn commit(self) -> store::Result<()> {
        self.tx.commit().await?;
        // The store's routines add events too, so any commit may have some.
        self.wakeups.events_staged();
        for action in self.after_commit {
            action(&self.wakeups);
        }
        Ok(())
    }

    /// Commits, and saves under the idempotency key what a replay needs to rebuild the reply.
    pub async fn commit_with_outcome(
        mut self,
        outcome: &(impl Serialize + Sync),
    ) -> store::Result<()> {
        if let Some(key) = self.key {
            store::infra::idempotency::save(&mut self.tx, &[(key, Json::of(outcome))]).await?;
        }
        self.commit().await
    }
}

impl Deref for UnitOfWork {
    type Target = Tx;

    fn deref(&self) -> &Tx {
        &self.tx
    }
}

impl DerefMut for UnitOfWork {
    fn deref_mut(&mut self) -> &mut Tx {
        &mut self.tx
    }
}

/// A unit of work that holds the lock on its tenant's settings. Changes to settings take turns, so
/// a change can rely on the other settings and on their number.
pub(crate) struct Configuring(UnitOfWork);

impl Configuring {
    pub async fn commit(self) -> store::Result<()> {
        self.0.commit().await
    }
}

impl Deref for Configuring {
    type Target = UnitOfWork;

    fn deref(&self) -> &UnitOfWork {
        &self.0
    }
}

impl DerefMut for Configuring {
    fn deref_mut(&mut self) -> &mut UnitOfWork {
        &mut self.0
    }
}

pub(crate) fn saved_outcome<T: DeserializeOwned>(record: IdempotencyRecord) -> Result<T> {
    if !record.same_request {
        return Err(Error::new(
            Code::IdempotencyConflict,
            "Idempotency-Key: it was used before, for a different request",
        ));
    }
    let outcome = serde_json::from_str(record.outcome.as_str());
    Ok(outcome.map_err(|error| {
        store::Error::Failed(format!("an idempotency record is unreadable: {error}"))
    })?)
}
