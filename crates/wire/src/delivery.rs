//! The webhooks that hooks have received, and what routing made of them.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{CreateTask, DeliveryId, Json, Name, RunId, Source, StartRun, TaskId, TaskState};

text_enum! {
    /// What became of a verified webhook.
    DeliveryOutcome {
        Routed = "routed",
        Unmatched = "unmatched",
        Ignored = "ignored",
        Error = "error",
        Duplicate = "duplicate",
        ..
    }
}

/// The reply to a sender. For a duplicate, the ids are those of the first copy.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Accepted {
    pub delivery_id: DeliveryId,
    pub outcome: DeliveryOutcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task_id: Option<TaskId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_id: Option<RunId>,
    /// What went wrong, when the outcome is `error`, or was for the first copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The answer to Slack's URL verification.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub challenge: Option<String>,
    /// With `Prefer: wait`: how the task stands.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<Awaited>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Awaited {
    pub state: TaskState,
    /// False if the wait ended first. `url` says where to look later.
    pub finished: bool,
    pub result: Option<Json>,
    pub reason: Option<String>,
    pub url: String,
}

/// Why a route did not take a delivery.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Miss {
    pub route: u32,
    pub why: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Delivery {
    pub id: DeliveryId,
    pub hook: Name,
    /// The path after the hook's name.
    pub path: String,
    /// The sender's name for the kind of event.
    pub event: Option<String>,
    pub outcome: DeliveryOutcome,
    /// The position of the route that matched, from 0.
    pub route: Option<u32>,
    pub agent: Option<Name>,
    pub task_id: Option<TaskId>,
    pub run_id: Option<RunId>,
    /// What went wrong, when the outcome is `error`, or why a mention was `ignored`.
    pub detail: Option<String>,
    pub body_bytes: u32,
    pub received_at: DateTime<Utc>,
    /// The routes that were tried first.
    pub misses: Vec<Miss>,
    /// The delivery that this one replays.
    pub replay_of: Option<DeliveryId>,
    /// Without credentials. Lists leave this and the next three out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub headers: Option<BTreeMap<String, String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// The bytes that arrived, if they are UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// Otherwise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body_base64: Option<String>,
}

/// A delivery to try out. It needs no signature.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"headers": {"X-GitHub-Event": "push"}, "body": {"ref": "refs/heads/main"}})))]
pub struct DryRun {
    /// The payload. A string is taken as the body's text.
    pub body: Option<Json>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// What would follow the hook's name, with any query.
    pub path: Option<String>,
}

/// What a delivery would become.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Forecast {
    pub outcome: DeliveryOutcome,
    pub event: Option<String>,
    pub route: Option<u32>,
    pub misses: Vec<Miss>,
    pub detail: Option<String>,
    pub task: Option<CreateTask>,
    pub workflow: Option<Name>,
    pub run: Option<StartRun>,
    pub source: Option<Source>,
    pub dedupe_key: Option<String>,
}

/// The requests to a hook that got a 4xx answer, and so are in no list of deliveries.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct HookRefusals {
    pub count: u64,
    /// The last ten, newest first.
    pub recent: Vec<HookRefusal>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct HookRefusal {
    pub at: DateTime<Utc>,
    pub code: String,
    pub detail: String,
}

/// The latest delivery of a hook that ended in an error, or the latest request that it refused.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct HookFailure {
    pub hook: Name,
    pub at: DateTime<Utc>,
    pub detail: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DeliveryQuery {
    pub outcome: Option<DeliveryOutcome>,
    /// The most items to return.
    #[param(minimum = 1, maximum = 200, default = 50)]
    pub limit: Option<u32>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
}
