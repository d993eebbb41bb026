//! One transaction's work on runs.
//!
//! Each run has a lock. Only a transaction that holds the tenant's lock waits for one, so runs that
//! start, cancel and await one another need no order among their own locks.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use fencepost_domain::events::EventType;
use fencepost_domain::workflows::Graph;
use fencepost_domain::workflows::interpreter::RunOrder;
use fencepost_store as store;
use fencepost_store::events::{Author, EventSubject, NewEvent};
use fencepost_store::workflows::{ChangedRun, LoadedRun, StoredRun, Take};
use fencepost_wire::{ApprovalPolicy, Result, Run, RunId, RunState, TaskId, TaskState};
use serde_json::{Value, json};

use super::advance::{advance_together, can_share_a_batch};
use super::executor::Executor;
use super::reading::{run_not_found, seen_by};
use crate::access::caller::Caller;
use crate::infra::database::UnitOfWork;

/// This many runs are advanced together.
pub(super) const BATCH: usize = 50;
/// Once a transaction has advanced this many runs, it leaves the others to later ones.
const MAX_ADVANCES: usize = 20;

pub(crate) struct RunSession<'a> {
    pub tx: &'a mut UnitOfWork,
    pub(super) executor: &'a Executor,
    /// Whoever gave the orders that are carried out here.
    author: Author,
    to_advance: VecDeque<RunId>,
    /// The runs' events are staged together at the end, in one call.
    events: Vec<RunEvent>,
}

struct RunEvent {
    kind: EventType,
    run: RunId,
    author: Author,
    data: Value,
}

/// Says whose doing an event is.
#[derive(Clone, Copy)]
pub(super) enum Cause {
    Caller,
    Run,
}

impl<'a> RunSession<'a> {
    pub(super) fn new(executor: &'a Executor, tx: &'a mut UnitOfWork) -> Self {
        Self {
            tx,
            executor,
            author: Author::system("runs"),
            to_advance: VecDeque::new(),
            events: Vec::new(),
        }
    }

    pub fn on_behalf_of(self, author: &Author) -> Self {
        Self {
            author: author.clone(),
            ..self
        }
    }

    /// Queues the run to advance before the commit, or soon after it.
    pub(super) fn schedule_advance(&mut self, id: RunId) {
        if !self.to_advance.contains(&id) {
            self.to_advance.push_back(id);
        }
    }

    pub(super) async fn order(&mut self, ids: &[RunId], order: RunOrder) -> Result<()> {
        store::workflows::give_order(&mut self.tx.lock_tenant().await?, ids, &order).await?;
        for id in ids {
            self.schedule_advance(*id);
        }
        Ok(())
    }

    /// Cancels the tasks and runs that have not finished. Their concurrency keys are then free for
    /// what this transaction starts next.
    pub async fn cancel(&mut self, tasks: &[TaskId], runs: &[RunId], reason: &str) -> Result<()> {
        self.cancel_tasks(tasks, reason, &self.author.clone())
            .await?;
        for run in runs {
            self.order(
                &[*run],
                RunOrder::Cancel {
                    by: Some(self.author.actor.clone()),
                    reason: Some(reason.into()),
                    drift: Vec::new(),
                },
            )
            .await?;
            self.advance(*run).await?;
        }
        Ok(())
    }

    pub(super) async fn cancel_tasks(
        &mut self,
        tasks: &[TaskId],
        reason: &str,
        author: &Author,
    ) -> Result<()> {
        if tasks.is_empty() {
            return Ok(());
        }
        let mut tx = self.tx.lock_tenant().await?;
        let mut locked = store::tasks::lock_all(&mut tx, tasks, None).await?;
        locked.retain(|task| !task.facts.state.is_finished());
        let ids = Vec::from_iter(locked.iter().map(|task| task.id));
        store::tasks::stop(&mut tx, &ids, TaskState::Cancelled, Some(reason), author).await?;
        for agent in BTreeSet::from_iter(locked.iter().map(|task| task.agent.as_ref())) {
            self.tx.wake_workers(agent);
        }
        Ok(())
    }

    /// Locks the tenant and the run, and reads the run.
    pub(super) async fn lock(&mut self, id: RunId) -> Result<Option<StoredRun>> {
        self.tx.lock_tenant().await?;
        store::workflows::lock_runs(self.tx, &[id]).await?;
        Ok(store::workflows::find_run(self.tx, id).await?)
    }

    /// Works like [`Self::lock`], for a caller who must be able to see the run.
    pub(super) async fn lock_for(&mut self, caller: &Caller, id: RunId) -> Result<StoredRun> {
        seen_by(caller, self.lock(id).await?)
    }

    pub async fn advance(&mut self, id: RunId) -> Result<()> {
        self.tx.lock_tenant().await?;
        self.take_and_advance(&[id], Take::Waiting).await.map(drop)
    }

    /// Advances the runs that it can take, and returns those.
    pub(super) async fn take_and_advance(
        &mut self,
        ids: &[RunId],
        take: Take,
    ) -> Result<Vec<RunId>> {
        let taken = store::workflows::take_runs(self.tx, ids, take).await?;
        let ids = Vec::from_iter(ids.iter().copied().filter(|id| taken.contains(id)));
        let (together, alone): (Vec<_>, Vec<_>) = (self.load(&ids).await?.into_iter())
            .partition(|(run, graph)| ids.len() == 1 || can_share_a_batch(run, graph));
        Box::pin(advance_together(self, together)).await?;
        for (run, _) in alone {
            // The runs before it may have given it an order, so it is read again.
            let fresh = self.load(&[run.stored.record.run.id]).await?;
            Box::pin(advance_together(self, fresh)).await?;
        }
        Ok(ids)
    }

    async fn load(&mut self, ids: &[RunId]) -> Result<Vec<(LoadedRun, Arc<Graph>)>> {
        let mut loaded = Vec::new();
        if ids.is_empty() {
            return Ok(loaded);
        }
        for run in store::workflows::load_runs(self.tx, ids).await? {
            let graph = self
                .executor
                .graphs
                .of_run(self.tx, &run.stored.record.run)
                .await?;
            loaded.push((run, graph));
        }
        Ok(loaded)
    }

    pub(super) async fn set_state(
        &mut self,
        mut stored: StoredRun,
        state: RunState,
        event: EventType,
    ) -> Result<()> {
        let run = &mut stored.record.run;
        run.state = state;
        run.version += 1;
        run.updated_at = stored.now;
        self.announce(event, run, json!({}), Cause::Caller);
        self.schedule_advance(run.id);
        let changed = ChangedRun {
            record: &stored.record,
            progress: &stored.progress,
            order: stored.order.as_ref(),
            output: None,
            timer: None,
        };
        Ok(store::workflows::save_runs(self.tx, &[changed]).await?)
    }

    pub async fn policy_of(&mut self, run: RunId, step: &str) -> Result<ApprovalPolicy> {
        let stored = store::workflows::find_run(self.tx, run)
            .await?
            .ok_or_else(run_not_found)?;
        let graph = self
            .executor
            .graphs
            .of_run(self.tx, &stored.record.run)
            .await?;
        Ok(graph.node(step).ok_or_else(run_not_found)?.policy())
    }

    pub(super) fn announce(&mut self, kind: EventType, run: &Run, mut data: Value, cause: Cause) {
        data["workflow"] = json!(run.workflow);
        let author = match cause {
            Cause::Caller => self.author.clone(),
            Cause::Run => Author::system("runs"),
        };
        self.events.push(RunEvent {
            kind,
            run: run.id,
            author,
            data,
        });
    }

    /// Advances the runs that have something to do, and stages the events. The caller then commits.
    pub async fn finish(mut self) -> Result<()> {
        let mut advanced = 0;
        let mut left = Vec::new();
        while advanced < MAX_ADVANCES && !self.to_advance.is_empty() {
            let batch = Vec::from_iter(self.to_advance.drain(..self.to_advance.len().min(BATCH)));
            let take = if self.tx.holds_tenant_lock() {
                Take::Waiting
            } else {
                Take::IfFree
            };
            let taken = self.take_and_advance(&batch, take).await?;
            advanced += batch.len();
            left.extend(
                batch
                    .into_iter()
                    .filter(|id| take == Take::IfFree && !taken.contains(id)),
            );
        }
        left.extend(self.to_advance);
        if !left.is_empty() {
            store::workflows::schedule_advance(self.tx, &left).await?;
            for id in left {
                self.tx.wake_run(id);
            }
        }
        let tenant = self.tx.tenant();
        let events = Vec::from_iter(self.events.iter().map(
            |RunEvent {
                 kind,
                 run,
                 author,
                 data,
             }| {
                (
                    tenant,
                    NewEvent {
                        kind: *kind,
                        subject: EventSubject::Run(*run),
                        author,
                        data: data.clone(),
                    },
                )
            },
        ));
        if !events.is_empty() {
            store::events::stage_all(self.tx, &events).await?;
        }
        Ok(())
    }
}
