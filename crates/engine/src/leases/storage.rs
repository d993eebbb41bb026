//! Moves logs and artifacts to the bucket, and back.
//!
//! Everything is written to Postgres first, under its fence and in its request's commit. So a bucket
//! that is down loses no upload.

use std::sync::Arc;
use std::time::Duration;

use fencepost_store as store;
use fencepost_store::leases::{BlobInBucket, NamedBlob};
use fencepost_wire::{Code, Error, Result, TenantId};
use futures_util::TryStreamExt;
use serde::Serialize;

use super::blobs::Blobs;
use crate::infra::background::{BackgroundTask, Pass};
use crate::infra::database::Database;
use crate::infra::support::new_id;
use crate::infra::{Infra, tenant_turns};

/// A tenant's turn packs this many segments of logs, and moves as many blobs.
const IN_A_TURN: u32 = 20;
/// A move is given up after this long, and its blob is kept from other replicas for twice as long.
const MOVE_SECONDS: u32 = 150;

#[derive(Default, Serialize)]
pub struct Moved {
    pub objects: u64,
    pub bytes: u64,
}

impl Moved {
    fn add(&mut self, named: NamedBlob) {
        self.objects += 1;
        self.bytes += named.blob.bytes;
    }
}

/// Decides where blobs are kept.
pub struct Storage {
    db: Database,
    blobs: Blobs,
}

impl Storage {
    pub(crate) fn new(infra: &Infra) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            blobs: Blobs::new(infra),
        })
    }

    pub async fn has_objects(&self) -> Result<bool> {
        let mut tx = self.db.read_across_tenants().await?;
        Ok(store::leases::lock_a_blob_in_bucket(&mut tx)
            .await?
            .is_some())
    }

    /// Moves everything that can be moved now.
    pub async fn move_to_bucket(&self) -> Result<Moved> {
        let mut moved = Moved::default();
        for tenant in self.tenants().await? {
            while self.take_turn(tenant, &mut moved).await? {}
        }
        Ok(moved)
    }

    /// Brings all content back, and deletes its objects.
    pub async fn move_to_postgres(&self) -> Result<Moved> {
        let mut moved = Moved::default();
        loop {
            let mut tx = self.db.begin_across_tenants().await?;
            let Some(BlobInBucket {
                named,
                is_only_copy,
                is_moving,
            }) = store::leases::lock_a_blob_in_bucket(&mut tx).await?
            else {
                return Ok(moved);
            };
            if is_moving {
                return Err(Error::new(
                    Code::Unavailable,
                    "a server is moving content to the bucket; stop it, and try again in five minutes",
                ));
            }
            let NamedBlob {
                tenant_id: tenant,
                blob,
                object,
            } = named;
            tx.act_for(tenant);
            // The object is deleted in the next round, once the chunks have been committed.
            if is_only_copy {
                let mut chunks = self.blobs.read_object(tenant, blob, object).await?;
                // An empty blob has one empty chunk.
                let mut chunk = Some(chunks.try_next().await?.unwrap_or_default());
                for number in 0.. {
                    let Some(content) = chunk else { break };
                    store::leases::restore_chunk(&mut tx, blob.id, number, &content).await?;
                    chunk = chunks.try_next().await?;
                }
                moved.add(named);
            } else {
                self.blobs.bucket()?.delete(tenant, object).await?;
                store::leases::forget_object(&mut tx, blob.id).await?;
            }
            tx.commit().await?;
        }
    }

    async fn tenants(&self) -> Result<Vec<TenantId>> {
        Ok(store::leases::tenants_with_content(&mut self.db.read_across_tenants().await?).await?)
    }

    /// Returns whether the tenant may have more to move.
    async fn take_turn(&self, tenant: TenantId, moved: &mut Moved) -> Result<bool> {
        let has_more_logs = self.pack_logs(tenant).await?;
        for _ in 0..IN_A_TURN {
            match self.move_next(tenant).await? {
                Some(named) => moved.add(named),
                None => return Ok(has_more_logs),
            }
        }
        Ok(true)
    }

    /// Packs ended attempts' logs into blobs, and returns whether more may be left.
    async fn pack_logs(&self, tenant: TenantId) -> Result<bool> {
        let mut attempts =
            store::leases::logs_to_pack(&mut self.db.read(tenant).await?, IN_A_TURN).await?;
        for _ in 0..IN_A_TURN {
            let Some(&attempt) = attempts.last() else {
                return Ok(false);
            };
            let mut tx = self.db.begin_in_background(tenant).await?;
            if !store::leases::pack_log_segment(&mut tx, attempt, new_id()).await? {
                attempts.pop();
            }
            tx.commit().await?;
        }
        Ok(true)
    }

    async fn move_next(&self, tenant: TenantId) -> Result<Option<NamedBlob>> {
        let bucket = self.blobs.bucket()?;
        let mut tx = self.db.begin_in_background(tenant).await?;
        let Some(named) = store::leases::begin_move(&mut tx, new_id(), 2 * MOVE_SECONDS).await?
        else {
            return Ok(None);
        };
        tx.commit().await?;
        let content = self.blobs.read(tenant, named.blob);
        let written = bucket
            .write(
                tenant,
                named.object,
                content,
                Duration::from_secs(MOVE_SECONDS.into()),
            )
            .await;
        let mut tx = self.db.begin(tenant).await?;
        match written {
            Ok(()) => store::leases::end_move(&mut tx, named.blob.id, named.object).await?,
            Err(_) => store::leases::give_up_move(&mut tx, named.blob.id).await?,
        }
        tx.commit().await?;
        written.map(|()| Some(named))
    }
}

impl BackgroundTask for Storage {
    const NAME: &str = "storage";
    const PERIOD: Duration = Duration::from_secs(5);

    async fn run_once(self: &Arc<Self>) -> Result<Pass> {
        let turn = |tenant| async move { self.take_turn(tenant, &mut Moved::default()).await };
        tenant_turns::serve(self.tenants().await?, turn).await
    }
}
