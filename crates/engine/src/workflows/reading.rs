//! Runs as callers see them.

use std::collections::HashMap;
use std::sync::Arc;

use fencepost_domain::workflows::{Graph, Node};
use fencepost_store::workflows::{LoadedRun, RunFilter, RunPayloads, StepValue, StoredRun};
use fencepost_store::{self as store, Detail, Position, Tx};
use fencepost_wire::{
    Error, ItemCounts, Json, Page, PageQuery, Result, Run, RunId, RunQuery, RunState, RunStep,
    RunWaitQuery, Scope, StepDetail, StepKind, Task, limits,
};

use super::callbacks::Callbacks;
use super::graphs::Graphs;
use crate::access::authenticator::Authenticator;
use crate::access::caller::Caller;
use crate::access::permission::{Can, ReadTasks};
use crate::events::watcher::Watcher;
use crate::infra::Infra;
use crate::infra::batcher::only;
use crate::infra::database::Database;
use crate::infra::paging::{self, Paging};

/// Whoever has a callback's address can complete its step, so only those who may write see it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CallbackUrls {
    Shown,
    Hidden,
}

/// A run with those of its values that are small.
pub(super) struct PartlyRead {
    pub stored: StoredRun,
    pub graph: Arc<Graph>,
    payloads: Option<RunPayloads>,
    /// An output that has yet to be read is `None`.
    outputs: HashMap<String, Option<Json>>,
}

impl PartlyRead {
    pub fn steps(&self) -> impl Iterator<Item = (RunId, &str)> {
        let id = self.stored.record.run.id;
        self.graph.nodes.iter().map(move |node| (id, &*node.id))
    }
}

/// Shows runs to callers.
pub struct RunReader {
    db: Database,
    auth: Arc<Authenticator>,
    watcher: Arc<Watcher>,
    graphs: Arc<Graphs>,
    callbacks: Arc<Callbacks>,
}

impl RunReader {
    pub(crate) fn new(
        infra: &Infra,
        auth: &Arc<Authenticator>,
        watcher: &Arc<Watcher>,
        graphs: &Arc<Graphs>,
        callbacks: &Arc<Callbacks>,
    ) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            auth: auth.clone(),
            watcher: watcher.clone(),
            graphs: graphs.clone(),
            callbacks: callbacks.clone(),
        })
    }

    pub async fn get(
        &self,
        caller: &Can<ReadTasks>,
        id: RunId,
        query: &RunWaitQuery,
    ) -> Result<Run> {
        let wait = paging::wait(query.wait_seconds)?;
        if !wait.is_zero() {
            read_run(&mut self.db.read(caller.tenant()).await?, caller, id).await?;
            let reread = || async move {
                Ok(
                    store::workflows::find_run(&mut self.db.read(caller.tenant()).await?, id)
                        .await?
                        .map(|stored| stored.record.run),
                )
            };
            let is_news = |run: &Run| {
                run.state.is_finished()
                    || query.after_version.is_some_and(|seen| run.version > seen)
            };
            self.watcher
                .watch(caller.tenant(), Some(caller), wait, reread, is_news)
                .await;
            self.auth.reauthenticate(caller).await?;
        }
        self.show(&mut self.db.read(caller.tenant()).await?, caller, id)
            .await
    }

    pub async fn list(&self, caller: &Can<ReadTasks>, query: &RunQuery) -> Result<Page<Run>> {
        let paging = Paging::new(query.limit, query.cursor.as_deref())?;
        let states = match caller.agent_scope() {
            Some(_) => &[],
            None if query.state.is_some() => query.state.as_slice(),
            None => RunState::ALL,
        };
        let filter = RunFilter {
            states,
            workflow: query.workflow.as_ref(),
        };
        let runs = store::workflows::list_runs(
            &mut self.db.read(caller.tenant()).await?,
            &filter,
            paging.after.unwrap_or_default(),
            paging.fetch(),
        )
        .await?;
        Ok(paging.page(runs, |run| Position {
            at: run.created_at,
            id: run.id.0,
        }))
    }

    pub async fn list_tasks(
        &self,
        caller: &Can<ReadTasks>,
        id: RunId,
        query: &PageQuery,
    ) -> Result<Page<Task>> {
        let paging = Paging::of(query)?;
        let mut tx = self.db.begin(caller.tenant()).await?;
        read_run(&mut tx, caller, id).await?;
        Ok(paging.page_of_rows(
            store::tasks::list_children(
                &mut tx,
                id.0,
                paging.after,
                paging.fetch(),
                limits::PAGE_BYTES,
            )
            .await?,
            |task| task.id,
        ))
    }

    pub async fn step(&self, caller: &Can<ReadTasks>, id: RunId, step: &str) -> Result<StepDetail> {
        let mut tx = self.db.begin(caller.tenant()).await?;
        let StoredRun {
            record, progress, ..
        } = read_run(&mut tx, caller, id).await?;
        let graph = self.graphs.of_run(&mut tx, &record.run).await?;
        let node = graph.node(step).ok_or_else(|| Error::not_found("step"))?;
        let progress = progress.of(node);
        let input = match (progress.shown_task(), progress.run_id, progress.approval_id) {
            (Some(task), ..) => store::tasks::find(&mut tx, task, None, Detail::Full)
                .await?
                .and_then(|task| task.input),
            (_, Some(child), _) => {
                Some(store::workflows::run_payloads(&mut tx, child).await?.input)
            }
            (.., Some(approval)) => store::approvals::find(&mut tx, approval, None, Detail::Full)
                .await?
                .and_then(|approval| approval.content),
            _ => None,
        };
        Ok(StepDetail {
            definition: caller.has(Scope::ConfigRead).then(|| node.step.clone()),
            input,
        })
    }

    pub(super) async fn show(&self, tx: &mut Tx, caller: &Caller, id: RunId) -> Result<Run> {
        only(self.show_all(tx, &[(caller, id)]).await?)
    }

    /// Shows each run to its caller. A caller who may only write gets no steps or payloads of
    /// others' runs, or it could read a run by sending it a command.
    pub(super) async fn show_all(
        &self,
        tx: &mut Tx,
        wanted: &[(&Caller, RunId)],
    ) -> Result<Vec<Result<Run>>> {
        let ids = Vec::from_iter(wanted.iter().map(|(_, id)| *id));
        let loaded = store::workflows::load_runs(tx, &ids).await?;
        let mut loaded = self.with_outputs(tx, loaded).await?.into_iter().peekable();
        let mut shown = Vec::new();
        for (caller, id) in wanted {
            let run = loaded.next_if(|run| run.stored.record.run.id == *id);
            shown.push(match seen_by(caller, run) {
                Ok(run)
                    if caller.has(Scope::TasksRead)
                        || run.stored.record.run.created_by == *caller.actor() =>
                {
                    let urls = if caller.has(Scope::TasksWrite) {
                        CallbackUrls::Shown
                    } else {
                        CallbackUrls::Hidden
                    };
                    Ok(self.with_steps(tx, run, urls).await?)
                }
                run => run.map(|run| run.stored.record.run),
            });
        }
        Ok(shown)
    }

    /// Returns the topmost run that this run is part of.
    pub(crate) async fn root(&self, tx: &mut Tx, id: RunId) -> Result<Option<Run>> {
        let Some(root) = store::workflows::find_run(tx, id)
            .await?
            .map(|stored| stored.record.lineage.root)
        else {
            return Ok(None);
        };
        let loaded = store::workflows::load_runs(tx, &[root]).await?;
        match self.with_outputs(tx, loaded).await?.pop() {
            Some(run) => self
                .with_steps(tx, run, CallbackUrls::Hidden)
                .await
                .map(Some),
            None => Ok(None),
        }
    }

    /// Reads the small outputs of all these runs' steps at once.
    pub(super) async fn with_outputs(
        &self,
        tx: &mut Tx,
        runs: Vec<LoadedRun>,
    ) -> Result<Vec<PartlyRead>> {
        let mut all = Vec::new();
        for LoadedRun { stored, payloads } in runs {
            let graph = self.graphs.of_run(tx, &stored.record.run).await?;
            all.push(PartlyRead {
                stored,
                graph,
                payloads,
                outputs: HashMap::new(),
            });
        }
        let steps = Vec::from_iter(all.iter().flat_map(PartlyRead::steps));
        for StepValue {
            run_id,
            step,
            value,
        } in store::workflows::small_step_outputs(tx, &steps).await?
        {
            for run in all
                .iter_mut()
                .filter(|run| run.stored.record.run.id == run_id)
            {
                run.outputs.insert(step.clone(), value.clone());
            }
        }
        Ok(all)
    }

    /// Reads the rest of a run, and describes its steps.
    pub(super) async fn with_steps(
        &self,
        tx: &mut Tx,
        run: PartlyRead,
        callback_urls: CallbackUrls,
    ) -> Result<Run> {
        let PartlyRead {
            stored: StoredRun {
                record, progress, ..
            },
            graph,
            payloads,
            mut outputs,
        } = run;
        let run = &record.run;
        if outputs.values().any(Option::is_none) {
            let ids = Vec::from_iter(graph.nodes.iter().map(|node| &*node.id));
            outputs = HashMap::from_iter(
                store::workflows::step_outputs(tx, run.id, &ids, limits::BATCH_BODY_BYTES).await?,
            );
        }
        let describe = |node: &Node| {
            let progress = progress.of(node);
            let step = RunStep {
                kind: node.kind,
                state: progress.shown_state(),
                needs: node.needs.clone(),
                output: outputs.remove(&node.id).unwrap_or(Some(Json::null())),
                reason: progress.reason.clone(),
                task_id: progress.shown_task(),
                run_id: progress.run_id,
                approval_id: progress.approval_id,
                url: (callback_urls == CallbackUrls::Shown && node.kind == StepKind::Callback)
                    .then(|| self.callbacks.url(run.id, &graph, node, progress)),
                round: progress.cycle + 1,
                rounds_left: node.rounds_left(progress.repeats),
                items: progress.total.map(|total| ItemCounts {
                    total,
                    done: progress.done,
                }),
                started_at: progress.started_at,
                finished_at: progress.finished_at,
            };
            (node.id.clone(), step)
        };
        let steps = graph.nodes.iter().map(describe).collect();
        let RunPayloads { input, output } = match payloads {
            Some(payloads) => payloads,
            None => store::workflows::run_payloads(tx, run.id).await?,
        };
        Ok(Run {
            cancelled_by: record.cancelled_by,
            steps: Some(steps),
            input: Some(input),
            output: Some(output.unwrap_or_else(Json::null)),
            ..record.run
        })
    }
}

pub(super) fn run_not_found() -> Error {
    Error::not_found("run")
}

/// A run belongs to no single agent, so a token that is bound to an agent sees none.
pub(super) fn seen_by<T>(caller: &Caller, run: Option<T>) -> Result<T> {
    run.filter(|_| caller.agent_scope().is_none())
        .ok_or_else(run_not_found)
}

pub(crate) async fn read_run(tx: &mut Tx, caller: &Caller, id: RunId) -> Result<StoredRun> {
    seen_by(caller, store::workflows::find_run(tx, id).await?)
}
