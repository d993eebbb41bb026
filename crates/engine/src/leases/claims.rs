//! Claims and long polls. A waiting worker holds no database connection.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use fencepost_domain::infra::check;
use fencepost_domain::tasks::repositories;
use fencepost_store::infra::idempotency::BoundKey;
use fencepost_store::leases::{ClaimResult, GrantedLease, NewClaim};
use fencepost_store::{self as store, Connection};
use fencepost_wire::{
    AttemptId, Claim, Claimed, Code, Complete, Error, Name, Result, TenantId, limits,
};
use tokio::time::{Instant, sleep_until};

use super::attempts::Attempts;
use super::bookmarks::Bookmarks;
use super::fences::{Fences, SavedLease};
use super::messages::{self, Messages};
use crate::access::authenticator::{Authenticator, rechecks};
use crate::access::caller::Caller;
use crate::access::idempotency::{IdempotencyKey, Replayable};
use crate::access::keys::Keys;
use crate::access::permission::{Can, Report, Work};
use crate::infra::Infra;
use crate::infra::background::Background;
use crate::infra::batcher::{BatchOperation, BatchOutcome, Batcher, ROW_WEIGHT};
use crate::infra::database::Database;
use crate::infra::wakeups::{Topic, Wakeups};
use crate::tasks::queues::Queues;

/// A claim waits this long before it looks again at a due task that another transaction holds.
const CONTENDED_PAUSE: Duration = Duration::from_millis(20);

/// Gives leases to workers.
pub struct Claims {
    pub(super) db: Database,
    pub(super) wakeups: Arc<Wakeups>,
    pub(super) background: Background,
    pub(super) keys: Arc<Keys>,
    pub(super) auth: Arc<Authenticator>,
    pub(super) queues: Arc<Queues>,
    pub(super) fences: Arc<Fences>,
    pub(super) attempts: Arc<Attempts>,
    pub(super) messages: Arc<Messages>,
    pub(super) batcher: Batcher<ServeClaims>,
    pub(super) bookmarks: Bookmarks,
}

impl Claims {
    pub(crate) fn new(
        infra: &Infra,
        keys: &Arc<Keys>,
        auth: &Arc<Authenticator>,
        queues: &Arc<Queues>,
        fences: &Arc<Fences>,
        attempts: &Arc<Attempts>,
        messages: &Arc<Messages>,
    ) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            wakeups: infra.wakeups.clone(),
            background: infra.background.clone(),
            keys: keys.clone(),
            auth: auth.clone(),
            queues: queues.clone(),
            fences: fences.clone(),
            attempts: attempts.clone(),
            messages: messages.clone(),
            batcher: Batcher::spawn(&infra.batchers),
            bookmarks: Bookmarks::default(),
        })
    }

    /// Records the completion that comes before a claim, and returns the agent to claim for. A
    /// malformed claim is refused first, so that such a request changes nothing.
    pub async fn complete_before(
        &self,
        caller: &Can<Report>,
        id: AttemptId,
        completion: Complete,
        claim: &Claim,
        key: &IdempotencyKey,
    ) -> Result<Name> {
        check_claim(claim)?;
        self.attempts
            .complete_briefly(caller, id, completion, key)
            .await
    }

    pub async fn claim(
        self: &Arc<Self>,
        caller: &Can<Work>,
        agent: &Name,
        request: Claim,
        key: IdempotencyKey,
    ) -> Result<Replayable<Claimed>> {
        caller.check_agent_scope(agent)?;
        let (max, wait) = check_claim(&request)?;
        let wanted = request.repositories;
        let key = match &wanted {
            Some(wanted) => key.bind(caller, "claim", &(agent, max, wait, wanted)),
            None => key.bind(caller, "claim", &(agent, max, wait)),
        };
        let claim = NewClaim {
            tenant: caller.tenant(),
            agent: agent.clone(),
            max,
            worker: caller.author().clone(),
            repositories: wanted,
        };
        if max == 0 {
            return self.claim_now(caller, &claim, None).await;
        }
        let deadline = Instant::now() + Duration::from_secs(wait.into());
        let signal = self
            .wakeups
            .subscribe(Topic::Queue(caller.tenant(), agent.clone()));
        let mut recheck = rechecks();
        loop {
            // This is made before the claim, so that a wake-up during the claim is not missed.
            let mut woken = pin!(signal.woken(claim.repositories.is_some()));
            let mut claimed = self.claim_now(caller, &claim, key).await?;
            if claimed.value.leases.iter().any(messages::may_be_message) {
                for lease in std::mem::take(&mut claimed.value.leases) {
                    claimed
                        .value
                        .leases
                        .extend(Box::pin(self.messages.attach_to(caller, lease)).await?.ok());
                }
                // Each claimed message was cancelled instead, and more tasks may be queued behind
                // them.
                if claimed.value.leases.is_empty() && !claimed.replayed {
                    continue;
                }
            }
            self.queues.saw_worker(caller.tenant(), agent);
            if claimed.replayed || !claimed.value.leases.is_empty() || Instant::now() >= deadline {
                return Ok(claimed);
            }
            loop {
                tokio::select! {
                    biased;
                    () = self.background.drained() => return Ok(claimed),
                    _ = recheck.tick() => self.auth.reauthenticate(caller).await?,
                    () = &mut woken => break,
                    // Another request with the same key may have got leases meanwhile.
                    () = sleep_until(deadline) => if key.is_some() { break } else { return Ok(claimed) },
                }
            }
        }
    }

    async fn claim_now(
        self: &Arc<Self>,
        caller: &Caller,
        claim: &NewClaim,
        key: Option<BoundKey>,
    ) -> Result<Replayable<Claimed>> {
        loop {
            let claim = claim.clone();
            let claimant = Claimant {
                service: self.clone(),
                caller: caller.clone(),
                key,
            };
            match self
                .batcher
                .submit_one(key, PendingClaim { claim, claimant })
                .await?
            {
                BatchOutcome::Fresh(grant) if grant.leases.is_empty() && grant.held_back => {}
                BatchOutcome::Fresh(mut grant) => {
                    let leases = grant
                        .leases
                        .drain(..)
                        .map(|granted| self.fences.lease(granted))
                        .collect();
                    return Ok(Replayable::fresh(Claimed { leases }));
                }
                BatchOutcome::Replayed(saved_outcomes) => {
                    return Box::pin(self.replay_claim(caller, saved_outcomes)).await;
                }
            }
        }
    }

    async fn replay_claim(
        &self,
        caller: &Caller,
        saved_outcomes: Vec<SavedLease>,
    ) -> Result<Replayable<Claimed>> {
        let mut tx = self.db.begin(caller.tenant()).await?;
        let mut leases = Vec::new();
        for saved in saved_outcomes {
            match self.fences.read_lease(&mut tx, caller, saved).await {
                // The task has been given to an agent that the caller cannot reach.
                Err(error) if error.code == Code::NotFound => {}
                lease => leases.push(lease?),
            }
        }
        Ok(Replayable::replay(Claimed { leases }))
    }
}

/// Returns how many leases the claim asks for, and how many seconds it may wait.
fn check_claim(request: &Claim) -> Result<(u32, u32)> {
    let max = check::range(
        "max",
        request.max.unwrap_or(1),
        0..=limits::BATCH_ITEMS as u32,
    )?;
    let wait = check::range(
        "wait_seconds",
        request.wait_seconds.unwrap_or(0),
        0..=limits::WAIT_SECONDS,
    )?;
    repositories::check_patterns(
        "repositories",
        request.repositories.as_deref().unwrap_or_default(),
    )?;
    Ok((max, wait))
}

pub(crate) struct PendingClaim {
    claim: NewClaim,
    claimant: Claimant,
}

#[derive(Clone)]
struct Claimant {
    service: Arc<Claims>,
    caller: Caller,
    key: Option<BoundKey>,
}

/// Leases on their way to a worker. If it hung up while they were being committed, dropping this
/// releases them.
pub(crate) struct UndeliveredLeases {
    leases: Vec<GrantedLease>,
    held_back: bool,
    claimant: Claimant,
}

impl Drop for UndeliveredLeases {
    fn drop(&mut self) {
        if !self.leases.is_empty() {
            let Claimant {
                service,
                caller,
                key,
            } = self.claimant.clone();
            let attempts: Vec<_> = self
                .leases
                .drain(..)
                .map(|granted| granted.attempt)
                .collect();
            // If this fails, the leases run out instead.
            service.background.clone().spawn_to_completion(async move {
                service
                    .attempts
                    .release_undelivered(&caller, key, &attempts)
                    .await
            });
        }
    }
}

pub(crate) enum ServeClaims {}

impl BatchOperation for ServeClaims {
    type Item = PendingClaim;
    type Stored = ClaimResult;
    type Done = UndeliveredLeases;
    type Saved = Vec<SavedLease>;

    const NAME: &str = "claim";

    fn tenant(pending: &PendingClaim) -> TenantId {
        pending.claim.tenant
    }

    fn weight(pending: &PendingClaim) -> usize {
        pending.claim.max as usize * ROW_WEIGHT
    }

    async fn apply(
        connection: &mut Connection,
        claims: &[&PendingClaim],
    ) -> store::Result<Vec<Result<ClaimResult>>> {
        let new_claims: Vec<_> = claims.iter().map(|pending| &pending.claim).collect();
        let Some(bookmarks) = claims
            .first()
            .map(|pending| &pending.claimant.service.bookmarks)
        else {
            return Ok(Vec::new());
        };
        let marks = bookmarks.of(&new_claims);
        let mut served = store::leases::claim(connection, &new_claims, &marks).await?;
        bookmarks.advance(&new_claims, &marks, &mut served);
        Ok(served
            .into_iter()
            .map(|served| {
                if served.agent_exists {
                    Ok(served)
                } else {
                    Err(Error::not_found("agent"))
                }
            })
            .collect())
    }

    fn to_save(_: &PendingClaim, served: &ClaimResult) -> Option<Vec<SavedLease>> {
        (!served.leases.is_empty()).then(|| {
            served
                .leases
                .iter()
                .map(|granted| SavedLease::of(&granted.attempt))
                .collect()
        })
    }

    fn finish(
        wakeups: &Wakeups,
        PendingClaim { claim, claimant }: PendingClaim,
        served: ClaimResult,
    ) -> UndeliveredLeases {
        let got_some = !served.leases.is_empty();
        if got_some {
            wakeups.events_staged();
        }
        let next_in = served
            .next_in_seconds
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        if let Some((next_in, signal)) =
            next_in.zip(wakeups.signal(&Topic::Queue(claim.tenant, claim.agent)))
        {
            match (next_in.is_zero(), got_some) {
                // Each served claim wakes two more workers, so that a backlog wakes many in few
                // rounds.
                (true, true) => (0..2).for_each(|_| signal.notify.notify_one()),
                // The due task is probably for another repository.
                (true, false) if claim.repositories.is_some() => {}
                (true, false) => signal.wake_in(CONTENDED_PAUSE),
                (false, _) => signal.wake_in(next_in),
            }
        }
        UndeliveredLeases {
            leases: served.leases,
            held_back: served.held_back,
            claimant,
        }
    }
}
