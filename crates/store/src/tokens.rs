use fencepost_wire::{Actor, CreateToken, Json, Name, Rate, TenantId, Token, TokenId};
use sqlx::query;

use crate::rows::{self, Columns};
use crate::{Position, Result, Tx};

/// A token, and what a request needs to know of its tenant.
pub struct FoundToken {
    pub token: Token,
    pub tenant: TenantId,
    /// `None` for the installation, and for a tenant that is deleted.
    pub slug: Option<Name>,
    pub suspended: bool,
    pub request_rate: Option<Rate>,
    /// Its minter, the minter of that one's token, and so on.
    pub minters: Vec<Actor>,
}

macro_rules! token_columns {
    () => {
        columns!("t": id subject scopes agent minter_issuer minter_subject created_at expires_at revoked_at last_used_at)
    };
}

fn token(row: &mut Columns<'_>) -> Result<Token> {
    Ok(Token {
        id: row.next()?,
        subject: row.next()?,
        scopes: row.next()?,
        agent: row.next()?,
        minted_by: row.actor()?,
        created_at: row.next()?,
        expires_at: row.next()?,
        revoked_at: row.next()?,
        last_used_at: row.next()?,
    })
}

impl Tx {
    pub async fn insert_token(
        &mut self,
        id: TokenId,
        request: &CreateToken,
        ttl_seconds: u32,
        minter: &Actor,
        minters: &[Actor],
    ) -> Result<Token> {
        // The expiry is a whole second, as it is in the token itself.
        let insert = query(concat!(
            "insert into fencepost.tokens as t (id, tenant_id, subject, scopes, agent, minter_issuer, minter_subject, created_at, expires_at, minters)
             values ($1, $2, $3, $4, $5, $6, $7, now(), to_timestamp(ceil(extract(epoch from now())) + $8), $9)
             returning ",
            token_columns!()
        ))
        .bind(id.0)
        .bind(self.tenant.0)
        .bind(&request.subject)
        .bind(rows::each(&request.scopes, |scope| scope.as_str()))
        .bind(rows::name(request.agent.as_ref()))
        .bind(&*minter.issuer)
        .bind(&*minter.subject)
        .bind(rows::int(ttl_seconds))
        .bind(Json::of(minters).as_str().to_owned());
        self.calls.one(insert, token).await
    }

    pub async fn find_token(&mut self, id: TokenId) -> Result<Option<FoundToken>> {
        let select = query(concat!(
            "select ",
            token_columns!(),
            ", t.tenant_id, slug, suspended_at is not null, request_limit, request_seconds, minters
             from fencepost.tokens t
             left join lateral (select * from fencepost.tenants where tenant_id = t.tenant_id offset 0) tenant on true
             left join lateral (select * from fencepost.tenant_limits where tenant_id = t.tenant_id offset 0) limits on true
             where id = $1"
        ));
        self.calls
            .optional(select.bind(id.0), |row| {
                Ok(FoundToken {
                    token: token(row)?,
                    tenant: row.next()?,
                    slug: row.next()?,
                    suspended: row.next()?,
                    request_rate: row.rate()?,
                    minters: row.parsed()?.unwrap_or_default(),
                })
            })
            .await
    }

    pub async fn note_token_use(&mut self, id: TokenId) -> Result<()> {
        let update = query(
            "update fencepost.tokens set last_used_at = now()
             where id = (select id from fencepost.tokens where id = $1 for no key update skip locked)",
        );
        self.calls.execute(update.bind(id.0)).await.map(drop)
    }

    pub async fn list_tokens(&mut self, before: Position, limit: u32) -> Result<Vec<Token>> {
        let select = query(concat!(
            "select ",
            token_columns!(),
            " from fencepost.tokens t where tenant_id = $1 and (created_at, id) < ($2, $3)
             order by created_at desc, id desc limit $4"
        ));
        self.calls
            .all(select.bind(self.tenant.0).bind(before.at).bind(before.id).bind(rows::int(limit)), token)
            .await
    }

    /// False if it was revoked already.
    pub async fn revoke_token(&mut self, id: TokenId) -> Result<bool> {
        let update = query(
            "update fencepost.tokens set revoked_at = now() where id = $1 and tenant_id = $2 and revoked_at is null returning true",
        );
        Ok(self.calls.execute(update.bind(id.0).bind(self.tenant.0)).await? > 0)
    }
}
