//! A2A callers' push notification configs. A subscription of the kind `a2a` makes their calls.

use std::sync::Arc;

use fencepost_domain::a2a::{PushConfig, WorkId};
use fencepost_domain::infra::check;
use fencepost_store::a2a::StoredPushConfig;
use fencepost_store::events::event_id;
use fencepost_store::{self as store, Tx};
use fencepost_wire::{Error, Event, EventOutcome, Json, Name, Result, limits};
use serde_json::json;
use uuid::Uuid;

use crate::a2a::{A2a, A2aAgent};
use crate::access::caller::Caller;
use crate::access::keys::Keys;
use crate::access::permission::{Can, WriteTasks};
use crate::infra::Infra;
use crate::infra::database::Database;
use crate::infra::egress::Egress;
use crate::infra::support::new_id;

/// A new config is sent the task as it stands, so that it misses no change.
const FIRST_EVENT: &str = "subscription.push_configured";

/// Keeps push notification configs. Each caller sees only its own.
pub struct PushConfigs {
    db: Database,
    egress: Arc<Egress>,
    keys: Arc<Keys>,
    a2a: Arc<A2a>,
}

impl PushConfigs {
    pub(crate) fn new(infra: &Infra, keys: &Arc<Keys>, a2a: &Arc<A2a>) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            egress: infra.egress.clone(),
            keys: keys.clone(),
            a2a: a2a.clone(),
        })
    }

    /// Returns the subscription that would make the calls, if the agent has one.
    pub async fn subscription(&self, caller: &Caller, agent: &A2aAgent) -> Result<Option<Name>> {
        agent
            .push_subscription(&mut self.db.read(caller.tenant()).await?)
            .await
    }

    pub fn check(&self, config: &PushConfig) -> Result<()> {
        self.egress
            .check_url(&config.call()?.0)
            .map_err(|why| Error::invalid("url", why))
    }

    /// Adds a config, or replaces the caller's own with the same id.
    pub async fn put(
        &self,
        caller: &Can<WriteTasks>,
        agent: &A2aAgent,
        subscription: &Name,
        id: WorkId,
        mut config: PushConfig,
    ) -> Result<PushConfig> {
        self.check(&config)?;
        self.a2a.view(caller, agent, id).await?;
        // This is the same for a request that is sent again.
        if config.id.is_empty() {
            config.id =
                fencepost_domain::infra::digest::of(config.call()?.0.as_str()).hex()[..16].into();
        }
        let mut tx = self.db.begin_configuring(caller.tenant()).await?;
        let key = match self
            .own(&mut tx, caller, id)
            .await?
            .into_iter()
            .find(|(_, own)| own.id == config.id)
        {
            Some((stored, _)) => stored.key,
            None => {
                let count = store::a2a::push_configs(&mut tx, &[id.uuid()]).await?.len();
                check::count(
                    "the task's push notification configs",
                    count + 1,
                    limits::PUSH_CONFIGS,
                )?;
                new_id()
            }
        };
        let encrypted = self.keys.encrypt_json(&place(key), &config);
        store::a2a::put_push_config(
            &mut tx,
            id.uuid(),
            key,
            caller.actor(),
            subscription,
            &encrypted,
        )
        .await?;
        let (task_id, run_id) = match id {
            WorkId::Task(task) => (Some(task), None),
            WorkId::Run(run) => (None, Some(run)),
        };
        let event = Event {
            id: event_id(caller.tenant(), 0),
            kind: FIRST_EVENT.into(),
            at: tx.now().await?,
            actor: caller.actor().clone(),
            outcome: EventOutcome::Done,
            request_id: None,
            task_id,
            agent: None,
            subject: Some(key.to_string()),
            data: Json::of(&json!({"run_id": run_id})),
        };
        store::subscriptions::add_dispatches(&mut tx, subscription, &[(new_id(), event)]).await?;
        tx.commit().await?;
        Ok(config)
    }

    pub async fn list(
        &self,
        caller: &Can<WriteTasks>,
        agent: &A2aAgent,
        id: WorkId,
    ) -> Result<Vec<PushConfig>> {
        self.a2a.view(caller, agent, id).await?;
        let own = self
            .own(&mut self.db.read(caller.tenant()).await?, caller, id)
            .await?;
        Ok(own.into_iter().map(|(_, config)| config).collect())
    }

    /// Deleting a config that is gone is no error, as A2A asks.
    pub async fn delete(
        &self,
        caller: &Can<WriteTasks>,
        agent: &A2aAgent,
        id: WorkId,
        config_id: &str,
    ) -> Result<()> {
        self.a2a.view(caller, agent, id).await?;
        let mut tx = self.db.begin(caller.tenant()).await?;
        if let Some((stored, _)) = self
            .own(&mut tx, caller, id)
            .await?
            .iter()
            .find(|(_, own)| own.id == config_id)
        {
            store::a2a::delete_push_config(&mut tx, stored).await?;
        }
        Ok(tx.commit().await?)
    }

    async fn own(
        &self,
        tx: &mut Tx,
        caller: &Caller,
        id: WorkId,
    ) -> Result<Vec<(StoredPushConfig, PushConfig)>> {
        let mut all = store::a2a::push_configs(tx, &[id.uuid()]).await?;
        all.retain(|stored| stored.is_of(caller.actor()));
        all.into_iter()
            .map(|stored| decrypt(&self.keys, &stored).map(|config| (stored, config)))
            .collect()
    }
}

pub(super) fn decrypt(keys: &Keys, stored: &StoredPushConfig) -> Result<PushConfig> {
    Ok(keys.decrypt_json(&place(stored.key), &stored.encrypted)?)
}

pub(crate) fn place(key: Uuid) -> String {
    format!("push config {key}")
}
