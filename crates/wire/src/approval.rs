//! Approvals, questions and decisions.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    Actor, ApprovalId, AttemptId, Digest, Json, LossyText, Name, RunId, Submitter, TaskId,
    Workspace,
};

text_enum! {
    /// `task` holds a task back until it is approved. A workflow asks for a `step` or a `question`, and a running
    /// attempt for a `question` or for `permission`.
    ApprovalKind {
        Task = "task",
        Step = "step",
        Question = "question",
        Permission = "permission",
        ..
    }
}

text_enum! {
    ApprovalState {
        Pending = "pending",
        Approved = "approved",
        Rejected = "rejected",
        Expired = "expired",
        Void = "void",
        ..
    }
}

text_enum! {
    Verdict {
        Approve = "approve",
        Reject = "reject",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApprovalPolicy {
    /// Who may decide. Null admits everyone with `approvals:decide`.
    #[schema(max_items = 200)]
    pub approvers: Option<Vec<Submitter>>,
    /// How long a request waits for its decision.
    #[schema(minimum = 1, maximum = 31536000)]
    pub expiry_seconds: u32,
    pub allow_self_approval: bool,
}

impl Default for ApprovalPolicy {
    fn default() -> Self {
        Self {
            approvers: None,
            expiry_seconds: 7 * 86_400,
            allow_self_approval: false,
        }
    }
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Approval {
    pub id: ApprovalId,
    pub kind: ApprovalKind,
    pub state: ApprovalState,
    /// What a decision must name.
    pub digest: Digest,
    pub title: String,
    /// What the approver reads. Left out of lists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<Json>,
    /// The same by sizes and digests, which is safe to print. Left out of lists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub report: Option<Json>,
    pub workspace: Option<Workspace>,
    pub artifacts: Vec<Digest>,
    /// If it is set, approving takes an `answer` that fits it.
    pub answer_schema: Option<Json>,
    pub task_id: Option<TaskId>,
    pub run_id: Option<RunId>,
    pub step: Option<String>,
    /// The attempt that asks.
    pub attempt_id: Option<AttemptId>,
    pub agent: Option<Name>,
    pub requested_by: Actor,
    pub created_at: DateTime<Utc>,
    pub expires_at: DateTime<Utc>,
    /// When a pending approval stops waiting: at `expires_at`, or sooner if its attempt or its run times out. It is given
    /// only when an approval is read or listed.
    pub deadline: Option<DateTime<Utc>>,
    pub decided_by: Option<Actor>,
    pub decided_at: Option<DateTime<Utc>>,
    pub note: Option<String>,
    pub answer: Option<Json>,
    /// Why it is void or expired.
    pub reason: Option<String>,
    pub drift: Vec<Drift>,
}

/// What helps the caller to decide an approval.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct ApprovalContext {
    /// Why the caller may not approve. Null if it may.
    pub cannot_approve: Option<String>,
    /// Why the caller may not reject. Null if it may.
    pub cannot_reject: Option<String>,
    /// The first 100 places in a step's `content` that look like a runner's result.
    pub evidence: Vec<QuotedEvidence>,
    /// What the topmost run or task that led to the approval has cost so far, with all that it made. Null for a
    /// token with an `agent`.
    pub cost_micros: Option<u64>,
}

/// An object with `reported` and `observed`. An agent can write that shape too.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct QuotedEvidence {
    /// The keys that lead to it from `content`. A list's index is written as text.
    pub path: Vec<String>,
    /// The task of the run whose worker recorded this very `observed`. Null if none did.
    pub task_id: Option<TaskId>,
    pub attempt_id: Option<AttemptId>,
}

/// A part that is not what was asked for or approved. Null stands for a part that is absent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Drift {
    #[schema(examples("skill:lint"))]
    pub part: String,
    pub expected: Option<Digest>,
    pub actual: Option<Digest>,
}

/// An approval that was given, as a lease carries it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Cover {
    pub id: ApprovalId,
    pub digest: Digest,
    pub workspace: Option<Workspace>,
    pub artifacts: Vec<Digest>,
    pub decided_by: Actor,
    pub decided_at: DateTime<Utc>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"decision": "reject", "digest": "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855", "note": "Keep the test"})))]
pub struct Decide {
    pub decision: Verdict,
    /// Of the approval that was read.
    pub digest: Digest,
    #[schema(max_length = 32000)]
    pub note: Option<String>,
    pub answer: Option<Json>,
}

/// A running attempt's question.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"fence": "f1_9c41e07b5d2a48f3a6e1c0d7b8925f34", "title": "Which region?", "answer_schema": {"enum": ["eu", "us"]}})))]
pub struct AskQuestion {
    pub fence: String,
    /// `question`, which is the default, or `permission`.
    pub kind: Option<ApprovalKind>,
    /// Cut to 200 characters rather than refused.
    #[schema(value_type = String)]
    pub title: LossyText,
    pub content: Option<Json>,
    /// Artifacts that the worker can read.
    #[serde(default)]
    #[schema(max_items = 32)]
    pub artifacts: Vec<Digest>,
    pub answer_schema: Option<Json>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ApprovalQuery {
    pub state: Option<ApprovalState>,
    pub task_id: Option<TaskId>,
    pub run_id: Option<RunId>,
    /// The most items to return.
    #[param(minimum = 1, maximum = 200, default = 50)]
    pub limit: Option<u32>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WaitQuery {
    /// How long to wait for it to be settled.
    #[param(maximum = 60, default = 0)]
    pub wait_seconds: Option<u32>,
}
