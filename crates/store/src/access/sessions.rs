//! Browsers that have signed in.

use chrono::{DateTime, Utc};
use fencepost_domain::infra::digest::Digest;
use fencepost_wire::{TenantId, TokenId};
use sqlx::FromRow;

use crate::infra::statement::query;
use crate::{Result, Tx};

#[derive(FromRow)]
pub struct StoredSession {
    #[sqlx(rename = "tenant_id")]
    pub tenant: TenantId,
    pub expires_at: DateTime<Utc>,
    /// The token, if it was made for this session alone.
    pub minted_token: Option<TokenId>,
    #[sqlx(rename = "sealed")]
    pub encrypted: Vec<u8>,
}

/// Adds a session, and deletes the tenant's expired sessions.
pub async fn add_session(tx: &mut Tx, id: Digest, session: &StoredSession) -> Result<()> {
    // `sealed <> ''` is always true, and selects the partial index `sessions_by_expiry`.
    let insert = query(
        sql!("with forgotten as (delete from fencepost.sessions where sealed <> '' and tenant_id = $2 and expires_at < now())
         insert into fencepost.sessions (id, tenant_id, expires_at, minted_token, sealed) values ($1, $2, $3, $4, $5)"),
    )
    .bind(id)
    .bind(session.tenant.0)
    .bind(session.expires_at)
    .bind(session.minted_token.map(|id| id.0))
    .bind(&session.encrypted);
    tx.execute(insert).await
}

/// Finds a session that has not expired.
pub async fn find_session(tx: &mut Tx, id: Digest) -> Result<Option<StoredSession>> {
    let select = query(sql!(
        "select tenant_id, expires_at, minted_token, sealed from fencepost.sessions where id = $1 and expires_at > now()"
    ));
    tx.optional(select.bind(id)).await
}

pub async fn take_session(tx: &mut Tx, id: Digest) -> Result<Option<StoredSession>> {
    let delete = query(sql!(
        "delete from fencepost.sessions where id = $1 returning tenant_id, expires_at, minted_token, sealed"
    ));
    tx.optional(delete.bind(id)).await
}
