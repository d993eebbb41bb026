//! Runs of workflows, and the requests that start and control them.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::task::present;
use crate::{
    Actor, ApprovalId, Budget, Concurrency, Digest, Json, LossyText, Name, Outcome, RunId, Source,
    Step, StepKind, TaskId,
};

text_enum! {
    /// A `queued` run waits for its `run_at` or for its concurrency key.
    RunState {
        Queued = "queued",
        Running = "running",
        Paused = "paused",
        Succeeded = "succeeded",
        Failed = "failed",
        Cancelled = "cancelled",
        ..
    }
}

impl RunState {
    pub const fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }
}

text_enum! {
    #[derive(Default)]
    StepState {
        #[default]
        Pending = "pending",
        Running = "running",
        Uncertain = "uncertain",
        Succeeded = "succeeded",
        Failed = "failed",
        Skipped = "skipped",
        Cancelled = "cancelled",
        ..
    }
}

impl StepState {
    pub const fn is_finished(self) -> bool {
        !matches!(self, Self::Pending | Self::Running | Self::Uncertain)
    }
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"input": {"repo": "shop"}})))]
pub struct StartRun {
    pub input: Option<Json>,
    /// The workflow's name by default.
    #[schema(min_length = 1, max_length = 200)]
    pub title: Option<String>,
    /// Its tasks get them too.
    pub labels: Option<BTreeMap<String, String>>,
    #[schema(min_length = 1, max_length = 255)]
    pub reference: Option<String>,
    #[serde(default, deserialize_with = "crate::time::optional")]
    pub run_at: Option<DateTime<Utc>>,
    /// One run for each workflow and key goes on at a time. Only if its workflow has none.
    pub concurrency: Option<Concurrency>,
    /// For all of its tasks together, and only if its workflow has none.
    #[schema(max_items = 4)]
    pub budgets: Option<Vec<Budget>>,
    /// The workflow's holds if it is shorter.
    #[schema(minimum = 1)]
    pub timeout_seconds: Option<u32>,
    /// What `prepare` gave for this request. If it would now give another, the run is refused.
    pub expected_digest: Option<Digest>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Run {
    pub id: RunId,
    pub state: RunState,
    /// Grows with each change to the run.
    pub version: u32,
    pub title: String,
    pub workflow: Name,
    /// The version that it began with, and keeps.
    pub workflow_version: u32,
    pub workflow_digest: Digest,
    pub labels: BTreeMap<String, String>,
    pub reference: Option<String>,
    pub concurrency: Option<Concurrency>,
    pub source: Option<Source>,
    pub parent_run_id: Option<RunId>,
    /// Why it failed or was cancelled.
    pub reason: Option<String>,
    pub created_by: Actor,
    /// Who cancelled it, unless another run was the cause. Null in lists.
    pub cancelled_by: Option<Actor>,
    pub run_at: Option<DateTime<Utc>>,
    /// It fails then, if it has not ended.
    pub timeout_at: Option<DateTime<Utc>>,
    pub created_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
    pub finished_at: Option<DateTime<Utc>>,
    /// Left out of lists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steps: Option<BTreeMap<String, RunStep>>,
    /// Left out of lists.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "present")]
    pub input: Option<Json>,
    /// Left out of lists.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "present")]
    pub output: Option<Json>,
}

impl Run {
    /// Returns the steps, each after those that it needs.
    pub fn steps_in_order(&self) -> Vec<(&String, &RunStep)> {
        let mut left = Vec::from_iter(self.steps.iter().flatten());
        let mut ordered = Vec::new();
        while let Some(place) = left
            .iter()
            .position(|(_, step)| left.iter().all(|(other, _)| !step.needs.contains(other)))
        {
            ordered.push(left.remove(place));
        }
        ordered
    }
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct RunStep {
    pub kind: StepKind,
    pub state: StepState,
    pub needs: Vec<String>,
    /// Left out where the outputs before it come to 16 MiB.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "present")]
    pub output: Option<Json>,
    pub reason: Option<String>,
    /// The last that it made. In a `for_each`, that of an item that is uncertain, or of the first that failed.
    pub task_id: Option<TaskId>,
    /// The same.
    pub run_id: Option<RunId>,
    /// The same.
    pub approval_id: Option<ApprovalId>,
    /// A callback's, for a caller with `tasks:write`.
    pub url: Option<String>,
    /// From 1, and one more each time that it is done again.
    pub round: u32,
    /// Of a step with `repeat_until`: how many more rounds it may start.
    pub rounds_left: Option<u32>,
    /// Of a `for_each`.
    pub items: Option<ItemCounts>,
    pub started_at: Option<DateTime<Utc>>,
    pub finished_at: Option<DateTime<Utc>>,
}

/// What a step was told to do.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct StepDetail {
    /// As the run's version of the workflow has it. Null without `config:read`.
    pub definition: Option<Step>,
    /// The input of the last task or child run that it made, or the content of its approval. Other steps keep none.
    pub input: Option<Json>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RetryRun {
    /// A step to do anew, with all those after it. The run may then also be one that has succeeded.
    pub from: Option<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
pub struct ItemCounts {
    pub total: u32,
    pub done: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RunQuery {
    pub state: Option<RunState>,
    pub workflow: Option<Name>,
    /// The most items to return.
    #[param(minimum = 1, maximum = 200, default = 50)]
    pub limit: Option<u32>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RunWaitQuery {
    /// How long to wait for the run to end.
    #[param(maximum = 60, default = 0)]
    pub wait_seconds: Option<u32>,
    /// Stop waiting as soon as its `version` is above this.
    pub after_version: Option<u32>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"payload": {"by": "the merge queue"}})))]
pub struct SendSignal {
    pub payload: Option<Json>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Signalled {
    pub run_id: RunId,
    /// False if no step of the run's workflow takes a signal of this name.
    pub expected: bool,
}

/// What came of an `http` step that is `uncertain`.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"step": "notify", "outcome": "succeeded"})))]
pub struct ResolveStep {
    pub step: String,
    /// Of a `for_each`. By default, all of the step that is uncertain.
    pub item: Option<u32>,
    pub outcome: Outcome,
    pub output: Option<Json>,
    #[schema(value_type = Option<String>)]
    pub reason: Option<LossyText>,
}
