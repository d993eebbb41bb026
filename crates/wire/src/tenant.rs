use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Name, TenantId};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"slug": "payments"})))]
pub struct CreateTenant {
    pub slug: Name,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Tenant {
    pub id: TenantId,
    pub slug: Name,
    /// While this is set, its callers and webhooks are refused.
    pub suspended_at: Option<DateTime<Utc>>,
    pub created_at: DateTime<Utc>,
}

/// How long a tenant's history is kept. What is left out is kept forever.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"tasks_seconds": 2592000, "events_seconds": 31536000})))]
pub struct Retention {
    /// For tasks with their logs and artifacts, from when they finished, and for deliveries.
    #[schema(minimum = 1, maximum = 1576800000)]
    pub tasks_seconds: Option<u32>,
    /// For events, and for the records of tokens that have expired.
    #[schema(minimum = 1, maximum = 1576800000)]
    pub events_seconds: Option<u32>,
}
