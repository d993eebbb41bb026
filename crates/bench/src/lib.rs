//! Generates load on a running server, over HTTP and with real tokens. The throughput scenarios
//! check that their work was stored.

mod connection;
mod flood;
mod latency;
mod lifecycle;
mod payload;
mod polls;
mod runs;
mod setup;
mod webhooks;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use fencepost_client::Client;
pub use latency::Percentiles;
use serde::Serialize;
use tokio::task::JoinSet;
use tokio::time::Instant;

#[derive(Clone, Copy)]
pub enum Scenario {
    Lifecycles,
    Runs,
    Webhooks,
    Flood,
    IdlePolls,
}

#[derive(Clone, Copy)]
pub struct Settings {
    pub scenario: Scenario,
    pub duration: Duration,
    pub producers: usize,
    pub workers: usize,
    /// If the batch size is above one, the batch routes are used.
    pub batch: usize,
    pub tenants: usize,
    pub idempotency_keys: bool,
    /// Workers claim in a call of its own, instead of with their completions.
    pub separate_claims: bool,
    /// The tasks that are already queued stay, as a backlog.
    pub keep_queued: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Report {
    Lifecycles {
        lifecycles_per_second: f64,
        lifecycles: u64,
        seconds: f64,
        start_latency_ms: Percentiles,
    },
    Runs {
        steps_per_second: f64,
        runs: u64,
        seconds: f64,
    },
    Webhooks {
        webhooks_per_second: f64,
        webhooks: u64,
        seconds: f64,
    },
    Flood {
        idle_latency_ms: Percentiles,
        flooded_latency_ms: Percentiles,
        flood_accepted: u64,
        flood_refused: u64,
    },
    IdlePolls {
        idle_polls: u64,
        start_latency_ms: Percentiles,
    },
}

/// Counts finished work, so that the caller can show progress.
#[derive(Clone, Default)]
pub struct Counter(Arc<AtomicU64>);

impl Counter {
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, Ordering::Relaxed);
    }
}

/// Runs a scenario. With an operator's token, the benchmark creates its own tenants. With an
/// admin's token, it works in the admin's tenant.
pub async fn run(client: &Client, settings: Settings, progress: Counter) -> Result<Report> {
    match settings.scenario {
        Scenario::Lifecycles => lifecycle::run(client, settings, progress).await,
        Scenario::Runs => runs::run(client, settings, progress).await,
        Scenario::Webhooks => webhooks::run(client, settings, progress).await,
        Scenario::Flood => flood::run(client, settings, progress).await,
        Scenario::IdlePolls => polls::run(client, settings, progress).await,
    }
}

/// Waits until all tasks have finished, or until the first one fails.
async fn finish(tasks: &mut JoinSet<Result<()>>) -> Result<()> {
    while let Some(finished) = tasks.join_next().await {
        finished??;
    }
    Ok(())
}

/// Returns the rate per second, and the number of seconds that it was measured over.
fn rate(count: u64, since: Instant) -> (f64, f64) {
    let seconds = since.elapsed().as_secs_f64();
    (
        (count as f64 / seconds).round(),
        (seconds * 100.0).round() / 100.0,
    )
}
