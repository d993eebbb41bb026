//! Values that a worker saves, so that a later attempt at the task need not start from nothing.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Json;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"fence": "f1_9c41e07b5d2a48f3a6e1c0d7b8925f34", "name": "plan", "value": ["read", "fix"]})))]
pub struct SaveCheckpoint {
    pub fence: String,
    /// Saving under the same name again replaces the value.
    #[schema(min_length = 1, max_length = 255)]
    pub name: String,
    pub value: Json,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SavedCheckpoint {
    pub name: String,
    pub saved_at: DateTime<Utc>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct TaskCheckpoint {
    pub name: String,
    pub value: Json,
    pub saved_at: DateTime<Utc>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Checkpoints {
    /// In the order of their names.
    pub items: Vec<TaskCheckpoint>,
}
