//! Messages between agents, which this crate sees only encrypted.

use chrono::{DateTime, Utc};
use fencepost_wire::{MessageId, TaskId, TenantId};
use sqlx::FromRow;

use crate::infra::bind;
use crate::infra::statement::query;
use crate::{Due, Result, Tx};

#[derive(FromRow)]
pub struct EncryptedMessage {
    #[sqlx(rename = "task_id")]
    pub task: TaskId,
    #[sqlx(rename = "sealed")]
    pub message: Vec<u8>,
    #[sqlx(rename = "sealed_reply")]
    pub reply: Option<Vec<u8>>,
}

pub async fn add_message(
    tx: &mut Tx,
    id: MessageId,
    task: TaskId,
    expires_at: DateTime<Utc>,
    encrypted: &[u8],
) -> Result<()> {
    let insert = query(sql!(
        "insert into fencepost.messages (tenant_id, id, task_id, due_at, sealed) values ($1, $2, $3, $4, $5)"
    ))
    .bind(tx.tenant().0)
    .bind(id.0)
    .bind(task.0)
    .bind(expires_at)
    .bind(encrypted);
    tx.execute(insert).await
}

pub async fn find_message(tx: &mut Tx, task: TaskId) -> Result<Option<EncryptedMessage>> {
    let select = query(sql!(
        "select task_id, sealed, sealed_reply from fencepost.messages where task_id = $1"
    ));
    tx.optional(select.bind(task.0)).await
}

/// Lists a message's copies, one for each recipient.
pub async fn list_message_copies(tx: &mut Tx, id: MessageId) -> Result<Vec<EncryptedMessage>> {
    // `sealed is not null` is there to select the partial index `messages_by_id`.
    let select = query(
        sql!("select task_id, sealed, sealed_reply from (select * from fencepost.messages where sealed is not null and id = $1 offset 0) m
         order by task_id"),
    );
    tx.all(select.bind(id.0)).await
}

pub async fn set_reply(tx: &mut Tx, task: TaskId, encrypted: &[u8]) -> Result<()> {
    let update = query(sql!(
        "update fencepost.messages set sealed_reply = $2 where task_id = $1"
    ));
    tx.execute(update.bind(task.0).bind(encrypted)).await
}

pub async fn expired_messages(
    tx: &mut Tx,
    except: &[TenantId],
    limit: u32,
) -> Result<Vec<Due<TaskId>>> {
    let select = query(sql!(
        "select tenant_id, task_id as item from fencepost.messages where due_at <= now() and tenant_id <> all ($2) order by due_at limit $1"
    ));
    tx.all(select.bind(bind::int(limit)).bind(bind::tenants(except)))
        .await
}

pub async fn mark_expired(tx: &mut Tx, tasks: &[TaskId]) -> Result<()> {
    let update = query(sql!(
        "update fencepost.messages set due_at = null where task_id = any ($1)"
    ));
    tx.execute(update.bind(bind::each(tasks, |task| task.0)))
        .await
}
