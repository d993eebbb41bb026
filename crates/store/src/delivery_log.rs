//! Reading what arrived at hooks, and counting what they refused.

use fencepost_wire::{Delivery, DeliveryId, DeliveryOutcome, HookRefusal, HookRefusals, Json, Name};
use sqlx::query;

use crate::rows::{self, Columns, Parsed, each};
use crate::{Position, Result, Tx};

pub const RECENT_REFUSALS: usize = 10;

/// What is kept of a delivery's request.
pub struct KeptRequest {
    pub headers: Vec<(String, String)>,
    pub query: String,
    pub body: Vec<u8>,
}

macro_rules! select_deliveries {
    ($rest:literal) => {
        concat!(
            "select ",
            columns!("d": id hook path event outcome route agent task_id run_id detail received_at),
            ", d.body_bytes, d.misses, d.replay_of from fencepost.deliveries d where tenant_id = $1 and ($2::text is null or agent = $2) ",
            $rest
        )
    };
}

fn delivery(row: &mut Columns<'_>) -> Result<Delivery> {
    Ok(Delivery {
        id: row.next()?,
        hook: row.next()?,
        path: row.next()?,
        event: row.next()?,
        outcome: row.next()?,
        route: row.next()?,
        agent: row.next()?,
        task_id: row.next()?,
        run_id: row.next()?,
        detail: row.next()?,
        received_at: row.next()?,
        body_bytes: row.next()?,
        misses: row.parsed()?.unwrap_or_default(),
        replay_of: row.next()?,
        headers: None,
        query: None,
        body: None,
        body_base64: None,
    })
}

impl Tx {
    /// `reach` is the agent that the caller is confined to, if any.
    pub async fn delivery(&mut self, id: DeliveryId, reach: Option<&Name>) -> Result<Option<Delivery>> {
        let select = query(select_deliveries!("and id = $3"));
        self.calls.optional(select.bind(self.tenant.0).bind(rows::name(reach)).bind(id.0), delivery).await
    }

    /// Newest first.
    pub async fn list_deliveries(
        &mut self,
        hook: &Name,
        reach: Option<&Name>,
        outcome: Option<DeliveryOutcome>,
        before: Position,
        limit: u32,
    ) -> Result<Vec<Delivery>> {
        macro_rules! select {
            ($condition:literal) => {
                concat!(
                    select_deliveries!($condition),
                    " and hook = $3 and (received_at, id) < ($4, $5) and ($7::text is null or outcome = $7)
                     order by received_at desc, id desc limit $6"
                )
            };
        }
        // Errors are rare and often asked for, so they have an index of their own.
        let text = if outcome == Some(DeliveryOutcome::Error) {
            select!("and outcome = 'error'")
        } else {
            select!("and hook <> ''")
        };
        let select = query(text)
            .bind(self.tenant.0)
            .bind(rows::name(reach))
            .bind(hook.as_str())
            .bind(before.at)
            .bind(before.id)
            .bind(rows::int(limit))
            .bind(outcome.map(DeliveryOutcome::as_str));
        self.calls.all(select, delivery).await
    }

    pub async fn kept_request(&mut self, id: DeliveryId) -> Result<Option<KeptRequest>> {
        let select = query(
            "select headers, query, kept from fencepost.deliveries d, lateral (
                select coalesce(body, (select convert_to(input, 'UTF8') from fencepost.task_inputs where task_id = d.task_id))
             ) whole(kept)
             where id = $1 and kept is not null",
        );
        let read = |row: &mut Columns<'_>| {
            Ok(KeptRequest { headers: row.next::<Parsed<_>>()?.0, query: row.next()?, body: row.next()? })
        };
        self.calls.optional(select.bind(id.0), read).await
    }

    /// `recent` is newest first.
    pub async fn add_hook_refusals(
        &mut self,
        hook: &Name,
        HookRefusals { count, recent }: &HookRefusals,
    ) -> Result<()> {
        let recent = each(recent, Json::of);
        let upsert = query(
            "insert into fencepost.hook_refusals as r (tenant_id, hook, count, recent) values ($1, $2, $3, $4)
             on conflict (tenant_id, hook) do update set count = r.count + $3, recent = ($4 || r.recent)[:$5]",
        );
        let upsert = upsert.bind(self.tenant.0).bind(hook.as_str()).bind(rows::bigint(*count));
        self.calls
            .execute(upsert.bind(each(&recent, Json::as_str)).bind(RECENT_REFUSALS as i32))
            .await
            .map(drop)
    }

    pub async fn hook_refusals(&mut self, hook: &Name) -> Result<HookRefusals> {
        let select = query(
            "select count, '[' || array_to_string(recent, ',') || ']' from fencepost.hook_refusals where tenant_id = $1 and hook = $2",
        );
        let read = |row: &mut Columns<'_>| {
            Ok(HookRefusals { count: row.next()?, recent: row.next::<Parsed<Vec<HookRefusal>>>()?.0 })
        };
        Ok(self
            .calls
            .optional(select.bind(self.tenant.0).bind(hook.as_str()), read)
            .await?
            .unwrap_or_default())
    }

    pub async fn forget_hook_refusals(&mut self, hook: &Name) -> Result<()> {
        let delete = query("delete from fencepost.hook_refusals where tenant_id = $1 and hook = $2");
        self.calls.execute(delete.bind(self.tenant.0).bind(hook.as_str())).await.map(drop)
    }
}
