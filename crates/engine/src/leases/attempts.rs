//! What happens to a live attempt: heartbeats, completion, release and expiry.

use std::sync::Arc;
use std::time::Duration;

use fencepost_domain::infra::{check, digest};
use fencepost_domain::tasks::lifecycle::Ending;
use fencepost_domain::usage::budget;
use fencepost_store::events::Author;
use fencepost_store::infra::idempotency::BoundKey;
use fencepost_store::leases::{
    AttemptEnd, EndResult, FencedAttempt, LapsedLease, NewHeartbeat, Renewal, SpentBudget,
};
use fencepost_store::{self as store, Connection, Detail, Due};
use fencepost_wire::{
    Attempt, AttemptId, Complete, Ended, Error, Heartbeat, Json, Name, Outcome as Reported,
    Release, Renewed, Result, StaleReason, Task, TenantId, limits,
};

use super::fences::Fences;
use crate::access::caller::Caller;
use crate::access::idempotency::{IdempotencyKey, Replayable};
use crate::access::permission::{Can, Report};
use crate::infra::Infra;
use crate::infra::background::{BackgroundTask, Pass};
use crate::infra::batcher::{BatchOperation, BatchOutcome, Batcher, ROW_WEIGHT, only};
use crate::infra::database::Database;
use crate::infra::metrics::Metrics;
use crate::infra::support::attempt_not_found;
use crate::infra::tenant_turns::{self, Turn};
use crate::infra::wakeups::Wakeups;
use crate::tasks::reread::Rereader;

const EXPIRY_PATIENCE: std::time::Duration = std::time::Duration::from_secs(3);
const EXPIRY_BATCH: u32 = 500;

/// The outcomes of a batch, in the order of its items.
type Batched<T> = Result<Replayable<Vec<Result<T>>>>;

/// Renews and ends attempts, each kind in batches.
pub struct Attempts {
    db: Database,
    metrics: Arc<Metrics>,
    fences: Arc<Fences>,
    heartbeats: Batcher<RenewLeases>,
    endings: Batcher<EndAttempts>,
}

impl Attempts {
    pub(crate) fn new(infra: &Infra, fences: &Arc<Fences>) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            metrics: infra.metrics.clone(),
            fences: fences.clone(),
            heartbeats: Batcher::spawn(&infra.batchers),
            endings: Batcher::spawn(&infra.batchers),
        })
    }

    pub async fn heartbeat(
        &self,
        caller: &Can<Report>,
        id: AttemptId,
        request: Heartbeat,
        key: IdempotencyKey,
    ) -> Result<Replayable<Renewed>> {
        let Replayable { value, replayed } = self
            .renew(caller, vec![Ok((id, request))], key, "heartbeat")
            .await?;
        Ok(Replayable {
            value: only(value)?,
            replayed,
        })
    }

    pub async fn heartbeat_many(
        &self,
        caller: &Can<Report>,
        requests: Vec<Result<(AttemptId, Heartbeat)>>,
        key: IdempotencyKey,
    ) -> Batched<Attempt> {
        let Replayable { value, replayed } =
            self.renew(caller, requests, key, "heartbeats").await?;
        let attempts = value.into_iter().map(|renewed| Ok(renewed?.attempt));
        Ok(Replayable {
            value: attempts.collect(),
            replayed,
        })
    }

    async fn renew(
        &self,
        caller: &Caller,
        requests: Vec<Result<(AttemptId, Heartbeat)>>,
        key: IdempotencyKey,
        operation: &str,
    ) -> Batched<Renewed> {
        let key = key.bind(caller, operation, &requests);
        let beats = requests.into_iter().map(|request| {
            let (
                id,
                Heartbeat {
                    fence,
                    progress,
                    usage,
                    observed,
                },
            ) = request?;
            check::json("observed", observed.as_ref(), limits::REPORT_BYTES)?;
            check::json("progress", progress.as_ref(), limits::REPORT_BYTES)?;
            let fenced = self
                .fences
                .fenced(caller, id, &fence, budget::check_usage(usage)?);
            Ok(NewHeartbeat {
                fenced,
                progress,
                observed,
                request_id: caller.author().request_id.clone(),
            })
        });
        let outcomes = self.heartbeats.submit(key, beats.collect()).await?;
        let replayed = outcomes
            .iter()
            .any(|outcome| matches!(outcome, Ok(BatchOutcome::Replayed(_))));
        let mut value = Vec::new();
        let mut stops = Vec::new();
        let mut rereader = Rereader::new(&self.db, caller);
        for outcome in outcomes {
            value.push(match outcome {
                Ok(BatchOutcome::Fresh(Renewal {
                    attempt,
                    spent: None,
                    budget_left,
                })) => Ok(Renewed {
                    attempt,
                    budget_left,
                }),
                Ok(BatchOutcome::Fresh(Renewal {
                    attempt,
                    spent: Some(SpentBudget { detail, policy }),
                    ..
                })) => {
                    let stop = AttemptEnd::new(
                        FencedAttempt::current(caller.tenant(), &attempt),
                        Ending::OverBudget(policy),
                        Author::system("budget"),
                    );
                    stops.push(Ok(AttemptEnd {
                        reason: Some(detail.clone()),
                        ..stop
                    }));
                    Err(Error {
                        detail,
                        ..Error::stale(StaleReason::BudgetSpent)
                    })
                }
                Ok(BatchOutcome::Replayed(id)) => rereader.renewal(id).await?,
                Err(error) => Err(error),
            });
        }
        // If a stop is refused, the attempt has just ended in another way, and its worker must
        // still stop.
        if !stops.is_empty() {
            self.endings.submit(None, stops).await?;
        }
        Ok(Replayable { value, replayed })
    }

    pub async fn complete(
        &self,
        caller: &Can<Report>,
        id: AttemptId,
        request: Complete,
        key: IdempotencyKey,
    ) -> Result<Replayable<Ended>> {
        let key = key.bind(caller, "complete", &(id, &request));
        self.end_one(caller, self.completion(caller, id, request)?, key)
            .await
    }

    /// Completes an attempt for a worker that has no use for the task, and returns the agent.
    pub(super) async fn complete_briefly(
        &self,
        caller: &Can<Report>,
        id: AttemptId,
        request: Complete,
        key: &IdempotencyKey,
    ) -> Result<Name> {
        let key = key.bind(caller, "complete_and_claim", &(id, &request));
        let end = self.completion(caller, id, request)?;
        let ended = self
            .end(caller, vec![Ok(end)], key, Detail::Summary)
            .await?;
        Ok(only(ended.value)?.attempt.agent)
    }

    /// Completes a batch of attempts. The tasks come back without their inputs, which could make
    /// the reply a thousand times the size of the request.
    pub async fn complete_many(
        &self,
        caller: &Can<Report>,
        requests: Vec<Result<(AttemptId, Complete)>>,
        key: IdempotencyKey,
    ) -> Batched<Ended> {
        let key = key.bind(caller, "completions", &requests);
        let ends = requests
            .into_iter()
            .map(|request| request.and_then(|(id, request)| self.completion(caller, id, request)));
        self.end(caller, ends.collect(), key, Detail::Summary).await
    }

    pub async fn release(
        &self,
        caller: &Can<Report>,
        id: AttemptId,
        request: Release,
        key: IdempotencyKey,
    ) -> Result<Replayable<Ended>> {
        let key = key.bind(caller, "release", &(id, &request));
        self.end_one(
            caller,
            AttemptEnd::new(
                self.fences.fenced(
                    caller,
                    id,
                    &request.fence,
                    budget::check_usage(request.usage)?,
                ),
                Ending::Released,
                caller.author().clone(),
            ),
            key,
        )
        .await
    }

    /// Ends a lease now, just as if it had run out.
    pub async fn abandon(
        &self,
        caller: &Can<Report>,
        id: AttemptId,
        request: Release,
        key: IdempotencyKey,
    ) -> Result<Replayable<Ended>> {
        let key = key.bind(caller, "abandon", &(id, &request));
        let usage = budget::check_usage(request.usage)?;
        let policy = store::leases::on_expiry_of(&mut self.db.read(caller.tenant()).await?, id)
            .await?
            .ok_or_else(attempt_not_found)?;
        let fenced = self.fences.fenced(caller, id, &request.fence, usage);
        let end = AttemptEnd {
            reason: Some("the worker stopped midway".into()),
            digest: Some(digest::of("abandon").0),
            ..AttemptEnd::new(fenced, Ending::Expired(policy), caller.author().clone())
        };
        self.end_one(caller, end, key).await
    }

    /// Releases leases that never reached their worker, unless it has got them since by sending its
    /// key again.
    pub(crate) async fn release_undelivered(
        &self,
        caller: &Caller,
        key: Option<BoundKey>,
        attempts: &[Attempt],
    ) -> Result<()> {
        let mut tx = self.db.begin(caller.tenant()).await?;
        if let Some(key) = key
            && !store::infra::idempotency::delete(&mut tx, key).await?
        {
            return Ok(());
        }
        let release = |attempt: &Attempt| {
            let fenced = FencedAttempt::current(caller.tenant(), attempt);
            let reason = Some("the worker hung up before it got the lease".into());
            AttemptEnd {
                reason,
                ..AttemptEnd::new(fenced, Ending::Released, caller.author().clone())
            }
        };
        let ends: Vec<_> = attempts.iter().map(release).collect();
        store::leases::end_attempts(&mut tx, &ends.iter().collect::<Vec<_>>()).await?;
        tx.wake_workers(attempts.first().map(|attempt| &attempt.agent));
        tx.commit().await?;
        Ok(())
    }

    fn completion(&self, caller: &Caller, id: AttemptId, request: Complete) -> Result<AttemptEnd> {
        let Complete {
            fence,
            outcome,
            result,
            reason,
            retry,
            usage,
            observed,
        } = request;
        check::json("result", result.as_ref(), limits::PAYLOAD_BYTES)?;
        check::json("observed", observed.as_ref(), limits::REPORT_BYTES)?;
        let retry = retry.unwrap_or(true);
        let ending = match outcome {
            Reported::Succeeded => Ending::Succeeded,
            Reported::Failed => Ending::Failed { retry },
        };
        let reason = check::reason(reason.as_ref());
        let parts = [
            Some(outcome.as_str()),
            reason.as_deref(),
            result.as_ref().map(Json::as_str),
            observed.as_ref().map(Json::as_str),
        ];
        let digest = digest::of_parts(&[
            &digest::of_parts(&parts.map(|part| part.unwrap_or_default().as_bytes())),
            &[retry.into()],
        ]);
        let bare = AttemptEnd::new(
            self.fences
                .fenced(caller, id, &fence, budget::check_usage(usage)?),
            ending,
            caller.author().clone(),
        );
        Ok(AttemptEnd {
            result,
            reason,
            observed,
            digest: Some(digest),
            ..bare
        })
    }

    /// Says how long the batch of heartbeats that is under way has taken so far.
    pub(super) fn heartbeats_busy_for(&self) -> Duration {
        self.heartbeats.busy_for()
    }

    async fn end_one(
        &self,
        caller: &Caller,
        end: AttemptEnd,
        key: Option<BoundKey>,
    ) -> Result<Replayable<Ended>> {
        let Replayable { value, replayed } =
            self.end(caller, vec![Ok(end)], key, Detail::Full).await?;
        Ok(Replayable {
            value: only(value)?,
            replayed,
        })
    }

    async fn end(
        &self,
        caller: &Caller,
        mut ends: Vec<Result<AttemptEnd>>,
        key: Option<BoundKey>,
        detail: Detail,
    ) -> Batched<Ended> {
        ends.iter_mut()
            .flatten()
            .for_each(|end| end.detail = detail);
        let outcomes = self.endings.submit(key, ends).await?;
        let is_fresh = |outcome: &BatchOutcome<_>| {
            matches!(outcome, BatchOutcome::<EndAttempts>::Fresh(EndDone::Now(_)))
        };
        let replayed =
            outcomes.iter().any(Result::is_ok) && !outcomes.iter().flatten().any(is_fresh);
        let mut all = Vec::new();
        let mut rereader = Rereader::new(&self.db, caller);
        for outcome in outcomes {
            all.push(match outcome {
                Ok(BatchOutcome::Fresh(EndDone::Now(ended)))
                    if detail == Detail::Full && ended.task.input.is_none() =>
                {
                    rereader.task(ended.task.id, Detail::Full).await?.map(
                        |Task {
                             instruction, input, ..
                         }| Ended {
                            task: Task {
                                instruction,
                                input,
                                ..ended.task
                            },
                            attempt: ended.attempt,
                        },
                    )
                }
                Ok(BatchOutcome::Fresh(EndDone::Now(ended))) => Ok(*ended),
                Ok(BatchOutcome::Fresh(EndDone::Before(id)) | BatchOutcome::Replayed(id)) => {
                    match rereader.attempt(id).await? {
                        Ok(attempt) => rereader
                            .task(attempt.task_id, detail)
                            .await?
                            .map(|task| Ended { task, attempt }),
                        Err(error) => Err(error),
                    }
                }
                Err(error) => Err(error),
            });
        }
        Ok(Replayable {
            value: all,
            replayed,
        })
    }
}

fn size(json: Option<&Json>) -> usize {
    json.map_or(0, |json| json.as_str().len())
}

pub(crate) enum RenewLeases {}

impl BatchOperation for RenewLeases {
    type Item = NewHeartbeat;
    type Stored = Renewal;
    type Done = Renewal;
    type Saved = AttemptId;

    const NAME: &str = "heartbeat";
    const SHEDS_LOAD: bool = false;

    fn tenant(beat: &NewHeartbeat) -> TenantId {
        beat.fenced.tenant
    }

    fn weight(beat: &NewHeartbeat) -> usize {
        ROW_WEIGHT + size(beat.progress.as_ref()) + size(beat.observed.as_ref())
    }

    async fn apply(
        connection: &mut Connection,
        beats: &[&NewHeartbeat],
    ) -> store::Result<Vec<Result<Renewal>>> {
        store::leases::heartbeat(connection, beats).await
    }

    fn to_save(_: &NewHeartbeat, renewal: &Renewal) -> Option<AttemptId> {
        renewal.spent.is_none().then_some(renewal.attempt.id)
    }

    fn finish(_: &Wakeups, _: NewHeartbeat, renewal: Renewal) -> Renewal {
        renewal
    }
}

pub(crate) enum EndAttempts {}

pub(crate) enum EndDone {
    Now(Box<Ended>),
    Before(AttemptId),
}

impl BatchOperation for EndAttempts {
    type Item = AttemptEnd;
    type Stored = EndResult;
    type Done = EndDone;
    type Saved = AttemptId;

    const NAME: &str = "end_attempt";
    const SHEDS_LOAD: bool = false;

    fn tenant(end: &AttemptEnd) -> TenantId {
        end.fenced.tenant
    }

    fn weight(end: &AttemptEnd) -> usize {
        ROW_WEIGHT + size(end.result.as_ref()) + size(end.observed.as_ref())
    }

    async fn apply(
        connection: &mut Connection,
        ends: &[&AttemptEnd],
    ) -> store::Result<Vec<Result<EndResult>>> {
        store::leases::end_attempts(connection, ends).await
    }

    fn to_save(end: &AttemptEnd, _: &EndResult) -> Option<AttemptId> {
        Some(end.fenced.attempt)
    }

    fn finish(wakeups: &Wakeups, end: AttemptEnd, result: EndResult) -> EndDone {
        let EndResult::Ended { ended, wake } = result else {
            return EndDone::Before(end.fenced.attempt);
        };
        wakeups.task_ready(end.fenced.tenant, wake.then_some(&ended.attempt.agent));
        wakeups.wake_run_of(end.fenced.tenant, &ended.task);
        wakeups.events_staged();
        EndDone::Now(ended)
    }
}

impl BackgroundTask for Attempts {
    const NAME: &str = "lease_expiry";
    const PERIOD: Duration = Duration::from_millis(500);

    async fn run_once(self: &Arc<Self>) -> Result<Pass> {
        let read = |except: Vec<TenantId>| async move {
            let lapsed = store::leases::lapsed_leases(
                &mut self.db.reserved_connection().await?,
                None,
                &except,
                EXPIRY_BATCH,
            )
            .await?;
            Ok(Vec::from_iter(lapsed.into_iter().map(|lease| Due {
                tenant: lease.tenant,
                item: lease,
            })))
        };
        let expire = |turn: Turn<LapsedLease>| async move {
            let ending = self.endings.submit(
                None,
                turn.items.iter().map(AttemptEnd::expiry).map(Ok).collect(),
            );
            // Without the timeout, this round and the next could wait half a minute for a tenant's
            // lock.
            let Ok(ended) = tokio::time::timeout(EXPIRY_PATIENCE, ending).await else {
                return Ok(false);
            };
            self.metrics
                .leases_expired
                .inc_by(ended?.iter().flatten().count() as u64);
            Ok(turn.may_have_more)
        };
        tenant_turns::serve(tenant_turns::gather(EXPIRY_BATCH, read).await?, expire).await
    }
}
