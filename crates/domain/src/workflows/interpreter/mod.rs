//! Decides what a run does next. It does no I/O: state and events go in, and effects come out.
//!
//! The engine makes an [`Interpreter`] from a run's stored state, and calls
//! [`Interpreter::advance`] until that returns no effects. It then stores the new state. Doing that
//! again changes nothing.
//!
//! This file has the run as a whole. `steps` has one step, `items` has what became of a step's
//! items, and `stopping` has cancels, timeouts and retries.

mod effects;
mod items;
mod steps;
mod stopping;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};

use chrono::{DateTime, TimeDelta, Utc};
pub use effects::*;
use fencepost_wire::{
    Approval, ApprovalId, Json, RunId, RunState, StepKind, TaskId, TaskState, limits,
};
use stopping::Halt;

use super::{Graph, Node, RunProgress, StepItem, Wait};
use crate::infra::check;

/// The most steps and items that one advance starts, so that its locks are soon free again.
const MAX_STARTS: u32 = 200;
/// The most endings of tasks, and of child runs, that one read returns.
pub const MAX_ENDINGS: u32 = 100;

/// The part of a run that the interpreter reads and changes.
#[derive(Clone, PartialEq)]
pub struct RunStatus {
    pub state: RunState,
    /// A run that has not ended has a reason only once it has reached its timeout.
    pub reason: Option<String>,
    /// Counts the run's retries, from 1.
    pub revision: u32,
    pub has_concurrency_key: bool,
    pub run_at: Option<DateTime<Utc>>,
    pub timeout_seconds: Option<u32>,
    pub timeout_at: Option<DateTime<Utc>>,
    pub finished_at: Option<DateTime<Utc>>,
}

pub struct Interpreter<'g> {
    graph: &'g Graph,
    status: RunStatus,
    progress: RunProgress,
    now: DateTime<Utc>,
    phase: Phase,
    effects: Vec<Effect<'g>>,
    /// The interpreter has asked the engine a question, and nothing moves until the answer comes.
    is_asking: bool,
    /// The run is to be stopped, once all that has already ended is recorded.
    halt: Option<Halt>,
    unseen: UnseenEndings,
    sweep: Sweep,
    starts_left: u32,
    /// Work is left that this advance had no room for.
    has_more: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Queued,
    ReadingEndings,
    Sweeping,
    Done,
}

/// The endings that have been read, and that no item has taken yet.
#[derive(Default)]
struct UnseenEndings {
    tasks: HashMap<TaskId, Ending<TaskId, TaskState>>,
    runs: HashMap<RunId, Ending<RunId, RunState>>,
    approvals: HashMap<ApprovalId, Approval>,
    inbox: BTreeSet<String>,
    received: HashMap<String, Json>,
    /// The read was full, so more may have ended.
    is_partial: bool,
}

/// The steps are visited in order, again and again, until a whole sweep changes nothing. A step
/// that asks a question is visited again after the answer.
#[derive(Default)]
struct Sweep {
    /// The place in the graph of the step that is being visited.
    position: usize,
    progress_before: RunProgress,
    progress_at_read: RunProgress,
    /// The items of this step that are being started.
    starting: Vec<StepItem>,
    /// This step has started a batch in this sweep. It starts no other, so that the next step gets its turn.
    has_started: bool,
    /// The items of this step that have just ended for good. A skipped one has no output.
    ended: Vec<(u32, Option<Json>)>,
}

impl<'g> Interpreter<'g> {
    pub fn new(
        graph: &'g Graph,
        status: RunStatus,
        progress: RunProgress,
        order: Option<RunOrder>,
        now: DateTime<Utc>,
    ) -> Self {
        let mut this = Self {
            graph,
            status,
            progress,
            now,
            phase: Phase::Done,
            effects: Vec::new(),
            is_asking: false,
            halt: None,
            unseen: UnseenEndings::default(),
            sweep: Sweep::default(),
            starts_left: MAX_STARTS,
            has_more: false,
        };
        match (order, this.status.state.is_finished()) {
            (Some(RunOrder::Cancel { reason, drift, .. }), false) => {
                this.halt = Some(Halt::Cancel { reason, drift })
            }
            (Some(RunOrder::Retry { from }), true) => this.reopen(from),
            _ => {}
        }
        this.phase = match this.status.state {
            _ if this.halt.is_some() => Phase::ReadingEndings,
            RunState::Queued => Phase::Queued,
            RunState::Running | RunState::Paused => {
                this.check_timeout();
                Phase::ReadingEndings
            }
            _ => Phase::Done,
        };
        this
    }

    /// Takes the answer to the last question, if there was one, and returns what to do next. It
    /// returns nothing once the run has gone as far as it can.
    pub fn advance(&mut self, answer: Option<Event>) -> Vec<Effect<'g>> {
        if let Some(event) = answer {
            self.is_asking = false;
            self.handle(event);
        }
        while !self.is_asking {
            match self.phase {
                Phase::Queued => self.wait_for_turn(),
                Phase::ReadingEndings => self.read_endings(),
                Phase::Sweeping => self.sweep(),
                Phase::Done => break,
            }
        }
        std::mem::take(&mut self.effects)
    }

    pub fn status(&self) -> &RunStatus {
        &self.status
    }

    pub fn progress(&self) -> &RunProgress {
        &self.progress
    }

    /// Returns when the run must be advanced again, even if nothing happens to it.
    pub fn next_timer(&self) -> Option<DateTime<Utc>> {
        match self.status.state {
            state if state.is_finished() => None,
            _ if self.has_more => Some(self.now),
            RunState::Queued => self.status.run_at.filter(|at| *at > self.now),
            state => {
                let of_steps = self.progress.next_timer(state == RunState::Paused);
                of_steps.into_iter().chain(self.status.timeout_at).min()
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::KeyChecked { is_free: true } => self.start(),
            Event::KeyChecked { is_free: false } => self.phase = Phase::Done,
            Event::Endings(endings) => self.begin_sweeps(endings),
            Event::Received {
                name,
                payload: Some(payload),
            } => {
                self.unseen.received.insert(name, payload);
            }
            Event::Received {
                name,
                payload: None,
            } => {
                self.unseen.inbox.remove(&name);
            }
            Event::StepBegan(beginning) => self.begin_step(self.visited(), beginning),
            Event::ItemsListed(indexes) => self.add_items(self.visited(), &indexes),
            Event::ItemsStarted(starts) => self.record_starts(self.visited(), starts),
            Event::RepeatChecked(holds) => self.end_round(self.visited(), holds),
            Event::OutputRendered(Ok(())) => self.end(RunState::Succeeded, None),
            Event::OutputRendered(Err(why)) => self.end(RunState::Failed, Some(why)),
        }
    }

    fn ask(&mut self, question: Effect<'g>) {
        self.effects.push(question);
        self.is_asking = true;
    }

    fn change(&mut self, change: Change<'g>) {
        self.effects.push(Effect::Do(change));
    }

    fn announce(&mut self, announcement: Announcement<'g>) {
        self.change(Change::Announce(announcement));
    }

    fn visited(&self) -> &'g Node {
        &self.graph.nodes[self.sweep.position]
    }

    fn wait_for_turn(&mut self) {
        if self.status.run_at.is_some_and(|at| at > self.now) {
            self.phase = Phase::Done;
        } else if self.status.has_concurrency_key {
            self.ask(Effect::CheckKey);
        } else {
            self.start();
        }
    }

    fn start(&mut self) {
        let timeout = self
            .status
            .timeout_seconds
            .map(|seconds| TimeDelta::seconds(seconds.into()));
        self.status.state = RunState::Running;
        self.status.timeout_at = timeout.map(|timeout| self.now + timeout);
        self.announce(Announcement::RunStarted);
        self.phase = Phase::ReadingEndings;
    }

    fn read_endings(&mut self) {
        let uses_inbox = |node: &Node| {
            node.kind.is_call() || matches!(node.kind, StepKind::Signal | StepKind::Callback)
        };
        let mut in_flight = InFlight {
            uses_inbox: self.graph.nodes.iter().any(uses_inbox),
            ..InFlight::default()
        };
        for item in self.progress.items() {
            let may_be_stopped = self.halt.is_some() || self.is_overdue(item);
            match item.wait {
                Wait::Task { id, .. } => {
                    in_flight.tasks.push(id);
                    in_flight.tasks_to_lock.extend(may_be_stopped.then_some(id));
                }
                Wait::Run(id) => {
                    in_flight.runs.push(id);
                    in_flight.runs_to_lock.extend(may_be_stopped.then_some(id));
                }
                Wait::Approval { id, expires_at } => {
                    in_flight.approvals.push(id);
                    if expires_at <= self.now {
                        in_flight.overdue_approvals.push(id);
                    }
                }
                _ => {}
            }
        }
        self.ask(Effect::ReadEndings(in_flight));
    }

    fn begin_sweeps(&mut self, endings: Endings) {
        let finished_tasks = endings
            .tasks
            .iter()
            .filter(|task| task.state.is_finished())
            .count();
        self.unseen = UnseenEndings {
            is_partial: finished_tasks.max(endings.runs.len()) >= MAX_ENDINGS as usize,
            tasks: endings
                .tasks
                .into_iter()
                .map(|task| (task.id, task))
                .collect(),
            runs: endings.runs.into_iter().map(|run| (run.id, run)).collect(),
            approvals: endings
                .approvals
                .into_iter()
                .map(|approval| (approval.id, approval))
                .collect(),
            inbox: endings.inbox.into_iter().collect(),
            received: HashMap::new(),
        };
        self.has_more |= self.unseen.is_partial;
        self.sweep = Sweep {
            progress_before: self.progress.clone(),
            progress_at_read: self.progress.clone(),
            ..Sweep::default()
        };
        self.phase = Phase::Sweeping;
    }

    fn sweep(&mut self) {
        if let Some(node) = self.graph.nodes.get(self.sweep.position) {
            self.visit(node);
            if !self.is_asking {
                self.sweep.position += 1;
                self.sweep.has_started = false;
            }
        } else if self.progress != self.sweep.progress_before {
            self.sweep.position = 0;
            self.sweep.progress_before = self.progress.clone();
        } else if self.halt.is_some()
            && self.unseen.is_partial
            && self.progress != self.sweep.progress_at_read
        {
            // What has succeeded is kept for a retry, so a halt waits until every ending is read.
            self.phase = Phase::ReadingEndings;
        } else if let Some(halt) = self.halt.take() {
            self.carry_out(halt);
        } else if self.progress.is_over() {
            self.conclude();
        } else {
            self.phase = Phase::Done;
        }
    }

    /// Says whether a step or an item may be started now.
    fn may_start(&mut self) -> bool {
        let is_running = self.status.state == RunState::Running;
        let has_room = self.starts_left > 0 && self.halt.is_none();
        self.has_more |= is_running && !has_room;
        is_running && has_room
    }

    fn conclude(&mut self) {
        let failure = self.progress.failure(self.graph).map(|node| {
            let why = self.progress.of(node).reason.as_deref().unwrap_or_default();
            format!("the step `{}` failed: {why}", node.id)
        });
        match self.status.reason.take().or(failure) {
            Some(why) => self.end(RunState::Failed, Some(why)),
            None => self.ask(Effect::RenderOutput),
        }
    }

    fn end(&mut self, state: RunState, reason: Option<String>) {
        self.status.state = state;
        self.status.reason = reason.as_deref().map(stored_reason);
        self.status.finished_at = Some(self.now);
        self.announce(Announcement::RunEnded(state));
        self.phase = Phase::Done;
    }
}

fn stored_reason(reason: &str) -> String {
    check::truncate_for_storage(reason, limits::REASON_CHARS)
}
