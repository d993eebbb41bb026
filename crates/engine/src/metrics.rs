//! Prometheus metrics. No label holds anything that a caller chose, so their number is bounded, and they say nothing
//! of any one tenant.

use std::time::Duration;

use fencepost_store::{self as store, Gauges};
use fencepost_wire::Result;
use prometheus::core::Collector;
use prometheus::{
    GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, Opts, Registry,
    TextEncoder,
};

use crate::permission::ReadMetrics;
use crate::{Can, Engine};

pub(crate) struct Metrics {
    registry: Registry,
    requests: IntCounterVec,
    request_seconds: HistogramVec,
    batch_sizes: HistogramVec,
    pub leases_expired: IntCounter,
    pub reload_failed: IntGauge,
}

fn new_registry() -> prometheus::Result<Registry> {
    Registry::new_custom(Some("fencepost".into()), None)
}

fn add<M: Collector + Clone + 'static>(registry: &Registry, metric: M) -> prometheus::Result<M> {
    registry.register(Box::new(metric.clone())).map(|()| metric)
}

fn failure(error: prometheus::Error) -> store::Error {
    store::Error::Failed(format!("metrics: {error}"))
}

impl Metrics {
    pub fn new() -> store::Result<Self> {
        Self::register().map_err(failure)
    }

    fn register() -> prometheus::Result<Self> {
        let registry = new_registry()?;
        let requests = Opts::new("http_requests_total", "Requests answered, by the route's pattern.");
        let request_seconds = HistogramOpts::new(
            "http_request_duration_seconds",
            "Time until the reply began, waits included.",
        )
        .buckets(vec![0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 65.0]);
        let batch_sizes = HistogramOpts::new("batch_size", "Items that shared one database call.")
            .buckets(prometheus::exponential_buckets(1.0, 2.0, 11)?);
        Ok(Self {
            requests: add(&registry, IntCounterVec::new(requests, &["method", "route", "status"])?)?,
            request_seconds: add(&registry, HistogramVec::new(request_seconds, &["method", "route"])?)?,
            batch_sizes: add(&registry, HistogramVec::new(batch_sizes, &["operation"])?)?,
            leases_expired: add(
                &registry,
                IntCounter::new("leases_expired_total", "Leases that this replica found run out.")?,
            )?,
            reload_failed: add(
                &registry,
                IntGauge::new("config_reload_failed", "1 if the last reload of the settings was refused.")?,
            )?,
            registry,
        })
    }

    pub fn batch_sizes(&self, operation: &str) -> Histogram {
        self.batch_sizes.with_label_values(&[operation])
    }
}

impl Engine {
    /// `method` and `route` must come from a fixed set.
    pub fn record_request(&self, method: &str, route: &str, status: &str, took: Duration) {
        self.metrics.requests.with_label_values(&[method, route, status]).inc();
        self.metrics.request_seconds.with_label_values(&[method, route]).observe(took.as_secs_f64());
    }

    /// In Prometheus's text format.
    pub async fn metrics(&self, _: &Can<ReadMetrics>) -> Result<String> {
        // What the replica knows of itself matters most when the database is in trouble.
        let gauges = self.store.gauges().await.inspect_err(|error| tracing::warn!(%error)).ok();
        Ok(self.encode_metrics(gauges.as_ref()).map_err(failure)?)
    }

    fn encode_metrics(&self, gauges: Option<&Gauges>) -> prometheus::Result<String> {
        let now = new_registry()?;
        let gauge = |name: &str, help: &str, labels: &[&str]| {
            add(&now, GaugeVec::new(Opts::new(name, help), labels)?)
        };

        if let Some(gauges) = gauges {
            let queued = gauge("queue_tasks", "Ready tasks that have an agent.", &["status"])?;
            for (status, count) in
                [("due", gauges.due), ("delayed", gauges.delayed), ("parked", gauges.parked)]
            {
                queued.with_label_values(&[status]).set(count as f64);
            }
            for (name, help, value) in [
                (
                    "queue_oldest_age_seconds",
                    "How long the oldest due task has been due.",
                    gauges.oldest_due_seconds,
                ),
                ("leases", "Leases that are out.", gauges.leases as f64),
                (
                    "installation_paused",
                    "1 while an operator has paused the installation.",
                    u8::from(gauges.is_paused).into(),
                ),
                (
                    "db_oldest_snapshot_age_seconds",
                    "The age of the oldest transaction that holds vacuum back.",
                    gauges.oldest_snapshot_seconds,
                ),
                (
                    "db_oldest_snapshot_age_transactions",
                    "The same, in transactions.",
                    gauges.oldest_snapshot_transactions.into(),
                ),
            ] {
                gauge(name, help, &[])?.with_label_values::<&str>(&[]).set(value);
            }
        }
        let overdue = gauge("passes_overdue", "This replica's background passes that are overdue.", &[])?;
        overdue.with_label_values::<&str>(&[]).set(self.pass_health().filter(Result::is_err).count() as f64);
        let connections = gauge("db_connections", "This replica's open connections.", &["pool", "state"])?;
        let limits = gauge("db_connections_max", "The most that each pool may open.", &["pool"])?;
        for pool in self.store.pool_use() {
            connections.with_label_values(&[pool.name, "busy"]).set(pool.busy as f64);
            connections.with_label_values(&[pool.name, "idle"]).set(pool.idle as f64);
            limits.with_label_values(&[pool.name]).set(pool.max as f64);
        }
        TextEncoder.encode_to_string(&[self.metrics.registry.gather(), now.gather()].concat())
    }
}
