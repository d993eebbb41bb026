//! Batches hot operations into shared commits.
//!
//! Each operation has a batcher that makes one database call at a time. Requests that arrive during
//! a call share the next one, and a lone request goes at once.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fencepost_store::infra::idempotency::{BoundKey, IdempotencyRecord};
use fencepost_store::infra::shares::Shares;
use fencepost_store::{self as store, Connection, Store};
use fencepost_wire::{Code, Error, Json, Result, TenantId};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, oneshot};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::database::saved_outcome;
use super::metrics::Metrics;
use super::restart;
use super::support::lock;
use super::wakeups::Wakeups;

const MAX_WAITING: usize = 10_000;
/// A batcher that sheds load refuses new requests once a call has taken this long. It also drops
/// requests that have waited for `SHED_AFTER_WAITING`.
const SHED_WHEN_BUSY_FOR: Duration = Duration::from_secs(2);
const SHED_AFTER_WAITING: Duration = Duration::from_secs(5);
/// A batch closes at this weight: 8 MiB of payload, or 256 small rows.
const MAX_BATCH_WEIGHT: usize = 8 << 20;
pub(crate) const ROW_WEIGHT: usize = 32 << 10;
/// How long a request that is never shed keeps trying for a lock that another transaction holds,
/// and its pause between tries.
const CONTENDED_FOR: Duration = Duration::from_secs(30);
const CONTENDED_PAUSE: Duration = Duration::from_millis(20);
/// This many jobs can be retried at once. One tenant can have two of the places.
const RETRIES_AT_ONCE: usize = 3;
/// A batcher keeps its connection between calls that are at most this far apart. That saves the
/// pool's pings, and the calls run on one warm backend.
const KEEP_CONNECTION_FOR: Duration = Duration::from_millis(100);

pub(crate) trait BatchOperation: 'static {
    type Item: Send + Sync;
    /// What the database says of an item, before the commit.
    type Stored: Send;
    /// What the item's caller gets, after the commit.
    type Done: Send;
    /// What is kept under an idempotency key, to answer a replay with.
    type Saved: Serialize + DeserializeOwned + Send;

    /// Names the operation in the metrics.
    const NAME: &str;
    /// Whether to refuse requests that would wait long. Work under way is worth any wait.
    const SHEDS_LOAD: bool = true;
    /// Whether `apply` makes more than one call.
    const NEEDS_TRANSACTION: bool = false;

    fn tenant(item: &Self::Item) -> TenantId;

    fn weight(item: &Self::Item) -> usize;

    /// Applies the batch, and returns an outcome for each item, in order.
    fn apply(
        connection: &mut Connection,
        items: &[&Self::Item],
    ) -> impl Future<Output = store::Result<Vec<Result<Self::Stored>>>> + Send;

    /// Returns the outcome to save for a replay, or `None` if the request can safely run again.
    fn to_save(item: &Self::Item, stored: &Self::Stored) -> Option<Self::Saved>;

    /// Runs after the commit, even if the caller has gone.
    fn finish(wakeups: &Wakeups, item: Self::Item, stored: Self::Stored) -> Self::Done;
}

pub(crate) enum BatchOutcome<O: BatchOperation> {
    Fresh(O::Done),
    Replayed(O::Saved),
}

type Outcomes<O> = Vec<Result<BatchOutcome<O>>>;

/// One request. Items that were refused already ride along, so that a replay can refuse them again.
struct Job<O: BatchOperation> {
    arrived: Instant,
    key: Option<BoundKey>,
    items: Vec<Result<O::Item>>,
    reply: oneshot::Sender<Result<Outcomes<O>>>,
}

impl<O: BatchOperation> Job<O> {
    fn weight(&self) -> usize {
        self.items
            .iter()
            .flatten()
            .map(O::weight)
            .sum::<usize>()
            .max(ROW_WEIGHT)
    }
}

enum JobResult<O: BatchOperation> {
    Stored(Vec<Result<O::Stored>>),
    Replayed(IdempotencyRecord),
}

/// What all batchers share.
pub(crate) struct Batchers {
    store: Store,
    wakeups: Arc<Wakeups>,
    metrics: Arc<Metrics>,
    /// The two kinds of retry have separate shares, so that a heartbeat never waits behind new
    /// work.
    retries_of_new_work: Shares,
    retries_of_work_under_way: Shares,
}

impl Batchers {
    pub fn new(store: &Store, wakeups: &Arc<Wakeups>, metrics: &Arc<Metrics>) -> Arc<Self> {
        Arc::new(Self {
            store: store.clone(),
            wakeups: wakeups.clone(),
            metrics: metrics.clone(),
            retries_of_new_work: Shares::new(RETRIES_AT_ONCE),
            retries_of_work_under_way: Shares::new(RETRIES_AT_ONCE),
        })
    }
}

type CallBegan = Arc<Mutex<Option<Instant>>>;

pub(crate) struct Batcher<O: BatchOperation> {
    jobs: mpsc::Sender<Job<O>>,
    call_began: CallBegan,
}

impl<O: BatchOperation> Batcher<O> {
    pub fn spawn(batchers: &Arc<Batchers>) -> Self {
        let (jobs, receiver) = mpsc::channel(MAX_WAITING);
        let call_began = CallBegan::default();
        let batchers = batchers.clone();
        let began = call_began.clone();
        tokio::spawn(async move {
            let receiver = tokio::sync::Mutex::new(receiver);
            restart::after_panics(O::NAME, || async {
                run(&batchers, &mut *receiver.lock().await, &began).await
            })
            .await
        });
        Self { jobs, call_began }
    }

    /// Returns how long the call under way has taken so far.
    pub fn busy_for(&self) -> Duration {
        lock(&self.call_began).map_or(Duration::ZERO, |began| began.elapsed())
    }

    pub async fn submit(
        &self,
        key: Option<BoundKey>,
        items: Vec<Result<O::Item>>,
    ) -> Result<Outcomes<O>> {
        if O::SHEDS_LOAD && self.busy_for() > SHED_WHEN_BUSY_FOR {
            return Err(overloaded());
        }
        let (reply, outcomes) = oneshot::channel();
        self.jobs
            .try_send(Job {
                arrived: Instant::now(),
                key,
                items,
                reply,
            })
            .map_err(|_| overloaded())?;
        outcomes.await.map_err(|_| overloaded())?
    }

    pub async fn submit_one(
        &self,
        key: Option<BoundKey>,
        item: O::Item,
    ) -> Result<BatchOutcome<O>> {
        only(self.submit(key, vec![Ok(item)]).await?)
    }

    /// Submits an item that has no idempotency key, and so cannot be a replay.
    pub async fn submit_unkeyed(&self, item: O::Item) -> Result<O::Done> {
        match self.submit_one(None, item).await? {
            BatchOutcome::Fresh(done) => Ok(done),
            BatchOutcome::Replayed(_) => Err(lost_outcome()),
        }
    }
}

pub(crate) fn only<T>(mut outcomes: Vec<Result<T>>) -> Result<T> {
    outcomes.pop().unwrap_or_else(|| Err(lost_outcome()))
}

pub(super) fn overloaded() -> Error {
    Error::new(Code::Unavailable, "the server is overloaded; try again")
}

pub(crate) fn lost_outcome() -> Error {
    store::Error::Failed("a call returned no outcome for an item".into()).into()
}

async fn run<O: BatchOperation>(
    batchers: &Arc<Batchers>,
    receiver: &mut mpsc::Receiver<Job<O>>,
    call_began: &CallBegan,
) {
    // A call that panicked would otherwise seem to go on, and the batcher would refuse all work.
    *lock(call_began) = None;
    let mut postponed = VecDeque::new();
    let batch_sizes = batchers.metrics.batch_sizes(O::NAME);
    let mut kept = None;
    loop {
        if postponed.is_empty() {
            let job = match timeout(KEEP_CONNECTION_FOR, receiver.recv()).await {
                Ok(job) => job,
                Err(_) => {
                    kept = None;
                    receiver.recv().await
                }
            };
            let Some(job) = job else { return };
            postponed.push_back(job);
            // Requests that are already being read can still join this call.
            yield_now().await;
        }
        let jobs = gather(&mut postponed, receiver);
        if jobs.is_empty() {
            continue;
        }
        batch_sizes.observe(jobs.iter().map(|job| job.items.len()).sum::<usize>() as f64);
        *lock(call_began) = Some(Instant::now());
        let committed = commit(&batchers.store, &mut kept, &jobs).await;
        // Only the pool frees the buffers that a large batch has grown.
        if jobs.iter().map(Job::weight).sum::<usize>() > MAX_BATCH_WEIGHT / 2 {
            kept = None;
        }
        *lock(call_began) = None;
        match committed {
            Ok(progress) => jobs
                .into_iter()
                .zip(progress)
                .for_each(|(job, done)| answer(&batchers.wakeups, job, Ok(done))),
            // The batch was rolled back, perhaps because of one job. Each job is retried alone,
            // while the batcher goes on.
            Err(store::Error::Failed(_) | store::Error::Contended(_)) => {
                jobs.into_iter()
                    .for_each(|job| drop(tokio::spawn(retry_alone(batchers.clone(), job))));
            }
            Err(error) => {
                let error = Error::from(error);
                jobs.into_iter()
                    .for_each(|job| answer(&batchers.wakeups, job, Err(error.clone())));
            }
        }
    }
}

async fn retry_alone<O: BatchOperation>(batchers: Arc<Batchers>, job: Job<O>) {
    let (turns, deadline) = if O::SHEDS_LOAD {
        (
            &batchers.retries_of_new_work,
            job.arrived + SHED_AFTER_WAITING,
        )
    } else {
        (
            &batchers.retries_of_work_under_way,
            job.arrived + CONTENDED_FOR,
        )
    };
    let tenant = job
        .items
        .iter()
        .flatten()
        .next()
        .map_or(store::INSTALLATION, O::tenant);
    while !job.reply.is_closed() {
        let Ok(turn) = timeout_at(deadline, turns.take(tenant)).await else {
            return answer(&batchers.wakeups, job, Err(overloaded()));
        };
        let committed = commit(&batchers.store, &mut None, std::slice::from_ref(&job)).await;
        drop(turn);
        match committed {
            Err(store::Error::Contended(_)) if Instant::now() < deadline => {
                sleep(CONTENDED_PAUSE).await
            }
            Err(error) => return answer(&batchers.wakeups, job, Err(error.into())),
            Ok(mut progress) => {
                return answer(
                    &batchers.wakeups,
                    job,
                    progress.pop().ok_or_else(lost_outcome),
                );
            }
        }
    }
}

/// Takes the waiting jobs, except abandoned ones. A second job with the same key waits for the next
/// batch, where it finds the first job's saved outcome.
fn gather<O: BatchOperation>(
    postponed: &mut VecDeque<Job<O>>,
    receiver: &mut mpsc::Receiver<Job<O>>,
) -> Vec<Job<O>> {
    let mut earlier = std::mem::take(postponed);
    let mut jobs = Vec::<Job<O>>::new();
    let mut weight = 0;
    while weight < MAX_BATCH_WEIGHT {
        let Some(job) = earlier.pop_front().or_else(|| receiver.try_recv().ok()) else {
            break;
        };
        if job.reply.is_closed() {
            continue;
        }
        if O::SHEDS_LOAD && job.arrived.elapsed() > SHED_AFTER_WAITING {
            // The caller may have gone.
            let _ = job.reply.send(Err(overloaded()));
            continue;
        }
        weight += job.weight();
        match job.key {
            Some(key)
                if jobs
                    .iter()
                    .any(|other| other.key.is_some_and(|other| other.id == key.id)) =>
            {
                postponed.push_back(job);
            }
            _ => jobs.push(job),
        }
    }
    postponed.extend(earlier);
    jobs
}

/// Applies and commits a batch. With no keys and no `NEEDS_TRANSACTION`, it is a single call that
/// commits by itself. The connection is left in `kept`, unless the call fails.
async fn commit<O: BatchOperation>(
    store: &Store,
    kept: &mut Option<Connection>,
    jobs: &[Job<O>],
) -> store::Result<Vec<JobResult<O>>> {
    let keys: Vec<BoundKey> = jobs.iter().filter_map(|job| job.key).collect();
    let mut connection = match kept.take() {
        Some(connection) => connection,
        None => store.reserved_connection().await?,
    };
    if O::NEEDS_TRANSACTION || !keys.is_empty() {
        let items = jobs.iter().flat_map(|job| job.items.iter().flatten());
        let mut tenants: Vec<_> = items
            .map(O::tenant)
            .chain(keys.iter().map(|key| key.tenant))
            .collect();
        tenants.sort_unstable();
        tenants.dedup();
        connection.begin_for(&tenants).await?;
    }

    let mut records = if keys.is_empty() {
        Vec::new()
    } else {
        store::infra::idempotency::load(&mut connection, &keys).await?
    }
    .into_iter();
    let records: Vec<_> = jobs
        .iter()
        .map(|job| job.key.and_then(|_| records.next()?))
        .collect();

    let mut items = Vec::new();
    for (job, _) in jobs
        .iter()
        .zip(&records)
        .filter(|(_, records)| records.is_none())
    {
        items.extend(job.items.iter().flatten());
    }
    let mut stored = if items.is_empty() {
        Vec::new()
    } else {
        O::apply(&mut connection, &items).await?
    }
    .into_iter();

    let mut progress = Vec::new();
    let mut saved_outcomes = Vec::new();
    for (job, record) in jobs.iter().zip(records) {
        progress.push(record.map(JobResult::Replayed).unwrap_or_else(|| {
            let outcomes: Vec<_> = job
                .items
                .iter()
                .map(|item| {
                    item.as_ref()
                        .map_err(Clone::clone)
                        .and_then(|_| stored.next().ok_or_else(lost_outcome)?)
                })
                .collect();
            saved_outcomes.extend(
                job.key
                    .and_then(|key| Some((key, outcome_to_save::<O>(&job.items, &outcomes)?))),
            );
            JobResult::Stored(outcomes)
        }));
    }
    if !saved_outcomes.is_empty() {
        store::infra::idempotency::save(&mut connection, &saved_outcomes).await?;
    }
    connection.commit().await?;
    *kept = Some(connection);
    Ok(progress)
}

fn outcome_to_save<O: BatchOperation>(
    items: &[Result<O::Item>],
    outcomes: &[Result<O::Stored>],
) -> Option<Json> {
    let saved_outcomes = items.iter().zip(outcomes).map(|pair| match pair {
        (Ok(item), Ok(stored)) => O::to_save(item, stored).map(Ok),
        (Err(error), _) | (_, Err(error)) => Some(Err(error)),
    });
    let saved_outcomes: Vec<Result<O::Saved, &Error>> = saved_outcomes.collect::<Option<_>>()?;
    saved_outcomes
        .iter()
        .any(Result::is_ok)
        .then(|| Json::of(&saved_outcomes))
}

fn answer<O: BatchOperation>(wakeups: &Wakeups, job: Job<O>, progress: Result<JobResult<O>>) {
    let outcomes = progress.and_then(|progress| match progress {
        JobResult::Stored(stored) => {
            let pairs = job.items.into_iter().zip(stored);
            Ok(pairs
                .map(|(item, stored)| Ok(BatchOutcome::Fresh(O::finish(wakeups, item?, stored?))))
                .collect())
        }
        JobResult::Replayed(record) => {
            let saved_outcomes: Vec<Result<O::Saved>> = saved_outcome(record)?;
            Ok(saved_outcomes
                .into_iter()
                .map(|saved| saved.map(BatchOutcome::Replayed))
                .collect())
        }
    });
    // The caller may have gone.
    let _ = job.reply.send(outcomes);
}
