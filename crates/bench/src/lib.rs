//! Load for a running server, over HTTP and with real tokens. Each scenario checks that its work was stored.

mod connection;
mod flood;
mod latency;
mod lifecycle;
mod payload;
mod polls;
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
    /// Above one, the batch routes are used.
    pub batch: usize,
    pub tenants: usize,
    pub idempotency_keys: bool,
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

/// Counts what has been done, for whoever shows progress.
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

/// With an operator's token it makes tenants of its own. With an admin's it works in that tenant.
pub async fn run(client: &Client, settings: Settings, progress: Counter) -> Result<Report> {
    match settings.scenario {
        Scenario::Lifecycles => lifecycle::run(client, settings, progress).await,
        Scenario::Webhooks => webhooks::run(client, settings, progress).await,
        Scenario::Flood => flood::run(client, settings, progress).await,
        Scenario::IdlePolls => polls::run(client, settings, progress).await,
    }
}

/// Waits for all, or for the first to fail.
async fn finish(tasks: &mut JoinSet<Result<()>>) -> Result<()> {
    while let Some(finished) = tasks.join_next().await {
        finished??;
    }
    Ok(())
}

/// The rate, and the seconds that it is over.
fn rate(count: u64, since: Instant) -> (f64, f64) {
    let seconds = since.elapsed().as_secs_f64();
    ((count as f64 / seconds).round(), (seconds * 100.0).round() / 100.0)
}
