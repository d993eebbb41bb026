//! Fencepost's own tokens. A row says what a token may do; the signed text is stored nowhere.

use chrono::{DateTime, Utc};
use fencepost_wire::{Actor, CreateToken, Json, Name, Rate, Scope, TenantId, Token, TokenId};
use sqlx::FromRow;

use crate::infra::bind;
use crate::infra::rows::{Nullable, Parsed, actor, or_default, rate};
use crate::infra::statement::query;
use crate::{Position, Result, Tx};

/// A token, and what a request needs to know of its tenant.
pub struct FoundToken {
    pub token: Token,
    pub tenant: TenantId,
    /// The slug is `None` for the installation and for a deleted tenant.
    pub slug: Option<Name>,
    pub suspended: bool,
    pub request_rate: Option<Rate>,
    /// Whoever minted the token, whoever minted theirs, and so on.
    pub minters: Vec<Actor>,
}

macro_rules! token_columns {
    () => {
        columns!("t": id subject scopes agent minter_issuer minter_subject created_at expires_at revoked_at last_used_at)
    };
}

#[derive(FromRow)]
struct TokenRow {
    id: TokenId,
    subject: String,
    scopes: Vec<Scope>,
    agent: Option<Name>,
    minter_issuer: String,
    minter_subject: String,
    created_at: DateTime<Utc>,
    expires_at: DateTime<Utc>,
    revoked_at: Option<DateTime<Utc>>,
    last_used_at: Option<DateTime<Utc>>,
}

impl From<TokenRow> for Token {
    fn from(row: TokenRow) -> Self {
        Self {
            id: row.id,
            subject: row.subject,
            scopes: row.scopes,
            agent: row.agent,
            minted_by: actor(row.minter_issuer, row.minter_subject),
            created_at: row.created_at,
            expires_at: row.expires_at,
            revoked_at: row.revoked_at,
            last_used_at: row.last_used_at,
        }
    }
}

pub async fn insert_token(
    tx: &mut Tx,
    id: TokenId,
    request: &CreateToken,
    ttl_seconds: u32,
    minter: &Actor,
    minters: &[Actor],
) -> Result<Token> {
    // The expiry is a whole second, as it is in the token itself.
    let insert = query(sql!(
        "insert into fencepost.tokens as t (id, tenant_id, subject, scopes, agent, minter_issuer, minter_subject, created_at, expires_at, minters)
         values ($1, $2, $3, $4, $5, $6, $7, now(), to_timestamp(ceil(extract(epoch from now())) + $8), $9)
         returning ",
        token_columns!()
    ))
    .bind(id.0)
    .bind(tx.tenant().0)
    .bind(&request.subject)
    .bind(bind::each(&request.scopes, |scope| scope.as_str()))
    .bind(bind::name(request.agent.as_ref()))
    .bind(&*minter.issuer)
    .bind(&*minter.subject)
    .bind(bind::int(ttl_seconds))
    .bind(Json::of(minters).as_str().to_owned());
    Ok(tx.one::<TokenRow>(insert).await?.into())
}

#[derive(FromRow)]
struct FoundTokenRow {
    #[sqlx(flatten)]
    token: TokenRow,
    tenant_id: TenantId,
    slug: Option<Name>,
    suspended: bool,
    #[sqlx(try_from = "Nullable<i32>")]
    request_limit: Option<u32>,
    #[sqlx(try_from = "Nullable<i32>")]
    request_seconds: Option<u32>,
    minters: Option<Parsed<Vec<Actor>>>,
}

impl From<FoundTokenRow> for FoundToken {
    fn from(row: FoundTokenRow) -> Self {
        Self {
            token: row.token.into(),
            tenant: row.tenant_id,
            slug: row.slug,
            suspended: row.suspended,
            request_rate: rate(row.request_limit, row.request_seconds),
            minters: or_default(row.minters),
        }
    }
}

pub async fn find_token(tx: &mut Tx, id: TokenId) -> Result<Option<FoundToken>> {
    let select = query(sql!(
        "select ",
        token_columns!(),
        ", t.tenant_id, slug, suspended_at is not null as suspended, request_limit, request_seconds, minters
         from fencepost.tokens t
         left join lateral (select * from fencepost.tenants where tenant_id = t.tenant_id offset 0) tenant on true
         left join lateral (select * from fencepost.tenant_limits where tenant_id = t.tenant_id offset 0) limits on true
         where id = $1"
    ));
    Ok(tx
        .optional::<FoundTokenRow>(select.bind(id.0))
        .await?
        .map(Into::into))
}

pub async fn record_token_use(tx: &mut Tx, id: TokenId) -> Result<()> {
    let update = query(sql!(
        "update fencepost.tokens set last_used_at = now()
         where id = (select id from fencepost.tokens where id = $1 for no key update skip locked)"
    ));
    tx.execute(update.bind(id.0)).await
}

pub async fn list_tokens(tx: &mut Tx, before: Position, limit: u32) -> Result<Vec<Token>> {
    let select = query(sql!(
        "select ",
        token_columns!(),
        " from fencepost.tokens t where tenant_id = $1 and (created_at, id) < ($2, $3)
         order by created_at desc, id desc limit $4"
    ))
    .bind(tx.tenant().0)
    .bind(before.at)
    .bind(before.id)
    .bind(bind::int(limit));
    tx.all_as::<TokenRow, _>(select).await
}

/// Revokes a token. Returns false if it was already revoked.
pub async fn revoke_token(tx: &mut Tx, id: TokenId) -> Result<bool> {
    let update = query(sql!(
        "update fencepost.tokens set revoked_at = now() where id = $1 and tenant_id = $2 and revoked_at is null returning true"
    )).bind(id.0).bind(tx.tenant().0);
    Ok(tx.count_returned(update).await? > 0)
}
