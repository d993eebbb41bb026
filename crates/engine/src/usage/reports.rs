//! Usage and statistics. Both are read from sums that a pass keeps of the event log, so no task
//! pays for them.

use std::sync::Arc;
use std::time::Duration;

use chrono::Days;
use fencepost_domain::infra::check;
use fencepost_domain::tasks::task;
use fencepost_domain::usage::stats::{self, Period};
use fencepost_store as store;
use fencepost_store::usage::{LabelScope, UsageSelection};
use fencepost_wire::{Result, Stats, StatsQuery, TenantId, UsageGroup, UsageQuery, UsageReport};

use crate::access::caller::Caller;
use crate::access::permission::{Can, ReadTasks};
use crate::events::log::Events;
use crate::infra::background::{BackgroundTask, Pass};
use crate::infra::database::{Database, UnitOfWork};
use crate::infra::paging::{Paging, TextsKey, bad_query, in_query, label_filter};
use crate::infra::{Infra, tenant_turns};

const ROLL_UP_BATCH: u32 = 10_000;
/// A tenant gets this many rounds at a time, so that a long log keeps no other tenant waiting.
const ROLL_UP_ROUNDS: usize = 20;

/// Sums the event log, and answers from the sums.
pub struct Reports {
    db: Database,
    events: Arc<Events>,
}

impl Reports {
    pub(crate) fn new(infra: &Infra, events: &Arc<Events>) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            events: events.clone(),
        })
    }

    pub async fn usage(&self, caller: &Can<ReadTasks>, query: &UsageQuery) -> Result<UsageReport> {
        let paging = Paging::<TextsKey<3>>::new(query.limit, query.cursor.as_deref())?;
        let grouping = Grouping::of(&query.group_by)?;
        let agent = caller.agent_to_read(query.agent.as_ref())?;
        let only = match query.label.as_deref().map(label_filter).transpose()? {
            Some((name, _)) if matches!(grouping.labels, LabelScope::Named(other) if other != name) =>
            {
                return Err(bad_query(
                    "label",
                    "sums are kept for one label at a time, so it must be the one in `group_by`",
                ));
            }
            Some((name, value)) => LabelScope::Exactly(name, value),
            None => LabelScope::None,
        };

        let mut tx = self.begin_up_to_date(caller).await?;
        let to = query.to.unwrap_or(tx.now().await?.date_naive());
        let from = query.from.unwrap_or(to - Days::new(29));
        if !(0..366).contains(&(to - from).num_days()) {
            return Err(bad_query(
                "from",
                format_args!("must be from 0 to 365 days before `to`, which is {to}"),
            ));
        }
        let whole = UsageSelection {
            days: from..=to,
            agent,
            labels: only,
            by_day: false,
            by_agent: false,
            by_label: false,
        };
        let grouped = UsageSelection {
            labels: if only == LabelScope::None {
                grouping.labels
            } else {
                only
            },
            by_day: grouping.by_day,
            by_agent: grouping.by_agent,
            by_label: grouping.labels != LabelScope::None,
            ..whole.clone()
        };
        let total = store::usage::list_usage(&mut tx, &whole, None, 1)
            .await?
            .pop()
            .map(|group| group.sums)
            .unwrap_or_default();
        let groups = store::usage::list_usage(
            &mut tx,
            &grouped,
            paging.after.as_ref().map(|cursor| &cursor.0),
            paging.fetch(),
        )
        .await?;
        let page = paging.page(groups, cursor_of);
        Ok(UsageReport {
            from,
            to,
            total,
            items: page.items,
            next_cursor: page.next_cursor,
        })
    }

    pub async fn stats(&self, caller: &Can<ReadTasks>, query: &StatsQuery) -> Result<Stats> {
        let agent = caller.agent_to_read(query.agent.as_ref())?;
        let seconds = check::range(
            "period_seconds",
            query.period_seconds.unwrap_or(3_600),
            60..=366 * 86_400,
        )
        .map_err(in_query)?;
        let mut tx = self.begin_up_to_date(caller).await?;
        let period = Period::ending(tx.now().await?, seconds);
        Ok(stats::summarize(
            period,
            &store::usage::tallies(&mut tx, period, agent).await?,
            store::usage::backlog(&mut tx, agent).await?,
        ))
    }

    /// Brings the sums up to date before it begins, so that a reader sees its own writes.
    async fn begin_up_to_date(&self, caller: &Caller) -> Result<UnitOfWork> {
        self.events.publish().await?;
        self.roll_up(caller.tenant()).await?;
        Ok(self.db.begin(caller.tenant()).await?)
    }

    async fn roll_up(&self, tenant: TenantId) -> Result<bool> {
        for _ in 0..ROLL_UP_ROUNDS {
            let mut tx = self.db.begin(tenant).await?;
            let more = store::usage::roll_up(&mut tx, ROLL_UP_BATCH).await?;
            tx.commit().await?;
            if !more {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

struct Grouping<'a> {
    by_day: bool,
    by_agent: bool,
    labels: LabelScope<'a>,
}

impl<'a> Grouping<'a> {
    fn of(group_by: &'a [String]) -> Result<Self> {
        let mut grouping = Self {
            by_day: group_by.is_empty(),
            by_agent: group_by.is_empty(),
            labels: LabelScope::None,
        };
        for word in group_by
            .iter()
            .flat_map(|words| words.split(','))
            .map(str::trim)
        {
            match (word, word.strip_prefix("label:"), grouping.labels) {
                ("day", ..) => grouping.by_day = true,
                ("agent", ..) => grouping.by_agent = true,
                ("label", _, LabelScope::None) => grouping.labels = LabelScope::Each,
                (_, Some(name), LabelScope::None) if task::check_label(name, "").is_ok() => {
                    grouping.labels = LabelScope::Named(name);
                }
                _ => {
                    return Err(bad_query(
                        "group_by",
                        "expected any of `day`, `agent`, and one `label` or `label:NAME`",
                    ));
                }
            }
        }
        Ok(grouping)
    }
}

fn cursor_of(group: &UsageGroup) -> TextsKey<3> {
    let day = group.day.map(|day| day.to_string());
    let agent = group.agent.as_ref().map(ToString::to_string);
    TextsKey([day, agent, group.label.clone()].map(Option::unwrap_or_default))
}

impl BackgroundTask for Reports {
    const NAME: &str = "roll_up";
    const PERIOD: Duration = Duration::from_secs(5);

    async fn run_once(self: &Arc<Self>) -> Result<Pass> {
        let tenants =
            store::usage::tenants_to_roll_up(&mut self.db.read_across_tenants().await?).await?;
        tenant_turns::serve(tenants, |tenant| self.roll_up(tenant)).await
    }
}
