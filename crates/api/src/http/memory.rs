//! Bounds the total memory that large bodies take. A request waits for a share before the rest of
//! its body is read, and then trades that for a share of the budget for work on bodies. It keeps the
//! last share until it is answered, because copies of the body live that long.

use std::sync::Arc;
use std::time::Duration;

use fencepost_wire::{Code, Error, Result, limits};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::http::requests;

/// The size above which a body needs a share. Smaller bodies never wait, because the number of
/// connections bounds them well enough.
pub(crate) const LARGE_BYTES: usize = 64 << 10;
const HUGE_BYTES: usize = 1 << 20;
const LARGE_POOL_BYTES: usize = 8 << 20;

pub(crate) struct Budgets {
    pub api: Budget,
    /// Webhooks have their own budget, because a webhook's sender is unknown until its body has
    /// been read.
    pub webhooks: Budget,
    /// Work on a body takes several times its size. This budget is apart from those for reading, so
    /// that a slow sender holds up no work.
    pub work: Budget,
}

impl Default for Budgets {
    fn default() -> Self {
        Self {
            api: Budget::new(limits::BATCH_BODY_BYTES),
            webhooks: Budget::new(limits::WEBHOOK_BODY_BYTES),
            work: Budget::new(limits::WEBHOOK_BODY_BYTES),
        }
    }
}

pub(crate) struct Budget {
    large: Arc<Semaphore>,
    /// Huge bodies have their own pool, because one of them can fill a pool and would hold up
    /// all others.
    huge: Arc<Semaphore>,
}

impl Budget {
    fn new(huge_pool_bytes: usize) -> Self {
        Self {
            large: Arc::new(Semaphore::new(LARGE_POOL_BYTES)),
            huge: Arc::new(Semaphore::new(huge_pool_bytes)),
        }
    }

    pub async fn reserve(&self, bytes: usize, patience: Duration) -> Result<()> {
        let pool = match bytes {
            ..=LARGE_BYTES => return Ok(()),
            bytes if bytes <= HUGE_BYTES => &self.large,
            _ => &self.huge,
        };
        let bytes = bytes.min(limits::WEBHOOK_BODY_BYTES) as u32;
        let share = timeout(patience, pool.clone().acquire_many_owned(bytes)).await;
        let share = share.ok().and_then(Result::ok);
        share
            .map(|share| requests::hold_memory(Some(share)))
            .ok_or_else(|| {
                Error::new(
                    Code::Unavailable,
                    "the server is busy with other large bodies; try again",
                )
            })
    }
}
