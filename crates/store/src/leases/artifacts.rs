//! Artifacts, whose content is in blobs.

use chrono::{DateTime, Utc};
use fencepost_domain::leases::artifact;
use fencepost_wire::{Actor, Artifact, Attempt, Digest, Name};
use sqlx::FromRow;

use super::Blob;
use crate::infra::bind::{self, each};
use crate::infra::statement::query;
use crate::{Result, Tx};

/// Whose tasks' artifacts a caller may read.
#[derive(Clone, Copy)]
pub struct ArtifactReader<'a> {
    pub agent_scope: Option<&'a Name>,
    /// If set, only the tasks that this worker is working on count.
    pub worker: Option<&'a Actor>,
}

pub async fn readable_blob(
    tx: &mut Tx,
    digest: Digest,
    reader: ArtifactReader<'_>,
) -> Result<Option<Blob>> {
    let select = query(sql!(
        "select id, bytes from ",
        routine!("readable_blob($1, $2, $3, $4, $5)")
    ))
    .bind(tx.tenant().0)
    .bind(digest.0)
    .bind(bind::name(reader.agent_scope))
    .bind(reader.worker.map(|worker| &*worker.issuer))
    .bind(reader.worker.map(|worker| &*worker.subject));
    tx.optional(select).await
}

/// Keeps blobs from being swept until a task that is about to be made has them.
pub async fn protect_blobs(tx: &mut Tx, digests: &[Digest]) -> Result<()> {
    // `digest is not null` is there to select the partial index `blobs_by_digest`.
    let update = query(sql!(
        "update fencepost.blobs set sweep_at = ",
        routine!("reprieve()"),
        " where tenant_id = $1 and id = any (array(
            select id from fencepost.blobs where tenant_id = $1 and digest = any ($2) and digest is not null
            order by digest for no key update
         ))"
    ))
    .bind(tx.tenant().0)
    .bind(each(digests, |digest| digest.0));
    tx.execute(update).await
}

/// Makes a complete upload an artifact of an attempt whose task is locked.
pub async fn add_artifact(
    tx: &mut Tx,
    of: &Attempt,
    name: &str,
    stated_type: Option<String>,
    blob: Blob,
    digest: Digest,
) -> Result<Artifact> {
    let keep = query(sql!("select ", routine!("keep_blob($1, $2, $3, $4)")))
        .bind(tx.tenant().0)
        .bind(blob.id)
        .bind(digest.0)
        .bind(bind::bigint(blob.bytes));
    tx.execute(keep).await?;
    let insert = query(sql!(
        "insert into fencepost.artifacts (tenant_id, task_id, attempt_id, name, digest, media_type)
         values ($1, $2, $3, $4, $5, $6)
         returning created_at"
    ))
    .bind(tx.tenant().0)
    .bind(of.task_id.0)
    .bind(of.id.0)
    .bind(name)
    .bind(digest.0)
    .bind(stated_type.clone());
    let created_at = tx.value(insert).await?;
    Ok(Artifact {
        digest,
        name: name.into(),
        bytes: blob.bytes,
        media_type: artifact::media_type(stated_type, name),
        created_at,
    })
}

#[derive(FromRow)]
struct ArtifactRow {
    digest: Digest,
    name: String,
    media_type: Option<String>,
    #[sqlx(try_from = "i64")]
    bytes: u64,
    created_at: DateTime<Utc>,
}

impl From<ArtifactRow> for Artifact {
    fn from(row: ArtifactRow) -> Self {
        Self {
            digest: row.digest,
            media_type: artifact::media_type(row.media_type, &row.name),
            name: row.name,
            bytes: row.bytes,
            created_at: row.created_at,
        }
    }
}

/// Lists an attempt's artifacts, oldest first.
pub async fn list_artifacts(tx: &mut Tx, of: &Attempt) -> Result<Vec<Artifact>> {
    // `digest is not null` is there to select the partial index `blobs_by_digest`.
    let select = query(
        sql!("select digest, name, media_type, (
            select b.bytes from fencepost.blobs b where b.tenant_id = $1 and b.digest = a.digest and b.digest is not null
         ) as bytes, created_at
         from fencepost.artifacts a where tenant_id = $1 and task_id = $2 and attempt_id = $3 order by created_at, name"),
    ).bind(tx.tenant().0).bind(of.task_id.0).bind(of.id.0);
    tx.all_as::<ArtifactRow, _>(select).await
}
