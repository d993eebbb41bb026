use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{DeliveryId, Name, TaskId};

text_enum! {
    /// What became of a verified webhook.
    DeliveryOutcome {
        Routed = "routed",
        Unmatched = "unmatched",
        Ignored = "ignored",
        Error = "error",
        Duplicate = "duplicate",
    }
}

/// The reply to a sender. For a duplicate, the ids are those of the first copy.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Accepted {
    pub delivery_id: DeliveryId,
    pub outcome: DeliveryOutcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task_id: Option<TaskId>,
    /// What went wrong, when the outcome is `error`, or was for the first copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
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
    /// What went wrong, when the outcome is `error`.
    pub detail: Option<String>,
    pub body_bytes: u32,
    pub received_at: DateTime<Utc>,
}
