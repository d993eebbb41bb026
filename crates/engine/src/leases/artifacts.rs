//! Artifacts go in and out a chunk at a time, each in a transaction of its own, so that a slow
//! client holds neither a connection nor much memory.

use std::sync::Arc;

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;
use fencepost_domain::events::EventType;
use fencepost_domain::infra::check;
use fencepost_domain::leases::artifact;
use fencepost_store as store;
use fencepost_store::events::EventSubject;
use fencepost_store::leases::Blob;
use fencepost_wire::{
    Artifact, AttemptId, Code, Digest, Error, Page, PageQuery, Result, UploadQuery, limits,
};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use serde_json::json;

use super::blobs::{Blobs, CHUNK_BYTES};
use super::fences::Fences;
use crate::access::caller::Caller;
use crate::access::idempotency::{IdempotencyKey, Replayable};
use crate::access::permission::{Can, ReadOwnWork, ReadTasks, Work};
use crate::access::visibility::read_attempt;
use crate::infra::Infra;
use crate::infra::background::Background;
use crate::infra::database::Database;
use crate::infra::paging::{Paging, in_query};
use crate::infra::support::new_id;
use crate::tasks::artifact_access::artifact_reader;

fn missing() -> Error {
    Error::not_found("artifact")
}

/// Keeps attempts' artifacts.
pub struct Artifacts {
    background: Background,
    db: Database,
    blobs: Blobs,
    fences: Arc<Fences>,
}

impl Artifacts {
    pub(crate) fn new(infra: &Infra, fences: &Arc<Fences>) -> Arc<Self> {
        Arc::new(Self {
            background: infra.background.clone(),
            db: infra.db.clone(),
            blobs: Blobs::new(infra),
            fences: fences.clone(),
        })
    }

    /// Checks the fence now, so that a stale worker sends nothing in vain, and again at the end.
    pub async fn begin_upload(
        self: &Arc<Self>,
        caller: &Can<Work>,
        attempt: AttemptId,
        fence: &str,
        query: UploadQuery,
        content_type: Option<&str>,
    ) -> Result<Upload> {
        query
            .name
            .iter()
            .try_for_each(|name| check::line("name", name, limits::KEY_CHARS))
            .map_err(in_query)?;
        let mut tx = self.db.begin(caller.tenant()).await?;
        self.fences
            .lock_for_evidence(&mut tx, caller, attempt, fence, query.late)
            .await?;
        Ok(Upload {
            stated_type: content_type.and_then(artifact::stated_type),
            service: self.clone(),
            caller: Caller::clone(caller),
            attempt,
            fence: fence.into(),
            query,
            blob: Blob {
                id: new_id(),
                bytes: 0,
            },
            hash: Context::new(&SHA256),
            unstored: Vec::new(),
            chunks: 0,
            kept: false,
        })
    }

    pub async fn list(
        &self,
        caller: &Can<ReadTasks>,
        id: AttemptId,
        query: &PageQuery,
    ) -> Result<Page<Artifact>> {
        let paging = Paging::<usize>::of(query)?;
        let mut tx = self.db.begin(caller.tenant()).await?;
        let attempt = read_attempt(&mut tx, caller, id).await?;
        // An attempt's artifacts are few and never removed, so a place in the list can be the
        // cursor.
        let rest = (1..)
            .zip(store::leases::list_artifacts(&mut tx, &attempt).await?)
            .skip(paging.after.unwrap_or(0))
            .collect();
        let Page { items, next_cursor } = paging.page(rest, |(place, _)| *place);
        Ok(Page {
            items: items.into_iter().map(|(_, artifact)| artifact).collect(),
            next_cursor,
        })
    }

    pub async fn download(&self, caller: &Can<ReadOwnWork>, digest: Digest) -> Result<Download> {
        let reader = artifact_reader(caller).ok_or_else(missing)?;
        let blob =
            store::leases::readable_blob(&mut self.db.read(caller.tenant()).await?, digest, reader)
                .await?
                .ok_or_else(missing)?;
        let mut chunks = self.blobs.read(caller.tenant(), blob);
        // The first chunk is read now, while a failure can still be the reply.
        let first = chunks.try_next().await?;
        Ok(Download {
            bytes: blob.bytes,
            chunks: stream::iter(first.map(Ok)).chain(chunks).boxed(),
        })
    }
}

pub struct Upload {
    service: Arc<Artifacts>,
    caller: Caller,
    attempt: AttemptId,
    fence: String,
    query: UploadQuery,
    stated_type: Option<String>,
    blob: Blob,
    hash: Context,
    unstored: Vec<u8>,
    chunks: u32,
    kept: bool,
}

impl Upload {
    /// Adds bytes to the upload. The caller must limit the body to [`limits::ARTIFACT_BYTES`].
    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.hash.update(bytes);
        self.blob.bytes += bytes.len() as u64;
        self.unstored.extend_from_slice(bytes);
        if self.unstored.len() >= CHUNK_BYTES {
            let mut tx = self.service.db.begin(self.caller.tenant()).await?;
            store::leases::add_chunk(&mut tx, self.blob.id, self.chunks, &self.unstored).await?;
            tx.commit().await?;
            self.chunks += 1;
            self.unstored.clear();
        }
        Ok(())
    }

    /// Stores the upload as an artifact. Sending the same content under the same name again is a
    /// replay, with or without a key.
    pub async fn finish(mut self, key: IdempotencyKey) -> Result<Replayable<Artifact>> {
        let Self {
            service,
            caller,
            query,
            ..
        } = &self;
        let id = self.attempt;
        let digest = Digest::from_hash(self.hash.clone().finish());
        if let Some(expected) = query.digest.filter(|expected| *expected != digest) {
            return Err(Error::new(
                Code::DigestMismatch,
                format!("digest: expected {expected}, but the body is {digest}"),
            ));
        }
        let name = query.name.clone().unwrap_or(digest.to_string());
        let key = key.bind(caller, "upload", &(id, &name, digest));
        let mut tx = service.db.begin(caller.tenant()).await?;
        let saved = tx.replay::<AttemptId>(key).await?;
        let attempt = match saved {
            Some(_) => read_attempt(&mut tx, caller, id).await?,
            None => {
                service
                    .fences
                    .lock_for_evidence(&mut tx, caller, id, &self.fence, query.late)
                    .await?
            }
        };
        let earlier = store::leases::list_artifacts(&mut tx, &attempt).await?;
        match earlier.iter().find(|artifact| artifact.name == name) {
            Some(same) if same.digest == digest => return Ok(Replayable::replay(same.clone())),
            Some(_) => {
                return Err(Error::conflict(
                    "name: the attempt has other content under this name",
                ));
            }
            None => check::count("artifacts", earlier.len() + 1, limits::ARTIFACTS)?,
        }
        store::leases::add_chunk(&mut tx, self.blob.id, self.chunks, &self.unstored).await?;
        let artifact = store::leases::add_artifact(
            &mut tx,
            &attempt,
            &name,
            self.stated_type.clone(),
            self.blob,
            digest,
        )
        .await?;
        let subject = EventSubject::Task {
            id: attempt.task_id,
            agent: Some(&attempt.agent),
            attempt: Some(id),
        };
        let data = json!({"digest": digest, "bytes": artifact.bytes});
        tx.emit(
            EventType::AttemptArtifactAdded,
            subject,
            caller.author(),
            data,
        )
        .await?;
        tx.commit_with_outcome(&id).await?;
        self.kept = true;
        Ok(Replayable::fresh(artifact))
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if !self.kept && self.chunks > 0 {
            let service = self.service.clone();
            let tenant = self.caller.tenant();
            let blob = self.blob.id;
            // If this fails, the chunks are swept later.
            self.service.background.spawn_to_completion(async move {
                let mut tx = service.db.begin(tenant).await?;
                store::leases::abandon_blob(&mut tx, blob).await?;
                tx.commit().await
            });
        }
    }
}

pub struct Download {
    pub bytes: u64,
    pub chunks: BoxStream<'static, Result<Bytes>>,
}
