//! The work that was done in each repository, and sums of it.

use chrono::{DateTime, NaiveDate, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{ApprovalId, Name, RunId, TaskId};

/// What a topmost run or task did in one repository, with all that it made.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RepositoryWork {
    pub run_id: Option<RunId>,
    pub task_id: Option<TaskId>,
    pub title: String,
    /// The state of the run or the task.
    #[schema(examples("succeeded"))]
    pub state: String,
    /// The oldest approval that the run or the task itself waits for.
    pub approval_id: Option<ApprovalId>,
    /// In lower case.
    #[schema(examples("acme/shop"))]
    pub repository: String,
    /// The pull request that started the work, or that the work opened.
    pub pull_request: Option<u64>,
    /// The agent of its first task in the repository.
    pub agent: Option<Name>,
    /// The highest round of any step, or 1 for a task.
    pub rounds: u32,
    pub cost_micros: u64,
    /// How many of its approvals that have an artifact, such as a diff, were given.
    pub approved: u32,
    /// How many such approvals were refused.
    pub rejected: u32,
    /// From the failed check that started the work until a fix was pushed. Null for other work.
    pub green_ms: Option<u64>,
    pub created_at: DateTime<Utc>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RepositoryWorkQuery {
    #[param(example = "acme/shop")]
    pub repository: String,
    pub pull_request: Option<u64>,
    /// The most items to return.
    #[param(minimum = 1, maximum = 200, default = 50)]
    pub limit: Option<u32>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RepositorySumsQuery {
    /// Any of `day` or `week`, `agent`, `repository` and `pull_request`, repeated or with commas. `repository` by default.
    #[serde(default)]
    #[param(required = false)]
    pub group_by: Vec<String>,
    pub repository: Option<String>,
    /// It needs `repository`.
    pub pull_request: Option<u64>,
    pub agent: Option<Name>,
    /// Only work that began on this UTC day or later.
    #[serde(default, deserialize_with = "crate::time::optional_day")]
    pub from: Option<NaiveDate>,
    /// The most items to return.
    #[param(minimum = 1, maximum = 200, default = 50)]
    pub limit: Option<u32>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct RepositoryReport {
    /// Of all that fits the filters, on every page.
    pub total: RepositorySums,
    /// By day, then agent, then repository, and then from the highest pull request down.
    pub items: Vec<RepositoryGroup>,
    #[schema(required)]
    pub next_cursor: Option<String>,
}

/// What is not grouped by is null.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RepositoryGroup {
    /// The UTC day on which the work began, or the Monday of that week.
    pub day: Option<NaiveDate>,
    pub agent: Option<Name>,
    pub repository: Option<String>,
    pub pull_request: Option<u64>,
    #[serde(flatten)]
    pub sums: RepositorySums,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct RepositorySums {
    /// How many runs and tasks there are, in any state.
    pub count: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
    pub rounds: u64,
    pub cost_micros: u64,
    pub approved: u64,
    pub rejected: u64,
    /// The median of those that have one.
    pub green_ms: Option<u64>,
    /// When the latest of them began.
    pub last_at: Option<DateTime<Utc>>,
}
