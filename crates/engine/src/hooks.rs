//! Hooks as configuration. `deliveries` has what arrives at them.

use fencepost_domain::{agent, hook};
use fencepost_store::StoredHook;
use fencepost_wire::{Error, Hook, HookSpec, Json, Name, Page, PageQuery, Result, Scheme, Secret, TenantId};

use crate::paging::Paging;
use crate::permission::{ReadConfig, WriteConfig};
use crate::{Caller, Can, Engine, Precondition, Put, versions};

const KIND: &str = "hook";

impl Engine {
    pub async fn put_hook(
        &self,
        caller: &Can<WriteConfig>,
        name: &Name,
        mut spec: HookSpec,
        expected: Precondition,
    ) -> Result<Put<Hook>> {
        hook::check_spec(&spec)?;
        let mut tx = self.begin(caller).await?;
        tx.lock_name(KIND, name).await?;
        let before = tx.hook(name).await?;
        expected.check(before.as_ref().map(|hook| hook.version))?;

        let kept = before.as_ref().map(|hook| self.secrets(hook)).transpose()?.unwrap_or_default();
        let note = if spec.secrets.is_none() && !kept.is_empty() {
            " (the stored secrets were kept; give new ones)"
        } else {
            ""
        };
        let secrets = spec
            .secrets
            .take()
            .unwrap_or_else(|| if spec.scheme == Scheme::Bearer { Vec::new() } else { kept.clone() });
        hook::check_secrets(spec.scheme, &secrets)
            .map_err(|error| Error::new(error.code, error.detail + note))?;
        for (field, agent) in hook::named_agents(&spec).collect::<Vec<_>>() {
            if !tx.hold_agent(&agent).await? {
                return Err(agent::unknown(&field, &agent));
            }
        }

        let created = before.is_none();
        if let Some(unchanged) = before.filter(|before| before.spec == spec && kept == secrets) {
            return Ok(Put { value: self.present(caller, unchanged)?, created });
        }
        let sealed =
            self.keys.sealer.seal(&place(caller.tenant(), name), Json::of(&secrets).as_str().as_bytes());
        let stored = tx.put_hook(name, &spec, &sealed).await?;
        versions::record(&mut tx, caller, KIND, name, Some(stored.version)).await?;
        self.commit(tx).await?;
        Ok(Put { value: self.present(caller, stored)?, created })
    }

    pub async fn hook(&self, caller: &Can<ReadConfig>, name: &Name) -> Result<Hook> {
        self.present(
            caller,
            self.begin(caller).await?.hook(name).await?.ok_or_else(|| Error::not_found(KIND))?,
        )
    }

    pub async fn list_hooks(&self, caller: &Can<ReadConfig>, query: &PageQuery) -> Result<Page<Hook>> {
        let paging = Paging::of(query)?;
        let stored = self.begin(caller).await?.list_hooks(paging.after.as_ref(), paging.fetch()).await?;
        let hooks = stored.into_iter().map(|hook| self.present(caller, hook)).collect::<Result<_>>()?;
        Ok(paging.page(hooks, |hook: &Hook| hook.name.clone()))
    }

    pub async fn delete_hook(
        &self,
        caller: &Can<WriteConfig>,
        name: &Name,
        expected: Precondition,
    ) -> Result<()> {
        let mut tx = self.begin(caller).await?;
        tx.lock_name(KIND, name).await?;
        expected.check(Some(tx.hook(name).await?.ok_or_else(|| Error::not_found(KIND))?.version))?;
        tx.delete_hook(name).await?;
        versions::record(&mut tx, caller, KIND, name, None).await?;
        self.commit(tx).await
    }

    pub(crate) fn secrets(&self, hook: &StoredHook) -> Result<Vec<Secret>> {
        let plain = self.keys.sealer.open(&place(hook.tenant, &hook.name), &hook.sealed_secrets);
        plain
            .and_then(|plain| serde_json::from_slice(&plain).ok())
            .ok_or_else(|| fencepost_store::Error::Failed("a hook's secrets do not open".into()).into())
    }

    fn present(&self, caller: &Caller, stored: StoredHook) -> Result<Hook> {
        let secret_count = self.secrets(&stored)?.len() as u32;
        let StoredHook { name, spec, version, created_at, updated_at, .. } = stored;
        Ok(Hook {
            url: format!("{}/hooks/{}/{name}", self.public_url, caller.slug().map_or("", Name::as_str)),
            name,
            scheme: spec.scheme,
            description: spec.description,
            secret_count,
            header: spec.header,
            prefix: spec.prefix,
            encoding: spec.encoding,
            default_agent: spec.default_agent,
            routes: spec.routes,
            version,
            created_at,
            updated_at,
        })
    }
}

fn place(tenant: TenantId, hook: &Name) -> String {
    format!("{tenant} hook {hook}")
}
