use fencepost_domain::access::{self, Holder};
use fencepost_store::{Author, NewEvent, Position, Subject, Tx};
use fencepost_wire::{
    Actor, CreateToken, Error, Json, MintedToken, Name, Page, PageQuery, Result, Scope, Token, TokenId,
};
use serde_json::json;

use crate::auth::{own, system_author};
use crate::idempotency::Change;
use crate::paging::Paging;
use crate::permission::{ManageTokens, Operate};
use crate::{Caller, Can, Engine, IdempotencyKey, Replayable, tenants};

impl Engine {
    /// Mints for the caller's own tenant, or, for an operator, for the installation.
    pub async fn create_token(
        &self,
        caller: &Can<ManageTokens>,
        request: CreateToken,
        key: IdempotencyKey,
    ) -> Result<Replayable<MintedToken>> {
        self.mint_once(self.begin(caller).await?, caller, caller.slug(), &request, key).await
    }

    pub async fn create_tenant_token(
        &self,
        caller: &Can<Operate>,
        slug: &Name,
        request: CreateToken,
        key: IdempotencyKey,
    ) -> Result<Replayable<MintedToken>> {
        self.mint_once(self.begin_for(slug).await?.0, caller, Some(slug), &request, key).await
    }

    async fn mint_once(
        &self,
        tx: Tx,
        caller: &Caller,
        slug: Option<&Name>,
        request: &CreateToken,
        key: IdempotencyKey,
    ) -> Result<Replayable<MintedToken>> {
        let holder = if slug.is_some() { Holder::Tenant } else { Holder::Installation };
        access::check_grant(request, caller.scopes(), holder)?;
        // With a key that was retired a moment ago, the token would be dead on arrival.
        self.fresh_signers().await?;
        let (mut change, memo) =
            Change::begin(tx, key.bind(caller, "create_token", &(slug, request))).await?;
        if let Some(token) = memo {
            return Ok(Replayable::replay(self.sign(&token, slug)));
        }
        let token = insert(&mut change, request, caller.author(), caller.minters()).await?;
        change.commit(self, Json::of(&token)).await?;
        Ok(Replayable::fresh(self.sign(&token, slug)))
    }

    /// For whoever holds the master key: an operator's token, or an admin's of `tenant`, which is made if need be.
    pub async fn bootstrap_token(&self, tenant: Option<&Name>) -> Result<MintedToken> {
        let minter = system_author("bootstrap");
        let mut tx = self.store.begin_across_tenants().await?;
        if let Some(slug) = tenant {
            tenants::insert(&mut tx, slug, &minter).await?;
            tenants::act_for(&mut tx, slug).await?;
        }
        let scope = if tenant.is_some() { Scope::Admin } else { Scope::Operator };
        let request =
            CreateToken { subject: scope.to_string(), scopes: vec![scope], agent: None, ttl_seconds: None };
        let token = insert(&mut tx, &request, &minter, &[]).await?;
        self.commit(tx).await?;
        Ok(self.sign(&token, tenant))
    }

    pub(crate) fn sign(&self, token: &Token, slug: Option<&Name>) -> MintedToken {
        let signed = own::sign(&self.keys.signers().token.current, token, slug);
        MintedToken { id: token.id, token: signed, expires_at: token.expires_at }
    }

    pub async fn list_tokens(&self, caller: &Can<ManageTokens>, query: &PageQuery) -> Result<Page<Token>> {
        list(self.begin(caller).await?, query).await
    }

    pub async fn list_tenant_tokens(
        &self,
        _: &Can<Operate>,
        slug: &Name,
        query: &PageQuery,
    ) -> Result<Page<Token>> {
        list(self.begin_for(slug).await?.0, query).await
    }

    /// An operator can revoke any token, as it can mint one for any tenant.
    pub async fn revoke_token(&self, caller: &Can<ManageTokens>, id: TokenId) -> Result<()> {
        let mut tx = if caller.has(Scope::Operator) {
            self.store.begin_across_tenants().await?
        } else {
            self.begin(caller).await?
        };
        let tenant = tx.find_token(id).await?.ok_or_else(|| Error::not_found("token"))?.tenant;
        tx.act_for(tenant);
        if tx.revoke_token(id).await? {
            let (subject, author) = (Subject::Token(id), caller.author());
            tx.stage_event(NewEvent { kind: "token.revoked", subject, author, data: json!({}) }).await?;
        }
        self.commit(tx).await?;
        self.callers.invalidate_all();
        Ok(())
    }
}

pub(crate) async fn insert(
    tx: &mut Tx,
    request: &CreateToken,
    minter: &Author,
    before: &[Actor],
) -> Result<Token> {
    let minters = access::lineage(minter, before)?;
    let ttl_seconds = request.ttl_seconds.unwrap_or(access::DEFAULT_TOKEN_TTL_SECONDS);
    let token = tx.insert_token(crate::new_id(), request, ttl_seconds, minter, &minters).await?;
    let data = json!({ "subject": token.subject, "scopes": token.scopes, "agent": token.agent });
    tx.stage_event(NewEvent {
        kind: "token.created",
        subject: Subject::Token(token.id),
        author: minter,
        data,
    })
    .await?;
    Ok(token)
}

async fn list(mut tx: Tx, query: &PageQuery) -> Result<Page<Token>> {
    let paging = Paging::of(query)?;
    let tokens = tx.list_tokens(paging.after.unwrap_or_default(), paging.fetch()).await?;
    Ok(paging.page(tokens, |token| Position { at: token.created_at, id: token.id.0 }))
}
