//! A worker claims tasks, keeps their leases while handlers run, and reports the outcomes.

mod attempt;
mod batches;
mod children;
mod claims;
mod errors;
mod handler;
mod heartbeats;
mod log;
mod task;

use std::time::Duration;

pub use errors::{Failure, StopReason, TaskError};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use task::{Question, Task};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use self::handler::Handler;
use crate::{Client, Error, Result};

pub struct Worker {
    client: Client,
    handlers: Vec<(String, Handler)>,
    concurrency: u32,
    drain_timeout: Duration,
    carry_on: bool,
}

impl Worker {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            handlers: Vec::new(),
            concurrency: 1,
            drain_timeout: Duration::MAX,
            carry_on: false,
        }
    }

    /// Sets how many tasks of each agent run at once.
    pub fn concurrency(self, concurrency: u32) -> Self {
        Self {
            concurrency,
            ..self
        }
    }

    /// Makes a drain stop the handlers that are left after this time. By default it waits for them.
    pub fn drain_timeout(self, drain_timeout: Duration) -> Self {
        Self {
            drain_timeout,
            ..self
        }
    }

    /// Lets handlers go on past their leases while the server is out of reach.
    pub fn carry_on(self, carry_on: bool) -> Self {
        Self { carry_on, ..self }
    }

    /// Makes a function the handler of an agent's tasks. Each call has a thread of its own, so it
    /// may block. Its future is dropped when the task is no longer this worker's.
    pub fn agent<Input, Output, F>(
        mut self,
        name: &str,
        handler: impl Fn(Task<Input>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        Input: DeserializeOwned,
        Output: Serialize,
        F: Future<Output = std::result::Result<Output, Failure>>,
    {
        self.handlers.push((name.into(), Handler::new(handler)));
        self
    }

    /// Works until SIGTERM or SIGINT, and then drains. A second signal stops the handlers.
    pub async fn run(self) -> Result<()> {
        let listen = |kind| {
            signal(kind).map_err(|error| Error::Settings(format!("cannot handle signals: {error}")))
        };
        let mut terminations = listen(SignalKind::terminate())?;
        let mut interrupts = listen(SignalKind::interrupt())?;
        let drain = CancellationToken::new();
        let halt = CancellationToken::new();
        let relay_signals = async {
            for stage in [&drain, &halt] {
                tokio::select! {
                    _ = terminations.recv() => stage.cancel(),
                    _ = interrupts.recv() => stage.cancel(),
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            ended = claims::serve(self, &drain, &halt) => ended,
            never = relay_signals => never,
        }
    }

    /// Works until `drain` is cancelled, and handles no signals. If the server refuses a claim, the
    /// worker drains and returns that error.
    pub async fn run_until(self, drain: CancellationToken) -> Result<()> {
        claims::serve(self, &drain.child_token(), &CancellationToken::new()).await
    }
}
