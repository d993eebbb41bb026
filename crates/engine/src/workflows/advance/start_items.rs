//! Renders a step's items and starts them. A new kind of step gets its arm in
//! [`Advance::start_item`].

use chrono::TimeDelta;
use fencepost_domain::approvals::plan;
use fencepost_domain::infra::digest;
use fencepost_domain::workflows::interpreter::{RunOrder, Start, effect_key};
use fencepost_domain::workflows::{
    Action, ApprovalRequest, Call, CallRequest, Node, RunProgress, StepError, StepItem, Wait,
    WebCall,
};
use fencepost_store as store;
use fencepost_store::infra::shares::Share;
use fencepost_store::tasks::{CreateResult, NewTask, ParentKind, ParentLink};
use fencepost_store::workflows::Lineage;
use fencepost_wire::{
    Approval, ApprovalKind, Code, Cover, CreateTask, Digest, Json, Name, Result, RunState, Source,
    SourceKind, StartRun, StepKind, TaskState, limits,
};
use serde_json::json;

use super::Advance;
use crate::approvals::ledger::{self, NewApproval};
use crate::approvals::reviews;
use crate::infra::batcher::lost_outcome;
use crate::infra::support::new_id;
use crate::leases::memory;
use crate::workflows::calls::{PlacedCall, call_lease};
use crate::workflows::start::{Origin, ValidStart, validate_start};

const NO_SLOT_PAUSE: TimeDelta = TimeDelta::milliseconds(500);
const STOPPING_PAUSE: TimeDelta = TimeDelta::seconds(1);
const QUEUE_FULL_PAUSE: TimeDelta = TimeDelta::seconds(5);

/// One item that is being started.
struct Launch<'a> {
    node: &'a Node,
    item: &'a StepItem,
    progress: &'a RunProgress,
    source: Source,
    /// A call holds one of its tenant's slots until its outcome is written down.
    call_slot: Option<Share>,
}

/// The tasks of a whole batch of runs are made together, in one call.
pub(super) enum Launched {
    Task(Box<NewTask>),
    Other(Start),
}

impl Launched {
    pub(super) fn task(&self) -> Option<&NewTask> {
        match self {
            Self::Task(task) => Some(task),
            Self::Other(_) => None,
        }
    }
}

fn failed(error: StepError) -> Start {
    Start::Ended(Err(error))
}

impl Advance<'_, '_> {
    pub(super) async fn start_items(
        &mut self,
        node: &Node,
        items: &[StepItem],
        progress: &RunProgress,
    ) -> Result<Vec<Launched>> {
        let run = self.record.run.id;
        let has_list = progress.of(node).total.is_some();
        // A step may list items and start none, so the last list may be another step's.
        let listed = self
            .held
            .listed
            .take()
            .filter(|listed| listed.step == node.id);
        let mut values = listed.map(|listed| listed.values).unwrap_or_default();
        let still_at_work = self.keys_still_at_work(node, items).await?;
        let scope = self.step_scope(node, &node.item_reads, progress).await?;
        let mut launched = Vec::new();
        for item in items {
            let key = effect_key(run, node, progress.of(node), item.index);
            let call_slot = node.kind.is_call().then(|| {
                self.session
                    .executor
                    .calls
                    .try_take_slot(self.session.tx.tenant())
            });
            let pause = match call_slot {
                _ if still_at_work.contains(&key) => Some(STOPPING_PAUSE),
                Some(None) => Some(NO_SLOT_PAUSE),
                _ => None,
            };
            if let Some(pause) = pause {
                launched.push(Launched::Other(Start::Postponed(self.now + pause)));
                continue;
            }
            if has_list && !values.contains_key(&item.index) {
                values.extend(
                    store::workflows::open_items(self.session.tx, run, &node.id, item.index, 1)
                        .await?,
                );
            }
            let action = node.render(
                &self.record.run,
                &scope.for_item(&key, item.index, values.get(&item.index)),
                &key,
                self.now,
            );
            let inherited = self.record.run.source.clone().unwrap_or(Source {
                kind: SourceKind::Run,
                ..Source::default()
            });
            let source = Source {
                run_id: Some(run),
                step: Some(node.id.clone()),
                item: has_list.then_some(item.index),
                effect_key: Some(key),
                ..inherited
            };
            let action = self.check_action(action).await?;
            launched.push(
                self.start_item(
                    action,
                    Launch {
                        node,
                        item,
                        progress,
                        source,
                        call_slot: call_slot.flatten(),
                    },
                )
                .await?,
            );
        }
        let tasks = launched.iter().filter_map(Launched::task);
        self.held.bytes += tasks.map(NewTask::payload_bytes).sum::<usize>();
        Ok(launched)
    }

    /// Lists the effect keys whose last worker may still be at work, so that two tries do not
    /// overlap.
    async fn keys_still_at_work(&mut self, node: &Node, items: &[StepItem]) -> Result<Vec<String>> {
        let is_repeat = self.record.revision > 1 || items.iter().any(|item| item.tries > 0);
        if !is_repeat || !matches!(node.kind, StepKind::Task | StepKind::Workflow) {
            return Ok(Vec::new());
        }
        Ok(store::workflows::effect_keys_at_work(self.session.tx, self.record.run.id).await?)
    }

    /// Turns an action that cannot be done into a failure.
    async fn check_action(&mut self, action: Result<Action, String>) -> Result<Action> {
        let artifacts: &[Digest] = match &action {
            Ok(Action::Task(task)) => task.artifacts.as_deref().unwrap_or_default(),
            Ok(Action::Ask(request)) => &request.artifacts,
            _ => &[],
        };
        for digest in artifacts {
            if !store::workflows::run_has_artifact(
                self.session.tx,
                self.record.lineage.root,
                *digest,
            )
            .await?
            {
                return Ok(Action::End(Err(StepError::permanent(format!(
                    "artifacts: no task of this run has {digest}"
                )))));
            }
        }
        Ok(action.unwrap_or_else(|why| Action::End(Err(StepError::permanent(why)))))
    }

    async fn start_item(&mut self, action: Action, launch: Launch<'_>) -> Result<Launched> {
        Ok(Launched::Other(match action {
            Action::Task(fields) => {
                return Ok(Launched::Task(Box::new(self.new_task(*fields, launch))));
            }
            Action::End(result) => Start::Ended(result),
            Action::Sleep(until) => Start::Waiting(Wait::Timer(until)),
            Action::Receive => Start::Waiting(Wait::Inbox),
            Action::Ask(request) => Start::Waiting(self.ask(launch.node, request).await?),
            Action::Call(call) => Start::Waiting(self.place_call(*call, launch)),
            Action::Memory(step) => {
                // The tenant's lock comes before the memory's own, as everywhere.
                self.session.tx.lock_tenant().await?;
                let author = self.author();
                let done = memory::perform(self.session.tx, step, &author).await?;
                Start::Ended(done.map_err(|refusal| StepError::new(refusal.detail)))
            }
            Action::Run {
                workflow,
                title,
                input,
            } => {
                let request = StartRun {
                    title: Some(title),
                    input,
                    labels: Some(self.record.run.labels.clone()),
                    ..StartRun::default()
                };
                self.start_child(&workflow, request, launch).await?
            }
        }))
    }

    /// Lists the approvals that were given before this step, in this run and in those above it.
    fn covers(&self, launch: &Launch<'_>) -> Vec<Cover> {
        let upstream = launch
            .node
            .upstream
            .iter()
            .filter_map(|id| self.graph.node(id));
        let own = upstream.flat_map(|before| &launch.progress.of(before).covers);
        self.record
            .lineage
            .covers
            .iter()
            .chain(own)
            .cloned()
            .collect()
    }

    fn new_task(&self, fields: CreateTask, launch: Launch<'_>) -> NewTask {
        let parent = ParentLink {
            id: self.record.run.id.0,
            kind: ParentKind::Step,
            budget_owners: self.record.lineage.budget_owners.clone(),
            on_expiry: launch.node.on_expiry(),
            covers: self.covers(&launch),
        };
        NewTask {
            tenant: self.session.tx.tenant(),
            id: new_id(),
            fields,
            source: Some(launch.source),
            creator: self.author(),
            parent: Some(Box::new(parent)),
        }
    }

    /// Says how each item has started. `results` has an outcome for each of their tasks, in order.
    pub(super) async fn starts_of(
        &mut self,
        launched: Vec<Launched>,
        results: &mut impl Iterator<Item = Result<CreateResult>>,
    ) -> Result<Vec<Start>> {
        let mut starts = Vec::new();
        for one in launched {
            starts.push(match one {
                Launched::Task(task) => {
                    self.after_creating(&task, results.next().ok_or_else(lost_outcome)?)
                        .await?
                }
                Launched::Other(start) => start,
            });
        }
        Ok(starts)
    }

    async fn after_creating(
        &mut self,
        task: &NewTask,
        result: Result<CreateResult>,
    ) -> Result<Start> {
        let created = match result {
            Ok(created) => created,
            Err(refusal) if refusal.code == Code::QuotaExceeded => {
                return Ok(Start::Postponed(self.now + QUEUE_FULL_PAUSE));
            }
            Err(refusal) => return Ok(failed(StepError::new(refusal.detail))),
        };
        if task.fields.skill.is_some()
            || matches!(
                created,
                CreateResult::Made {
                    state: TaskState::Waiting,
                    ..
                }
            )
        {
            self.session.tx.lock_tenant().await?;
            reviews::review_if_due(self.session.tx, task.id).await?;
        }
        Ok(Start::Waiting(Wait::Task {
            id: task.id,
            is_uncertain: false,
        }))
    }

    /// Records the call now. The call is made after the commit.
    fn place_call(&mut self, mut call: Call, launch: Launch<'_>) -> Wait {
        match (&launch.item.remote, &mut call) {
            (Some(remote), Call::Web(call)) => {
                call.request = CallRequest::Poll {
                    task: remote.task.clone(),
                }
            }
            // While the remote task may still be running, the message id stays the same, so that
            // the agent can recognize a resend.
            (
                None,
                Call::Web(WebCall {
                    request: CallRequest::Delegate { message_id, .. },
                    ..
                }),
            ) => {
                *message_id += &format!(".{}.{}", self.record.revision, launch.item.remote_failures)
            }
            _ => {}
        }
        let id = new_id();
        let until = Some(self.now + call_lease(&call));
        let placed = PlacedCall {
            tenant: self.session.tx.tenant(),
            run: self.record.run.id,
            id,
            call,
            slot: launch.call_slot,
            effect_key: launch.source.effect_key.unwrap_or_default(),
        };
        let calls = self.session.executor.calls.clone();
        self.session.tx.after_commit(move |_| calls.place(placed));
        Wait::Call { id, until }
    }

    async fn ask(&mut self, node: &Node, request: ApprovalRequest) -> Result<Wait> {
        let inputs = plan::shapes("content", request.content.as_ref());
        let report = json!({"title": digest::of(&request.title), "inputs": inputs, "artifacts": request.artifacts});
        let approval = NewApproval {
            kind: if node.kind == StepKind::Ask {
                ApprovalKind::Question
            } else {
                ApprovalKind::Step
            },
            digest: request.digest(),
            content: Json::of(&request),
            report: Json::of(&report),
            title: request.title,
            workspace: request.workspace,
            artifacts: request.artifacts,
            answer_schema: request.answer_schema,
            task_id: None,
            attempt_id: None,
            step: Some((self.record.run.id, node.id.clone())),
            agent: None,
            requested_by: self.record.lineage.requester.clone(),
        };
        let author = self.author();
        let Approval { id, expires_at, .. } =
            ledger::open(self.session.tx, approval, &node.policy(), &author).await?;
        Ok(Wait::Approval { id, expires_at })
    }

    async fn start_child(
        &mut self,
        workflow: &Name,
        request: StartRun,
        launch: Launch<'_>,
    ) -> Result<Start> {
        let step = launch.progress.of(launch.node);
        // A retry resumes the child run that did not succeed, so that its finished steps are kept.
        if let Some(&child) = step.unfinished.get(&launch.item.index)
            && let Some(stored) = self.session.lock(child).await?
            && stored.record.run.state != RunState::Succeeded
        {
            self.session
                .order(&[child], RunOrder::Retry { from: None })
                .await?;
            return Ok(Start::Waiting(Wait::Run(child)));
        }
        if self.record.lineage.depth >= limits::NESTING {
            return Ok(failed(StepError::permanent(format!(
                "workflow: runs nest {} deep at most",
                limits::NESTING
            ))));
        }
        let breadth = self
            .record
            .lineage
            .breadth
            .saturating_mul(step.total.unwrap_or(1));
        if breadth as usize > limits::FOR_EACH_ITEMS {
            let limit = limits::FOR_EACH_ITEMS;
            return Ok(failed(StepError::permanent(format!(
                "for_each: with the lists above it, it would make over {limit} runs"
            ))));
        }
        let author = self.author();
        let lineage = Lineage {
            covers: self.covers(&launch),
            breadth,
            ..self.record.lineage.clone()
        };
        let origin = Origin {
            parent: Some((self.record.run.id, lineage)),
            ..Origin::default()
        };
        let child = match validate_start(
            self.session.tx,
            workflow,
            request,
            Some(launch.source),
            &author,
        )
        .await?
        {
            Ok(child) => child,
            Err(refusal) => {
                return Ok(failed(StepError::permanent(format!(
                    "the workflow `{workflow}`: {refusal}"
                ))));
            }
        };
        if self.holds_key_of(&child).await? {
            return Ok(failed(StepError::permanent(
                "a run above it has its concurrency key, so it could never start",
            )));
        }
        Ok(match self.session.start(child, origin).await? {
            (child, true) => Start::Waiting(Wait::Run(child)),
            (holder, false) => failed(StepError::new(format!(
                "it was dropped, since {holder} has its concurrency key"
            ))),
        })
    }

    /// Says whether this run, or one above it, has the child's concurrency key.
    async fn holds_key_of(&mut self, child: &ValidStart) -> Result<bool> {
        let mut above = child.has_key().then(|| self.record.run.clone());
        while let Some(run) = above.take() {
            if child.is_rival_of(&run) {
                return Ok(true);
            }
            if let Some(parent) = run.parent_run_id {
                above = store::workflows::find_run(self.session.tx, parent)
                    .await?
                    .map(|stored| stored.record.run);
            }
        }
        Ok(false)
    }
}
