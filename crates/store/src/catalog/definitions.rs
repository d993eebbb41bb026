//! Named things of any kind, each stored as its spec.

use chrono::{DateTime, Utc};
use fencepost_domain::infra::canonical;
use fencepost_domain::subscriptions::subscription;
use fencepost_domain::workflows;
use fencepost_wire::{
    HookSpec, IssuerSpec, Json, Name, Rate, ScheduleSpec, SecretSpec, SubscriptionSpec, TenantId,
    WorkflowSpec,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sqlx::FromRow;
use sqlx::postgres::PgRow;

use crate::infra::bind::{self, each};
use crate::infra::rows::{Nullable, Parsed, rate};
use crate::infra::statement::query;
use crate::{Connection, Result, Tx};

pub trait Spec: Serialize + DeserializeOwned + PartialEq + Send + Sync + 'static {
    const KIND: &str;

    /// Lists the secrets that the spec uses, which cannot be deleted while it does.
    fn secret_names(&self) -> Vec<&Name> {
        Vec::new()
    }

    /// Returns what an auditor should learn of a change. It must hold nothing private.
    fn audit_summary(&self) -> Value {
        Value::Null
    }
}

impl Spec for HookSpec {
    const KIND: &str = "hook";

    fn secret_names(&self) -> Vec<&Name> {
        let token = self.forge.iter().map(|forge| &forge.secret_name);
        self.secret_names.iter().chain(token).collect()
    }
}

impl Spec for IssuerSpec {
    const KIND: &str = "issuer";

    fn secret_names(&self) -> Vec<&Name> {
        self.sign_in
            .iter()
            .flat_map(|client| &client.client_secret_name)
            .collect()
    }

    fn audit_summary(&self) -> Value {
        let grants = each(
            &self.rules,
            |rule| json!({"claims": rule.claims.keys().collect::<Vec<_>>(), "scopes": rule.scopes, "agent": rule.agent}),
        );
        json!({"issuer": self.issuer, "audience": self.audience, "rules": grants})
    }
}

impl Spec for SecretSpec {
    const KIND: &str = "secret";

    fn audit_summary(&self) -> Value {
        json!({"hosts": self.hosts})
    }
}

impl Spec for ScheduleSpec {
    const KIND: &str = "schedule";

    fn secret_names(&self) -> Vec<&Name> {
        let headers = self
            .resource
            .iter()
            .flat_map(|resource| resource.secret_headers.values());
        headers.map(|header| &header.secret).collect()
    }
}

impl Spec for WorkflowSpec {
    const KIND: &str = "workflow";

    fn secret_names(&self) -> Vec<&Name> {
        workflows::named_secrets(self)
            .map(|(_, name)| name)
            .collect()
    }

    fn audit_summary(&self) -> Value {
        json!({"digest": canonical::digest(self)})
    }
}

impl Spec for SubscriptionSpec {
    const KIND: &str = "subscription";

    fn secret_names(&self) -> Vec<&Name> {
        self.secret_names.iter().chain(&self.secret_name).collect()
    }

    /// Shows only the host, because the rest of a URL may be a secret.
    fn audit_summary(&self) -> Value {
        let url = subscription::address(self).ok();
        json!({"kind": self.kind, "host": url.as_ref().and_then(|url| url.host_str()), "events": subscription::events(self)})
    }
}

pub struct Definition<S> {
    pub tenant: TenantId,
    pub name: Name,
    /// The spec lacks its write-only part, which is in `encrypted`.
    pub spec: S,
    pub encrypted: Vec<u8>,
    pub version: u32,
    pub created_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
}

/// A tenant's slug and a definition's name. Without a name, it stands for all definitions of the
/// kind.
pub type DefinitionAddress = (Name, Option<Name>);

/// A definition, and what a request from outside needs besides.
pub struct FoundDefinition<S> {
    pub slug: Name,
    pub definition: Definition<S>,
    /// The secrets that the spec names, encrypted, in the order of their names.
    pub secrets: Vec<Vec<u8>>,
    pub suspended: bool,
    pub request_rate: Option<Rate>,
    /// Set while the tenant stores more than it may.
    pub is_full: bool,
    /// The database's time.
    pub now: DateTime<Utc>,
}

macro_rules! definition_columns {
    ($row:literal) => {
        columns!($row: tenant_id name spec sealed version created_at updated_at)
    };
}

macro_rules! select_definitions {
    ($rest:literal) => {
        concat!(
            "select ",
            definition_columns!("d"),
            " from fencepost.definitions d where tenant_id = $1 and kind = $2 ",
            $rest
        )
    };
}

#[derive(FromRow)]
struct DefinitionRow<S> {
    tenant_id: TenantId,
    name: Name,
    spec: Parsed<S>,
    sealed: Vec<u8>,
    #[sqlx(try_from = "i32")]
    version: u32,
    created_at: DateTime<Utc>,
    updated_at: DateTime<Utc>,
}

impl<S> From<DefinitionRow<S>> for Definition<S> {
    fn from(row: DefinitionRow<S>) -> Self {
        Self {
            tenant: row.tenant_id,
            name: row.name,
            spec: row.spec.0,
            encrypted: row.sealed,
            version: row.version,
            created_at: row.created_at,
            updated_at: row.updated_at,
        }
    }
}

#[derive(FromRow)]
struct FoundRow {
    slug: Name,
    secrets: Vec<Vec<u8>>,
    suspended: bool,
    #[sqlx(try_from = "Nullable<i32>")]
    request_limit: Option<u32>,
    #[sqlx(try_from = "Nullable<i32>")]
    request_seconds: Option<u32>,
    is_full: bool,
    now: DateTime<Utc>,
}

/// A setting that names another.
#[derive(FromRow)]
pub struct DefinitionUser {
    pub kind: String,
    pub name: Name,
}

/// Finds the definitions at these addresses, ordered by name.
pub async fn find_definitions<S: Spec>(
    connection: &mut Connection,
    addresses: &[&DefinitionAddress],
) -> Result<Vec<FoundDefinition<S>>> {
    let select = query(sql!(
        "select slug, ",
        definition_columns!("(r.definition)"),
        ", secrets, suspended, (r.limits).request_limit, (r.limits).request_seconds,
            (r.limits).excess is not distinct from 'storage_full' as is_full, r.now from ",
        routine!("find_definitions($1, $2, $3) r order by (r.definition).name")
    ))
    .bind(S::KIND)
    .bind(each(addresses, |(slug, _)| slug.as_str()))
    .bind(each(addresses, |(_, name)| bind::name(name.as_ref())));
    let read = |row: PgRow| {
        let found = FoundRow::from_row(&row)?;
        Ok(FoundDefinition {
            slug: found.slug,
            definition: DefinitionRow::from_row(&row)?.into(),
            secrets: found.secrets,
            suspended: found.suspended,
            request_rate: rate(found.request_limit, found.request_seconds),
            is_full: found.is_full,
            now: found.now,
        })
    };
    connection
        .fetch(select)
        .await?
        .into_iter()
        .map(read)
        .collect()
}

pub async fn lock_definitions(tx: &mut Tx) -> Result<()> {
    let lock = query(sql!(
        "select pg_advisory_xact_lock(hashtext('definitions'), hashtext($1::text))"
    ))
    .bind(tx.tenant().0);
    tx.execute(lock).await
}

pub async fn find_definition<S: Spec>(tx: &mut Tx, name: &Name) -> Result<Option<Definition<S>>> {
    let select = query(sql!(select_definitions!("and name = $3")))
        .bind(tx.tenant().0)
        .bind(S::KIND);
    Ok(tx
        .optional::<DefinitionRow<S>>(select.bind(name.as_str()))
        .await?
        .map(Into::into))
}

pub async fn list_definitions<S: Spec>(
    tx: &mut Tx,
    after: Option<&Name>,
    limit: u32,
) -> Result<Vec<Definition<S>>> {
    let select = query(sql!(select_definitions!(
        "and name > $3 order by name limit $4"
    )))
    .bind(tx.tenant().0)
    .bind(S::KIND);
    tx.all_as::<DefinitionRow<S>, _>(
        select
            .bind(bind::name(after).unwrap_or(""))
            .bind(bind::int(limit)),
    )
    .await
}

pub async fn count_definitions<S: Spec>(tx: &mut Tx) -> Result<u64> {
    let count = query(sql!(
        "select count(*) from fencepost.definitions where tenant_id = $1 and kind = $2"
    ))
    .bind(tx.tenant().0)
    .bind(S::KIND);
    tx.count(count).await
}

/// Lists the definitions that have this name somewhere in their text, and so may refer to it.
pub async fn definitions_that_mention<S: Spec>(
    tx: &mut Tx,
    name: &Name,
) -> Result<Vec<Definition<S>>> {
    let select = query(sql!(select_definitions!(
        "and strpos(spec, '\"' || $3 || '\"') > 0 order by name"
    )))
    .bind(tx.tenant().0)
    .bind(S::KIND)
    .bind(name.as_str());
    tx.all_as::<DefinitionRow<S>, _>(select).await
}

/// Lists the kinds and names of what uses a named secret.
pub async fn users_of_secret(tx: &mut Tx, secret: &Name) -> Result<Vec<DefinitionUser>> {
    let select = query(
        sql!("select kind, name from fencepost.definitions where tenant_id = $1 and $2 = any (secret_names)
         union all select 'agent', name from fencepost.agents where tenant_id = $1 and wake_secret_name = $2 order by 1, 2"),
    ).bind(tx.tenant().0).bind(secret.as_str());
    tx.all(select).await
}

pub async fn put_definition<S: Spec>(
    tx: &mut Tx,
    name: &Name,
    spec: &S,
    encrypted: &[u8],
) -> Result<Definition<S>> {
    let text = Json::of(spec);
    let upsert = query(sql!(
        "insert into fencepost.definitions as d (tenant_id, kind, name, spec, sealed, secret_names)
         values ($1, $2, $3, $4, $5, $6)
         on conflict (tenant_id, kind, name) do update set
            spec = $4, sealed = $5, secret_names = $6, version = d.version + 1, updated_at = now()
         returning ",
        definition_columns!("d")
    ))
    .bind(tx.tenant().0)
    .bind(S::KIND)
    .bind(name.as_str())
    .bind(text.as_str())
    .bind(encrypted)
    .bind(
        spec.secret_names()
            .into_iter()
            .map(Name::as_str)
            .collect::<Vec<_>>(),
    );
    Ok(tx.one::<DefinitionRow<S>>(upsert).await?.into())
}

pub async fn delete_definition<S: Spec>(tx: &mut Tx, name: &Name) -> Result<()> {
    let delete = query(sql!(
        "delete from fencepost.definitions where tenant_id = $1 and kind = $2 and name = $3"
    ));
    let delete = delete.bind(tx.tenant().0).bind(S::KIND).bind(name.as_str());
    tx.execute(delete).await
}
