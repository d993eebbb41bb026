//! Bounds the memory that large bodies take together. A request waits its turn before its body is read, and keeps
//! its share until it is answered, since the copies that are made of the body live that long.

use std::sync::Arc;
use std::time::Duration;

use fencepost_wire::{Code, Error, Result};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::requests;

/// Smaller bodies are bounded well enough by the number of connections, and so never wait.
pub(crate) const LARGE_BYTES: usize = 64 << 10;
const BUDGET_BYTES: usize = 64 << 20;

pub(crate) struct Budget(Arc<Semaphore>);

impl Budget {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(BUDGET_BYTES)))
    }

    pub async fn reserve(&self, bytes: usize, patience: Duration) -> Result<()> {
        let share =
            timeout(patience, self.0.clone().acquire_many_owned(bytes.min(BUDGET_BYTES) as u32)).await;
        let share = share.ok().and_then(Result::ok);
        share.map(requests::keep_until_answered).ok_or_else(|| {
            Error::new(Code::Unavailable, "the server is busy with other large bodies; try again")
        })
    }
}
