//! One attempt: run the command while the lease holds, and report what came of it.

use std::time::Duration;

use fencepost_client::Error;
use fencepost_wire::{Complete, Heartbeat, Lease, LossyText, Outcome, Release, StaleReason};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::command::{Process, Report};
use crate::{RETRY_PAUSE, Runner};

/// Even on a long lease, a cancellation is noticed within this.
const MAX_HEARTBEAT_PAUSE: Duration = Duration::from_secs(5);

/// Why the command must stop.
#[derive(Debug, thiserror::Error)]
enum Loss {
    #[error("{0}")]
    Refused(Error),
    #[error("the server was out of reach until the lease ran out")]
    Unreachable,
    #[error("the runner is stopping; the agent's on_expiry decides what follows")]
    Stopping,
}

pub(crate) async fn work(runner: &Runner, lease: Lease) {
    let (task, attempt) = (lease.task.id, lease.attempt.number);
    let mut keeper = Keeper::new(runner, &lease);
    let outcome = match keeper.confirm().await {
        Ok(()) => {
            tracing::info!(%task, attempt, "started");
            run(runner, &lease, &mut keeper).await
        }
        Err(loss) => Err(loss),
    };
    match outcome {
        Ok(report) => complete(runner, &lease, &mut keeper, report).await,
        Err(loss) => {
            tracing::warn!(%task, attempt, "stopped: {loss}");
            if matches!(&loss, Loss::Refused(Error::Problem(problem)) if problem.reason == Some(StaleReason::Cancelled))
            {
                // That frees the slot now. If it fails, the lease runs out instead.
                let _ = runner
                    .client
                    .release(lease.attempt.id, &Release { fence: lease.fence, usage: None })
                    .await;
            }
        }
    }
}

async fn run(runner: &Runner, lease: &Lease, keeper: &mut Keeper<'_>) -> Result<Report, Loss> {
    let mut process = match Process::start(&runner.settings, lease) {
        Ok(process) => process,
        Err(error) => return Ok(Report::failure(format!("the command could not be started: {error}"))),
    };
    let loss = tokio::select! {
        report = process.finish() => return Ok(report),
        loss = keeper.keep() => loss,
        () = drained(runner) => Loss::Stopping,
    };
    process.kill().await;
    Err(loss)
}

async fn drained(runner: &Runner) {
    runner.stop.cancelled().await;
    sleep(runner.settings.drain).await;
}

/// Tries until the server answers, since after an outage it still honours the lease.
async fn complete(runner: &Runner, lease: &Lease, keeper: &mut Keeper<'_>, report: Report) {
    let (task, attempt) = (lease.task.id, lease.attempt.number);
    let request = Complete {
        fence: lease.fence.clone(),
        outcome: if report.failure.is_some() { Outcome::Failed } else { Outcome::Succeeded },
        result: report.result,
        reason: report.failure.map(LossyText),
        retry: Some(report.retry),
        usage: None,
        observed: None,
    };
    let persist = async {
        loop {
            match runner.client.complete(lease.attempt.id, &request).await {
                Ok(ended) => {
                    return tracing::info!(%task, attempt, task_state = %ended.task.state, "{}", request.outcome);
                }
                Err(error) if error.is_transient() => sleep(retry_pause(lease)).await,
                Err(error) => return tracing::warn!(%task, attempt, %error, "the outcome was refused"),
            }
        }
    };
    // Heartbeats go on meanwhile, so that a slow report cannot cost the lease and make finished work run again.
    let give_up = async {
        tokio::select! {
            () = drained(runner) => {}
            () = async { while matches!(keeper.keep().await, Loss::Unreachable) { sleep(RETRY_PAUSE).await } } => {}
        }
        // The heartbeat may have been refused because the report has just arrived.
        sleep(2 * RETRY_PAUSE).await;
    };
    tokio::select! {
        () = persist => {}
        () = give_up => tracing::warn!(%task, attempt, "giving up on an outcome that the server has not acknowledged"),
    }
}

fn period(lease: &Lease) -> Duration {
    Duration::from_secs(lease.lease_seconds.into())
}

fn retry_pause(lease: &Lease) -> Duration {
    (period(lease) / 10).min(RETRY_PAUSE)
}

/// Heartbeats, and knows by the runner's own clock when the lease ends.
struct Keeper<'a> {
    runner: &'a Runner,
    lease: &'a Lease,
    received: Instant,
    /// Counted from when the last good heartbeat was sent, which is no later than the server renewed the lease.
    lease_end: Instant,
    next_due: Instant,
}

impl<'a> Keeper<'a> {
    fn new(runner: &'a Runner, lease: &'a Lease) -> Self {
        let now = Instant::now();
        Self { runner, lease, received: now, lease_end: now + period(lease), next_due: now }
    }

    /// A lease may be a replay, or may have been held up on its way, so it is renewed once before any work.
    async fn confirm(&mut self) -> Result<(), Loss> {
        tokio::select! {
            () = drained(self.runner) => Err(Loss::Stopping),
            renewed = self.renew() => renewed,
        }
    }

    async fn keep(&mut self) -> Loss {
        loop {
            sleep_until(self.next_due).await;
            if let Err(loss) = self.renew().await {
                return loss;
            }
        }
    }

    async fn renew(&mut self) -> Result<(), Loss> {
        let (period, lease_end) = (period(self.lease), self.lease_end);
        let request = Heartbeat { fence: self.lease.fence.clone(), progress: None, usage: None };
        loop {
            let sent = Instant::now();
            // After a pause of the runner's own, the server still gets a moment to say how things stand.
            let patience = (period / 3).min(lease_end.saturating_duration_since(sent)).max(RETRY_PAUSE);
            match timeout(patience, self.runner.client.heartbeat(self.lease.attempt.id, &request)).await {
                Ok(Ok(renewed)) => {
                    // Near its timeout the lease is cut short, and the next heartbeat should find that out on time.
                    let is_last = renewed.attempt.lease_expires_at >= renewed.attempt.timeout_at;
                    let pause =
                        if is_last { retry_pause(self.lease) } else { (period / 3).min(MAX_HEARTBEAT_PAUSE) };
                    let allowed = (renewed.attempt.timeout_at - renewed.attempt.started_at)
                        .to_std()
                        .unwrap_or_default();
                    (self.lease_end, self.next_due) =
                        ((sent + period).min(self.received + allowed), sent + pause);
                    return Ok(());
                }
                Ok(Err(error)) if !error.is_transient() => return Err(Loss::Refused(error)),
                _ if Instant::now() >= lease_end && !self.runner.settings.carry_on => {
                    return Err(Loss::Unreachable);
                }
                _ => sleep(retry_pause(self.lease)).await,
            }
        }
    }
}
