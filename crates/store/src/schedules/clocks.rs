//! Stores when each schedule ticks next, and its past ticks.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use fencepost_domain::schedules::resource::Reading;
use fencepost_wire::{Json, Name, TenantId, Tick};
use sqlx::FromRow;

use crate::infra::bind;
use crate::infra::rows::Parsed;
use crate::infra::statement::query;
use crate::{Due, Result, Tx};

const TICKS_KEPT: i64 = 1_000;

#[derive(FromRow, Clone, Copy)]
pub struct ScheduleClock {
    /// An interval counts from here.
    pub anchor: DateTime<Utc>,
    pub next_at: Option<DateTime<Utc>>,
}

#[derive(FromRow)]
struct NamedClockRow {
    schedule: Name,
    #[sqlx(flatten)]
    clock: ScheduleClock,
}

#[derive(FromRow)]
struct TickRow {
    number: i64,
    tick: Parsed<Tick>,
}

/// Lists the due schedules of all tenants apart from `except`, longest due first.
pub async fn due_schedules(tx: &mut Tx, except: &[TenantId], limit: u32) -> Result<Vec<Due<Name>>> {
    let select = query(
        sql!("select tenant_id, schedule as item from fencepost.clocks c
         where next_at <= now() and tenant_id <> all ($2)
            and (select suspended_at is null and slug is not null from fencepost.tenants t where t.tenant_id = c.tenant_id)
         order by next_at limit $1"),
    );
    tx.all(select.bind(bind::int(limit)).bind(bind::tenants(except)))
        .await
}

pub async fn list_clocks(tx: &mut Tx) -> Result<HashMap<Name, ScheduleClock>> {
    let select = query(sql!(
        "select schedule, anchor, next_at from fencepost.clocks where tenant_id = $1"
    ))
    .bind(tx.tenant().0);
    let rows = tx.all::<NamedClockRow>(select).await?;
    Ok(rows
        .into_iter()
        .map(|row| (row.schedule, row.clock))
        .collect())
}

/// Locks a schedule's clock. Read the schedule only after this, or it may be out of date.
pub async fn lock_clock(tx: &mut Tx, schedule: &Name) -> Result<Option<ScheduleClock>> {
    let select = query(sql!(
        "select anchor, next_at from fencepost.clocks where tenant_id = $1 and schedule = $2 for no key update"
    )).bind(tx.tenant().0).bind(schedule.as_str());
    tx.optional(select).await
}

pub async fn set_clock(
    tx: &mut Tx,
    schedule: &Name,
    ScheduleClock { anchor, next_at }: ScheduleClock,
) -> Result<()> {
    let upsert = query(sql!(
        "insert into fencepost.clocks (tenant_id, schedule, anchor, next_at) values ($1, $2, $3, $4)
         on conflict (tenant_id, schedule) do update set anchor = $3, next_at = $4"
    ))
    .bind(tx.tenant().0)
    .bind(schedule.as_str())
    .bind(anchor)
    .bind(next_at);
    tx.execute(upsert).await
}

/// Deletes a schedule's clock and its ticks. The caller must hold the clock's lock.
pub async fn delete_clock(tx: &mut Tx, schedule: &Name) -> Result<()> {
    let delete = query(sql!(
        "with history as (delete from fencepost.ticks where tenant_id = $1 and schedule = $2)
         delete from fencepost.clocks where tenant_id = $1 and schedule = $2"
    ))
    .bind(tx.tenant().0)
    .bind(schedule.as_str());
    tx.execute(delete).await
}

pub async fn add_tick(tx: &mut Tx, schedule: &Name, tick: &Tick) -> Result<()> {
    let tick = Json::of(tick);
    let insert = query(
        sql!("with counted as (
            update fencepost.clocks set ticks = ticks + 1 where tenant_id = $1 and schedule = $2 returning ticks
         ), forgotten as (
            delete from fencepost.ticks where tenant_id = $1 and schedule = $2 and number = (select ticks - $4 from counted)
         )
         insert into fencepost.ticks (tenant_id, schedule, number, tick) select $1, $2, ticks, $3 from counted"),
    ).bind(tx.tenant().0).bind(schedule.as_str()).bind(tick.as_str()).bind(TICKS_KEPT);
    tx.execute(insert).await
}

/// Lists a schedule's ticks with their numbers, newest first.
pub async fn list_ticks(
    tx: &mut Tx,
    schedule: &Name,
    before: i64,
    limit: u32,
) -> Result<Vec<(i64, Tick)>> {
    let select = query(sql!(
        "select number, tick from fencepost.ticks where tenant_id = $1 and schedule = $2 and number < $3
         order by number desc limit $4"
    ))
    .bind(tx.tenant().0)
    .bind(schedule.as_str())
    .bind(before)
    .bind(bind::int(limit));
    let rows = tx.all::<TickRow>(select).await?;
    Ok(rows
        .into_iter()
        .map(|row| (row.number, row.tick.0))
        .collect())
}

/// Returns the last reading of a schedule's resource. The caller must hold the clock's lock.
pub async fn last_reading(tx: &mut Tx, schedule: &Name) -> Result<Option<Reading>> {
    let select = query(sql!("select resource from fencepost.clocks where tenant_id = $1 and schedule = $2 and resource is not null")).bind(tx.tenant().0).bind(schedule.as_str());
    tx.optional_record(select).await
}

pub async fn save_reading(tx: &mut Tx, schedule: &Name, reading: &Reading) -> Result<()> {
    let reading = Json::of(reading);
    let update = query(sql!(
        "update fencepost.clocks set resource = $3 where tenant_id = $1 and schedule = $2"
    ))
    .bind(tx.tenant().0)
    .bind(schedule.as_str())
    .bind(reading.as_str());
    tx.execute(update).await
}
