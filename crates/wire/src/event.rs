//! Events, and queries of the event log.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{Actor, EventId, Json, Name, RunId, TaskId};

text_enum! {
    EventOutcome {
        Done = "done",
        Refused = "refused",
        ..
    }
}

text_enum! {
    #[derive(Default)]
    EventOrder {
        #[default]
        Oldest = "oldest",
        Newest = "newest",
    }
}

// The audit chain hashes this shape as it is serialized. A new field must be left out of the events
// that lack it.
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
    pub outcome: EventOutcome,
    /// The `X-Request-Id` of the request that caused it. Null for the server's own doing.
    pub request_id: Option<String>,
    pub task_id: Option<TaskId>,
    pub agent: Option<Name>,
    /// The id or name of the attempt, delivery, token or other thing that the event is about.
    pub subject: Option<String>,
    pub data: Json,
}

impl Event {
    /// Returns the run that the event is about. For an approval's event, that is the run whose step
    /// asked for the approval.
    pub fn run_id(&self) -> Option<RunId> {
        let data: serde_json::Value = serde_json::from_str(self.data.as_str()).unwrap_or_default();
        [self.subject.as_deref(), data["run_id"].as_str()]
            .into_iter()
            .flatten()
            .find_map(|id| id.parse().ok())
    }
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
    /// The subject of whoever acted.
    pub actor: Option<String>,
    /// An id that the event is about, or a part of its type, actor, agent, subject, request id or data. Case is ignored.
    pub search: Option<String>,
    /// Only events from before this time.
    #[serde(default, deserialize_with = "crate::time::optional")]
    pub before: Option<DateTime<Utc>>,
    /// Which come first. With `newest`, reading goes back from the cursor. It is not for a stream.
    #[param(inline)]
    pub order: Option<EventOrder>,
    /// The most items to return.
    #[param(minimum = 1, maximum = 200, default = 50)]
    pub limit: Option<u32>,
}
