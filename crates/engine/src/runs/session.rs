//! One transaction's work on runs. The tenant's flow lock makes all such work take turns, so runs that start, cancel and
//! wait for one another need no order among their own locks.

use std::collections::{BTreeSet, VecDeque};

use fencepost_store::{Author, NewEvent, Order, StoredRun, Subject, Tx};
use fencepost_wire::{ApprovalPolicy, Name, Result, Run, RunId, RunState, TaskId, TaskState, TenantId};
use serde_json::{Value, json};

use super::calls::Placed;
use super::missing;
use super::walk::Walk;
use crate::Engine;
use crate::auth::system_author;

/// Of runs that one transaction advances. The others are left to later ones.
const MAX_ADVANCES: usize = 20;

pub(crate) struct Session<'a> {
    pub tx: &'a mut Tx,
    pub(super) engine: &'a Engine,
    /// Of the orders that are carried out here.
    pub(super) author: Author,
    is_locked: bool,
    unadvanced: VecDeque<RunId>,
    events: Vec<(String, RunId, Author, Value)>,
    pub(super) aftermath: Aftermath,
}

/// What must wait for the commit.
#[must_use]
pub(crate) struct Aftermath {
    tenant: TenantId,
    pub(super) agents: BTreeSet<Name>,
    pub(super) runs: Vec<RunId>,
    pub(super) calls: Vec<Placed>,
}

impl Aftermath {
    pub fn begin(self, engine: &Engine) {
        self.agents.iter().for_each(|agent| engine.wakeups.task_ready(self.tenant, Some(agent)));
        engine.wakeups.rouse(self.runs.into_iter().map(|run| (self.tenant, run)));
        self.calls.into_iter().for_each(|call| engine.place_call(self.tenant, call));
    }
}

impl<'a> Session<'a> {
    pub fn new(engine: &'a Engine, tx: &'a mut Tx) -> Self {
        let aftermath =
            Aftermath { tenant: tx.tenant(), agents: BTreeSet::new(), runs: Vec::new(), calls: Vec::new() };
        Self {
            tx,
            engine,
            author: system_author("runs"),
            is_locked: false,
            unadvanced: VecDeque::new(),
            events: Vec::new(),
            aftermath,
        }
    }

    pub fn on_behalf_of(self, author: &Author) -> Self {
        Self { author: author.clone(), ..self }
    }

    /// Only a run that this transaction has made can do without.
    pub async fn lock(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.is_locked, true) {
            self.tx.lock_flow().await?;
        }
        Ok(())
    }

    /// Has the run advanced before the commit, or soon after it.
    pub(super) fn rouse(&mut self, id: RunId) {
        if !self.unadvanced.contains(&id) {
            self.unadvanced.push_back(id);
        }
    }

    pub(super) async fn order(&mut self, ids: &[RunId], order: Order) -> Result<()> {
        self.lock().await?;
        self.tx.rouse_runs(ids, Some(&order)).await?;
        ids.iter().for_each(|id| self.rouse(*id));
        Ok(())
    }

    /// Leaves those that have finished. The others' concurrency keys are free for what this transaction starts next.
    pub async fn cancel(&mut self, tasks: &[TaskId], runs: &[RunId], reason: &str) -> Result<()> {
        if !tasks.is_empty() {
            self.lock().await?;
            self.cancel_tasks(tasks, reason, &self.author.clone()).await?;
        }
        for run in runs {
            self.order(&[*run], Order::Cancel { reason: Some(reason.into()), drift: Vec::new() }).await?;
            self.take_and_walk(*run, false).await?;
        }
        Ok(())
    }

    pub(super) async fn cancel_tasks(
        &mut self,
        tasks: &[TaskId],
        reason: &str,
        author: &Author,
    ) -> Result<()> {
        if !tasks.is_empty() {
            let mut locked = self.tx.lock_tasks(tasks, None).await?;
            locked.retain(|task| !task.standing.state.is_finished());
            let ids = Vec::from_iter(locked.iter().map(|task| task.id));
            self.tx.stop_tasks(&ids, TaskState::Cancelled, Some(reason), author).await?;
            self.aftermath.agents.extend(locked.into_iter().filter_map(|task| task.agent));
        }
        Ok(())
    }

    pub async fn advance(&mut self, id: RunId) -> Result<()> {
        self.lock().await?;
        self.take_and_walk(id, false).await
    }

    pub(super) async fn take_and_walk(&mut self, id: RunId, if_due: bool) -> Result<()> {
        let Some(stored) = self.tx.take_run(id, if_due).await? else { return Ok(()) };
        let graph = self.engine.graph_of(self.tx, &stored.record.run).await?;
        Box::pin(Walk::new(self, stored, &graph).advance()).await
    }

    pub(super) async fn set_state(
        &mut self,
        mut stored: StoredRun,
        state: RunState,
        event: &str,
    ) -> Result<()> {
        let run = &mut stored.record.run;
        (run.state, run.version, run.updated_at) = (state, run.version + 1, stored.now);
        self.tell(event, run, json!({}), true);
        self.rouse(run.id);
        Ok(self.tx.save_run(&stored, None, None).await?)
    }

    pub async fn policy_of(&mut self, run: RunId, step: &str) -> Result<ApprovalPolicy> {
        let stored = self.tx.run(run).await?.ok_or_else(missing)?;
        Ok(self.engine.graph_of(self.tx, &stored.record.run).await?.node(step).ok_or_else(missing)?.policy())
    }

    /// `is_ordered` says that it is the caller's doing, and not the run's own.
    pub(super) fn tell(&mut self, kind: &str, run: &Run, mut data: Value, is_ordered: bool) {
        data["workflow"] = json!(run.workflow);
        self.events.push((
            kind.into(),
            run.id,
            if is_ordered { self.author.clone() } else { system_author("runs") },
            data,
        ));
    }

    pub async fn finish(mut self) -> Result<Aftermath> {
        for _ in 0..MAX_ADVANCES {
            let Some(id) = self.unadvanced.pop_front() else { break };
            self.take_and_walk(id, false).await?;
        }
        if !self.unadvanced.is_empty() {
            self.tx.rouse_runs(self.unadvanced.make_contiguous(), None).await?;
            self.aftermath.runs.extend(self.unadvanced);
        }
        let tenant = self.tx.tenant();
        let events = self.events.iter().map(|(kind, run, author, data)| {
            (tenant, NewEvent { kind, subject: Subject::Run(*run), author, data: data.clone() })
        });
        let events = Vec::from_iter(events);
        if !events.is_empty() {
            self.tx.stage_events(&events).await?;
        }
        Ok(self.aftermath)
    }
}
