//! Artifacts, and the blobs that hold their content.

use fencepost_wire::{Actor, Artifact, Attempt, Digest, Name};
use sqlx::query;
use uuid::Uuid;

use crate::rows::{self, each};
use crate::{Result, Tx};

#[derive(Clone, Copy)]
pub struct Blob {
    pub id: Uuid,
    pub bytes: u64,
}

/// Whose tasks' artifacts a caller may read.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub reach: Option<&'a Name>,
    /// Only the tasks that this caller is working on.
    pub worker: Option<&'a Actor>,
}

impl Tx {
    pub async fn readable_blob(&mut self, digest: Digest, reader: Reader<'_>) -> Result<Option<Blob>> {
        let select = query(concat!("select id, bytes from ", routine!("readable_blob($1, $2, $3, $4, $5)")))
            .bind(self.tenant.0)
            .bind(digest.0)
            .bind(rows::name(reader.reach))
            .bind(reader.worker.map(|worker| &*worker.issuer))
            .bind(reader.worker.map(|worker| &*worker.subject));
        self.calls.optional(select, |row| Ok(Blob { id: row.next()?, bytes: row.next()? })).await
    }

    /// Keeps blobs from being swept until a task that is about to be made has them.
    pub async fn reprieve_blobs(&mut self, digests: &[Digest]) -> Result<()> {
        let update = query(concat!(
            "update fencepost.blobs set sweep_at = ",
            routine!("reprieve()"),
            " where tenant_id = $1 and id = any (array(
                select id from fencepost.blobs where tenant_id = $1 and digest = any ($2) and digest is not null
                order by digest for no key update
             ))"
        ));
        self.calls.execute(update.bind(self.tenant.0).bind(each(digests, |digest| digest.0))).await.map(drop)
    }

    pub async fn add_chunk(&mut self, blob: Uuid, number: u32, content: &[u8]) -> Result<()> {
        let insert = query(concat!(
            "with blob as (
                insert into fencepost.blobs (tenant_id, id, sweep_at) values ($1, $2, ",
            routine!("reprieve()"),
            ") on conflict (tenant_id, id) do update set sweep_at = excluded.sweep_at
             )
             insert into fencepost.blob_chunks (tenant_id, blob_id, number, content) values ($1, $2, $3, $4)"
        ));
        let insert = insert.bind(self.tenant.0).bind(blob).bind(rows::int(number)).bind(content);
        self.calls.execute(insert).await.map(drop)
    }

    pub async fn chunk(&mut self, blob: Uuid, number: u32) -> Result<Option<Vec<u8>>> {
        let select = query(
            "select content from fencepost.blob_chunks where tenant_id = $1 and blob_id = $2 and number = $3",
        );
        self.calls
            .optional(select.bind(self.tenant.0).bind(blob).bind(rows::int(number)), |row| row.next())
            .await
    }

    /// Has an upload swept soon, rather than once it has long been idle.
    pub async fn abandon_blob(&mut self, blob: Uuid) -> Result<()> {
        let update = query("update fencepost.blobs set sweep_at = now() where tenant_id = $1 and id = $2");
        self.calls.execute(update.bind(self.tenant.0).bind(blob)).await.map(drop)
    }

    /// Makes a complete upload an artifact of an attempt whose task is locked.
    pub async fn add_artifact(
        &mut self,
        of: &Attempt,
        name: &str,
        blob: Blob,
        digest: Digest,
    ) -> Result<Artifact> {
        let keep = query(concat!("select ", routine!("keep_blob($1, $2, $3, $4)")));
        self.calls
            .execute(keep.bind(self.tenant.0).bind(blob.id).bind(digest.0).bind(rows::bigint(blob.bytes)))
            .await?;
        let insert = query(
            "insert into fencepost.artifacts (tenant_id, task_id, attempt_id, name, digest) values ($1, $2, $3, $4, $5)
             returning created_at",
        );
        let insert = insert.bind(self.tenant.0).bind(of.task_id.0).bind(of.id.0).bind(name).bind(digest.0);
        let created_at = self.calls.one(insert, |row| row.next()).await?;
        Ok(Artifact { digest, name: name.into(), bytes: blob.bytes, created_at })
    }

    /// Oldest first.
    pub async fn artifacts(&mut self, of: &Attempt) -> Result<Vec<Artifact>> {
        let select = query(
            "select digest, name, (
                select b.bytes from fencepost.blobs b where b.tenant_id = $1 and b.digest = a.digest and b.digest is not null
             ), created_at
             from fencepost.artifacts a where tenant_id = $1 and task_id = $2 and attempt_id = $3 order by created_at, name",
        );
        (self.calls.all(select.bind(self.tenant.0).bind(of.task_id.0).bind(of.id.0), |row| {
            Ok(Artifact {
                digest: row.next()?,
                name: row.next()?,
                bytes: row.next()?,
                created_at: row.next()?,
            })
        }))
        .await
    }

    /// Returns how many blobs were due.
    pub async fn sweep_blobs(&mut self, limit: u32) -> Result<u32> {
        let call = query(concat!("select ", routine!("sweep_blobs($1)")));
        self.calls.one(call.bind(rows::int(limit)), |row| row.next()).await
    }
}
