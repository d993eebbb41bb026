//! Events on their way to subscriptions, and the log of how that went.

use std::collections::BTreeMap;
use std::time::Duration;

use fencepost_wire::{
    Event, Json, Name, SubscriptionDelivery, SubscriptionDeliveryId, SubscriptionDeliveryState,
};
use sqlx::query;
use uuid::Uuid;

use crate::rows::{self, Columns, Parsed, each};
use crate::{Position, Result, Tx};

pub struct DueDispatch {
    pub id: SubscriptionDeliveryId,
    pub event: Event,
    /// Since it was made or last replayed.
    pub tries: u32,
    /// Also before a replay.
    pub was_tried: bool,
}

/// What came of a try.
pub struct Tried {
    pub state: SubscriptionDeliveryState,
    pub status: Option<u16>,
    pub detail: Option<String>,
    /// If it is still pending.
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

fn dispatch(row: &mut Columns<'_>) -> Result<SubscriptionDelivery> {
    let event: Event = row.next::<Parsed<_>>()?.0;
    Ok(SubscriptionDelivery {
        event_id: event.id,
        event_type: event.kind,
        task_id: event.task_id,
        id: row.next()?,
        state: row.next()?,
        tries: row.next()?,
        status: row.next()?,
        detail: row.next()?,
        created_at: row.next()?,
        tried_at: row.next()?,
        next_try_at: row.next()?,
    })
}

impl Tx {
    /// Also forgets as many, and some more, of those that ended over a week ago.
    pub async fn add_dispatches(
        &mut self,
        name: &Name,
        all: &[(SubscriptionDeliveryId, Event)],
    ) -> Result<()> {
        let events = each(all, |(_, event)| Json::of(event));
        let insert = self.of_subscription(
            "with forgotten as (
                delete from fencepost.dispatches where id = any (array(
                    select id from fencepost.dispatches
                    where state <> '' and tenant_id = $1 and subscription = $2 and created_at < now() - interval '7 days'
                        and next_try_at is null and tried_at < now() - interval '7 days'
                    order by created_at limit cardinality($3::uuid[]) + 100
                ))
             )
             insert into fencepost.dispatches (tenant_id, subscription, id, event) select $1, $2, * from unnest($3, $4::text[])",
            name,
        );
        self.calls
            .execute(insert.bind(each(all, |(id, _)| id.0)).bind(each(&events, Json::as_str)))
            .await
            .map(drop)
    }

    /// Counted up to `limit`.
    pub async fn pending_dispatches(&mut self, name: &Name, limit: u32) -> Result<u64> {
        let count = self.of_subscription(
            "select count(*) from (
                select from fencepost.dispatches where tenant_id = $1 and subscription = $2 and next_try_at is not null limit $3
             ) pending",
            name,
        );
        self.calls.one(count.bind(rows::int(limit)), |row| row.next()).await
    }

    pub async fn due_dispatches(&mut self, name: &Name, limit: u32) -> Result<Vec<DueDispatch>> {
        let select = self.of_subscription(
            "select id, event, tries - tries_before, tries > 0 from fencepost.dispatches
             where tenant_id = $1 and subscription = $2 and next_try_at <= (select clock_timestamp()) order by next_try_at limit $3",
            name,
        );
        let due = self.calls.all(select.bind(rows::int(limit)), |row| {
            Ok(DueDispatch {
                id: row.next()?,
                event: row.next::<Parsed<_>>()?.0,
                tries: row.next()?,
                was_tried: row.next()?,
            })
        });
        due.await
    }

    pub async fn record_try(&mut self, id: SubscriptionDeliveryId, tried: &Tried) -> Result<()> {
        let update = query(
            "update fencepost.dispatches set
                state = $2, status = $3, detail = $4, next_try_at = now() + make_interval(secs => $5), tried_at = now(), tries = tries + 1
             where id = $1",
        )
        .bind(id.0)
        .bind(tried.state.as_str())
        .bind(tried.status.map(i32::from))
        .bind(&tried.detail)
        .bind(tried.retry_in.map(|pause| pause.as_secs_f64()));
        self.calls.execute(update).await.map(drop)
    }

    /// Makes one pending again, or else all that have failed. Returns how many.
    pub async fn replay_dispatches(
        &mut self,
        name: &Name,
        id: Option<SubscriptionDeliveryId>,
    ) -> Result<u64> {
        let update = self.of_subscription(
            "with replayed as (
                update fencepost.dispatches set state = 'pending', next_try_at = now(), tries_before = tries
                where state <> '' and tenant_id = $1 and subscription = $2 and coalesce(id = $3, state = 'failed')
                returning 1
             )
             select count(*) from replayed",
            name,
        );
        self.calls.one(update.bind(id.map(|id| id.0)), |row| row.next()).await
    }

    pub async fn dispatch(
        &mut self,
        name: &Name,
        id: SubscriptionDeliveryId,
    ) -> Result<Option<SubscriptionDelivery>> {
        self.calls
            .optional(self.of_subscription(select_dispatches!("and id = $3"), name).bind(id.0), dispatch)
            .await
    }

    /// Newest first.
    pub async fn dispatches(
        &mut self,
        name: &Name,
        before: Position,
        limit: u32,
    ) -> Result<Vec<SubscriptionDelivery>> {
        let text = select_dispatches!(
            "and state <> '' and (created_at, id) < ($3, $4) order by created_at desc, id desc limit $5"
        );
        let select = self.of_subscription(text, name).bind(before.at).bind(before.id).bind(rows::int(limit));
        self.calls.all(select, dispatch).await
    }

    /// Those of the tasks and runs that have all of these labels.
    pub async fn labelled(&mut self, ids: &[Uuid], labels: &BTreeMap<String, String>) -> Result<Vec<Uuid>> {
        let labels = Json::of(labels);
        let select = query(
            "select id from (
                select id, labels::jsonb from (select * from fencepost.tasks where id = any ($1) offset 0) t
                union all
                select id, (record::json -> 'run' -> 'labels')::jsonb from (select * from fencepost.runs where id = any ($1) offset 0) r
             ) work where labels @> $2::jsonb",
        );
        self.calls.all(select.bind(ids).bind(labels.as_str()), |row| row.next()).await
    }
}
