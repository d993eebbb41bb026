//! Events on their way to subscriptions, and the log of how that went.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use fencepost_wire::{
    Event, Json, Name, SubscriptionDelivery, SubscriptionDeliveryId, SubscriptionDeliveryState,
};
use sqlx::FromRow;
use uuid::Uuid;

use super::outboxes::of_subscription;
use crate::infra::bind::{self, each};
use crate::infra::rows::{Nullable, Parsed};
use crate::infra::statement::query;
use crate::{Position, Result, Tx};

pub struct DueDispatch {
    pub id: SubscriptionDeliveryId,
    pub event: Event,
    /// The tries since the dispatch was made or last replayed.
    pub tries: u32,
    /// Whether the dispatch was ever tried, even before a replay.
    pub was_tried: bool,
}

/// What came of a try.
pub struct TryResult {
    pub state: SubscriptionDeliveryState,
    pub status: Option<u16>,
    pub detail: Option<String>,
    /// When to try again, if the dispatch is still pending.
    pub retry_in: Option<Duration>,
}

macro_rules! select_dispatches {
    ($rest:literal) => {
        concat!(
            "select event, id, state, tries, status, detail, created_at, tried_at, next_try_at from fencepost.dispatches
             where tenant_id = $1 and subscription = $2 ",
            $rest
        )
    };
}

#[derive(FromRow)]
struct DispatchRow {
    event: Parsed<Event>,
    id: SubscriptionDeliveryId,
    state: SubscriptionDeliveryState,
    #[sqlx(try_from = "i32")]
    tries: u32,
    #[sqlx(try_from = "Nullable<i32>")]
    status: Option<u32>,
    detail: Option<String>,
    created_at: DateTime<Utc>,
    tried_at: Option<DateTime<Utc>>,
    next_try_at: Option<DateTime<Utc>>,
}

impl From<DispatchRow> for SubscriptionDelivery {
    fn from(row: DispatchRow) -> Self {
        let event = row.event.0;
        Self {
            event_id: event.id,
            event_type: event.kind,
            task_id: event.task_id,
            id: row.id,
            state: row.state,
            tries: row.tries,
            status: row.status,
            detail: row.detail,
            created_at: row.created_at,
            tried_at: row.tried_at,
            next_try_at: row.next_try_at,
        }
    }
}

/// Adds dispatches, and deletes as many old ones, plus 100, of those that ended over a week ago.
pub async fn add_dispatches(
    tx: &mut Tx,
    name: &Name,
    all: &[(SubscriptionDeliveryId, Event)],
) -> Result<()> {
    let events = each(all, |(_, event)| Json::of(event));
    // `state <> ''` is always true, and selects the partial index `dispatches_listing`.
    let insert = of_subscription(tx,
        sql!("with forgotten as (
            delete from fencepost.dispatches where id = any (array(
                select id from fencepost.dispatches
                where state <> '' and tenant_id = $1 and subscription = $2 and created_at < now() - interval '7 days'
                    and next_try_at is null and tried_at < now() - interval '7 days'
                order by created_at limit cardinality($3::uuid[]) + 100
            ))
         )
         insert into fencepost.dispatches (tenant_id, subscription, id, event) select $1, $2, * from unnest($3, $4::text[])"),
        name,
    );
    tx.execute(
        insert
            .bind(each(all, |(id, _)| id.0))
            .bind(each(&events, Json::as_str)),
    )
    .await
}

/// Counts the pending dispatches, up to `limit`. With `only_due`, those that wait for a retry are left out.
pub async fn pending_dispatches(
    tx: &mut Tx,
    name: &Name,
    only_due: bool,
    limit: u32,
) -> Result<u64> {
    let count = of_subscription(tx,
        sql!("select count(*) from (
            select from fencepost.dispatches
            where tenant_id = $1 and subscription = $2 and next_try_at <= (select case when $3 then clock_timestamp() else 'infinity' end)
            limit $4
         ) pending"),
        name,
    );
    tx.count(count.bind(only_due).bind(bind::int(limit))).await
}

#[derive(FromRow)]
struct DueDispatchRow {
    id: SubscriptionDeliveryId,
    event: Parsed<Event>,
    #[sqlx(try_from = "i32")]
    tries: u32,
    was_tried: bool,
}

impl From<DueDispatchRow> for DueDispatch {
    fn from(row: DueDispatchRow) -> Self {
        Self {
            id: row.id,
            event: row.event.0,
            tries: row.tries,
            was_tried: row.was_tried,
        }
    }
}

pub async fn due_dispatches(tx: &mut Tx, name: &Name, limit: u32) -> Result<Vec<DueDispatch>> {
    let select = of_subscription(tx,
        sql!("select id, event, tries - tries_before as tries, tries > 0 as was_tried from fencepost.dispatches
         where tenant_id = $1 and subscription = $2 and next_try_at <= (select clock_timestamp()) order by next_try_at limit $3"),
        name,
    );
    tx.all_as::<DueDispatchRow, _>(select.bind(bind::int(limit)))
        .await
}

pub async fn record_try(tx: &mut Tx, id: SubscriptionDeliveryId, tried: &TryResult) -> Result<()> {
    let update = query(
        sql!("update fencepost.dispatches set
            state = $2, status = $3, detail = $4, next_try_at = now() + make_interval(secs => $5), tried_at = now(), tries = tries + 1
         where id = $1"),
    )
    .bind(id.0)
    .bind(tried.state.as_str())
    .bind(tried.status.map(i32::from))
    .bind(&tried.detail)
    .bind(tried.retry_in.map(|pause| pause.as_secs_f64()));
    tx.execute(update).await
}

/// Makes the dispatch `id` pending again, or without an id all failed dispatches. Returns how many.
pub async fn replay_dispatches(
    tx: &mut Tx,
    name: &Name,
    id: Option<SubscriptionDeliveryId>,
) -> Result<u64> {
    // `state <> ''` is always true, and selects the partial index `dispatches_listing`.
    let update = of_subscription(
        tx,
        sql!(
            "with replayed as (
            update fencepost.dispatches set state = 'pending', next_try_at = now(), tries_before = tries
            where state <> '' and tenant_id = $1 and subscription = $2 and coalesce(id = $3, state in ('failed', 'pending'))
            returning 1
         )
         select count(*) from replayed"
        ),
        name,
    );
    tx.count(update.bind(id.map(|id| id.0))).await
}

pub async fn find_dispatch(
    tx: &mut Tx,
    name: &Name,
    id: SubscriptionDeliveryId,
) -> Result<Option<SubscriptionDelivery>> {
    let statement = of_subscription(tx, sql!(select_dispatches!("and id = $3")), name).bind(id.0);
    Ok(tx.optional::<DispatchRow>(statement).await?.map(Into::into))
}

/// Lists a subscription's dispatches, newest first.
pub async fn list_dispatches(
    tx: &mut Tx,
    name: &Name,
    before: Position,
    limit: u32,
) -> Result<Vec<SubscriptionDelivery>> {
    // `state <> ''` is always true, and selects the partial index `dispatches_listing`.
    let text = sql!(select_dispatches!(
        "and state <> '' and (created_at, id) < ($3, $4) order by created_at desc, id desc limit $5"
    ));
    let select = of_subscription(tx, text, name)
        .bind(before.at)
        .bind(before.id)
        .bind(bind::int(limit));
    tx.all_as::<DispatchRow, _>(select).await
}

/// Returns the tasks and runs among `ids` that have all of these labels.
pub async fn filter_by_labels(
    tx: &mut Tx,
    ids: &[Uuid],
    labels: &BTreeMap<String, String>,
) -> Result<Vec<Uuid>> {
    let labels = Json::of(labels);
    let select = query(
        sql!("select id from (
            select id, labels::jsonb from (select * from fencepost.tasks where id = any ($1) offset 0) t
            union all
            select id, (record::json -> 'run' -> 'labels')::jsonb from (select * from fencepost.runs where id = any ($1) offset 0) r
         ) work where labels @> $2::jsonb"),
    );
    tx.values(select.bind(ids).bind(labels.as_str())).await
}
