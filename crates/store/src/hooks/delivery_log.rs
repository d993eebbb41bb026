//! Reading what arrived at hooks, and counting what they refused.

use chrono::{DateTime, Utc};
use fencepost_wire::{
    Delivery, DeliveryId, DeliveryOutcome, HookFailure, HookRefusal, HookRefusals, Json, Miss,
    Name, RunId, TaskId,
};
use sqlx::FromRow;

use crate::infra::bind::{self, each};
use crate::infra::rows::{Nullable, Parsed, or_default};
use crate::infra::statement::query;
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

#[derive(FromRow)]
struct DeliveryRow {
    id: DeliveryId,
    hook: Name,
    path: String,
    event: Option<String>,
    outcome: DeliveryOutcome,
    #[sqlx(try_from = "Nullable<i32>")]
    route: Option<u32>,
    agent: Option<Name>,
    task_id: Option<TaskId>,
    run_id: Option<RunId>,
    detail: Option<String>,
    received_at: DateTime<Utc>,
    #[sqlx(try_from = "i32")]
    body_bytes: u32,
    misses: Option<Parsed<Vec<Miss>>>,
    replay_of: Option<DeliveryId>,
}

impl From<DeliveryRow> for Delivery {
    fn from(row: DeliveryRow) -> Self {
        Self {
            id: row.id,
            hook: row.hook,
            path: row.path,
            event: row.event,
            outcome: row.outcome,
            route: row.route,
            agent: row.agent,
            task_id: row.task_id,
            run_id: row.run_id,
            detail: row.detail,
            received_at: row.received_at,
            body_bytes: row.body_bytes,
            misses: or_default(row.misses),
            replay_of: row.replay_of,
            headers: None,
            query: None,
            body: None,
            body_base64: None,
        }
    }
}

/// `agent_scope` is the agent that the caller is confined to, if any.
pub async fn find_delivery(
    tx: &mut Tx,
    id: DeliveryId,
    agent_scope: Option<&Name>,
) -> Result<Option<Delivery>> {
    let select = query(sql!(select_deliveries!("and id = $3")))
        .bind(tx.tenant().0)
        .bind(bind::name(agent_scope))
        .bind(id.0);
    Ok(tx.optional::<DeliveryRow>(select).await?.map(Into::into))
}

/// Lists a hook's deliveries, newest first.
pub async fn list_deliveries(
    tx: &mut Tx,
    hook: &Name,
    agent_scope: Option<&Name>,
    outcome: Option<DeliveryOutcome>,
    before: Position,
    limit: u32,
) -> Result<Vec<Delivery>> {
    // The newest deliveries of each outcome are merged, so that one index serves every list.
    // `hook <> ''` is always true, and selects that partial index, `deliveries_listing`.
    let text = sql!(
        "select newest.* from unnest($7::text[]) wanted(outcome) cross join lateral (",
        select_deliveries!(
            "and hook <> '' and hook = $3 and d.outcome = wanted.outcome and (received_at, id) < ($4, $5)"
        ),
        " order by received_at desc, id desc limit $6) newest order by received_at desc, id desc limit $6"
    );
    let outcomes = if outcome.is_some() {
        outcome.as_slice()
    } else {
        DeliveryOutcome::ALL
    };
    let select = query(text)
        .bind(tx.tenant().0)
        .bind(bind::name(agent_scope))
        .bind(hook.as_str())
        .bind(before.at)
        .bind(before.id)
        .bind(bind::int(limit))
        .bind(bind::each(outcomes, |outcome| outcome.as_str()));
    tx.all_as::<DeliveryRow, _>(select).await
}

#[derive(FromRow)]
struct KeptRequestRow {
    headers: Parsed<Vec<(String, String)>>,
    query: String,
    kept: Vec<u8>,
}

pub async fn kept_request(tx: &mut Tx, id: DeliveryId) -> Result<Option<KeptRequest>> {
    let select = query(
        sql!("select headers, query, kept from fencepost.deliveries d, lateral (
            select coalesce(body, (select convert_to(input, 'UTF8') from fencepost.task_inputs where task_id = d.task_id))
         ) whole(kept)
         where id = $1 and kept is not null"),
    );
    let row = tx.optional::<KeptRequestRow>(select.bind(id.0)).await?;
    Ok(row.map(|row| KeptRequest {
        headers: row.headers.0,
        query: row.query,
        body: row.kept,
    }))
}

/// Adds to a hook's refusals. `recent` must be ordered newest first.
pub async fn add_hook_refusals(
    tx: &mut Tx,
    hook: &Name,
    HookRefusals { count, recent }: &HookRefusals,
) -> Result<()> {
    let recent = each(recent, Json::of);
    let upsert = query(sql!(
        "insert into fencepost.hook_refusals as r (tenant_id, hook, count, recent) values ($1, $2, $3, $4)
         on conflict (tenant_id, hook) do update set count = r.count + $3, recent = ($4 || r.recent)[:$5]"
    ))
    .bind(tx.tenant().0)
    .bind(hook.as_str())
    .bind(bind::bigint(*count));
    tx.execute(
        upsert
            .bind(each(&recent, Json::as_str))
            .bind(RECENT_REFUSALS as i32),
    )
    .await
}

#[derive(FromRow)]
struct RefusalsRow {
    #[sqlx(try_from = "i64")]
    count: u64,
    recent: Parsed<Vec<HookRefusal>>,
}

pub async fn hook_refusals(tx: &mut Tx, hook: &Name) -> Result<HookRefusals> {
    let select = query(sql!(
        "select count, '[' || array_to_string(recent, ',') || ']' as recent from fencepost.hook_refusals where tenant_id = $1 and hook = $2"
    )).bind(tx.tenant().0).bind(hook.as_str());
    let row = tx.optional::<RefusalsRow>(select).await?;
    Ok(row
        .map(|row| HookRefusals {
            count: row.count,
            recent: row.recent.0,
        })
        .unwrap_or_default())
}

/// A hook's latest error and latest refusal, however old.
pub struct LatestFailures {
    pub hook: Name,
    pub failures: Vec<HookFailure>,
}

#[derive(FromRow)]
struct LatestFailuresRow {
    hook: Name,
    error_at: Option<DateTime<Utc>>,
    error_detail: Option<String>,
    refusal: Option<Parsed<HookRefusal>>,
}

impl From<LatestFailuresRow> for LatestFailures {
    fn from(row: LatestFailuresRow) -> Self {
        let error = row.error_at.map(|at| (at, row.error_detail));
        let refusal = row.refusal.map(|Parsed(one)| (one.at, Some(one.detail)));
        let failures = error
            .into_iter()
            .chain(refusal)
            .map(|(at, detail)| HookFailure {
                hook: row.hook.clone(),
                at,
                detail,
            });
        Self {
            failures: failures.collect(),
            hook: row.hook,
        }
    }
}

/// Lists the hooks that have had an error or have refused a request, by name.
pub async fn latest_failures(
    tx: &mut Tx,
    after: Option<&Name>,
    limit: u32,
) -> Result<Vec<LatestFailures>> {
    let select = query(sql!(
        "select h.name as hook, e.received_at as error_at, e.detail as error_detail, r.recent[1] as refusal
         from (
            select h.name from ",
        routine!("failed_hooks($1, $2) failed(hook)"),
        ", lateral (
                select name from fencepost.definitions where tenant_id = $1 and kind = 'hook' and name = failed.hook offset 0
            ) h
            limit $3
         ) h
         left join lateral (
            select received_at, detail from fencepost.deliveries d where d.tenant_id = $1 and d.hook = h.name and d.outcome = 'error'
            order by received_at desc, id desc limit 1
         ) e on true
         left join lateral (select recent from fencepost.hook_refusals r where r.tenant_id = $1 and r.hook = h.name offset 0) r on true
         order by h.name"
    ))
    .bind(tx.tenant().0)
    .bind(bind::name(after).unwrap_or(""))
    .bind(bind::int(limit));
    tx.all_as::<LatestFailuresRow, _>(select).await
}

pub async fn forget_hook_refusals(tx: &mut Tx, hook: &Name) -> Result<()> {
    let delete = query(sql!(
        "delete from fencepost.hook_refusals where tenant_id = $1 and hook = $2"
    ))
    .bind(tx.tenant().0)
    .bind(hook.as_str());
    tx.execute(delete).await
}
