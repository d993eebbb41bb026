//! People's messages to agents at work.

use chrono::{DateTime, Utc};
use fencepost_domain::tasks::steering::Mailbox;
use fencepost_wire::{Actor, SteeringMessage};
use sqlx::FromRow;
use uuid::Uuid;

use crate::infra::bind;
use crate::infra::rows::actor;
use crate::infra::statement::query;
use crate::{LockedTx, Result, Tx};

#[derive(FromRow)]
struct SteeringRow {
    work_id: Uuid,
    step: Option<String>,
    #[sqlx(try_from = "i32")]
    number: u32,
    text: String,
    issuer: String,
    subject: String,
    sent_at: DateTime<Utc>,
    read_at: Option<DateTime<Utc>>,
}

impl From<SteeringRow> for (Mailbox, SteeringMessage) {
    fn from(row: SteeringRow) -> Self {
        let message = SteeringMessage {
            number: row.number,
            text: row.text,
            sent_by: actor(row.issuer, row.subject),
            sent_at: row.sent_at,
            read_at: row.read_at,
        };
        (
            Mailbox {
                work: row.work_id,
                step: row.step,
            },
            message,
        )
    }
}

/// Lists the messages of these runs and tasks, oldest first, each with the mailbox that it was sent to.
pub async fn steering_of(tx: &mut Tx, work: &[Uuid]) -> Result<Vec<(Mailbox, SteeringMessage)>> {
    let select = query(sql!(
        "select work_id, step, number, text, issuer, subject, sent_at, read_at from fencepost.steering
         where work_id = any ($1) order by work_id, number"
    ));
    tx.all_as::<SteeringRow, _>(select.bind(work)).await
}

pub async fn list_steering(tx: &mut Tx, mailbox: &Mailbox) -> Result<Vec<SteeringMessage>> {
    Ok(mailbox.own(&steering_of(tx, &[mailbox.work]).await?))
}

pub async fn add_steering(
    tx: &mut LockedTx<'_>,
    mailbox: &Mailbox,
    text: &str,
    by: &Actor,
) -> Result<SteeringMessage> {
    let insert = query(sql!(
        "insert into fencepost.steering (tenant_id, work_id, number, step, text, issuer, subject, sent_at)
         select $1, $2, coalesce(max(number), 0) + 1, $3, $4, $5, $6, clock_timestamp() from fencepost.steering where work_id = $2
         returning work_id, step, number, text, issuer, subject, sent_at, read_at"
    ))
    .bind(tx.tenant().0)
    .bind(mailbox.work)
    .bind(&mailbox.step)
    .bind(text);
    let row = tx
        .one::<SteeringRow>(insert.bind(&*by.issuer).bind(&*by.subject))
        .await?;
    Ok(<(Mailbox, SteeringMessage)>::from(row).1)
}

pub async fn mark_steering_read(tx: &mut Tx, mailbox: &Mailbox, up_to: u32) -> Result<()> {
    let update = query(sql!(
        "update fencepost.steering set read_at = clock_timestamp()
         where work_id = $1 and number <= $3 and read_at is null and (step is null or step = $2)"
    ));
    tx.execute(
        update
            .bind(mailbox.work)
            .bind(&mailbox.step)
            .bind(bind::int(up_to)),
    )
    .await
}
