//! Attempts and leases, and the requests that workers make about them.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Actor, AttemptId, BudgetLeft, Cover, Json, LossyText, Message, Name, Task, TaskId, Usage,
};

text_enum! {
    AttemptState {
        Active = "active",
        Succeeded = "succeeded",
        Failed = "failed",
        Expired = "expired",
        Released = "released",
        Cancelled = "cancelled",
        ..
    }
}

text_enum! {
    Outcome {
        Succeeded = "succeeded",
        Failed = "failed",
    }
}

/// One try at a task. The pair of `number` and `generation` only grows.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Attempt {
    pub id: AttemptId,
    pub task_id: TaskId,
    pub number: u32,
    /// Grows with each takeover.
    pub generation: u32,
    pub state: AttemptState,
    pub agent: Name,
    /// The caller that claimed it.
    pub worker: Actor,
    pub started_at: DateTime<Utc>,
    pub lease_expires_at: DateTime<Utc>,
    /// No heartbeat extends the lease past this.
    pub timeout_at: DateTime<Utc>,
    pub finished_at: Option<DateTime<Utc>>,
    pub reason: Option<String>,
    pub progress: Option<Json>,
    pub observed: Option<Json>,
    pub usage: Usage,
    /// What a failed attempt reported. Only a task's list of attempts has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Json>,
}

/// The right to work on a task for a while.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Lease {
    pub task: Task,
    pub attempt: Attempt,
    /// Send it with each heartbeat and with the completion. It appears nowhere else.
    pub fence: String,
    /// Only over MCP, where it stands for the attempt's id and the fence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt_ref: Option<String>,
    /// How long the lease lasts after each heartbeat.
    pub lease_seconds: u32,
    /// The agent's standing instruction.
    pub agent_instruction: Option<String>,
    /// The server's record of the approvals that cover the task.
    #[serde(default)]
    pub approvals: Vec<Cover>,
    /// If the task is a message. Its body is also the task's `input`, in a lease alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<Box<Message>>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"max": 1, "wait_seconds": 30})))]
pub struct Claim {
    /// With 0, the call only checks that the token may claim this agent's tasks.
    #[schema(minimum = 0, maximum = 1000, default = 1)]
    pub max: Option<u32>,
    /// How long to wait when nothing is ready.
    #[schema(maximum = 60, default = 0)]
    pub wait_seconds: Option<u32>,
    /// Leave the tasks whose `workspace` has any other repository. Letter case does not count, and a name may end in `*`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(max_items = 1000)]
    pub repositories: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Claimed {
    pub leases: Vec<Lease>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"fence": "f1_9c41e07b5d2a48f3a6e1c0d7b8925f34", "progress": {"step": "testing"}})))]
pub struct Heartbeat {
    pub fence: String,
    /// Replaces the attempt's `progress`.
    pub progress: Option<Json>,
    pub usage: Option<Usage>,
    /// Replaces the attempt's `observed`, so that an attempt which is cut off keeps what was seen until then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed: Option<Json>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Renewed {
    pub attempt: Attempt,
    #[serde(default)]
    pub budget_left: BudgetLeft,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"fence": "f1_9c41e07b5d2a48f3a6e1c0d7b8925f34", "outcome": "succeeded", "result": {"changed": true}})))]
pub struct Complete {
    pub fence: String,
    pub outcome: Outcome,
    pub result: Option<Json>,
    /// Cut to 4,000 characters rather than refused.
    #[schema(value_type = Option<String>)]
    pub reason: Option<LossyText>,
    /// False fails the task at once, whatever attempts remain.
    #[schema(default = true)]
    pub retry: Option<bool>,
    pub usage: Option<Usage>,
    /// What the worker saw for itself, as against what its agent reported.
    pub observed: Option<Json>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({
    "complete": {"fence": "f1_9c41e07b5d2a48f3a6e1c0d7b8925f34", "outcome": "succeeded"},
    "claim": {"max": 1},
})))]
pub struct CompleteAndClaim {
    pub complete: Complete,
    #[serde(default)]
    pub claim: Claim,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"fence": "f1_9c41e07b5d2a48f3a6e1c0d7b8925f34"})))]
pub struct Release {
    pub fence: String,
    /// After a cancellation, this is the one way to report what the attempt used.
    pub usage: Option<Usage>,
}

/// An attempt that has ended, and its task afterwards.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Ended {
    pub task: Task,
    pub attempt: Attempt,
}

/// A commit that a worker is about to push.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"fence": "f1_9c41e07b5d2a48f3a6e1c0d7b8925f34", "commit": "5d1c0a7e93b24f68a0c3e17d94b6f2085ac7e3d1"})))]
pub struct AnnouncePush {
    pub fence: String,
    /// In full.
    pub commit: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct AnnouncedPush {
    pub task_id: TaskId,
    pub commit: String,
}
