//! Sends a call again while the server is out of reach.

use std::time::Duration;

use tokio::time::sleep;

use crate::Result;

/// After an outage, a lease lasts for one more period, and the shortest period is a second.
pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// Caps the wait that the server asks for, since a limit may be raised in the meantime.
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(30);

/// Repeats a call until the server gives an answer that another try would not change.
pub async fn retry_transient<T, F: Future<Output = Result<T>>>(
    what: &str,
    mut call: impl FnMut() -> F,
) -> Result<T> {
    let mut has_warned = false;
    loop {
        match call().await {
            Err(error) if error.is_transient() => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(%error, "cannot {what}; trying again");
                }
                sleep(error.retry_pause()).await;
            }
            answer => return answer,
        }
    }
}

impl crate::Error {
    pub(crate) fn retry_pause(&self) -> Duration {
        self.retry_after()
            .unwrap_or(RETRY_PAUSE)
            .min(MAX_RETRY_PAUSE)
    }
}
