//! Sums of the event log, for usage and statistics.

use std::ops::RangeInclusive;

use chrono::{DateTime, NaiveDate, Utc};
use fencepost_domain::stats::{Period, Tally};
use fencepost_wire::{Backlog, Name, TenantId, UsageGroup, UsageSums};
use sqlx::query;

use crate::rows::{self, Columns};
use crate::{Result, Tx};

/// Counting is what a long queue makes slow.
const BACKLOG_COUNTED: i32 = 10_000;

/// Whose usage is summed.
#[derive(Clone, Copy, PartialEq)]
pub enum LabelScope<'a> {
    /// Every task's, once.
    None,
    /// A task's once for each of its labels.
    Each,
    Named(&'a str),
    Exactly(&'a str, &'a str),
}

#[derive(Clone)]
pub struct UsageSelection<'a> {
    pub days: RangeInclusive<NaiveDate>,
    pub agent: Option<&'a Name>,
    pub labels: LabelScope<'a>,
    pub by_day: bool,
    pub by_agent: bool,
    pub by_label: bool,
}

/// A group's day, agent and label, with empty text for what it lacks.
pub type UsageKey = [String; 3];

macro_rules! select_usage {
    ($label_name:literal) => {
        concat!(
            "select day, agent, label, least(i, 9e18)::bigint, least(o, 9e18)::bigint, least(c, 9e18)::bigint, a::bigint,
                round(ms / 1000)::bigint
             from (
                select case when $7 then day end as day, case when $8 then agent end as agent,
                    case when $9 then label_name || ':' || label_value end as label, sum(input_tokens) as i,
                    sum(output_tokens) as o, sum(cost_micros) as c, sum(attempts) as a, sum(running_ms) as ms
                from fencepost.usage_days
                where tenant_id = $1 and day between $2 and $3 and ($4::text is null or agent = $4) and label_name ",
            $label_name,
            " $5 and ($6::text is null or label_value = $6)
                group by 1, 2, 3
             ) sums, lateral (
                select array[coalesce(to_char(day, 'YYYY-MM-DD'), ''), coalesce(agent, ''), coalesce(label, '')] collate \"C\"
             ) place(key)
             where key > $10 order by key limit $11"
        )
    };
}

fn usage_group(row: &mut Columns<'_>) -> Result<UsageGroup> {
    Ok(UsageGroup {
        day: row.next()?,
        agent: row.next()?,
        label: row.next()?,
        sums: UsageSums {
            input_tokens: row.next()?,
            output_tokens: row.next()?,
            cost_micros: row.next()?,
            attempts: row.next()?,
            running_seconds: row.next()?,
        },
    })
}

impl Tx {
    /// The database's time.
    pub async fn now(&mut self) -> Result<DateTime<Utc>> {
        self.calls.one(query("select clock_timestamp()"), |row| row.next()).await
    }

    /// The tenants who have events that are not yet in the sums.
    pub async fn tenants_to_roll_up(&mut self) -> Result<Vec<TenantId>> {
        let select = query(
            "select tenant_id from fencepost.event_heads e
             where position > coalesce((select r.position from fencepost.rollup_heads r where r.tenant_id = e.tenant_id), 0)
             order by tenant_id",
        );
        self.calls.all(select, |row| row.next()).await
    }

    /// The position up to which events are in the sums.
    pub async fn rolled_up_position(&mut self) -> Result<i64> {
        let select = query("select position from fencepost.rollup_heads where tenant_id = $1");
        Ok(self.calls.optional(select.bind(self.tenant.0), |row| row.next()).await?.unwrap_or(0))
    }

    /// Adds up to `limit` events to the sums. Returns whether more are left.
    pub async fn roll_up(&mut self, limit: u32) -> Result<bool> {
        let call = query(concat!("select ", routine!("roll_up($1, $2)")));
        self.calls.one(call.bind(self.tenant.0).bind(rows::int(limit)), |row| row.next()).await
    }

    /// In the order of their keys.
    pub async fn usage(
        &mut self,
        selection: &UsageSelection<'_>,
        after: Option<&UsageKey>,
        limit: u32,
    ) -> Result<Vec<UsageGroup>> {
        let (text, name, value) = match selection.labels {
            LabelScope::None => (select_usage!("="), "", None),
            LabelScope::Each => (select_usage!(">"), "", None),
            LabelScope::Named(name) => (select_usage!("="), name, None),
            LabelScope::Exactly(name, value) => (select_usage!("="), name, Some(value)),
        };
        let select = query(text)
            .bind(self.tenant.0)
            .bind(selection.days.start())
            .bind(selection.days.end())
            .bind(rows::name(selection.agent))
            .bind(name)
            .bind(value)
            .bind(selection.by_day)
            .bind(selection.by_agent)
            .bind(selection.by_label)
            .bind(after.map_or(&[][..], |key| key))
            .bind(rows::int(limit));
        self.calls.all(select, usage_group).await
    }

    pub async fn tallies(&mut self, period: Period, agent: Option<&Name>) -> Result<Vec<Tally>> {
        let select = query(
            "select at, type, bucket, count, sum_ms, max_ms from fencepost.stats
             where tenant_id = $1 and step_seconds = $2 and agent = $3 and at >= $4",
        )
        .bind(self.tenant.0)
        .bind(rows::int(period.step_seconds))
        .bind(rows::name(agent).unwrap_or("*"))
        .bind(period.from);
        let tallies = self.calls.all(select, |row| {
            Ok(Tally {
                at: row.next()?,
                event_type: row.next()?,
                bucket: row.next()?,
                count: row.next()?,
                sum_ms: row.next()?,
                max_ms: row.next()?,
            })
        });
        tallies.await
    }

    pub async fn backlog(&mut self, agent: Option<&Name>) -> Result<Backlog> {
        macro_rules! select {
            ($and_agent:literal) => {
                concat!(
                    "select (count(*) filter (where state = 'waiting'))::integer, (count(*) filter (where state = 'ready'))::integer,
                        (count(*) filter (where state = 'active'))::integer, (count(*) filter (where state = 'uncertain'))::integer,
                        min(created_at) filter (where state = 'ready')
                     from unnest(array['waiting', 'ready', 'active', 'uncertain']) wanted(state) cross join lateral (
                        select t.created_at from fencepost.tasks t
                        where t.version > 0 and t.tenant_id = $1 and t.state = wanted.state ",
                    $and_agent,
                    " order by t.created_at, t.id limit $3) oldest"
                )
            };
        }
        let text =
            if agent.is_some() { select!("and t.agent = $2") } else { select!("and $2::text is null") };
        let select = query(text).bind(self.tenant.0).bind(rows::name(agent)).bind(BACKLOG_COUNTED);
        let backlog = self.calls.one(select, |row| {
            Ok(Backlog {
                waiting: row.next()?,
                ready: row.next()?,
                active: row.next()?,
                uncertain: row.next()?,
                oldest_ready_at: row.next()?,
            })
        });
        backlog.await
    }
}
