//! Tenants, tokens and who is calling.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Name, TenantId, TokenId};

text_enum! {
    /// What a token may do.
    Scope {
        TasksRead = "tasks:read",
        TasksWrite = "tasks:write",
        TasksWork = "tasks:work",
        ApprovalsDecide = "approvals:decide",
        ConfigRead = "config:read",
        ConfigWrite = "config:write",
        AuditRead = "audit:read",
        Admin = "admin",
        Operator = "operator",
        MetricsRead = "metrics:read",
    }
}

/// Who did something. The issuer is `fencepost` for its own tokens, `hook` for a signed webhook, and `system`
/// for the server itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Actor {
    #[schema(value_type = String)]
    pub issuer: Arc<str>,
    #[schema(value_type = String)]
    pub subject: Arc<str>,
}

impl Actor {
    /// The issuer of Fencepost's own tokens.
    pub const OWN_ISSUER: &str = "fencepost";
}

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
    pub created_at: DateTime<Utc>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"subject": "runner-1", "scopes": ["tasks:work"], "agent": "fixer"})))]
pub struct CreateToken {
    /// Who will hold the token, as events will name them.
    #[schema(min_length = 1, max_length = 255)]
    pub subject: String,
    #[schema(min_items = 1)]
    pub scopes: Vec<Scope>,
    /// Confines the token to this agent's tasks.
    pub agent: Option<Name>,
    #[schema(minimum = 1, maximum = 315360000, default = 7776000)]
    pub ttl_seconds: Option<u32>,
}

/// What is known of a token. The token itself is stored nowhere.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub id: TokenId,
    pub subject: String,
    pub scopes: Vec<Scope>,
    pub agent: Option<Name>,
    pub minted_by: Actor,
    pub created_at: DateTime<Utc>,
    pub expires_at: DateTime<Utc>,
    pub revoked_at: Option<DateTime<Utc>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct MintedToken {
    pub id: TokenId,
    /// The bearer token. It cannot be read again later.
    pub token: String,
    pub expires_at: DateTime<Utc>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Me {
    /// Null for an operator, who belongs to no tenant.
    pub tenant: Option<Name>,
    pub subject: String,
    pub scopes: Vec<Scope>,
    pub agent: Option<Name>,
}

/// Public keys (RFC 7517).
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Jwks {
    pub keys: Vec<Jwk>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Jwk {
    pub kty: String,
    pub crv: String,
    pub alg: String,
    #[serde(rename = "use")]
    pub usage: String,
    pub kid: String,
    pub x: String,
}
