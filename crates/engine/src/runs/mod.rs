//! Runs of workflows: what callers ask of them. `walk` advances one, and `dispatch` decides when.

mod calls;
mod dispatch;
mod ending;
mod inbox;
mod launch;
mod receipts;
mod scope;
mod session;
mod start;
mod triggers;
mod units;
mod walk;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fencepost_domain::workflow::{self, Graph, Node};
use fencepost_domain::{check, flow};
use fencepost_store::{Order, Position, RunFilter, StoredRun, Tx};
use fencepost_wire::{
    CancelTask, Code, Digest, Error, ItemCounts, Json, Name, Page, PageQuery, Result, Run, RunId, RunQuery,
    RunState, RunStep, RunWaitQuery, Scope, StartRun, StepKind, Task, WorkflowSpec, limits,
};
pub use inbox::Callback;
use serde::Serialize;
pub(crate) use session::Session;
pub(crate) use start::{Origin, vet_start};
use tokio::sync::Semaphore;

use crate::idempotency::Change;
use crate::paging::{Paging, in_query};
use crate::permission::{ReadTasks, WriteTasks};
use crate::{Caller, Can, Engine, IdempotencyKey, Replayable};

/// A replica's own.
pub(crate) struct Shared {
    graphs: moka::future::Cache<Digest, Arc<Graph>>,
    call_slots: Semaphore,
}

impl Shared {
    pub fn new() -> Self {
        Self { graphs: moka::future::Cache::new(200), call_slots: Semaphore::new(calls::AT_ONCE) }
    }
}

pub struct Started {
    pub run: Run,
    /// False if the request was dropped, and this is the unfinished run that has its key.
    pub created: bool,
}

#[derive(Serialize)]
pub enum RunCommand {
    Pause,
    Resume,
    Cancel(CancelTask),
    Retry,
}

fn missing() -> Error {
    Error::not_found("run")
}

fn finished(run: &Run) -> Error {
    Error::conflict(format!("the run is finished: its state is `{}`", run.state))
}

/// A run is no one agent's, so a token that is bound to one sees none.
pub(crate) async fn read(tx: &mut Tx, caller: &Caller, id: RunId) -> Result<StoredRun> {
    tx.run(id).await?.filter(|_| caller.reach().is_none()).ok_or_else(missing)
}

impl Engine {
    pub async fn start_run(
        &self,
        caller: &Can<WriteTasks>,
        name: &Name,
        request: StartRun,
        key: IdempotencyKey,
    ) -> Result<Replayable<Started>> {
        caller.check_unbound()?;
        workflow::check_start(name, &request)?;
        let key = key.bind(caller, "start_run", &(name, &request));
        let (mut change, memo) = Change::begin(self.begin(caller).await?, key).await?;
        if let Some((id, created)) = memo {
            return Ok(Replayable::replay(Started {
                run: self.show_run(&mut change, caller, id).await?,
                created,
            }));
        }
        let vetted = vet_start(&mut change, name, request, None, caller.author()).await??;
        let mut session = Session::new(self, &mut change);
        let (id, created) = session.start(vetted, Origin::default()).await?;
        let aftermath = session.finish().await?;
        let run = self.show_run(&mut change, caller, id).await?;
        change.commit(self, Json::of(&(id, created))).await?;
        aftermath.begin(self);
        Ok(Replayable::fresh(Started { run, created }))
    }

    pub async fn run(&self, caller: &Can<ReadTasks>, id: RunId, query: &RunWaitQuery) -> Result<Run> {
        let wait = check::range("wait_seconds", query.wait_seconds.unwrap_or(0), 0..=limits::WAIT_SECONDS)
            .map_err(in_query)?;
        if wait > 0 {
            read(&mut self.begin(caller).await?, caller, id).await?;
            let reread = || async move {
                Ok(self.store.begin(caller.tenant()).await?.run(id).await?.map(|stored| stored.record.run))
            };
            let is_news = |run: &Run| {
                run.state.is_finished() || query.after_version.is_some_and(|seen| run.version > seen)
            };
            self.watch(caller.tenant(), Some(caller), Duration::from_secs(wait.into()), reread, is_news)
                .await;
            self.reauthenticate(caller).await?;
        }
        self.show_run(&mut self.begin(caller).await?, caller, id).await
    }

    pub async fn list_runs(&self, caller: &Can<ReadTasks>, query: &RunQuery) -> Result<Page<Run>> {
        let paging = Paging::new(query.limit, query.cursor.as_deref())?;
        let states = match caller.reach() {
            Some(_) => &[],
            None if query.state.is_some() => query.state.as_slice(),
            None => RunState::ALL,
        };
        let filter = RunFilter { states, workflow: query.workflow.as_ref() };
        let runs = self
            .begin(caller)
            .await?
            .list_runs(&filter, paging.after.unwrap_or_default(), paging.fetch())
            .await?;
        Ok(paging.page(runs, |run| Position { at: run.created_at, id: run.id.0 }))
    }

    pub async fn list_run_tasks(
        &self,
        caller: &Can<ReadTasks>,
        id: RunId,
        query: &PageQuery,
    ) -> Result<Page<Task>> {
        let (paging, mut tx) = (Paging::of(query)?, self.begin(caller).await?);
        read(&mut tx, caller, id).await?;
        Ok(paging.page(tx.tasks_under(id.0, paging.after, paging.fetch()).await?, |task| task.id))
    }

    pub async fn command_run(
        &self,
        caller: &Can<WriteTasks>,
        id: RunId,
        command: RunCommand,
        key: IdempotencyKey,
    ) -> Result<Replayable<Run>> {
        if let RunCommand::Retry = command {
            read(&mut self.begin(caller).await?, caller, id).await?;
            self.seal_run(caller.tenant(), id).await?;
        }
        let key = key.bind(caller, "command_run", &(id, &command));
        let (mut change, memo) = Change::begin::<()>(self.begin(caller).await?, key).await?;
        if memo.is_some() {
            return Ok(Replayable::replay(self.show_run(&mut change, caller, id).await?));
        }
        let mut session = Session::new(self, &mut change).on_behalf_of(caller.author());
        session.lock().await?;
        let stored = read(session.tx, caller, id).await?;
        let run = &stored.record.run;
        match (command, run.state) {
            (RunCommand::Pause, RunState::Running) => {
                session.set_state(stored, RunState::Paused, "run.paused").await?
            }
            (RunCommand::Resume, RunState::Paused) => {
                session.set_state(stored, RunState::Running, "run.resumed").await?
            }
            (RunCommand::Pause, RunState::Paused)
            | (RunCommand::Resume, RunState::Running)
            | (RunCommand::Cancel(_), RunState::Cancelled) => {}
            (RunCommand::Retry, RunState::Failed | RunState::Cancelled) => {
                self.check_retry(session.tx, caller, &stored).await?;
                session.order(&[id], Order::Retry).await?
            }
            (_, state) if state.is_finished() => return Err(finished(run)),
            (RunCommand::Cancel(request), _) => {
                session
                    .order(
                        &[id],
                        Order::Cancel { reason: check::reason(request.reason.as_ref()), drift: Vec::new() },
                    )
                    .await?
            }
            (RunCommand::Retry, state) => {
                return Err(Error::conflict(format!(
                    "the run is `{state}`; only a failed or cancelled run can be retried"
                )));
            }
            (RunCommand::Pause | RunCommand::Resume, _) => {
                return Err(Error::conflict("the run is `queued`, and has not begun"));
            }
        }
        let aftermath = session.finish().await?;
        let run = self.show_run(&mut change, caller, id).await?;
        change.commit(self, Json::null()).await?;
        aftermath.begin(self);
        Ok(Replayable::fresh(run))
    }

    async fn check_retry(
        &self,
        tx: &mut Tx,
        caller: &Caller,
        StoredRun { record, .. }: &StoredRun,
    ) -> Result<()> {
        let run = &record.run;
        if run.parent_run_id.is_some() {
            return Err(Error::conflict(format!(
                "the run is a step of another; retry {}",
                record.lineage.root
            )));
        } else if tx.receipt(run.id.0, record.revision).await?.is_none() {
            return Err(Error::conflict("the run has only just ended; try again"));
        }
        let submitters =
            tx.definition::<WorkflowSpec>(&run.workflow).await?.and_then(|now| now.spec.submitters);
        let refusal = || {
            format!(
                "`{}` is not among the `submitters` of the workflow `{}`",
                caller.actor().subject,
                run.workflow
            )
        };
        flow::admits(submitters.as_deref(), caller.actor())
            .then_some(())
            .ok_or_else(|| Error::new(Code::InsufficientScope, refusal()))
    }

    async fn graph_of(&self, tx: &mut Tx, run: &Run) -> Result<Arc<Graph>> {
        match self.runs.graphs.get(&run.workflow_digest).await {
            Some(graph) => Ok(graph),
            None => self.graph(run.workflow_digest, tx.run_spec(run.id).await?).await,
        }
    }

    async fn graph(&self, digest: Digest, spec: WorkflowSpec) -> Result<Arc<Graph>> {
        if let Some(graph) = self.runs.graphs.get(&digest).await {
            return Ok(graph);
        }
        let graph = crate::compute(|| Arc::new(Graph::new(spec))).await?;
        self.runs.graphs.insert(digest, graph.clone()).await;
        Ok(graph)
    }

    /// A caller who may only write does not get to read others' runs by steering them.
    async fn show_run(&self, tx: &mut Tx, caller: &Caller, id: RunId) -> Result<Run> {
        let stored = read(tx, caller, id).await?;
        if caller.has(Scope::TasksRead) || stored.record.run.created_by == *caller.actor() {
            self.whole_run(tx, stored, caller.has(Scope::TasksWrite)).await
        } else {
            Ok(stored.record.run)
        }
    }

    pub(crate) fn run_url(&self, id: RunId) -> String {
        format!("{}/api/v1/runs/{id}", self.public_url)
    }

    /// The topmost run that this one is part of.
    pub(crate) async fn root_run(&self, tx: &mut Tx, id: RunId) -> Result<Option<Run>> {
        let Some(root) = tx.run(id).await?.map(|stored| stored.record.lineage.root) else { return Ok(None) };
        let Some(stored) = tx.run(root).await? else { return Ok(None) };
        self.whole_run(tx, stored, false).await.map(Some)
    }

    async fn whole_run(
        &self,
        tx: &mut Tx,
        StoredRun { record, sheet, .. }: StoredRun,
        with_urls: bool,
    ) -> Result<Run> {
        let (run, graph) = (&record.run, self.graph_of(tx, &record.run).await?);
        let ids = Vec::from_iter(graph.nodes.iter().map(|node| &*node.id));
        let mut outputs: HashMap<_, _> =
            tx.step_outputs(run.id, &ids, limits::BATCH_BODY_BYTES).await?.into_iter().collect();
        let describe = |node: &Node| {
            let progress = sheet.of(node);
            let step = RunStep {
                kind: node.kind,
                state: progress.shown_state(),
                needs: node.needs.clone(),
                output: outputs.remove(&node.id).unwrap_or(Some(Json::null())),
                reason: progress.reason.clone(),
                task_id: progress.task_id,
                run_id: progress.run_id,
                approval_id: progress.approval_id,
                url: (with_urls && node.kind == StepKind::Callback)
                    .then(|| self.callback_url(run.id, &graph, node, progress)),
                round: progress.cycle + 1,
                items: progress.total.map(|total| ItemCounts { total, done: progress.done }),
                started_at: progress.started_at,
                finished_at: progress.finished_at,
            };
            (node.id.clone(), step)
        };
        let (steps, (input, output)) =
            (graph.nodes.iter().map(describe).collect(), tx.run_payloads(run.id).await?);
        Ok(Run {
            steps: Some(steps),
            input: Some(input),
            output: Some(output.unwrap_or_else(Json::null)),
            ..record.run
        })
    }
}
