//! Stores steps' lists and outputs, and loads what a template reads and no more.

use std::collections::BTreeSet;

use fencepost_domain::infra::template::{self, Context};
use fencepost_domain::workflows::interpreter::{Beginning, StepOutput};
use fencepost_domain::workflows::{Node, Reads, RunProgress, Scope, StepView};
use fencepost_store as store;
use fencepost_store::workflows::StepValue;
use fencepost_wire::{Json, Result, StepKind, limits};

use super::batch::MAX_HELD_BYTES;
use super::{Advance, Held};

/// Outputs beyond this total are not loaded, which fails the template that reads them.
const MAX_LOADED_BYTES: usize = 64 << 20;

fn too_much() -> Context {
    template::unavailable(&format!(
        "it reads over {} of steps' outputs",
        limits::describe(MAX_LOADED_BYTES)
    ))
}

impl Held {
    pub(super) fn keep_input(&mut self, input: &Json) {
        self.bytes += input.as_str().len();
        self.input = Some(template::value_of(input));
    }

    pub(super) fn keep_output(&mut self, step: &str, output: &Json) {
        self.bytes += output.as_str().len();
        self.outputs.insert(step.into(), template::value_of(output));
    }
}

impl Advance<'_, '_> {
    pub(super) async fn begin_step(
        &mut self,
        node: &Node,
        progress: &RunProgress,
    ) -> Result<Beginning> {
        let scope = self.step_scope(node, &node.start_reads, progress).await?;
        match node
            .step
            .when
            .as_ref()
            .map(|when| scope.holds("when", when))
        {
            Some(Ok(false)) => return Ok(Beginning::Skipped),
            Some(Err(why)) => return Ok(Beginning::Failed(why)),
            Some(Ok(true)) | None => {}
        }
        // After a retry of the run, the step has its list already.
        if progress.of(node).total.is_some() {
            return Ok(Beginning::Ready);
        }
        Ok(match scope.items(node) {
            Ok(Some(items)) => {
                store::workflows::add_items(self.session.tx, self.record.run.id, &node.id, &items)
                    .await?;
                Beginning::Listed(items.len() as u32)
            }
            Ok(None) => Beginning::Ready,
            Err(why) => Beginning::Failed(why),
        })
    }

    pub(super) async fn save_step_output(&mut self, node: &Node, output: StepOutput) -> Result<()> {
        let run = self.record.run.id;
        let output = match output {
            StepOutput::Value(value) => value,
            StepOutput::Items => {
                Some(store::workflows::item_outputs(self.session.tx, run, &node.id).await?)
            }
        };
        self.held
            .keep_output(&node.id, output.as_ref().unwrap_or(&Json::null()));
        self.held
            .unsaved_outputs
            .retain(|unsaved| unsaved.step != node.id);
        self.held.unsaved_outputs.push(StepValue {
            run_id: run,
            step: node.id.clone(),
            value: output,
        });
        if self.held.bytes > MAX_HELD_BYTES {
            self.save_outputs().await?;
        }
        Ok(())
    }

    /// Writes the steps' outputs now, instead of with the batch's.
    pub(super) async fn save_outputs(&mut self) -> Result<()> {
        let unsaved = std::mem::take(&mut self.held.unsaved_outputs);
        Ok(store::workflows::set_step_outputs(self.session.tx, &unsaved).await?)
    }

    pub(super) async fn clear_step(
        &mut self,
        node: &Node,
        last_round: Option<&Json>,
    ) -> Result<()> {
        self.held.outputs.remove(&node.id);
        self.held
            .unsaved_outputs
            .retain(|unsaved| unsaved.step != node.id);
        Ok(
            store::workflows::clear_step(self.session.tx, self.record.run.id, &node.id, last_round)
                .await?,
        )
    }

    /// Adds `previous` to the scope, if the step is in a loop and reads it.
    pub(super) async fn step_scope(
        &mut self,
        node: &Node,
        reads: &Reads,
        progress: &RunProgress,
    ) -> Result<Scope> {
        let loops = self
            .graph
            .nodes
            .iter()
            .filter(|end| reads.previous && end.round.contains(&node.id));
        let repeated = BTreeSet::from_iter(loops.flat_map(|end| &end.round).map(String::as_str));
        let mut previous = Vec::new();
        if !repeated.is_empty() {
            previous = store::workflows::last_rounds(
                self.session.tx,
                self.record.run.id,
                &Vec::from_iter(repeated),
            )
            .await?;
        }
        self.scope(reads, &previous, progress).await
    }

    pub(super) async fn scope(
        &mut self,
        reads: &Reads,
        previous: &[(String, Json)],
        progress: &RunProgress,
    ) -> Result<Scope> {
        let run = self.record.run.id;
        if reads.input && self.held.input.is_none() {
            self.held.keep_input(
                &store::workflows::run_payloads(self.session.tx, run)
                    .await?
                    .input,
            );
        }
        let nodes = Vec::from_iter(reads.steps.iter().filter_map(|id| self.graph.node(id)));
        let unloaded = nodes.iter().filter(|node| {
            progress.of(node).state.is_finished() && !self.held.outputs.contains_key(&node.id)
        });
        let unloaded = Vec::from_iter(unloaded.map(|node| &*node.id));
        if !unloaded.is_empty() {
            for (step, output) in
                store::workflows::step_outputs(self.session.tx, run, &unloaded, MAX_LOADED_BYTES)
                    .await?
            {
                match output {
                    Some(output) => self.held.keep_output(&step, &output),
                    None => drop(self.held.outputs.insert(step, too_much())),
                }
            }
        }
        let callbacks = &self.session.executor.callbacks;
        let steps = nodes.into_iter().map(|node| {
            let progress = progress.of(node);
            let output = self
                .held
                .outputs
                .get(&node.id)
                .cloned()
                .unwrap_or(().into());
            let url = (node.kind == StepKind::Callback)
                .then(|| callbacks.url(run, self.graph, node, progress));
            (
                &*node.id,
                StepView {
                    progress,
                    output,
                    url,
                },
            )
        });
        Ok(Scope::new(
            &self.record.run,
            self.held.input.clone().unwrap_or_default(),
            steps.collect(),
            previous,
        ))
    }
}
