//! One step: beginning it, starting its items, ending it, and going round again.

use std::collections::BTreeSet;

use fencepost_wire::{Json, StepState};

use super::items::ItemOutcome;
use super::{
    Announcement, Beginning, Change, Effect, Interpreter, Start, StepOutput, stored_reason,
};
use crate::workflows::{Fate, Node, StepItem, Wait};

const DEFAULT_MAX_PARALLEL: u32 = 10;

impl<'g> Interpreter<'g> {
    /// Takes the step as far as it can go, or up to its next question.
    pub(super) fn visit(&mut self, node: &'g Node) {
        if self.progress.of(node).state == StepState::Pending {
            self.consider(node);
        }
        if self.progress.of(node).state != StepState::Running {
            return;
        }
        self.check_items(node);
        if self.is_asking {
            return;
        }
        self.save_item_outputs(node);
        self.start_items(node);
        if self.is_asking {
            return;
        }
        if self.is_done(node) {
            self.end_step(node);
        } else if self.progress.waits_in_vain(self.graph, node) {
            self.cancel_step(node, "another step has failed", &[]);
        }
    }

    fn consider(&mut self, node: &'g Node) {
        match self.progress.fate(self.graph, node) {
            Fate::Skip { is_tainted } => {
                self.progress.edit(node).is_tainted = is_tainted;
                self.close(node, StepState::Skipped);
            }
            Fate::Run { is_tainted } if self.may_start() => {
                self.progress.edit(node).is_tainted = is_tainted;
                self.starts_left -= 1;
                self.ask(Effect::BeginStep(node));
            }
            Fate::Run { .. } | Fate::Wait => {}
        }
    }

    pub(super) fn begin_step(&mut self, node: &'g Node, beginning: Beginning) {
        let step = self.progress.edit(node);
        match beginning {
            Beginning::Skipped => return self.close(node, StepState::Skipped),
            Beginning::Listed(total) => step.total = Some(total),
            // After a retry, the step may have its list already, or a call that is still out.
            Beginning::Ready if step.total.is_some() || !step.items.is_empty() => {}
            Beginning::Ready => step.items.push(StepItem::new(0, self.now)),
            Beginning::Failed(why) => step.reason = Some(stored_reason(&why)),
        }
        step.state = StepState::Running;
        step.started_at.get_or_insert(self.now);
    }

    /// Says whether the step has failed in a way that starts no more of its items.
    fn has_given_up(&self, node: &Node) -> bool {
        let step = self.progress.of(node);
        step.reason.is_some() && !(node.continues_on_error() && step.total.is_some())
    }

    fn is_done(&self, node: &Node) -> bool {
        let step = self.progress.of(node);
        let has_begun_all = step.total.is_none_or(|total| step.next >= total);
        step.items.is_empty() && (has_begun_all || self.has_given_up(node))
    }

    /// A step without a list keeps its one output until the step ends.
    fn save_item_outputs(&mut self, node: &'g Node) {
        if self.progress.of(node).total.is_some() && !self.sweep.ended.is_empty() {
            let ended = self.sweep.ended.drain(..);
            let outputs = ended
                .map(|(index, output)| (index, output.unwrap_or_else(Json::null)))
                .collect();
            self.change(Change::SaveItemOutputs { node, outputs });
        }
    }

    /// Starts the items that are due, or else takes more from the list.
    fn start_items(&mut self, node: &'g Node) {
        if self.has_given_up(node) {
            self.progress
                .edit(node)
                .items
                .retain(|item| !matches!(item.wait, Wait::Start(_)));
            return;
        }
        if self.sweep.has_started {
            return;
        }
        let now = self.now;
        let step = self.progress.of(node);
        let first = step.next;
        let max_parallel = node.step.max_parallel.unwrap_or(DEFAULT_MAX_PARALLEL);
        let room = max_parallel.saturating_sub(step.items.len() as u32);
        let can_list = room > 0 && step.total.is_some_and(|total| first < total);
        let has_due = step.items.iter().any(|item| item.is_due(now));
        if has_due && self.may_start() {
            let due = self
                .progress
                .edit(node)
                .items
                .extract_if(.., |item| item.is_due(now));
            self.sweep.starting = due.take(self.starts_left as usize).collect();
            self.ask(Effect::StartItems {
                node,
                items: self.sweep.starting.clone(),
            });
        } else if can_list && self.may_start() {
            self.ask(Effect::ListItems {
                node,
                first,
                limit: room.min(self.starts_left),
            });
        }
    }

    pub(super) fn add_items(&mut self, node: &Node, indexes: &[u32]) {
        let step = self.progress.edit(node);
        step.next = indexes
            .iter()
            .max()
            .map_or(step.total.unwrap_or(0), |last| last + 1);
        // A call that was out when the run was retried has no output yet, and so is listed again.
        let begun: BTreeSet<_> = step.items.iter().map(|item| item.index).collect();
        let fresh = indexes.iter().filter(|index| !begun.contains(index));
        step.items
            .extend(fresh.map(|index| StepItem::new(*index, self.now)));
    }

    pub(super) fn record_starts(&mut self, node: &'g Node, starts: Vec<Start>) {
        self.sweep.has_started = true;
        for (mut item, start) in std::mem::take(&mut self.sweep.starting)
            .into_iter()
            .zip(starts)
        {
            match start {
                Start::Postponed(until) => {
                    item.wait = Wait::Start(until);
                    self.progress.edit(node).items.push(item);
                }
                Start::Waiting(wait) => {
                    self.starts_left -= 1;
                    self.wait_for(node, item, wait);
                }
                Start::Ended(result) => {
                    self.starts_left -= 1;
                    self.settle(node, item, ItemOutcome::Ended(result));
                }
            }
        }
    }

    fn wait_for(&mut self, node: &Node, mut item: StepItem, wait: Wait) {
        let step = self.progress.edit(node);
        // Once an item has failed, the step goes on pointing at that one.
        if step.reason.is_none() {
            step.point_at(wait);
        }
        if let Wait::Run(_) = wait {
            step.unfinished.remove(&item.index);
        }
        // Polling an outside agent's task is part of the try that delegated it.
        if item.remote.is_none() {
            item.deadline = node.timeout().map(|timeout| self.now + timeout);
        }
        item.wait = wait;
        step.items.push(item);
    }

    fn end_step(&mut self, node: &'g Node) {
        let step = self.progress.edit(node);
        let only_item = self.sweep.ended.pop();
        let state = match (&step.reason, &only_item) {
            (Some(_), _) => StepState::Failed,
            (None, Some((_, None))) => StepState::Skipped,
            (None, _) => StepState::Succeeded,
        };
        let output = match step.total {
            Some(_) => StepOutput::Items,
            None => StepOutput::Value(only_item.and_then(|(_, output)| output)),
        };
        // The step's own `repeat_until` may read its state and its output.
        step.state = state;
        self.change(Change::SaveStepOutput { node, output });
        if node.step.repeat_until.is_some() && state != StepState::Skipped {
            self.ask(Effect::CheckRepeat(node));
        } else {
            self.close(node, state);
        }
    }

    pub(super) fn end_round(&mut self, node: &'g Node, condition: Result<bool, String>) {
        let step = self.progress.edit(node);
        let rounds = step.repeats + 1;
        let failure = match condition {
            Ok(true) => {
                let state = step.state;
                return self.close(node, state);
            }
            Ok(false) if rounds < node.max_rounds() => {
                self.announce(Announcement::StepRepeated(node));
                self.keep_round(node);
                self.progress.renew(&node.round);
                self.progress.edit(node).repeats = rounds;
                return;
            }
            Ok(false) => {
                step.is_exhausted = true;
                let last = step
                    .reason
                    .as_ref()
                    .map(|why| format!("; {why}"))
                    .unwrap_or_default();
                format!("repeat_until: it is still false after {rounds} round(s){last}")
            }
            Err(why) => why,
        };
        step.reason = Some(stored_reason(&failure));
        self.close(node, StepState::Failed);
    }

    /// Keeps what `previous` shows of each step in the loop that `last` ends.
    pub(super) fn keep_round(&mut self, last: &Node) {
        for node in last.round.iter().filter_map(|id| self.graph.node(id)) {
            let progress = Box::new(self.progress.of(node).clone());
            self.change(Change::KeepRound { node, progress });
        }
    }

    pub(super) fn close(&mut self, node: &'g Node, state: StepState) {
        let step = self.progress.edit(node);
        step.state = state;
        step.finished_at = Some(self.now);
        let output_bytes = step.output_bytes;
        self.announce(Announcement::StepEnded {
            node,
            state,
            output_bytes,
        });
    }
}
