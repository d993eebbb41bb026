//! Where subscriptions stand, who serves them, and what they last posted.

use std::collections::HashMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use fencepost_wire::{Json, Name, TenantId};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::query;
use uuid::Uuid;

use crate::rows::{self, Columns, Parsed, Statement};
use crate::{Calls, Result, Tx};

#[derive(Clone, Default)]
pub struct Outbox {
    /// The events up to here have their dispatches.
    pub position: i64,
    pub work_only: bool,
    pub paused_until: Option<DateTime<Utc>>,
    pub failing_since: Option<DateTime<Utc>>,
    pub disabled_reason: Option<String>,
}

fn outbox(row: &mut Columns<'_>) -> Result<Outbox> {
    Ok(Outbox {
        position: row.next()?,
        work_only: row.next()?,
        paused_until: row.next()?,
        failing_since: row.next()?,
        disabled_reason: row.next()?,
    })
}

impl Calls {
    pub async fn claim_outboxes(
        &mut self,
        holder: Uuid,
        lease: Duration,
        limit: u32,
    ) -> Result<Vec<(TenantId, Name)>> {
        let call = query(concat!("select tenant, name from ", routine!("claim_outboxes($1, $2, $3)")));
        let call = call.bind(holder).bind(lease.as_secs() as i32).bind(rows::int(limit));
        self.all(call, |row| Ok((row.next()?, row.next()?))).await
    }
}

impl Tx {
    /// A statement whose first two parameters are the tenant and a subscription.
    pub(crate) fn of_subscription<'q>(&self, text: &'static str, name: &'q Name) -> Statement<'q> {
        query(text).bind(self.tenant.0).bind(name.as_str())
    }

    pub async fn outboxes(&mut self) -> Result<HashMap<Name, Outbox>> {
        let select = query(
            "select subscription, position, work_only, case when paused_until > now() then paused_until end, failing_since, disabled_reason from fencepost.outboxes where tenant_id = $1",
        );
        Ok(self
            .calls
            .all(select.bind(self.tenant.0), |row| Ok((row.next()?, outbox(row)?)))
            .await?
            .into_iter()
            .collect())
    }

    /// A new one starts at the log's end. One that exists is switched on, and tries what is pending at once.
    pub async fn open_outbox(&mut self, name: &Name, work_only: bool) -> Result<()> {
        let upsert = self.of_subscription(
            "insert into fencepost.outboxes as o (tenant_id, subscription, position, work_only)
             values ($1, $2, coalesce((select position from fencepost.event_heads where tenant_id = $1), 0), $3)
             on conflict (tenant_id, subscription) do update set work_only = $3, paused_until = null, disabled_reason = null, failing_since = null",
            name,
        );
        self.calls.execute(upsert.bind(work_only)).await?;
        let hurry = "update fencepost.dispatches set next_try_at = now() where tenant_id = $1 and subscription = $2 and next_try_at > now()";
        self.calls.execute(self.of_subscription(hurry, name)).await.map(drop)
    }

    pub async fn delete_outbox(&mut self, name: &Name) -> Result<()> {
        // Its lock first, so that the next statement sees all that its holder wrote.
        for delete in [
            "delete from fencepost.outboxes where tenant_id = $1 and subscription = $2",
            "delete from fencepost.dispatches where state <> '' and tenant_id = $1 and subscription = $2",
            "delete from fencepost.postings where tenant_id = $1 and subscription = $2",
        ] {
            self.calls.execute(self.of_subscription(delete, name)).await?;
        }
        Ok(())
    }

    /// Locks the outbox and renews its lease. `None` if that is no longer this holder's.
    pub async fn hold_outbox(
        &mut self,
        name: &Name,
        holder: Uuid,
        lease: Duration,
    ) -> Result<Option<Outbox>> {
        let update = self.of_subscription(
            "update fencepost.outboxes set quiet_until = clock_timestamp() + make_interval(secs => $4)
             where tenant_id = $1 and subscription = $2 and holder = $3
             returning position, work_only, case when paused_until > now() then paused_until end, failing_since, disabled_reason",
            name,
        );
        self.calls.optional(update.bind(holder).bind(lease.as_secs_f64()), outbox).await
    }

    pub async fn update_outbox(&mut self, name: &Name, outbox: &Outbox) -> Result<()> {
        let update = self.of_subscription(
            "update fencepost.outboxes set position = $3, failing_since = $4, disabled_reason = $5, paused_until = $6 where tenant_id = $1 and subscription = $2",
            name,
        );
        self.calls
            .execute(
                update
                    .bind(outbox.position)
                    .bind(outbox.failing_since)
                    .bind(&outbox.disabled_reason)
                    .bind(outbox.paused_until),
            )
            .await
            .map(drop)
    }

    pub async fn posting<T: DeserializeOwned>(&mut self, name: &Name, place: &str) -> Result<Option<T>> {
        let select = self.of_subscription("select posting from fencepost.postings where tenant_id = $1 and subscription = $2 and place = $3", name);
        self.calls.optional(select.bind(place), |row| Ok(row.next::<Parsed<_>>()?.0)).await
    }

    pub async fn set_posting(&mut self, name: &Name, place: &str, posting: &impl Serialize) -> Result<()> {
        let posting = Json::of(posting);
        let upsert = self.of_subscription(
            "with forgotten as (
                delete from fencepost.postings where ctid = any (array(
                    select ctid from fencepost.postings
                    where posting <> '' and tenant_id = $1 and subscription = $2 and place <> $3
                        and updated_at < now() - interval '180 days'
                    limit 10
                ))
             )
             insert into fencepost.postings (tenant_id, subscription, place, posting, updated_at) values ($1, $2, $3, $4, now())
             on conflict (tenant_id, subscription, place) do update set posting = $4, updated_at = now()",
            name,
        );
        self.calls.execute(upsert.bind(place).bind(posting.as_str())).await.map(drop)
    }
}
