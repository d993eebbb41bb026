//! Turns schedules' ticks into tasks and runs.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chrono::{DateTime, SubsecRound, Utc};
use fencepost_domain::events::EventType;
use fencepost_domain::schedules::resource::{News, Reading};
use fencepost_domain::schedules::{self, Due, Timing};
use fencepost_domain::workflows;
use fencepost_store as store;
use fencepost_store::catalog::Definition;
use fencepost_store::events::{Author, EventSubject};
use fencepost_store::schedules::ScheduleClock;
use fencepost_store::tasks::{CreateResult, NewTask};
use fencepost_wire::{
    Actor, Error, Json, Name, Result, ScheduleSpec, Source, SourceKind, TenantId, Tick, TickOutcome,
};
use serde_json::json;

use super::settings::{lock_schedule, within_agent_scope};
use crate::access::idempotency::{IdempotencyKey, Replayable};
use crate::access::permission::{Can, Trigger};
use crate::infra::Infra;
use crate::infra::background::{Background, BackgroundTask, Pass};
use crate::infra::batcher::only;
use crate::infra::database::{Database, UnitOfWork};
use crate::infra::support::new_id;
use crate::infra::tenant_turns::{self, Turn};
use crate::workflows::calls::Calls;
use crate::workflows::executor::Executor;
use crate::workflows::session::RunSession;
use crate::workflows::start::{Origin, validate_start};

const DUE_BATCH: u32 = 50;

/// Fires schedules, when they are due or a caller asks.
pub struct Ticks {
    pub(super) db: Database,
    pub(super) executor: Arc<Executor>,
    pub(super) calls: Arc<Calls>,
    pub(super) background: Background,
    /// These schedules' resources are being read on this replica.
    pub(super) reading: Mutex<HashSet<(TenantId, Name)>>,
}

impl Ticks {
    pub(crate) fn new(infra: &Infra, executor: &Arc<Executor>, calls: &Arc<Calls>) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            executor: executor.clone(),
            calls: calls.clone(),
            background: infra.background.clone(),
            reading: Mutex::default(),
        })
    }

    /// Fires now, as the caller, even if the schedule is paused. Its next tick stays where it is.
    pub async fn trigger(
        &self,
        caller: &Can<Trigger>,
        name: &Name,
        key: IdempotencyKey,
    ) -> Result<Replayable<Tick>> {
        let mut tx = self.db.read(caller.tenant()).await?;
        let found = store::catalog::find_definition(&mut tx, name).await?;
        let read_at = tx.now().await?;
        drop(tx);
        let watched = within_agent_scope(caller, found)
            .ok()
            .and_then(|stored| stored.spec.resource);
        let resource = match &watched {
            Some(watched) => Some(self.read_resource(caller.tenant(), watched).await),
            None => None,
        };
        let mut tx = self.db.begin(caller.tenant()).await?;
        if let Some(tick) = tx
            .replay(key.bind(caller, "trigger_schedule", name))
            .await?
        {
            return Ok(Replayable::replay(tick));
        }
        let stored = within_agent_scope(
            caller,
            lock_schedule(&mut tx, name)
                .await?
                .map(|(stored, _)| stored),
        )?;
        let now = tx.now().await?.trunc_subsecs(0);
        let resource = resource.transpose().map_err(Error::conflict)?;
        let mut session = self.executor.session(&mut tx);
        let tick = fire(
            &mut session,
            &stored,
            now,
            caller.author(),
            true,
            resource.as_ref(),
        )
        .await??;
        session.finish().await?;
        if let Some((watched, value)) = watched
            .zip(resource)
            .filter(|_| tick.outcome == TickOutcome::Fired)
        {
            let reading = Reading::new(&watched, &value, read_at);
            let last = store::schedules::last_reading(&mut tx, name).await?;
            if reading.since(last.as_ref()) != News::Overtaken {
                store::schedules::save_reading(&mut tx, name, &reading).await?;
            }
        }
        record(&mut tx, name, &tick, caller.author()).await?;
        tx.wake_workers(stored.spec.agent.as_ref());
        tx.commit_with_outcome(&tick).await?;
        Ok(Replayable::fresh(tick))
    }

    async fn fire_due(self: &Arc<Self>, tenant: TenantId, name: Name) -> Result<bool> {
        let mut tx = self.db.begin_in_background(tenant).await?;
        let locked = lock_schedule(&mut tx, &name).await?;
        let now = tx.now().await?;
        // Another replica may have been first.
        let Some((
            stored,
            ScheduleClock {
                anchor,
                next_at: Some(first),
            },
        )) = locked
        else {
            return Ok(false);
        };
        if first > now {
            return Ok(false);
        }
        let Due {
            missed_from,
            fire: times,
            next,
        } = Timing::of(&stored.spec)?.due(anchor, first, now, stored.spec.catch_up);
        store::schedules::set_clock(
            &mut tx,
            &name,
            ScheduleClock {
                anchor,
                next_at: next,
            },
        )
        .await?;
        if stored.spec.resource.is_some() {
            // One reading stands for all the ticks that are due, and a lost one is made up for by the next.

            tx.commit().await?;
            self.watch(stored, times.last().copied().unwrap_or(first));
            return Ok(false);
        }
        let author = author_of(&name);
        if let Some(first) = missed_from {
            let detail =
                "no server could fire it in time, and `catch_up` covers only later ticks".into();
            record(
                &mut tx,
                &name,
                &unfired(first, TickOutcome::Missed, detail),
                &author,
            )
            .await?;
        }
        let mut session = self.executor.session(&mut tx);
        for time in times {
            let tick = fire(&mut session, &stored, time, &author, false, None).await?;
            record(
                session.tx,
                &name,
                &tick.unwrap_or_else(|why| unfired(time, TickOutcome::Error, why.detail)),
                &author,
            )
            .await?;
        }
        session.finish().await?;

        tx.wake_workers(stored.spec.agent.as_ref());
        tx.commit().await?;
        Ok(false)
    }
}

pub(super) fn author_of(schedule: &Name) -> Author {
    Author::from(Actor {
        issuer: "schedule".into(),
        subject: schedule.as_str().into(),
    })
}

pub(super) fn unfired(scheduled_for: DateTime<Utc>, outcome: TickOutcome, detail: String) -> Tick {
    Tick {
        scheduled_for,
        outcome,
        task_id: None,
        run_id: None,
        detail: Some(detail),
        triggered: false,
    }
}

/// Starts a schedule's task or run. The inner error says why it was refused.
pub(super) async fn fire(
    session: &mut RunSession<'_>,
    Definition {
        tenant, name, spec, ..
    }: &Definition<ScheduleSpec>,
    scheduled_for: DateTime<Utc>,
    author: &Author,
    triggered: bool,
    resource: Option<&Json>,
) -> Result<Result<Tick>> {
    let fields = match schedules::task(
        name,
        spec,
        scheduled_for,
        (!triggered).then_some(tenant.0.as_bytes()),
        resource,
    ) {
        Ok(fields) => fields,
        Err(why) => return Ok(Err(Error::conflict(why))),
    };
    let source = Source {
        kind: SourceKind::Schedule,
        schedule: Some(name.clone()),
        scheduled_for: Some(scheduled_for),
        ..Source::default()
    };
    let tick = |is_new, task_id, run_id| {
        let outcome = if is_new {
            TickOutcome::Fired
        } else {
            TickOutcome::Skipped
        };
        Tick {
            scheduled_for,
            outcome,
            task_id,
            run_id,
            detail: None,
            triggered,
        }
    };
    if let Some(workflow) = &spec.workflow {
        return Ok(
            match validate_start(
                session.tx,
                workflow,
                workflows::into_start(fields),
                Some(source),
                author,
            )
            .await?
            {
                Ok(checked) => Ok(session
                    .start(checked, Origin::default())
                    .await
                    .map(|(run, is_new)| tick(is_new, None, Some(run)))?),
                Err(refusal) => Err(refusal),
            },
        );
    }
    let task = NewTask {
        tenant: *tenant,
        id: new_id(),
        fields,
        source: Some(source),
        creator: author.clone(),
        parent: None,
    };
    Ok(
        only(store::tasks::create(session.tx, &[&task]).await?).map(|created| match created {
            CreateResult::Made { .. } => tick(true, Some(task.id), None),
            CreateResult::Dropped(unfinished) => tick(false, Some(unfinished), None),
        }),
    )
}

pub(super) async fn record(
    tx: &mut UnitOfWork,
    name: &Name,
    tick: &Tick,
    author: &Author,
) -> Result<()> {
    store::schedules::add_tick(tx, name, tick).await?;
    let kind = EventType::Tick(tick.outcome);
    let data = json!({"scheduled_for": tick.scheduled_for, "task_id": tick.task_id, "run_id": tick.run_id});
    Ok(tx
        .emit(kind, EventSubject::Named(name), author, data)
        .await?)
}

impl BackgroundTask for Ticks {
    const NAME: &str = "schedules";
    const PERIOD: Duration = Duration::from_millis(500);

    async fn run_once(self: &Arc<Self>) -> Result<Pass> {
        let read = |except: Vec<TenantId>| async move {
            store::schedules::due_schedules(
                &mut self.db.read_across_tenants().await?,
                &except,
                DUE_BATCH,
            )
            .await
        };
        let fire = |turn: Turn<Name>| turn.each(|tenant, name| self.fire_due(tenant, name));
        tenant_turns::serve(tenant_turns::gather(DUE_BATCH, read).await?, fire).await
    }
}
