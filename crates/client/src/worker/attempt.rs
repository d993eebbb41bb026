//! One lease, from its claim to the delivery of its outcome.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fencepost_wire::{
    Code, Complete, Json, Lease, LossyText, Outcome, Release, StaleReason, Usage, limits,
};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::batches::Batcher;
use super::errors::{Failure, StopReason, TaskError};
use super::handler::Handler;
use super::log::Log;
use crate::{Client, Error, Result, TIMEOUT, retry_transient};

/// What all of a worker's attempts share.
pub(super) struct Server {
    pub client: Client,
    pub heartbeats: Batcher,
    pub completions: Batcher,
    pub carry_on: bool,
    /// It is cancelled when a drain waits no longer.
    pub halt: CancellationToken,
    /// Tracks the attempts that run in their parents' slots.
    pub children: TaskTracker,
}

#[derive(Default)]
pub(super) struct State {
    /// Holds the latest progress until the server has it.
    pub progress: Option<Json>,
    pub usage: Usage,
    pub has_ended: bool,
    stop: Option<StopReason>,
    /// Whether the handler may know of a stop. If not, what it returns is its whole result.
    was_told: bool,
}

#[derive(Clone, Copy)]
enum Parting {
    /// A release is for work that never began, and costs the task no attempt.
    Release,
    /// The task then follows its agent's `on_expiry`.
    Abandon,
}

pub(super) struct Attempt {
    pub lease: Lease,
    pub server: Arc<Server>,
    pub handler: Handler,
    pub log: Log,
    /// Brings the next heartbeat forward.
    pub news: Notify,
    pub stopped: CancellationToken,
    state: Mutex<State>,
}

/// The values behind these locks are valid between any two statements, so a panic cannot corrupt
/// them.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Attempt {
    pub fn new(lease: Lease, server: &Arc<Server>, handler: &Handler) -> Arc<Self> {
        Arc::new(Self {
            lease,
            server: server.clone(),
            handler: handler.clone(),
            log: Log::default(),
            news: Notify::new(),
            stopped: server.halt.child_token(),
            state: Mutex::default(),
        })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn stop(&self, reason: StopReason) {
        let mut state = self.state();
        if !matches!(state.stop, Some(StopReason::Refused(_))) {
            state.stop = Some(reason);
        }
        self.stopped.cancel();
    }

    pub fn stop_reason(&self) -> Option<StopReason> {
        let reason = self.state().stop.clone();
        reason.or(self.stopped.is_cancelled().then_some(StopReason::Shutdown))
    }

    /// Fails if there is a stop, of which the handler then knows.
    pub fn tell(&self) -> std::result::Result<(), TaskError> {
        let Some(reason) = self.stop_reason() else {
            return Ok(());
        };
        self.state().was_told = true;
        Err(TaskError::Stopped(reason))
    }

    /// Whether the server itself has said that the lease is gone.
    pub fn is_lost(&self) -> bool {
        matches!(self.state().stop, Some(StopReason::Refused(_)))
    }

    /// Makes a handler's call, which outlasts an outage but not the lease.
    pub async fn call<T, F: Future<Output = Result<T>>>(
        &self,
        what: &str,
        call: impl FnMut() -> F,
    ) -> std::result::Result<T, TaskError> {
        self.tell()?;
        let answer = async {
            let answer = retry_transient(what, call).await;
            match &answer {
                Err(error) if error.is(Code::AttemptStale) => {
                    self.stop(StopReason::Refused(error.clone()));
                }
                // A worker can no longer read a task that it has lost.
                Err(error) if error.is(Code::NotFound) => self.confirm().await,
                _ => {}
            }
            answer
        };
        let answer = self.stopped.run_until_cancelled(answer).await;
        self.tell()?;
        Ok(answer.ok_or(TaskError::Stopped(StopReason::Shutdown))??)
    }

    /// Gives the task back untouched, which costs it no attempt.
    pub async fn decline(self: Arc<Self>) {
        self.give_back(Parting::Release).await;
    }

    pub async fn work(self: Arc<Self>, may_be_replay: bool) {
        let handle_and_deliver = async {
            // A lease that a repeated claim gives again may have run out since.
            if may_be_replay {
                self.confirm().await;
            }
            if self.stopped.is_cancelled() {
                return self.give_back(Parting::Release).await;
            }
            let handle = async {
                let outcome = self.handler.clone().run(self.clone()).await;
                self.state().has_ended = true;
                self.log.close();
                outcome
            };
            let (outcome, ()) = tokio::join!(handle, self.log.ship(&self));
            self.deliver(outcome).await;
        };
        tokio::select! {
            () = handle_and_deliver => {}
            never = self.keep() => match never {},
        }
    }

    async fn deliver(&self, outcome: std::result::Result<Json, Failure>) {
        let may_send = || !self.is_lost() && !self.state().was_told;
        if may_send() && self.state().progress.is_some() {
            self.beat().await;
        }
        if !may_send() {
            let reason = self.stop_reason().map(tracing::field::display);
            tracing::warn!(task = %self.lease.task.id, reason, "stopped, so the outcome is not sent");
            return self.give_back(Parting::Abandon).await;
        }
        let has_result = outcome.is_ok();
        let mut completed = self.complete(outcome).await;
        if let Err(error) = &completed
            && has_result
            && !error.is_about_the_lease()
        {
            completed = self.complete(Err(Failure::unsendable(error))).await;
        }
        if let Err(error) = completed {
            tracing::warn!(task = %self.lease.task.id, %error, "the outcome is refused");
            self.stop(StopReason::Refused(error));
            self.give_back(Parting::Release).await;
        }
    }

    async fn complete(&self, outcome: std::result::Result<Json, Failure>) -> Result<()> {
        let mut request = Complete {
            fence: self.lease.fence.clone(),
            outcome: Outcome::Succeeded,
            result: None,
            reason: None,
            retry: None,
            usage: Some(self.state().usage),
            observed: None,
        };
        match outcome {
            Ok(result) => request.result = Some(result),
            Err(Failure { reason, retry }) => {
                let reason: String = reason.chars().take(limits::REASON_CHARS).collect();
                tracing::warn!(task = %self.lease.task.id, reason, "failed");
                request.outcome = Outcome::Failed;
                request.reason = Some(LossyText(reason));
                request.retry = Some(retry);
            }
        }
        let completions = &self.server.completions;
        let send = || completions.send(self.lease.attempt.id, &request, TIMEOUT);
        retry_transient("deliver an outcome", send).await
    }

    /// Ends the lease now, so that the task does not wait for it to run out.
    async fn give_back(&self, how: Parting) {
        let client = &self.server.client;
        let request = Release {
            fence: self.lease.fence.clone(),
            usage: Some(self.state().usage),
        };
        let id = self.lease.attempt.id;
        let request = &request;
        let post = |how| {
            retry_transient("give a task back", move || async move {
                match how {
                    Parting::Release => client.release(id, request).await,
                    Parting::Abandon => client.abandon(id, request).await,
                }
            })
        };
        if !self.is_lost()
            && let Err(error) = post(how).await
        {
            self.stop(StopReason::Refused(error));
        }
        // Until it is released, a cancelled attempt keeps its slot and blocks a retry.
        if self.stop_reason().and_then(|reason| reason.stale_reason())
            == Some(StaleReason::Cancelled)
        {
            let _ = post(Parting::Release).await;
        }
    }
}

impl Error {
    /// Whether a refusal is of the fence or the token, and not of what the request carried.
    pub(super) fn is_about_the_lease(&self) -> bool {
        matches!(self, Self::Problem(problem) if matches!(problem.status, 401 | 404 | 409))
    }
}
