//! Runs as callers see them.

use std::collections::HashMap;

use fencepost_domain::workflow::Node;
use fencepost_store::{Position, RunFilter, StoredRun, Tx};
use fencepost_wire::{
    Error, ItemCounts, Json, Page, PageQuery, Result, Run, RunId, RunQuery, RunState, RunStep, RunWaitQuery,
    Scope, StepDetail, StepKind, Task, limits,
};

use super::read;
use crate::paging::Paging;
use crate::permission::ReadTasks;
use crate::{Caller, Can, Engine};

impl Engine {
    pub async fn run(&self, caller: &Can<ReadTasks>, id: RunId, query: &RunWaitQuery) -> Result<Run> {
        let wait = crate::paging::wait(query.wait_seconds)?;
        if !wait.is_zero() {
            read(&mut self.begin(caller).await?, caller, id).await?;
            let reread = || async move {
                Ok(self.store.begin(caller.tenant()).await?.run(id).await?.map(|stored| stored.record.run))
            };
            let is_news = |run: &Run| {
                run.state.is_finished() || query.after_version.is_some_and(|seen| run.version > seen)
            };
            self.watch(caller.tenant(), Some(caller), wait, reread, is_news).await;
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

    pub async fn run_step(&self, caller: &Can<ReadTasks>, id: RunId, step: &str) -> Result<StepDetail> {
        let mut tx = self.begin(caller).await?;
        let StoredRun { record, sheet, .. } = read(&mut tx, caller, id).await?;
        let graph = self.graph_of(&mut tx, &record.run).await?;
        let node = graph.node(step).ok_or_else(|| Error::not_found("step"))?;
        let progress = sheet.of(node);
        let input = match (progress.task_id, progress.run_id, progress.approval_id) {
            (Some(task), ..) => tx.task(task, None, true).await?.and_then(|task| task.input),
            (_, Some(child), _) => Some(tx.run_payloads(child).await?.0),
            (.., Some(approval)) => {
                tx.approval(approval, None, true).await?.and_then(|approval| approval.content)
            }
            _ => None,
        };
        Ok(StepDetail { definition: caller.has(Scope::ConfigRead).then(|| node.step.clone()), input })
    }

    /// A caller who may only write does not get to read others' runs by steering them.
    pub(super) async fn show_run(&self, tx: &mut Tx, caller: &Caller, id: RunId) -> Result<Run> {
        let stored = read(tx, caller, id).await?;
        if caller.has(Scope::TasksRead) || stored.record.run.created_by == *caller.actor() {
            self.whole_run(tx, stored, caller.has(Scope::TasksWrite)).await
        } else {
            Ok(stored.record.run)
        }
    }

    /// The topmost run that this one is part of.
    pub(crate) async fn root_run(&self, tx: &mut Tx, id: RunId) -> Result<Option<Run>> {
        let Some(root) = tx.run(id).await?.map(|stored| stored.record.lineage.root) else { return Ok(None) };
        let Some(stored) = tx.run(root).await? else { return Ok(None) };
        self.whole_run(tx, stored, false).await.map(Some)
    }

    pub(super) async fn whole_run(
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
