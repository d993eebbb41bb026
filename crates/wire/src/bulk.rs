//! Cancelling and retrying by filter.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{LossyText, Name, TaskId, TaskState};

/// The filters of the list of tasks. At least one is needed, and all that are given must hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BulkFilter {
    pub state: Option<TaskState>,
    pub agent: Option<Name>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// Only these tasks, as a dry run listed them. It cannot go with `labels` or a `cursor`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(min_items = 1, max_items = 100)]
    pub ids: Option<Vec<TaskId>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"filter": {"agent": "fixer", "labels": {"repo": "shop"}}, "reason": "A bad deploy"})))]
pub struct BulkCancel {
    pub filter: BulkFilter,
    #[schema(value_type = Option<String>)]
    pub reason: Option<LossyText>,
    /// The `next_cursor` of the call before.
    pub cursor: Option<String>,
    /// Only lists the tasks that the call would change.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"filter": {"state": "failed", "agent": "fixer"}})))]
pub struct BulkRetry {
    pub filter: BulkFilter,
    /// The `next_cursor` of the call before.
    pub cursor: Option<String>,
    /// Only lists the tasks that the call would change.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct BulkOutcome {
    /// The tasks that were changed, or that would be. The newest is first.
    pub task_ids: Vec<TaskId>,
    /// Those that fit the filter and had to be left alone.
    pub skipped: Vec<Skipped>,
    /// Set if more may fit. Send it as `cursor` to go on.
    #[schema(required)]
    pub next_cursor: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Skipped {
    pub task_id: TaskId,
    /// The error that a call for this task alone would have got.
    #[schema(value_type = crate::Code)]
    pub code: String,
    pub detail: String,
}
