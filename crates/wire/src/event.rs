use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{Actor, EventId, Json, Name, TaskId};

/// Something that happened. It holds ids, sizes and digests, and none of a task's private text.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Event {
    /// Also a cursor: reading goes on after this event.
    pub id: EventId,
    #[serde(rename = "type")]
    #[schema(examples("task.created"))]
    pub kind: String,
    pub at: DateTime<Utc>,
    pub actor: Actor,
    pub task_id: Option<TaskId>,
    pub agent: Option<Name>,
    /// The attempt, delivery, token, agent, hook or tenant that the event is about.
    pub subject: Option<String>,
    pub data: Json,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct EventPage {
    pub items: Vec<Event>,
    /// Where to go on from. Always set.
    pub next_cursor: String,
    /// False when the reader has caught up. With a filter, a page can be empty while this is true.
    pub has_more: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EventQuery {
    /// A `next_cursor`, an event's id, or `now` to skip the past.
    pub cursor: Option<String>,
    pub task_id: Option<TaskId>,
    pub agent: Option<Name>,
    /// One type, or a family such as `task.*`.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// The most items to return.
    #[param(minimum = 1, maximum = 200, default = 50)]
    pub limit: Option<u32>,
}
