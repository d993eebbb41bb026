//! Keeps one lease, and finds out when it is lost.

use std::convert::Infallible;
use std::time::Duration;

use fencepost_wire::Heartbeat;
use tokio::time::{Instant, sleep, timeout_at};

use super::attempt::Attempt;
use super::errors::StopReason;
use crate::retry::RETRY_PAUSE;

/// Even on a long lease, a cancellation is noticed within this time.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// News goes out before the next beat is due, but not more often than this.
const NEWS_PAUSE: Duration = Duration::from_millis(250);

impl Attempt {
    fn period(&self) -> Duration {
        Duration::from_secs(self.lease.lease_seconds.into())
    }

    /// Goes on after the lease seems to have run out, since a server that was down still honours it.
    pub(super) async fn keep(&self) -> Infallible {
        let pause = (self.period() / 3).min(LONGEST_PAUSE);
        let mut renewed_at = Instant::now();
        while !self.is_lost() {
            sleep(NEWS_PAUSE).await;
            let _ = timeout_at(renewed_at + pause, self.news.notified()).await;
            let sent = Instant::now();
            if self.beat().await {
                renewed_at = sent;
            } else if renewed_at.elapsed() >= self.period() && !self.server.carry_on {
                // If only this worker is cut off, another may have the task by now.
                self.stop(StopReason::Unreachable);
            }
        }
        std::future::pending().await
    }

    /// Waits for the server to say whether the lease holds.
    pub(super) async fn confirm(&self) {
        while !self.beat().await {
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Returns whether the server answered.
    pub(super) async fn beat(&self) -> bool {
        let request = {
            let state = self.state();
            Heartbeat {
                fence: self.lease.fence.clone(),
                progress: state.progress.clone(),
                // The last usage goes with the outcome, which no budget refuses.
                usage: (!state.has_ended).then_some(state.usage),
                observed: None,
            }
        };
        let timeout = (self.period() / 3).clamp(Duration::from_secs(1), Duration::from_secs(10));
        let heartbeats = &self.server.heartbeats;
        match heartbeats
            .send(self.lease.attempt.id, &request, timeout)
            .await
        {
            Ok(()) => {}
            Err(error) if error.is_transient() => return false,
            Err(error) if error.is_about_the_lease() || request.progress.is_none() => {
                self.stop(StopReason::Refused(error));
            }
            Err(error) => {
                tracing::warn!(task = %self.lease.task.id, %error, "the progress is lost")
            }
        }
        let mut state = self.state();
        if state.progress == request.progress {
            state.progress = None;
        }
        true
    }
}
