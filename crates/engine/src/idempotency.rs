//! `Idempotency-Key`. What is remembered is a memo, usually an id, from which a replay rebuilds the reply.
//! Nothing is remembered of a request that was refused, since it changed nothing.

use std::ops::{Deref, DerefMut};
use std::pin::Pin;

use fencepost_domain::{check, digest};
use fencepost_store::{Key, Remembered, Tx};
use fencepost_wire::{Attempt, AttemptId, Code, Error, Json, Renewed, Result, Task, TaskId, limits};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Caller, Engine};

/// The key that came with a request, if any.
#[derive(Clone, Default)]
pub struct IdempotencyKey(Option<String>);

impl IdempotencyKey {
    pub fn new(key: &str) -> Result<Self> {
        check::line("Idempotency-Key", key, limits::KEY_CHARS)?;
        Ok(Self(Some(key.into())))
    }

    /// The fingerprint is taken of the parsed request, so the order and spacing of its fields do not count.
    pub(crate) fn bind(&self, caller: &Caller, operation: &str, request: &impl Serialize) -> Option<Key> {
        let (key, tenant, actor) = (self.0.as_ref()?, caller.tenant(), caller.actor());
        let scope = [&*actor.issuer, &*actor.subject, operation, key].map(str::as_bytes);
        Some(Key {
            tenant,
            id: digest::of_parts(&[tenant.0.as_bytes(), &digest::of_parts(&scope)]),
            // Tokens of one subject may be bound to different agents, and must not read each other's replies.
            fingerprint: digest::of_parts(&[Json::of(&(caller.reach(), request)).as_str().as_bytes()]),
        })
    }
}

pub struct Replayable<T> {
    pub value: T,
    /// An earlier request did the work.
    pub replayed: bool,
}

impl<T> Replayable<T> {
    pub(crate) fn fresh(value: T) -> Self {
        Self { value, replayed: false }
    }

    pub(crate) fn replay(value: T) -> Self {
        Self { value, replayed: true }
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Replayable<U> {
        Replayable { value: change(self.value), replayed: self.replayed }
    }
}

pub(crate) fn read_memo<M: DeserializeOwned>(remembered: Remembered) -> Result<M> {
    if !remembered.same_request {
        return Err(Error::new(
            Code::IdempotencyConflict,
            "Idempotency-Key: it was used before, for a different request",
        ));
    }
    serde_json::from_str(remembered.memo.as_str())
        .map_err(|error| fencepost_store::Error::Failed(format!("a memo is unreadable: {error}")).into())
}

/// The transaction of an operation that is not group-committed, holding its key's lock.
pub(crate) struct Change {
    tx: Tx,
    key: Option<Key>,
}

impl Change {
    /// Also returns the memo, if the request was served before.
    pub async fn begin<M: DeserializeOwned>(mut tx: Tx, key: Option<Key>) -> Result<(Self, Option<M>)> {
        let remembered = match key {
            Some(key) => tx.recall(&[key]).await?.pop().flatten(),
            None => None,
        };
        Ok((Self { tx, key }, remembered.map(read_memo).transpose()?))
    }

    pub async fn commit(mut self, engine: &Engine, memo: Json) -> Result<()> {
        if let Some(key) = self.key {
            self.tx.remember(&[(key, memo)]).await?;
        }
        engine.commit(self.tx).await
    }
}

impl Deref for Change {
    type Target = Tx;

    fn deref(&self) -> &Tx {
        &self.tx
    }
}

impl DerefMut for Change {
    fn deref_mut(&mut self) -> &mut Tx {
        &mut self.tx
    }
}

/// Reads back what memos name, in a transaction that begins only if there is one. In each result, the outer
/// error fails the request and the inner one its item.
pub(crate) struct Rereader<'a> {
    engine: &'a Engine,
    caller: &'a Caller,
    tx: Option<Box<Tx>>,
    payload_bytes: usize,
}

impl Engine {
    pub(crate) fn rereader<'a>(&'a self, caller: &'a Caller) -> Rereader<'a> {
        Rereader { engine: self, caller, tx: None, payload_bytes: 0 }
    }
}

impl Rereader<'_> {
    async fn tx(&mut self) -> Result<&mut Tx> {
        let tx = match self.tx.take() {
            Some(tx) => tx,
            None => Box::new(self.engine.begin(self.caller).await?),
        };
        Ok(self.tx.insert(tx))
    }

    // These are boxed, or every request on the hot path would carry their size.
    pub fn task(
        &mut self,
        id: TaskId,
        with_input: bool,
    ) -> Pin<Box<impl Future<Output = Result<Result<Task>>>>> {
        Box::pin(self.read_task(id, with_input))
    }

    pub fn attempt(&mut self, id: AttemptId) -> Pin<Box<impl Future<Output = Result<Result<Attempt>>>>> {
        Box::pin(self.read_attempt(id))
    }

    pub fn renewal(&mut self, id: AttemptId) -> Pin<Box<impl Future<Output = Result<Result<Renewed>>>>> {
        Box::pin(async move {
            match self.read_attempt(id).await? {
                Ok(attempt) => {
                    Ok(Ok(Renewed { attempt, budget_left: self.tx().await?.budget_left(id).await? }))
                }
                Err(error) => Ok(Err(error)),
            }
        })
    }

    async fn read_task(&mut self, id: TaskId, with_input: bool) -> Result<Result<Task>> {
        // What a memo names may be far larger than its request, so a small batch could otherwise ask for a huge reply.
        let (reach, has_room) = (self.caller.reach(), self.payload_bytes < limits::BATCH_BODY_BYTES);
        let Some(mut task) = self.tx().await?.task(id, reach, with_input && has_room).await? else {
            return Ok(Err(crate::tasks::missing()));
        };
        task.result.take_if(|_| !has_room);
        let payloads = [&task.input, &task.result].into_iter().flatten().map(Json::as_str);
        self.payload_bytes += payloads
            .chain(task.instruction.iter().flatten().map(String::as_str))
            .map(str::len)
            .sum::<usize>();
        Ok(Ok(task))
    }

    async fn read_attempt(&mut self, id: AttemptId) -> Result<Result<Attempt>> {
        let reach = self.caller.reach();
        Ok(self.tx().await?.attempt(id, reach).await?.ok_or_else(crate::attempts::missing))
    }
}
