//! Stores where A2A callers want to hear of tasks and runs.

use fencepost_wire::{Actor, ApprovalId, Digest, Name};
use sqlx::FromRow;
use uuid::Uuid;

use super::questions_shown::{caller_key, record_shown_to};
use crate::infra::statement::query;
use crate::{Result, Tx};

#[derive(FromRow)]
pub struct StoredPushConfig {
    pub work_id: Uuid,
    pub key: Uuid,
    caller: Digest,
    pub subscription: Name,
    #[sqlx(rename = "sealed")]
    pub encrypted: Vec<u8>,
    pub last_sent: Option<Digest>,
}

impl StoredPushConfig {
    pub fn is_of(&self, caller: &Actor) -> bool {
        self.caller.0 == caller_key(caller)
    }
}

/// Lists the configs of these tasks and runs, oldest first.
pub async fn push_configs(tx: &mut Tx, work: &[Uuid]) -> Result<Vec<StoredPushConfig>> {
    let select = query(sql!(
        "select work_id, key, caller, subscription, sealed, last_sent from fencepost.push_configs where work_id = any ($1) order by work_id, key"
    ));
    tx.all(select.bind(work)).await
}

pub async fn put_push_config(
    tx: &mut Tx,
    work: Uuid,
    key: Uuid,
    caller: &Actor,
    subscription: &Name,
    encrypted: &[u8],
) -> Result<()> {
    let upsert = query(sql!(
        "insert into fencepost.push_configs (work_id, key, tenant_id, caller, subscription, sealed) values ($1, $2, $3, $4, $5, $6)
         on conflict (work_id, key) do update set subscription = $5, sealed = $6, last_sent = null"
    )).bind(work).bind(key).bind(tx.tenant().0).bind(caller_key(caller)).bind(subscription.as_str()).bind(encrypted);
    tx.execute(upsert).await
}

/// Records that the config's caller is being shown a question.
pub async fn record_question_pushed(
    tx: &mut Tx,
    config: &StoredPushConfig,
    question: ApprovalId,
) -> Result<()> {
    record_shown_to(tx, config.work_id, config.caller.0, question).await
}

pub async fn mark_pushed(tx: &mut Tx, config: &StoredPushConfig, status: Digest) -> Result<()> {
    let update = query(sql!(
        "update fencepost.push_configs set last_sent = $4 where work_id = $1 and key = $2 and sealed = $3"
    ));
    tx.execute(
        update
            .bind(config.work_id)
            .bind(config.key)
            .bind(&config.encrypted)
            .bind(status.0),
    )
    .await
}

pub async fn delete_push_config(tx: &mut Tx, config: &StoredPushConfig) -> Result<()> {
    let delete = query(sql!(
        "delete from fencepost.push_configs where work_id = $1 and key = $2"
    ));
    tx.execute(delete.bind(config.work_id).bind(config.key))
        .await
}
