//! Artifacts go in and out a chunk at a time, each in a transaction of its own, so that a slow client holds neither
//! a connection nor much memory.

use std::collections::{BTreeSet, HashSet};

use aws_lc_rs::digest::{Context, SHA256};
use fencepost_domain::check;
use fencepost_store::{Blob, NewEvent, NewTask, Reader, Subject, Tx};
use fencepost_wire::{
    Artifact, AttemptId, Code, Digest, Error, Json, Page, PageQuery, Result, Scope, UploadQuery, limits,
};
use serde_json::json;

use crate::idempotency::Change;
use crate::paging::{Paging, in_query};
use crate::permission::{ReadOwnWork, ReadTasks, Work};
use crate::{Caller, Can, Engine, IdempotencyKey, Replayable, attempts};

const CHUNK_BYTES: usize = 256 << 10;
const SWEEP_BATCH: u32 = 10;

fn missing() -> Error {
    Error::not_found("artifact")
}

pub(crate) async fn check_readable(tx: &mut Tx, caller: &Caller, digests: &[Digest]) -> Result<()> {
    for (position, digest) in digests.iter().enumerate() {
        let reader = reader(caller).ok_or_else(|| unreadable(position))?;
        tx.readable_blob(*digest, reader).await?.ok_or_else(|| unreadable(position))?;
    }
    Ok(())
}

fn unreadable(position: usize) -> Error {
    Error::invalid(
        format_args!("artifacts[{position}]"),
        "there is no such artifact that this token can read",
    )
}

/// `None` for a caller who can read no artifact.
fn reader(caller: &Caller) -> Option<Reader<'_>> {
    let worker = (!caller.has(Scope::TasksRead)).then(|| caller.actor());
    (worker.is_none() || caller.has(Scope::TasksWork)).then_some(Reader { reach: caller.reach(), worker })
}

impl Engine {
    /// Checks the fence now, so that a stale worker sends nothing in vain, and again at the end.
    pub async fn begin_upload(
        &self,
        caller: &Can<Work>,
        attempt: AttemptId,
        fence: &str,
        query: UploadQuery,
    ) -> Result<Upload> {
        query
            .name
            .iter()
            .try_for_each(|name| check::line("name", name, limits::KEY_CHARS))
            .map_err(in_query)?;
        self.lock_for_evidence(&mut self.begin(caller).await?, caller, attempt, fence, query.late).await?;
        Ok(Upload {
            engine: self.clone(),
            caller: Caller::clone(caller),
            attempt,
            fence: fence.into(),
            query,
            blob: Blob { id: crate::new_id(), bytes: 0 },
            hash: Context::new(&SHA256),
            unstored: Vec::new(),
            chunks: 0,
            kept: false,
        })
    }

    pub async fn list_artifacts(
        &self,
        caller: &Can<ReadTasks>,
        id: AttemptId,
        query: &PageQuery,
    ) -> Result<Page<Artifact>> {
        let (paging, mut tx) = (Paging::<usize>::of(query)?, self.begin(caller).await?);
        let attempt = tx.attempt(id, caller.reach()).await?.ok_or_else(attempts::missing)?;
        // They are few and only ever added to, so a place in the list is a key.
        let rest = (1..).zip(tx.artifacts(&attempt).await?).skip(paging.after.unwrap_or(0)).collect();
        let Page { items, next_cursor } = paging.page(rest, |(place, _)| *place);
        Ok(Page { items: items.into_iter().map(|(_, artifact)| artifact).collect(), next_cursor })
    }

    pub async fn download(&self, caller: &Can<ReadOwnWork>, digest: Digest) -> Result<Download> {
        let reader = reader(caller).ok_or_else(missing)?;
        let blob = self.begin(caller).await?.readable_blob(digest, reader).await?.ok_or_else(missing)?;
        Ok(Download { engine: self.clone(), caller: Caller::clone(caller), blob, chunks: 0, given: 0 })
    }

    /// Refuses the tasks that name an artifact which their creator cannot read.
    pub(crate) async fn vet_artifacts(&self, caller: &Caller, tasks: &mut [Result<NewTask>]) -> Result<()> {
        let named = |task: &NewTask| task.fields.artifacts.clone().unwrap_or_default();
        let (mut tx, mut readable) = (self.begin(caller).await?, HashSet::new());
        if let Some(reader) = reader(caller) {
            let digests = Vec::from_iter(tasks.iter().flatten().flat_map(named).collect::<BTreeSet<_>>());
            tx.reprieve_blobs(&digests).await?;
            for digest in digests {
                readable.extend(tx.readable_blob(digest, reader).await?.map(|_| digest));
            }
        }
        for task in tasks {
            if let Some(position) = task.iter().flat_map(named).position(|digest| !readable.contains(&digest))
            {
                *task = Err(unreadable(position));
            }
        }
        Ok(tx.commit().await?)
    }

    /// Returns whether more may be due.
    pub(crate) async fn sweep_blobs(&self) -> Result<bool> {
        let mut tx = self.store.begin_across_tenants().await?;
        let due = tx.sweep_blobs(SWEEP_BATCH).await?;
        tx.commit().await?;
        Ok(due == SWEEP_BATCH)
    }
}

pub struct Upload {
    engine: Engine,
    caller: Caller,
    attempt: AttemptId,
    fence: String,
    query: UploadQuery,
    blob: Blob,
    hash: Context,
    unstored: Vec<u8>,
    chunks: u32,
    kept: bool,
}

impl Upload {
    /// The caller holds the body to [`limits::ARTIFACT_BYTES`].
    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.hash.update(bytes);
        self.blob.bytes += bytes.len() as u64;
        self.unstored.extend_from_slice(bytes);
        if self.unstored.len() >= CHUNK_BYTES {
            let mut tx = self.engine.begin(&self.caller).await?;
            tx.add_chunk(self.blob.id, self.chunks, &self.unstored).await?;
            tx.commit().await?;
            self.chunks += 1;
            self.unstored.clear();
        }
        Ok(())
    }

    /// The same content under the same name again is a replay, with or without a key.
    pub async fn finish(mut self, key: IdempotencyKey) -> Result<Replayable<Artifact>> {
        let (Self { engine, caller, query, .. }, id) = (&self, self.attempt);
        let digest = Digest::from_hash(self.hash.clone().finish());
        if let Some(expected) = query.digest.filter(|expected| *expected != digest) {
            return Err(Error::new(
                Code::DigestMismatch,
                format!("digest: expected {expected}, but the body is {digest}"),
            ));
        }
        let name = query.name.clone().unwrap_or(digest.to_string());
        let key = key.bind(caller, "upload", &(id, &name, digest));
        let (mut change, memo) = Change::begin::<AttemptId>(engine.begin(caller).await?, key).await?;
        let attempt = match memo {
            Some(_) => change.attempt(id, caller.reach()).await?.ok_or_else(attempts::missing)?,
            None => engine.lock_for_evidence(&mut change, caller, id, &self.fence, query.late).await?,
        };
        let earlier = change.artifacts(&attempt).await?;
        match earlier.iter().find(|artifact| artifact.name == name) {
            Some(same) if same.digest == digest => return Ok(Replayable::replay(same.clone())),
            Some(_) => return Err(Error::conflict("name: the attempt has other content under this name")),
            None => check::count("artifacts", earlier.len() + 1, limits::ARTIFACTS)?,
        }
        change.add_chunk(self.blob.id, self.chunks, &self.unstored).await?;
        let artifact = change.add_artifact(&attempt, &name, self.blob, digest).await?;
        let subject = Subject::Task { id: attempt.task_id, agent: Some(&attempt.agent), attempt: Some(id) };
        let data = json!({"digest": digest, "bytes": artifact.bytes});
        change
            .stage_event(NewEvent { kind: "attempt.artifact_added", subject, author: caller.author(), data })
            .await?;
        change.commit(engine, Json::of(&id)).await?;
        self.kept = true;
        Ok(Replayable::fresh(artifact))
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if !self.kept && self.chunks > 0 {
            let (engine, tenant, blob) = (self.engine.clone(), self.caller.tenant(), self.blob.id);
            // If this fails, the chunks are swept later.
            self.engine.background.spawn(async move {
                let mut tx = engine.store.begin(tenant).await?;
                tx.abandon_blob(blob).await?;
                tx.commit().await
            });
        }
    }
}

pub struct Download {
    engine: Engine,
    caller: Caller,
    blob: Blob,
    chunks: u32,
    given: u64,
}

impl Download {
    pub fn bytes(&self) -> u64 {
        self.blob.bytes
    }

    pub async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        if self.given == self.blob.bytes {
            return Ok(None);
        }
        let chunk = self
            .engine
            .begin(&self.caller)
            .await?
            .chunk(self.blob.id, self.chunks)
            .await?
            .ok_or_else(missing)?;
        (self.chunks, self.given) = (self.chunks + 1, self.given + chunk.len() as u64);
        Ok(Some(chunk))
    }
}
