//! The history that an agent's tasks with one key share. Only the worker that holds such a task can
//! read it, and it is encrypted, since it has all that the agent's tools returned.

use std::sync::Arc;

use fencepost_domain::events::EventType;
use fencepost_domain::infra::check;
use fencepost_store::events::EventSubject;
use fencepost_store::{self as store, Detail};
use fencepost_wire::{
    Attempt, AttemptId, Conversation, Error, Result, SaveConversation, TenantId, limits,
};
use serde_json::json;

use super::fences::Fences;
use crate::access::caller::Caller;
use crate::access::keys::Keys;
use crate::access::permission::{Can, Report};
use crate::infra::Infra;
use crate::infra::database::{Database, UnitOfWork};
use crate::infra::support::task_not_found;

/// Keeps agents' conversations.
pub struct Conversations {
    db: Database,
    keys: Arc<Keys>,
    fences: Arc<Fences>,
}

impl Conversations {
    pub(crate) fn new(infra: &Infra, keys: &Arc<Keys>, fences: &Arc<Fences>) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            keys: keys.clone(),
            fences: fences.clone(),
        })
    }

    pub async fn read(
        &self,
        caller: &Can<Report>,
        id: AttemptId,
        fence: &str,
    ) -> Result<Conversation> {
        let mut tx = self.db.begin(caller.tenant()).await?;
        let (attempt, key) = self.lock(&mut tx, caller, id, fence).await?;
        let stored = store::leases::find_conversation(&mut tx, &attempt.agent, &key).await?;
        let history = stored.map(|encrypted| {
            self.keys.decrypt_json(
                &place(caller.tenant(), attempt.agent.as_str(), &key),
                &encrypted,
            )
        });
        Ok(Conversation {
            history: history.transpose()?,
        })
    }

    pub async fn save(
        &self,
        caller: &Can<Report>,
        id: AttemptId,
        request: SaveConversation,
    ) -> Result<()> {
        check::json(
            "history",
            Some(&request.history),
            limits::CONVERSATION_BYTES,
        )?;
        let mut tx = self.db.begin(caller.tenant()).await?;
        let (attempt, key) = self.lock(&mut tx, caller, id, &request.fence).await?;
        let encrypted = self.keys.encrypt_json(
            &place(caller.tenant(), attempt.agent.as_str(), &key),
            &request.history,
        );
        let bytes =
            store::leases::save_conversation(&mut tx, &attempt.agent, &key, &encrypted).await?;
        // A tenant's storage is summed from its events.
        let subject = EventSubject::Task {
            id: attempt.task_id,
            agent: Some(&attempt.agent),
            attempt: Some(id),
        };
        tx.emit(
            EventType::AttemptCheckpointed,
            subject,
            caller.author(),
            json!({"bytes": bytes}),
        )
        .await?;
        Ok(tx.commit().await?)
    }

    /// Returns the attempt and its task's key, if the fence holds.
    async fn lock(
        &self,
        tx: &mut UnitOfWork,
        caller: &Caller,
        id: AttemptId,
        fence: &str,
    ) -> Result<(Attempt, String)> {
        let attempt = self.fences.lock_attempt(tx, caller, id, fence).await?;
        let task = store::tasks::find(tx, attempt.task_id, None, Detail::Summary).await?;
        let key = task.ok_or_else(task_not_found)?.conversation;
        Ok((
            attempt,
            key.ok_or_else(|| Error::conflict("the task has no `conversation`"))?,
        ))
    }
}

pub(crate) fn place(tenant: TenantId, agent: &str, key: &str) -> String {
    format!("{tenant} conversation {agent} {key}")
}
