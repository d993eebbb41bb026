//! Applies the interpreter's effects to one run. `batch` takes several runs through that together.
//!
//! Nothing is decided here. `fencepost_domain::workflows::interpreter` does that.

mod batch;
mod run_events;
mod start_items;
mod values;

use std::collections::HashMap;

pub(super) use batch::{advance_together, can_share_a_batch};
use chrono::{DateTime, Utc};
use fencepost_domain::infra::template::Context;
use fencepost_domain::workflows::interpreter::{
    Change, Effect, Ending, Endings, Event, InFlight, MAX_ENDINGS, RunOrder,
};
use fencepost_domain::workflows::{Graph, RunProgress, Wait};
use fencepost_store::events::Author;
use fencepost_store::workflows::{RunRecord, StepValue};
use fencepost_store::{self as store, Detail};
use fencepost_wire::{
    Actor, Approval, ApprovalId, ApprovalState, Drift, Json, Result, StepKind, TaskId, TaskState,
};
use start_items::Launched;

use super::session::RunSession;
use crate::approvals::ledger;

struct Advance<'a, 's> {
    session: &'a mut RunSession<'s>,
    graph: &'a Graph,
    record: &'a mut RunRecord,
    now: DateTime<Utc>,
    held: &'a mut Held,
}

/// What an advance has read, and what it has yet to write.
#[derive(Default)]
struct Held {
    /// The run's input, if it came with the run or a template has needed it.
    input: Option<Context>,
    /// The outputs that have been loaded for templates, by step.
    outputs: HashMap<String, Context>,
    /// The endings of the run's tasks, if they were read with the batch's.
    endings: Option<Vec<Ending<TaskId, TaskState>>>,
    /// The values of the items that were last listed, which start next.
    listed: Option<ListedItems>,
    /// The items that are starting, until the batch has made their tasks.
    launched: Option<Vec<Launched>>,
    unsaved_outputs: Vec<StepValue<Option<Json>>>,
    /// The run's own output, once it has one.
    output: Option<Json>,
    /// About how much memory all of this has taken.
    bytes: usize,
}

struct ListedItems {
    step: String,
    values: HashMap<u32, Json>,
}

impl Advance<'_, '_> {
    /// Applies an effect, and returns the answer if the effect is a question. The answer to starting
    /// items comes later, from the batch.
    async fn apply(&mut self, effect: Effect<'_>, progress: &RunProgress) -> Result<Option<Event>> {
        let run = self.record.run.id;
        let answer = match effect {
            Effect::CheckKey => Event::KeyChecked {
                is_free: self.is_key_free().await?,
            },
            Effect::ReadEndings(in_flight) => Event::Endings(self.read_endings(in_flight).await?),
            Effect::TakeFromInbox { node, name } => {
                let leaves_trace = node.kind == StepKind::Callback;
                let payload =
                    store::workflows::take_from_inbox(self.session.tx, run, &name, leaves_trace)
                        .await?;
                Event::Received { name, payload }
            }
            Effect::BeginStep(node) => Event::StepBegan(self.begin_step(node, progress).await?),
            Effect::ListItems { node, first, limit } => {
                let items =
                    store::workflows::open_items(self.session.tx, run, &node.id, first, limit)
                        .await?;
                let indexes = items.iter().map(|(index, _)| *index).collect();
                self.held.bytes += items
                    .iter()
                    .map(|(_, value)| value.as_str().len())
                    .sum::<usize>();
                self.held.listed = Some(ListedItems {
                    step: node.id.clone(),
                    values: items.into_iter().collect(),
                });
                Event::ItemsListed(indexes)
            }
            Effect::StartItems { node, items } => {
                self.held.launched = Some(self.start_items(node, &items, progress).await?);
                return Ok(None);
            }
            Effect::CheckRepeat(node) => {
                let scope = self.step_scope(node, &node.end_reads, progress).await?;
                let condition = node.step.repeat_until.as_deref().unwrap_or_default();
                Event::RepeatChecked(scope.holds("repeat_until", condition))
            }
            Effect::RenderOutput => {
                let scope = self.scope(&self.graph.output_reads, &[], progress).await?;
                Event::OutputRendered(scope.output(self.graph).map(|output| {
                    self.held.bytes += output.as_str().len();
                    self.held.output = Some(output)
                }))
            }
            Effect::Do(action) => return self.perform(action).await.map(|()| None),
        };
        Ok(Some(answer))
    }

    /// Applies an effect that needs no answer.
    async fn perform(&mut self, change: Change<'_>) -> Result<()> {
        let run = self.record.run.id;
        match change {
            Change::SaveItemOutputs { node, outputs } => {
                Ok(
                    store::workflows::set_item_outputs(self.session.tx, run, &node.id, &outputs)
                        .await?,
                )
            }
            Change::SaveStepOutput { node, output } => self.save_step_output(node, output).await,
            Change::ClearStep(node) => self.clear_step(node, None).await,
            Change::KeepRound { node, progress } => {
                self.save_outputs().await?;
                let stored = store::workflows::step_outputs(self.session.tx, run, &[&node.id], 1)
                    .await?
                    .pop();
                let output = stored.and_then(|(_, output)| output);
                self.clear_step(node, Some(&progress.record(output.as_ref())))
                    .await
            }
            Change::Stop {
                waits,
                reason,
                drift,
            } => self.stop(&waits, &reason, &drift).await,
            Change::VoidApproval { id, reason, drift } => {
                self.void_approval(id, &reason, &drift).await
            }
            Change::CancelDelegated { reason } => {
                let left = store::workflows::children_left_by(self.session.tx, run).await?;
                self.session
                    .cancel_tasks(&left, &reason, &self.author())
                    .await
            }
            Change::Announce(announcement) => self.announce(announcement).await,
        }
    }

    /// A run acts in its workflow's name.
    fn author(&self) -> Author {
        let actor = Actor {
            issuer: Actor::WORKFLOWS.into(),
            subject: self.record.run.workflow.as_str().into(),
        };
        Author {
            actor,
            request_id: None,
            traceparent: self.record.lineage.traceparent.clone(),
        }
    }

    async fn read_endings(&mut self, in_flight: InFlight) -> Result<Endings> {
        let tx = &mut *self.session.tx;
        let mut endings = Endings::default();
        if !in_flight.runs_to_lock.is_empty() {
            tx.lock_tenant().await?;
            store::workflows::lock_runs(tx, &in_flight.runs_to_lock).await?;
        }
        if !in_flight.tasks_to_lock.is_empty() {
            store::tasks::lock_all(&mut tx.lock_tenant().await?, &in_flight.tasks_to_lock, None)
                .await?;
        }
        for id in in_flight.overdue_approvals {
            let approval = store::approvals::find(tx, id, None, Detail::Summary).await?;
            if let Some(mut approval) =
                approval.filter(|approval| approval.state == ApprovalState::Pending)
            {
                ledger::expire(tx, &mut approval).await?;
            }
        }
        // What was read ahead is too old for tasks that have only now been locked.
        match self
            .held
            .endings
            .take()
            .filter(|_| in_flight.tasks_to_lock.is_empty())
        {
            Some(read_ahead) => endings.tasks = read_ahead,
            None if in_flight.tasks.is_empty() => {}
            None => {
                endings.tasks =
                    store::workflows::task_endings(tx, &in_flight.tasks, MAX_ENDINGS).await?
            }
        }
        if !in_flight.runs.is_empty() {
            endings.runs = store::workflows::run_endings(tx, &in_flight.runs, MAX_ENDINGS).await?;
        }
        if !in_flight.approvals.is_empty() {
            endings.approvals = store::approvals::list_settled(tx, &in_flight.approvals).await?;
        }
        if in_flight.uses_inbox {
            endings.inbox = store::workflows::inbox_names(tx, self.record.run.id).await?;
        }
        let results = endings.tasks.iter().map(|ending| &ending.output);
        let outputs = endings.runs.iter().map(|ending| &ending.output);
        self.held.bytes += results
            .chain(outputs)
            .flatten()
            .map(|value| value.as_str().len())
            .sum::<usize>();
        Ok(endings)
    }

    async fn stop(&mut self, waits: &[Wait], reason: &str, drift: &[Drift]) -> Result<()> {
        let mut tasks = Vec::new();
        let mut runs = Vec::new();
        self.session.tx.lock_tenant().await?;
        for wait in waits {
            match *wait {
                Wait::Task { id, .. } => tasks.push(id),
                Wait::Run(id) => runs.push(id),
                Wait::Approval { id, .. } => self.void_approval(id, reason, drift).await?,
                _ => {}
            }
        }
        self.session
            .cancel_tasks(&tasks, reason, &self.author())
            .await?;
        if !runs.is_empty() {
            self.session
                .order(
                    &runs,
                    RunOrder::Cancel {
                        by: None,
                        reason: Some(reason.into()),
                        drift: drift.into(),
                    },
                )
                .await?;
        }
        Ok(())
    }

    async fn void_approval(&mut self, id: ApprovalId, reason: &str, drift: &[Drift]) -> Result<()> {
        let is_open = |approval: &Approval| {
            matches!(
                approval.state,
                ApprovalState::Pending | ApprovalState::Approved
            )
        };
        match store::approvals::find(self.session.tx, id, None, Detail::Summary)
            .await?
            .filter(is_open)
        {
            Some(mut approval) => {
                ledger::void(self.session.tx, &mut approval, reason, drift.into()).await
            }
            None => Ok(()),
        }
    }
}
