//! Claims and long polls. A waiting worker holds no database connection.

use std::time::Duration;

use fencepost_domain::check;
use fencepost_store::{self as store, Ask, Calls, Granted, Key, Served};
use fencepost_wire::{Claim, Claimed, Code, Error, Name, Result, TenantId, limits};
use tokio::time::{Instant, sleep_until};

use crate::group_commit::{Operation, Outcome, ROW_WEIGHT};
use crate::leases::LeaseMemo;
use crate::permission::Work;
use crate::wakeups::{Topic, Wakeups};
use crate::{Caller, Can, Engine, IdempotencyKey, Replayable, auth, messages};

/// Before looking again at a task that is due and was not given, because another transaction holds it.
const CONTENDED_PAUSE: Duration = Duration::from_millis(20);

impl Engine {
    pub async fn claim(
        &self,
        caller: &Can<Work>,
        agent: &Name,
        request: Claim,
        key: IdempotencyKey,
    ) -> Result<Replayable<Claimed>> {
        caller.check_reach(agent)?;
        let max = check::range("max", request.max.unwrap_or(1), 1..=limits::BATCH_ITEMS as u32)?;
        let wait = check::range("wait_seconds", request.wait_seconds.unwrap_or(0), 0..=limits::WAIT_SECONDS)?;
        let key = key.bind(caller, "claim", &(agent, max, wait));
        let deadline = Instant::now() + Duration::from_secs(wait.into());
        let signal = self.wakeups.subscribe(Topic::Queue(caller.tenant(), agent.clone()));
        let mut rechecks = auth::rechecks();
        loop {
            let mut claimed = self.claim_now(caller, agent, max, key).await?;
            if claimed.value.leases.iter().any(messages::may_be_one) {
                for lease in std::mem::take(&mut claimed.value.leases) {
                    claimed.value.leases.extend(Box::pin(self.with_message(caller, lease)).await?.ok());
                }
                // Each was cancelled instead, and there may be more behind them.
                if claimed.value.leases.is_empty() && !claimed.replayed {
                    continue;
                }
            }
            self.workers_seen.add(caller.tenant(), agent);
            if claimed.replayed || !claimed.value.leases.is_empty() || Instant::now() >= deadline {
                return Ok(claimed);
            }
            loop {
                tokio::select! {
                    biased;
                    () = self.draining.cancelled() => return Ok(claimed),
                    _ = rechecks.tick() => self.reauthenticate(caller).await?,
                    () = signal.notify.notified() => break,
                    // A twin with the same key may have got leases meanwhile.
                    () = sleep_until(deadline) => if key.is_some() { break } else { return Ok(claimed) },
                }
            }
        }
    }

    async fn claim_now(
        &self,
        caller: &Caller,
        agent: &Name,
        max: u32,
        key: Option<Key>,
    ) -> Result<Replayable<Claimed>> {
        loop {
            let ask =
                Ask { tenant: caller.tenant(), agent: agent.clone(), max, worker: caller.author().clone() };
            let giveback = Giveback { engine: self.clone(), caller: caller.clone(), key };
            match self.claims.submit_one(key, Claiming { ask, giveback }).await? {
                Outcome::Fresh(grant) if grant.leases.is_empty() && grant.held_back => {}
                Outcome::Fresh(mut grant) => {
                    let leases = grant.leases.drain(..).map(|granted| self.lease(granted)).collect();
                    return Ok(Replayable::fresh(Claimed { leases }));
                }
                Outcome::Recalled(memos) => {
                    return Box::pin(self.replay_claim(caller, memos)).await;
                }
            }
        }
    }

    async fn replay_claim(&self, caller: &Caller, memos: Vec<LeaseMemo>) -> Result<Replayable<Claimed>> {
        let (mut tx, mut leases) = (self.begin(caller).await?, Vec::new());
        for memo in memos {
            match self.read_lease(&mut tx, caller, memo).await {
                // The task has been given to an agent that the caller cannot reach.
                Err(error) if error.code == Code::NotFound => {}
                lease => leases.push(lease?),
            }
        }
        Ok(Replayable::replay(Claimed { leases }))
    }
}

pub(crate) struct Claiming {
    ask: Ask,
    giveback: Giveback,
}

#[derive(Clone)]
struct Giveback {
    engine: Engine,
    caller: Caller,
    key: Option<Key>,
}

/// Leases on their way to a worker. If it hung up while they were being committed, dropping this releases them.
pub(crate) struct Grant {
    leases: Vec<Granted>,
    held_back: bool,
    giveback: Giveback,
}

impl Drop for Grant {
    fn drop(&mut self) {
        if !self.leases.is_empty() {
            let Giveback { engine, caller, key } = self.giveback.clone();
            let attempts: Vec<_> = self.leases.drain(..).map(|granted| granted.attempt).collect();
            // If this fails, the leases run out instead.
            engine.background.clone().spawn(async move { engine.give_back(&caller, key, &attempts).await });
        }
    }
}

pub(crate) enum Serve {}

impl Operation for Serve {
    type Item = Claiming;
    type Stored = Served;
    type Done = Grant;
    type Memo = Vec<LeaseMemo>;

    const NAME: &str = "claim";

    fn tenant(claiming: &Claiming) -> TenantId {
        claiming.ask.tenant
    }

    fn weight(claiming: &Claiming) -> usize {
        claiming.ask.max as usize * ROW_WEIGHT
    }

    async fn apply(calls: &mut Calls, claims: &[&Claiming]) -> store::Result<Vec<Result<Served>>> {
        let asks: Vec<_> = claims.iter().map(|claiming| &claiming.ask).collect();
        let Some(bookmarks) = claims.first().map(|claiming| &claiming.giveback.engine.bookmarks) else {
            return Ok(Vec::new());
        };
        let marks = bookmarks.of(&asks);
        let mut served = calls.claim(&asks, &marks).await?;
        bookmarks.advance(&asks, &marks, &mut served);
        Ok(served
            .into_iter()
            .map(|served| if served.agent_exists { Ok(served) } else { Err(Error::not_found("agent")) })
            .collect())
    }

    fn memo(_: &Claiming, served: &Served) -> Option<Vec<LeaseMemo>> {
        (!served.leases.is_empty())
            .then(|| served.leases.iter().map(|granted| LeaseMemo::of(&granted.attempt)).collect())
    }

    fn finish(wakeups: &Wakeups, Claiming { ask, giveback }: Claiming, served: Served) -> Grant {
        let got_some = !served.leases.is_empty();
        if got_some {
            wakeups.events_staged();
        }
        let next_in = served.next_in_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        if let Some((next_in, signal)) = next_in.zip(wakeups.signal(&Topic::Queue(ask.tenant, ask.agent))) {
            match (next_in.is_zero(), got_some) {
                // Two for each one served, so that a backlog wakes many workers in few rounds.
                (true, true) => (0..2).for_each(|_| signal.notify.notify_one()),
                (true, false) => signal.wake_in(CONTENDED_PAUSE),
                (false, _) => signal.wake_in(next_in),
            }
        }
        Grant { leases: served.leases, held_back: served.held_back, giveback }
    }
}
