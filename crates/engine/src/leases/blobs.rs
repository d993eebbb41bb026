//! Reads and deletes blobs, wherever their content is.

use bytes::Bytes;
use fencepost_store as store;
use fencepost_store::leases::{Blob, Chunk, SweptBlob};
use fencepost_wire::{Error, Result, TenantId};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use uuid::Uuid;

use crate::infra::Infra;
use crate::infra::bucket::{self, Bucket};
use crate::infra::database::Database;

pub(crate) const CHUNK_BYTES: usize = 256 << 10;
const SWEEP_BATCH: u32 = 10;

#[derive(Clone)]
pub(crate) struct Blobs {
    db: Database,
    bucket: Option<Bucket>,
}

impl Blobs {
    pub fn new(infra: &Infra) -> Self {
        Self {
            db: infra.db.clone(),
            bucket: infra.bucket.clone(),
        }
    }

    pub fn bucket(&self) -> Result<&Bucket> {
        self.bucket
            .as_ref()
            .ok_or_else(|| bucket::unavailable("this replica has no bucket_url"))
    }

    /// Reads a blob a chunk at a time. It follows a blob that moves to the bucket meanwhile.
    pub fn read(&self, tenant: TenantId, blob: Blob) -> BoxStream<'static, Result<Bytes>> {
        Reader::new(self, tenant, blob, None).into_stream()
    }

    /// Works like [`Self::read`], for a blob that is known to be in the bucket.
    pub async fn read_object(
        &self,
        tenant: TenantId,
        blob: Blob,
        object: Uuid,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        let object = self.bucket()?.read(tenant, object, 0).await?;
        Ok(Reader::new(self, tenant, blob, Some(object)).into_stream())
    }

    /// Deletes a batch of unused blobs, and returns whether more may be due.
    pub async fn sweep(&self) -> Result<bool> {
        let mut tx = self.db.begin_across_tenants().await?;
        let swept = store::leases::sweep_blobs(&mut tx, SWEEP_BATCH).await?;
        tx.commit().await?;
        for &SweptBlob {
            tenant,
            blob,
            doomed_object,
        } in &swept
        {
            let Some(object) = doomed_object else {
                continue;
            };
            // The cause is in the log, and the blob is due again later.
            if async { self.bucket()?.delete(tenant, object).await }
                .await
                .is_err()
            {
                return Ok(false);
            }
            let mut tx = self.db.begin(tenant).await?;
            store::leases::delete_emptied_blob(&mut tx, blob).await?;
            tx.commit().await?;
        }
        Ok(swept.len() == SWEEP_BATCH as usize)
    }
}

struct Reader {
    blobs: Blobs,
    tenant: TenantId,
    blob: Blob,
    chunks: u32,
    given: u64,
    object: Option<BoxStream<'static, Result<Bytes>>>,
}

impl Reader {
    fn new(
        blobs: &Blobs,
        tenant: TenantId,
        blob: Blob,
        object: Option<BoxStream<'static, Result<Bytes>>>,
    ) -> Self {
        Self {
            blobs: blobs.clone(),
            tenant,
            blob,
            chunks: 0,
            given: 0,
            object,
        }
    }

    fn into_stream(self) -> BoxStream<'static, Result<Bytes>> {
        let next = |mut reader: Self| async move {
            if reader.given >= reader.blob.bytes {
                return Ok(None);
            }
            let chunk = reader.next_chunk().await?;
            reader.chunks += 1;
            reader.given += chunk.len() as u64;
            Ok(Some((Bytes::from(chunk), reader)))
        };
        stream::try_unfold(self, next).boxed()
    }

    async fn next_chunk(&mut self) -> Result<Vec<u8>> {
        let object = match &mut self.object {
            Some(object) => object,
            None => {
                let mut tx = self.blobs.db.read(self.tenant).await?;
                let found = store::leases::read_chunk(&mut tx, self.blob.id, self.chunks).await?;
                drop(tx);
                match found {
                    Some(Chunk {
                        content: Some(content),
                        ..
                    }) => return Ok(content),
                    Some(Chunk {
                        object: Some(object),
                        ..
                    }) => self.object.insert(
                        self.blobs
                            .bucket()?
                            .read(self.tenant, object, self.given)
                            .await?,
                    ),
                    _ => return Err(Error::not_found("artifact")),
                }
            }
        };
        let left = self.blob.bytes - self.given;
        let mut chunk = Vec::new();
        while (chunk.len() as u64) < left.min(CHUNK_BYTES as u64) {
            let piece = object.try_next().await?;
            chunk.extend_from_slice(
                &piece.ok_or_else(|| bucket::unavailable("an object is shorter than its blob"))?,
            );
        }
        Ok(chunk)
    }
}
