//! Sums over many tasks: usage and statistics.

use chrono::{DateTime, NaiveDate, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{BlockedBy, Name};

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct UsageQuery {
    /// Any of `day`, `agent`, and `label` or `label:NAME`, repeated or with commas. `day,agent` by default.
    #[serde(default)]
    #[param(required = false)]
    pub group_by: Vec<String>,
    pub agent: Option<Name>,
    /// Only tasks with this label, as `name:value`.
    pub label: Option<String>,
    /// The first UTC day. By default, 29 days before `to`.
    #[serde(default, deserialize_with = "crate::time::optional_day")]
    pub from: Option<NaiveDate>,
    /// The last UTC day. Today by default.
    #[serde(default, deserialize_with = "crate::time::optional_day")]
    pub to: Option<NaiveDate>,
    /// The most items to return.
    #[param(minimum = 1, maximum = 200, default = 50)]
    pub limit: Option<u32>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct UsageReport {
    pub from: NaiveDate,
    pub to: NaiveDate,
    /// Of all that fits the filters, on every page.
    pub total: UsageSums,
    /// By day, then agent, then label.
    pub items: Vec<UsageGroup>,
    #[schema(required)]
    pub next_cursor: Option<String>,
}

/// What is not grouped by is null.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct UsageGroup {
    pub day: Option<NaiveDate>,
    pub agent: Option<Name>,
    /// `name:value`
    pub label: Option<String>,
    #[serde(flatten)]
    pub sums: UsageSums,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct UsageSums {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cost_micros: u64,
    /// Counted when they start.
    pub attempts: u64,
    /// Counted when an attempt ends.
    pub running_seconds: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StatsQuery {
    /// How far to look back. The start is rounded down to a whole step.
    #[param(minimum = 60, maximum = 31622400, default = 3600)]
    pub period_seconds: Option<u32>,
    pub agent: Option<Name>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Stats {
    pub from: DateTime<Utc>,
    pub to: DateTime<Utc>,
    /// A minute for periods up to three hours, an hour up to a week, and then a day.
    pub step_seconds: u32,
    pub counts: Counts,
    pub waits: Waits,
    pub backlog: Backlog,
    /// Every step of the period, oldest first.
    pub series: Vec<StatsStep>,
}

/// How often each thing happened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Counts {
    pub created: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
    pub uncertain: u64,
    pub attempts_started: u64,
    pub attempts_failed: u64,
    pub attempts_expired: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct StatsStep {
    pub at: DateTime<Utc>,
    pub counts: Counts,
    pub waits: Waits,
}

/// From when a task was due until its attempt started. All are null if none started. The percentiles are
/// estimates, within a factor of two.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Waits {
    pub mean_ms: Option<u64>,
    pub p50_ms: Option<u64>,
    pub p95_ms: Option<u64>,
    pub max_ms: Option<u64>,
}

/// The unfinished tasks now. Each count stops at 10,000.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Backlog {
    pub waiting: u32,
    pub ready: u32,
    pub active: u32,
    pub uncertain: u32,
    /// When the oldest task that is `ready` was made.
    pub oldest_ready_at: Option<DateTime<Utc>>,
}

/// An agent's work, and whether anyone comes for it.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Queue {
    pub agent: Name,
    pub paused: bool,
    /// Why none of its tasks can start now: a pause, a budget or one of its limits.
    pub blocked_by: Option<BlockedBy>,
    pub backlog: Backlog,
    /// When a worker last began a claim, even one that got nothing. It can be a few seconds behind.
    pub worker_seen_at: Option<DateTime<Utc>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct QueueQuery {
    /// Only the agents that have a ready task, or with `false` those that have none.
    pub ready: Option<bool>,
    /// The most items to return.
    #[param(minimum = 1, maximum = 200, default = 50)]
    pub limit: Option<u32>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
}
