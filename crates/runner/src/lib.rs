//! A worker that runs one command for each task of an agent.

mod attempt;
mod command;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use fencepost_client::Client;
use fencepost_wire::{Claim, Lease, Name};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

const LONG_POLL_SECONDS: u32 = 30;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// Whatever the server asks for, since a limit may be raised meanwhile.
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(30);

pub struct Settings {
    pub agent: Name,
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub concurrency: NonZeroUsize,
    /// Keep the command running while the server is out of reach, past the end of the lease.
    pub carry_on: bool,
    /// How long a running command may still take once the runner is told to stop.
    pub drain: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the command `{0}` was not found, or is not executable")]
    NoSuchCommand(String),
    #[error("cannot claim tasks of the agent `{0}`: {1}")]
    Refused(Name, fencepost_client::Error),
}

/// Works until `stop` is cancelled, or the server refuses a claim for good.
pub async fn run(client: Client, settings: Settings, stop: CancellationToken) -> Result<(), Error> {
    if !command::exists(&settings.program) {
        return Err(Error::NoSuchCommand(settings.program.to_string_lossy().into()));
    }
    tracing::info!(agent = %settings.agent, server = client.base_url(), "waiting for tasks");
    let runner = Arc::new(Runner { client, settings, stop: stop.child_token() });
    let slots: JoinSet<_> = (0..runner.settings.concurrency.get()).map(|_| runner.clone().work()).collect();
    slots.join_all().await.into_iter().collect()
}

struct Runner {
    client: Client,
    settings: Settings,
    stop: CancellationToken,
}

impl Runner {
    async fn work(self: Arc<Self>) -> Result<(), Error> {
        // One slot's refusal is every slot's.
        let _stop_the_others = self.stop.drop_guard_ref();
        while let Some(lease) = self.stop.run_until_cancelled(self.next_lease()).await {
            attempt::work(&self, lease?).await;
        }
        Ok(())
    }

    async fn next_lease(&self) -> Result<Lease, Error> {
        let (agent, claim) =
            (&self.settings.agent, Claim { max: Some(1), wait_seconds: Some(LONG_POLL_SECONDS) });
        // One key until an answer arrives, so that a lease whose reply was lost is given again.
        let mut key = Uuid::now_v7().to_string();
        let mut reachable = true;
        loop {
            let asked = Instant::now();
            match self.client.claim(agent, &claim, Some(&key)).await {
                Ok(mut claimed) => match claimed.leases.pop() {
                    Some(lease) => return Ok(lease),
                    // A server that is draining answers at once.
                    None => {
                        (reachable, key) = (true, Uuid::now_v7().to_string());
                        sleep_until(asked + RETRY_PAUSE).await;
                    }
                },
                Err(error) if error.is_transient() => {
                    if std::mem::take(&mut reachable) {
                        tracing::warn!(%error, "cannot claim; trying again");
                    }
                    sleep(error.retry_after().unwrap_or(RETRY_PAUSE).min(MAX_RETRY_PAUSE)).await;
                }
                Err(error) => return Err(Error::Refused(agent.clone(), error)),
            }
        }
    }
}
