//! Finds out who is calling.

pub(crate) mod key_sets;
pub(crate) mod outside_tokens;
pub(crate) mod own_tokens;
pub(crate) mod session_tokens;

use std::sync::Arc;
use std::time::Duration;

use fencepost_domain::access::scopes;
use fencepost_domain::infra::jose::Jws;
use fencepost_store::catalog::FoundDefinition;
use fencepost_wire::{Actor, Code, Error, IssuerSpec, Name, Result, TenantId};
use key_sets::{KeySets, key_set_cache};
use session_tokens::{SessionProof, is_session};
use tokio::time::{Instant, Interval, MissedTickBehavior};

use super::caller::{Caller, Identity};
use super::keys::Keys;
use super::permission::{Can, Permission};
use super::rate_limits::RateLimits;
use super::request::Credentials;
use crate::infra::Infra;
use crate::infra::batcher::Batcher;
use crate::infra::database::Database;
use crate::infra::egress::Egress;
use crate::infra::lookups::FindDefinitions;

// Together these two make a revocation take effect within the promised five seconds, even on a
// stream.
const CACHE_FOR: Duration = Duration::from_secs(2);
const RECHECK_EVERY: Duration = Duration::from_secs(1);

/// Caches identities by token. The key starts with the tenant, if the request names one.
type CallerCache = moka::future::Cache<Arc<str>, Arc<Identity>>;

fn caller_cache() -> CallerCache {
    let bytes = |key: &Arc<str>, _: &Arc<Identity>| 2 * key.len() as u32;
    CallerCache::builder()
        .weigher(bytes)
        .max_capacity(32 << 20)
        .time_to_live(CACHE_FOR)
        .build()
}

/// Why a token is no good, and whose it is if its signature held.
#[derive(Clone)]
struct Denial {
    error: Error,
    known: Option<(TenantId, Actor)>,
}

impl<E: Into<Error>> From<E> for Denial {
    fn from(error: E) -> Self {
        Self {
            error: error.into(),
            known: None,
        }
    }
}

fn refusal(why: &str) -> Error {
    Error::new(Code::Unauthenticated, format!("the token {why}"))
}

pub(crate) fn suspension() -> Error {
    Error::new(
        Code::TenantSuspended,
        "an operator has suspended the tenant",
    )
}

fn unix_now() -> f64 {
    chrono::Utc::now().timestamp_millis() as f64 / 1_000.0
}

/// Ticks whenever a request that stays open should call [`Authenticator::reauthenticate`].
pub(crate) fn rechecks() -> Interval {
    let mut interval = tokio::time::interval_at(Instant::now() + RECHECK_EVERY, RECHECK_EVERY);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}

/// Finds out whose a token is, and what it may do.
pub struct Authenticator {
    db: Database,
    egress: Arc<Egress>,
    keys: Arc<Keys>,
    rate_limits: Arc<RateLimits>,
    callers: CallerCache,
    key_sets: KeySets,
    issuer_lookups: Batcher<FindDefinitions<IssuerSpec>>,
}

impl Authenticator {
    pub(crate) fn new(infra: &Infra, keys: &Arc<Keys>, rate_limits: &Arc<RateLimits>) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            egress: infra.egress.clone(),
            keys: keys.clone(),
            rate_limits: rate_limits.clone(),
            callers: caller_cache(),
            key_sets: key_set_cache(),
            issuer_lookups: Batcher::spawn(&infra.batchers),
        })
    }

    pub async fn authenticate(
        &self,
        Credentials {
            context,
            token,
            session,
            tenant,
        }: Credentials<'_>,
    ) -> Result<Caller> {
        let session = session.map(SessionProof::as_text);
        let token = token.or(session.as_deref()).ok_or_else(|| {
            Error::new(
                Code::Unauthenticated,
                "send `Authorization: Bearer <token>`",
            )
        })?;
        match self.identity(token, tenant).await {
            Ok(identity) => Ok(Caller {
                author: context.identified_as(identity.tenant, identity.actor.clone()),
                identity,
            }),
            Err(Denial { error, known }) => {
                known.map(|(tenant, actor)| context.identified_as(tenant, actor));
                Err(error)
            }
        }
    }

    pub(crate) async fn reauthenticate(&self, caller: &Caller) -> Result<()> {
        let is_own = *caller.actor().issuer == *Actor::OWN_ISSUER;
        let tenant = caller.slug().filter(|_| !is_own).map(|slug| slug.as_str());
        let identity = self
            .identity(&caller.identity.token, tenant)
            .await
            .map_err(|denial| denial.error)?;
        let stands = |one: &Identity| (one.tenant, one.scopes.clone(), one.agent.clone());
        if stands(&identity) == stands(&caller.identity) {
            Ok(())
        } else {
            Err(refusal("now has other rights; ask again"))
        }
    }

    /// Makes this replica see a change of rights at once. The others see it when their caches run
    /// out.
    pub(crate) fn forget_callers(&self) {
        self.callers.invalidate_all();
    }

    pub(super) async fn forget_session(&self, text: &str) {
        self.callers.invalidate(text).await;
    }

    /// Finds one of a tenant's issuers, or with no name all of them.
    pub(crate) async fn find_issuers(
        &self,
        tenant: &Name,
        name: Option<&Name>,
    ) -> Result<Vec<Arc<FoundDefinition<IssuerSpec>>>> {
        self.issuer_lookups
            .submit_unkeyed((tenant.clone(), name.cloned()))
            .await
    }

    async fn identity(&self, token: &str, tenant: Option<&str>) -> Result<Arc<Identity>, Denial> {
        // A line break is a safe separator, because no header can hold one.
        let joined = tenant
            .filter(|_| !is_session(token))
            .map(|tenant| format!("{tenant}\n{token}"));
        let key = joined.as_deref().unwrap_or(token);
        match self.callers.get(key).await {
            Some(identity) if identity.expires_at > unix_now() => Ok(identity),
            Some(_) => Box::pin(self.identify(token, tenant)).await,
            None => Box::pin(
                self.callers
                    .try_get_with(key.into(), Box::pin(self.identify(token, tenant))),
            )
            .await
            .map_err(Arc::unwrap_or_clone),
        }
    }

    async fn identify(&self, text: &str, tenant: Option<&str>) -> Result<Arc<Identity>, Denial> {
        let identity = match is_session(text) {
            true => self.identify_session(text).await,
            false => self.identify_token(text, tenant).await,
        };
        identity.map(Arc::new)
    }

    async fn identify_token(&self, text: &str, tenant: Option<&str>) -> Result<Identity, Denial> {
        let token = Jws::parse(text).map_err(refusal)?;
        match token.text("iss").ok_or_else(|| refusal("lacks `iss`"))? {
            Actor::OWN_ISSUER => self.identify_own(text, &token).await,
            issuer => self.identify_outsider(text, &token, issuer, tenant).await,
        }
    }

    /// Finds out whose the token is, checks its scopes, and counts the request.
    pub async fn authorize<P: Permission>(&self, credentials: Credentials<'_>) -> Result<Can<P>> {
        self.permit(self.authenticate(credentials).await?).await
    }

    /// Checks a known caller's scopes, and counts the request if the permission says so.
    pub async fn permit<P: Permission>(&self, caller: Caller) -> Result<Can<P>> {
        if !P::SCOPES.iter().any(|&scope| caller.has(scope)) {
            return Err(scopes::missing(P::SCOPES));
        }
        if P::RATE_LIMITED {
            self.rate_limits
                .count(caller.tenant(), caller.request_rate())
                .await?;
        }
        Ok(Can::new(caller))
    }
}
