//! Reading, putting and deleting the named things that are stored as their specs.

use std::sync::Arc;

use fencepost_domain::infra::check;
use fencepost_store as store;
use fencepost_store::catalog::{Definition, Spec};
use fencepost_wire::{Error, Name, Page, PageQuery, Result, TenantId};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::versions::{self, Precondition, Put};
use crate::access::caller::Caller;
use crate::access::keys::Keys;
use crate::infra::Infra;
use crate::infra::database::{Configuring, Database};
use crate::infra::paging::Paging;

/// A change to one definition, under its name's lock.
pub(crate) struct Edit<'a, S> {
    pub tx: &'a mut Configuring,
    pub before: Option<Definition<S>>,
    definitions: &'a Definitions,
    caller: &'a Caller,
    name: &'a Name,
}

/// Stores named settings as their specs, with the write-only parts encrypted.
pub struct Definitions {
    db: Database,
    keys: Arc<Keys>,
}

impl Definitions {
    pub(crate) fn new(infra: &Infra, keys: &Arc<Keys>) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            keys: keys.clone(),
        })
    }

    pub(crate) async fn get<S: Spec>(&self, caller: &Caller, name: &Name) -> Result<Definition<S>> {
        store::catalog::find_definition(&mut self.db.read(caller.tenant()).await?, name)
            .await?
            .ok_or_else(|| Error::not_found(S::KIND))
    }

    pub(crate) async fn list<S: Spec, T>(
        &self,
        caller: &Caller,
        query: &PageQuery,
        present: impl Fn(Definition<S>) -> Result<T>,
    ) -> Result<Page<T>> {
        let paging = Paging::of(query)?;
        let stored = store::catalog::list_definitions::<S>(
            &mut self.db.read(caller.tenant()).await?,
            paging.after.as_ref(),
            paging.fetch(),
        )
        .await?;
        let Page { items, next_cursor } = paging.page(stored, |one| one.name.clone());
        Ok(Page {
            items: items.into_iter().map(present).collect::<Result<_>>()?,
            next_cursor,
        })
    }

    pub(crate) async fn edit<'a, S: Spec>(
        &'a self,
        tx: &'a mut Configuring,
        caller: &'a Caller,
        name: &'a Name,
    ) -> Result<Edit<'a, S>> {
        Ok(Edit {
            before: store::catalog::find_definition(tx, name).await?,
            tx,
            definitions: self,
            caller,
            name,
        })
    }

    /// Decrypts the write-only part of a definition.
    pub(crate) fn decrypt<S: Spec, T: DeserializeOwned>(
        &self,
        tenant: TenantId,
        name: &Name,
        encrypted: &[u8],
    ) -> Result<T> {
        Ok(self
            .keys
            .decrypt_json(&place(tenant, S::KIND, name.as_str()), encrypted)?)
    }

    pub(crate) fn write_only<S: Spec, T: DeserializeOwned>(&self, of: &Definition<S>) -> Result<T> {
        self.decrypt::<S, T>(of.tenant, &of.name, &of.encrypted)
    }
}

impl<S: Spec> Edit<'_, S> {
    pub fn expect(&self, expected: Precondition) -> Result<()> {
        expected.check(self.before.as_ref().map(|before| before.version))
    }

    /// Refuses a new definition beyond the tenant's limit.
    pub async fn check_room(&mut self, limit: usize) -> Result<()> {
        let count = store::catalog::count_definitions::<S>(self.tx).await? as usize
            + usize::from(self.before.is_none());
        check::count(&format!("{}s", S::KIND), count, limit)
    }

    /// Stores the definition. An unchanged definition keeps its version.
    pub async fn put<T>(self, spec: S, write_only: T) -> Result<Put<Definition<S>>>
    where
        T: Serialize + DeserializeOwned + PartialEq,
    {
        let created = self.before.is_none();
        if let Some(before) = self.before
            && before.spec == spec
            && self.definitions.write_only::<S, T>(&before)? == write_only
        {
            return Ok(Put {
                value: before,
                created,
            });
        }
        let place = place(self.caller.tenant(), S::KIND, self.name.as_str());
        let encrypted = self.definitions.keys.encrypt_json(&place, &write_only);
        let stored = store::catalog::put_definition(self.tx, self.name, &spec, &encrypted).await?;
        versions::record(
            self.tx,
            self.caller,
            S::KIND,
            self.name,
            Some(stored.version),
            spec.audit_summary(),
        )
        .await?;
        Ok(Put {
            value: stored,
            created,
        })
    }

    pub async fn delete(self, expected: Precondition) -> Result<()> {
        self.before
            .as_ref()
            .ok_or_else(|| Error::not_found(S::KIND))?;
        self.expect(expected)?;
        store::catalog::delete_definition::<S>(self.tx, self.name).await?;
        versions::record(self.tx, self.caller, S::KIND, self.name, None, Value::Null).await
    }
}

pub(crate) fn place(tenant: TenantId, kind: &str, name: &str) -> String {
    format!("{tenant} {kind} {name}")
}
