//! Lets one tenant's requests share a unit of work.
//!
//! A [`super::batcher::Batcher`] makes one call for all tenants. This is for operations that take
//! many statements, and so cannot keep other tenants waiting.

use std::collections::{HashMap, VecDeque};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fencepost_store::infra::idempotency::BoundKey;
use fencepost_wire::{Code, Result, TenantId};
use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio::task::yield_now;
use tokio::time::Instant;
use tracing::Instrument;

use super::batcher::{lost_outcome, overloaded};
use super::support::lock;

const MAX_ITEMS: usize = 50;
const MAX_BYTES: usize = 2 << 20;
const SHED_AFTER_WAITING: Duration = Duration::from_secs(10);

pub(crate) trait TenantOperation: Send + Sync + 'static {
    type Item: Send + Sync;
    type Done: Send;

    fn bytes(_: &Self::Item) -> usize {
        0
    }

    fn key(_: &Self::Item) -> Option<BoundKey> {
        None
    }

    /// Commits the items together, and returns an outcome for each, in order.
    fn commit(
        &self,
        tenant: TenantId,
        items: &[&Self::Item],
    ) -> impl Future<Output = Result<Outcomes<Self>>> + Send;

    /// Works like [`Self::commit`], while other batches may be waiting. Returns nothing if the batch
    /// was rolled back, and each caller is to commit its own item.
    fn commit_shared(
        &self,
        tenant: TenantId,
        items: &[&Self::Item],
    ) -> impl Future<Output = Result<Option<Outcomes<Self>>>> + Send {
        async move {
            match self.commit(tenant, items).await {
                // After any other error, the commit cannot have taken effect.
                Err(error) if error.code != Code::Unavailable => Ok(None),
                outcomes => outcomes.map(Some),
            }
        }
    }
}

pub(crate) type Outcomes<O> = Vec<Result<<O as TenantOperation>::Done>>;

enum Reply<O: TenantOperation> {
    Done(Result<O::Done>),
    HandedBack(O::Item),
}

struct Job<O: TenantOperation> {
    arrived: Instant,
    item: O::Item,
    reply: oneshot::Sender<Reply<O>>,
}

pub(crate) struct TenantBatcher<O: TenantOperation> {
    operation: O,
    /// A tenant has an entry for as long as a task is serving it.
    waiting: Mutex<HashMap<TenantId, VecDeque<Job<O>>>>,
}

impl<O: TenantOperation> TenantBatcher<O> {
    pub fn new(operation: O) -> Arc<Self> {
        Arc::new(Self {
            operation,
            waiting: Mutex::default(),
        })
    }

    pub async fn submit(self: &Arc<Self>, tenant: TenantId, item: O::Item) -> Result<O::Done> {
        let (reply, done) = oneshot::channel();
        let serve = || {
            let span = tracing::error_span!(parent: None, "batch", %tenant);
            tokio::spawn(self.clone().serve(tenant).instrument(span));
            VecDeque::new()
        };
        lock(&self.waiting)
            .entry(tenant)
            .or_insert_with(serve)
            .push_back(Job {
                arrived: Instant::now(),
                item,
                reply,
            });
        match done.await.map_err(|_| overloaded())? {
            Reply::Done(outcome) => outcome,
            Reply::HandedBack(item) => Box::pin(self.commit_alone(tenant, &item)).await,
        }
    }

    async fn commit_alone(&self, tenant: TenantId, item: &O::Item) -> Result<O::Done> {
        let mut outcomes = self.operation.commit(tenant, &[item]).await?;
        outcomes.pop().unwrap_or_else(|| Err(lost_outcome()))
    }

    async fn serve(self: Arc<Self>, tenant: TenantId) {
        // Requests that are already being read can still join the first batch.
        yield_now().await;
        while let Some(jobs) = self.gather(tenant) {
            // A panic drops the batch's replies, and the tenant's later requests are still served.
            let _ = AssertUnwindSafe(self.answer(tenant, jobs))
                .catch_unwind()
                .await;
        }
    }

    /// Takes the next batch. A second job with the same key waits for the batch after it, where it
    /// finds the first job's saved outcome.
    fn gather(&self, tenant: TenantId) -> Option<Vec<Job<O>>> {
        let mut waiting = lock(&self.waiting);
        let queue = waiting.get_mut(&tenant)?;
        queue.retain(|job| !job.reply.is_closed() && job.arrived.elapsed() < SHED_AFTER_WAITING);
        let mut jobs = Vec::new();
        let mut keys = Vec::new();
        let mut bytes = 0;
        while jobs.len() < MAX_ITEMS
            && bytes < MAX_BYTES
            && let Some(job) = queue
                .pop_front_if(|job| O::key(&job.item).is_none_or(|key| !keys.contains(&key.id)))
        {
            keys.extend(O::key(&job.item).map(|key| key.id));
            bytes += O::bytes(&job.item);
            jobs.push(job);
        }
        if jobs.is_empty() {
            waiting.remove(&tenant);
            return None;
        }
        Some(jobs)
    }

    // A caller may have gone, so a reply that cannot be sent is no error.
    async fn answer(&self, tenant: TenantId, jobs: Vec<Job<O>>) {
        let items = Vec::from_iter(jobs.iter().map(|job| &job.item));
        match self.operation.commit_shared(tenant, &items).await {
            Ok(Some(outcomes)) => {
                for (job, outcome) in jobs.into_iter().zip(outcomes) {
                    let _ = job.reply.send(Reply::Done(outcome));
                }
            }
            Ok(None) => {
                for job in jobs {
                    let _ = job.reply.send(Reply::HandedBack(job.item));
                }
            }
            Err(error) => {
                for job in jobs {
                    let _ = job.reply.send(Reply::Done(Err(error.clone())));
                }
            }
        }
    }
}
