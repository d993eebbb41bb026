//! Stores each subscription's position in the log, who serves it, and what it last posted.

use std::collections::HashMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use fencepost_wire::{Json, Name};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::FromRow;
use uuid::Uuid;

use crate::infra::bind;
use crate::infra::statement::{Sql, Statement, query};
use crate::{Connection, Due, Result, Tx};

#[derive(FromRow, Clone, Default)]
pub struct Outbox {
    /// The events up to here have their dispatches.
    pub position: i64,
    pub work_only: bool,
    pub paused_until: Option<DateTime<Utc>>,
    pub failing_since: Option<DateTime<Utc>>,
    pub disabled_reason: Option<String>,
}

#[derive(FromRow)]
struct NamedOutboxRow {
    subscription: Name,
    #[sqlx(flatten)]
    outbox: Outbox,
}

pub async fn claim_outboxes(
    connection: &mut Connection,
    holder: Uuid,
    lease: Duration,
    limit: u32,
) -> Result<Vec<Due<Name>>> {
    let call = query(sql!(
        "select tenant as tenant_id, name as item from ",
        routine!("claim_outboxes($1, $2, $3)")
    ));
    let call = call
        .bind(holder)
        .bind(lease.as_secs() as i32)
        .bind(bind::int(limit));
    connection.all(call).await
}

/// Builds a statement whose first two parameters are the tenant and a subscription.
pub(crate) fn of_subscription<'q>(tx: &Tx, text: Sql, name: &'q Name) -> Statement<'q> {
    query(text).bind(tx.tenant().0).bind(name.as_str())
}

pub async fn list_outboxes(tx: &mut Tx) -> Result<HashMap<Name, Outbox>> {
    let select = query(sql!(
        "select subscription, position, work_only, case when paused_until > now() then paused_until end as paused_until, failing_since, disabled_reason from fencepost.outboxes where tenant_id = $1"
    )).bind(tx.tenant().0);
    let rows = tx.all::<NamedOutboxRow>(select).await?;
    Ok(rows
        .into_iter()
        .map(|row| (row.subscription, row.outbox))
        .collect())
}

/// Opens a subscription's outbox. A new outbox starts at the log's end. An existing outbox is
/// switched on, and tries its pending dispatches at once.
pub async fn open_outbox(tx: &mut Tx, name: &Name, work_only: bool) -> Result<()> {
    let upsert = of_subscription(tx,
        sql!("insert into fencepost.outboxes as o (tenant_id, subscription, position, work_only)
         values ($1, $2, coalesce((select position from fencepost.event_heads where tenant_id = $1), 0), $3)
         on conflict (tenant_id, subscription) do update set work_only = $3, paused_until = null, disabled_reason = null, failing_since = null"),
        name,
    );
    tx.execute(upsert.bind(work_only)).await?;
    let hurry = sql!(
        "update fencepost.dispatches set next_try_at = now() where tenant_id = $1 and subscription = $2 and next_try_at > now()"
    );
    let statement = of_subscription(tx, hurry, name);
    tx.execute(statement).await
}

/// Ends a pause that was made for the receiver's sake.
pub async fn resume_outbox(tx: &mut Tx, name: &Name) -> Result<()> {
    let update = sql!(
        "update fencepost.outboxes set paused_until = null where tenant_id = $1 and subscription = $2 and paused_until is not null"
    );
    let statement = of_subscription(tx, update, name);
    tx.execute(statement).await
}

pub async fn delete_outbox(tx: &mut Tx, name: &Name) -> Result<()> {
    // The outbox goes first, because deleting it waits for its lock. The next statements then see
    // all that the holder wrote. `state <> ''` is always true, and selects the partial index
    // `dispatches_listing`.
    for delete in [
        sql!("delete from fencepost.outboxes where tenant_id = $1 and subscription = $2"),
        sql!(
            "delete from fencepost.dispatches where state <> '' and tenant_id = $1 and subscription = $2"
        ),
        sql!("delete from fencepost.postings where tenant_id = $1 and subscription = $2"),
    ] {
        let statement = of_subscription(tx, delete, name);
        tx.execute(statement).await?;
    }
    Ok(())
}

/// Locks the outbox and renews its lease. Returns `None` if the lease is no longer this holder's.
pub async fn hold_outbox(
    tx: &mut Tx,
    name: &Name,
    holder: Uuid,
    lease: Duration,
) -> Result<Option<Outbox>> {
    let update = of_subscription(tx,
        sql!("update fencepost.outboxes set quiet_until = clock_timestamp() + make_interval(secs => $4)
         where tenant_id = $1 and subscription = $2 and holder = $3
         returning position, work_only, case when paused_until > now() then paused_until end as paused_until, failing_since, disabled_reason"),
        name,
    );
    tx.optional(update.bind(holder).bind(lease.as_secs_f64()))
        .await
}

pub async fn update_outbox(tx: &mut Tx, name: &Name, outbox: &Outbox) -> Result<()> {
    let update = of_subscription(
        tx,
        sql!(
            "update fencepost.outboxes set position = $3, failing_since = $4, disabled_reason = $5, paused_until = $6 where tenant_id = $1 and subscription = $2"
        ),
        name,
    );
    tx.execute(
        update
            .bind(outbox.position)
            .bind(outbox.failing_since)
            .bind(&outbox.disabled_reason)
            .bind(outbox.paused_until),
    )
    .await
}

pub async fn find_report<T: DeserializeOwned>(
    tx: &mut Tx,
    name: &Name,
    place: &str,
) -> Result<Option<T>> {
    let select = of_subscription(
        tx,
        sql!(
            "select posting from fencepost.postings where tenant_id = $1 and subscription = $2 and place = $3"
        ),
        name,
    );
    tx.optional_record(select.bind(place)).await
}

pub async fn save_report(
    tx: &mut Tx,
    name: &Name,
    place: &str,
    posting: &impl Serialize,
) -> Result<()> {
    let posting = Json::of(posting);
    // `posting <> ''` is always true, and selects the partial index `postings_by_age`.
    let upsert = of_subscription(tx,
        sql!("with forgotten as (
            delete from fencepost.postings where ctid = any (array(
                select ctid from fencepost.postings
                where posting <> '' and tenant_id = $1 and subscription = $2 and place <> $3
                    and updated_at < now() - interval '180 days'
                limit 10
            ))
         )
         insert into fencepost.postings (tenant_id, subscription, place, posting, updated_at) values ($1, $2, $3, $4, now())
         on conflict (tenant_id, subscription, place) do update set posting = $4, updated_at = now()"),
        name,
    );
    tx.execute(upsert.bind(place).bind(posting.as_str())).await
}
