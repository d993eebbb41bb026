//! Who is calling.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use fencepost_domain::access;
use fencepost_store::FoundToken;
use fencepost_wire::{Actor, Code, Error, Jwks, Me, Name, Rate, Result, Scope, TenantId};
use tokio::time::{Instant, Interval, MissedTickBehavior, timeout};

use crate::{Engine, StoreError, jwt};

// Together these keep a revocation's effect, also on a stream, within the promised five seconds.
const CACHE_FOR: Duration = Duration::from_secs(2);
const RECHECK_EVERY: Duration = Duration::from_secs(1);

/// Heartbeats wait for it, so a dead connection must be given up well within a lease.
const LOOKUP_WITHIN: Duration = Duration::from_secs(3);

pub(crate) type Cache = moka::future::Cache<Arc<str>, Caller>;

pub(crate) fn cache() -> Cache {
    Cache::builder().max_capacity(10_000).time_to_live(CACHE_FOR).build()
}

/// An authenticated caller. It has no `Debug`, because it holds the token.
#[derive(Clone)]
pub struct Caller(Arc<Identity>);

struct Identity {
    token: Arc<str>,
    expires_at: DateTime<Utc>,
    tenant: TenantId,
    slug: Option<Name>,
    request_rate: Option<Rate>,
    actor: Actor,
    scopes: Vec<Scope>,
    agent: Option<Name>,
}

impl Caller {
    pub fn me(&self) -> Me {
        let Identity { slug, actor, scopes, agent, .. } = &*self.0;
        Me {
            tenant: slug.clone(),
            subject: actor.subject.to_string(),
            scopes: scopes.clone(),
            agent: agent.clone(),
        }
    }

    pub(crate) fn tenant(&self) -> TenantId {
        self.0.tenant
    }

    pub(crate) fn slug(&self) -> Option<&Name> {
        self.0.slug.as_ref()
    }

    pub(crate) fn request_rate(&self) -> Option<Rate> {
        self.0.request_rate
    }

    pub(crate) fn actor(&self) -> &Actor {
        &self.0.actor
    }

    pub(crate) fn scopes(&self) -> &[Scope] {
        &self.0.scopes
    }

    pub(crate) fn has(&self, scope: Scope) -> bool {
        access::allows(self.scopes(), scope)
    }

    /// The one agent whose tasks the caller can reach, if it is confined to one.
    pub(crate) fn reach(&self) -> Option<&Name> {
        self.0.agent.as_ref()
    }

    /// The agent that a read is about: the one asked for, or else the one that the caller is confined to.
    pub(crate) fn narrow<'a>(&'a self, asked: Option<&'a Name>) -> Result<Option<&'a Name>> {
        asked.into_iter().try_for_each(|agent| self.check_reach(agent))?;
        Ok(asked.or(self.reach()))
    }

    pub(crate) fn check_reach(&self, agent: &Name) -> Result<()> {
        match self.reach() {
            Some(own) if own != agent => Err(Error::new(
                Code::InsufficientScope,
                format!("the token is bound to the agent `{own}`, not `{agent}`"),
            )),
            _ => Ok(()),
        }
    }
}

pub(crate) fn system_actor(subject: &str) -> Actor {
    Actor { issuer: "system".into(), subject: subject.into() }
}

/// When a request that stays open should call [`Engine::reauthenticate`].
pub(crate) fn rechecks() -> Interval {
    let mut interval = tokio::time::interval_at(Instant::now() + RECHECK_EVERY, RECHECK_EVERY);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}

impl Engine {
    pub async fn authenticate(&self, token: Option<&str>) -> Result<Caller> {
        let token =
            token.ok_or_else(|| Error::new(Code::Unauthenticated, "send `Authorization: Bearer <token>`"))?;
        let caller = match self.callers.get(token).await {
            Some(caller) => caller,
            None => Box::pin(self.callers.try_get_with(token.into(), Box::pin(self.identify(token))))
                .await
                .map_err(Arc::unwrap_or_clone)?,
        };
        if caller.0.expires_at <= Utc::now() { Err(jwt::refusal("has expired")) } else { Ok(caller) }
    }

    pub(crate) async fn reauthenticate(&self, caller: &Caller) -> Result<()> {
        self.authenticate(Some(&caller.0.token)).await.map(drop)
    }

    async fn identify(&self, token: &str) -> Result<Caller> {
        let id = self.keys.token.verify(token)?;
        let lookup = async { self.store.begin_token_lookup().await?.find_token(id).await };
        let found = timeout(LOOKUP_WITHIN, lookup).await;
        let found =
            found.map_err(|_| StoreError::Unavailable("a token's look-up got no answer".into()))??;
        let FoundToken { token: record, tenant, slug, request_rate } = found
            .filter(|found| found.token.revoked_at.is_none())
            .ok_or_else(|| jwt::refusal("has been revoked"))?;
        Ok(Caller(Arc::new(Identity {
            token: token.into(),
            expires_at: record.expires_at,
            tenant,
            slug,
            request_rate,
            actor: Actor { issuer: Actor::OWN_ISSUER.into(), subject: record.subject.into() },
            scopes: record.scopes,
            agent: record.agent,
        })))
    }

    pub fn jwks(&self) -> Jwks {
        Jwks { keys: vec![self.keys.token.jwk.clone()] }
    }
}
