//! Brings a task and its approvals into agreement, which is called a review.
//!
//! Any change that may make them disagree marks the task for review in the same commit. The task
//! cannot start until it has been reviewed. Repeating a review changes nothing.

use std::collections::HashMap;

use chrono::{DateTime, Utc};

use fencepost_domain::approvals::approval;
use fencepost_domain::approvals::plan::{self, Request};
use fencepost_domain::events::EventType;
use fencepost_domain::infra::check;
use fencepost_store::approvals::ApprovalFilter;
use fencepost_store::events::{Author, EventSubject, NewEvent};
use fencepost_store::tasks::TaskToReview;
use fencepost_store::{self as store, Detail, Position, Tx};
use fencepost_wire::{
    Actor, Agent, Approval, ApprovalId, ApprovalKind, ApprovalState, AttemptState, Cover, Digest,
    Json, Name, Result, SkillPin, Task, TaskId, TaskState, limits,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::ledger::{self, NewApproval};
use super::plans::{self, Planned};
use crate::infra::database::UnitOfWork;
use crate::infra::support::task_not_found;

/// Once the new approvals of a batch of reviews take this much memory, they are stored.
const MAX_DRAFT_BYTES: usize = 4 << 20;

/// Reviews the task if a review is due, and returns whether one was due.
pub(crate) async fn review_if_due(tx: &mut UnitOfWork, id: TaskId) -> Result<bool> {
    let is_due = store::approvals::review_notes(tx, id).await?.is_due;
    if is_due {
        review(tx, id, None).await?;
    }
    Ok(is_due)
}

/// Reviews a task that the caller has locked. `decider` has just decided one of its approvals.
pub(crate) async fn review(
    tx: &mut UnitOfWork,
    id: TaskId,
    decider: Option<&Author>,
) -> Result<()> {
    review_all(tx, &[id], decider).await
}

/// Reviews tasks that the caller has locked, with their tenant, and stores the outcomes together.
pub(super) async fn review_all(
    tx: &mut UnitOfWork,
    ids: &[TaskId],
    decider: Option<&Author>,
) -> Result<()> {
    let author = decider.cloned().unwrap_or_else(|| Author::system("review"));
    let mut agents = HashMap::new();
    let mut drafts = Vec::new();
    let mut outcomes = Vec::new();
    for TaskToReview {
        task,
        notes,
        has_approvals,
        now,
    } in store::tasks::tasks_to_review(tx, ids).await?
    {
        let mut review = Review {
            tx,
            author: &author,
            agents: &mut agents,
            drafts: &mut drafts,
            now,
            task,
            covers: notes.covers,
            has_moved: false,
        };
        if has_approvals {
            review.close_stale_approvals().await?;
        }
        let gate = match review.task.approval_id {
            Some(id) => store::approvals::find(review.tx, id, None, Detail::Summary).await?,
            None => None,
        };
        match review.task.state {
            TaskState::Waiting | TaskState::Ready => {
                review.judge(gate, notes.expected_digest).await?
            }
            TaskState::Active | TaskState::Uncertain => {}
            _ => review.void_unused(gate).await?,
        }
        outcomes.push((review.task, review.covers, review.has_moved));
        let contents = drafts.iter().filter_map(|draft| draft.content.as_ref());
        if contents
            .map(|content| content.as_str().len())
            .sum::<usize>()
            > MAX_DRAFT_BYTES
        {
            ledger::open_drafts(tx, &std::mem::take(&mut drafts), &author).await?;
        }
    }
    if !drafts.is_empty() {
        ledger::open_drafts(tx, &drafts, &author).await?;
    }
    let moved = outcomes.iter().filter(|(.., has_moved)| *has_moved);
    let events =
        Vec::from_iter(moved.map(|(task, ..)| (tx.tenant(), event_of_move(task, &author))));
    if !events.is_empty() {
        store::events::stage_all(tx, &events).await?;
    }
    let reviewed = Vec::from_iter(outcomes.iter().map(|(task, covers, _)| (task, &covers[..])));
    Ok(store::approvals::end_reviews(&mut tx.lock_tenant().await?, &reviewed).await?)
}

fn event_of_move<'a>(task: &'a Task, author: &'a Author) -> NewEvent<'a> {
    NewEvent {
        kind: EventType::Task(task.state),
        subject: EventSubject::Task {
            id: task.id,
            agent: task.agent.as_ref(),
            attempt: None,
        },
        author,
        data: json!({"approval_id": task.approval_id}),
    }
}

/// What the approver of a task reads.
#[derive(Serialize)]
struct Content<'a> {
    #[serde(flatten)]
    request: &'a Request,
    agent_instruction: Option<&'a str>,
    skills: &'a [SkillPin],
    secrets: &'a [String],
}

pub(crate) async fn approved_instruction(tx: &mut Tx, id: ApprovalId) -> Result<Option<String>> {
    #[derive(Deserialize)]
    struct ApprovedContent {
        agent_instruction: Option<String>,
    }
    let content = store::approvals::find(tx, id, None, Detail::Full)
        .await?
        .and_then(|approval| approval.content)
        .unwrap_or_else(Json::null);
    let standing = serde_json::from_str::<ApprovedContent>(content.as_str());
    Ok(standing
        .map_err(|error| store::Error::Failed(format!("an approval is unreadable: {error}")))?
        .agent_instruction)
}

struct Review<'a> {
    tx: &'a mut UnitOfWork,
    author: &'a Author,
    /// The agents that the batch has read. The tenant's lock keeps them as they are.
    agents: &'a mut HashMap<Name, Option<Agent>>,
    /// The batch's new approvals.
    drafts: &'a mut Vec<Approval>,
    now: DateTime<Utc>,
    /// The task as the review will leave it.
    task: Task,
    covers: Vec<Cover>,
    /// The task has gone from `waiting` to `ready`, or back.
    has_moved: bool,
}

fn is_open(approval: &&mut Approval) -> bool {
    matches!(
        approval.state,
        ApprovalState::Pending | ApprovalState::Approved
    )
}

impl Review<'_> {
    async fn close_stale_approvals(&mut self) -> Result<()> {
        let filter = ApprovalFilter {
            states: &[ApprovalState::Pending],
            task: Some(self.task.id),
            run: None,
            agent_scope: None,
        };
        let live = self
            .task
            .latest_attempt
            .as_ref()
            .filter(|attempt| attempt.state == AttemptState::Active);
        for mut approval in store::approvals::list(
            self.tx,
            &filter,
            Position::default(),
            limits::QUESTIONS as u32,
        )
        .await?
        {
            if approval
                .attempt_id
                .is_some_and(|asker| live.is_none_or(|live| live.id != asker))
            {
                ledger::void(
                    self.tx,
                    &mut approval,
                    "the attempt that asked has ended",
                    Vec::new(),
                )
                .await?;
            } else if approval.expires_at <= self.now {
                ledger::expire(self.tx, &mut approval).await?;
            }
        }
        Ok(())
    }

    async fn plan_of(&mut self, id: TaskId) -> Result<Planned> {
        let full_task = if id == self.task.id && self.task.input.is_some() {
            self.task.clone()
        } else {
            store::tasks::find(self.tx, id, None, Detail::Full)
                .await?
                .ok_or_else(task_not_found)?
        };
        let mut agent = None;
        if let Some(name) = &full_task.agent {
            if !self.agents.contains_key(name) {
                self.agents.insert(
                    name.clone(),
                    store::catalog::find_agent(self.tx, name).await?,
                );
            }
            agent.clone_from(&self.agents[name]);
        }
        let pinned = full_task
            .plan
            .clone()
            .map(|plan| plan.skills)
            .unwrap_or_default();
        plans::expand_for(self.tx, agent, full_task.into(), &pinned).await
    }

    /// Reviews a task that has yet to start, or to start again.
    async fn judge(&mut self, mut gate: Option<Approval>, expected: Option<Digest>) -> Result<()> {
        let planned = self.plan_of(self.task.id).await?;
        let former = self.task.plan.replace(planned.expansion.plan.clone());
        let is_needed = !planned.expansion.report.summary.gates.is_empty();
        let obstacle = planned.expansion.check(expected).err();

        let drift = former
            .map(|former| plan::drift(&former, &planned.expansion.plan))
            .unwrap_or_default();
        if let Some(gate) = gate.as_mut().filter(is_open) {
            if !drift.is_empty() || obstacle.is_some() {
                ledger::void(
                    self.tx,
                    gate,
                    "the task is no longer what was asked for",
                    drift,
                )
                .await?;
            } else if !is_needed && gate.state == ApprovalState::Pending {
                ledger::void(self.tx, gate, "the task no longer needs an approval", drift).await?;
            }
        }
        self.covers
            .retain(|cover| Some(cover.id) != self.task.approval_id);
        self.covers.extend(gate.as_ref().and_then(approval::cover));

        match (obstacle, gate.as_ref().map(|gate| (gate.state, gate))) {
            (_, Some((ApprovalState::Rejected | ApprovalState::Expired, gate))) => {
                self.fail(&approval::refusal(gate)).await?
            }
            (Some(obstacle), _) => self.fail(&obstacle.detail).await?,
            (_, Some((ApprovalState::Pending | ApprovalState::Newer(_), _))) => {
                self.move_to(TaskState::Waiting)
            }
            (_, None | Some((ApprovalState::Void, _))) if is_needed => {
                self.ask(planned).await?;
                self.move_to(TaskState::Waiting)
            }
            (_, None | Some((ApprovalState::Void, _))) => {
                self.task.approval_id = None;
                self.move_to(TaskState::Ready)
            }
            (_, Some((ApprovalState::Approved, _))) => self.move_to(TaskState::Ready),
        }
        Ok(())
    }

    async fn ask(
        &mut self,
        Planned {
            request,
            agent,
            expansion,
        }: Planned,
    ) -> Result<()> {
        let plan = &expansion.plan;
        let agent_instruction = agent
            .as_ref()
            .and_then(|agent| agent.instruction.as_deref());
        let request = NewApproval {
            kind: ApprovalKind::Task,
            digest: plan.digest,
            content: Json::of(&Content {
                request: &request,
                agent_instruction,
                skills: &plan.skills,
                secrets: &plan.secrets,
            }),
            report: Json::of(&expansion.report),
            title: request.title,
            workspace: request.workspace,
            artifacts: request.artifacts,
            answer_schema: None,
            task_id: Some(self.task.id),
            attempt_id: None,
            step: None,
            agent: request.agent,
            requested_by: self.requester().await?,
        };
        let policy = agent.map(|agent| agent.approval).unwrap_or_default();
        let draft = ledger::draft(request, &policy, self.now);
        self.task.approval_id = Some(draft.id);
        self.drafts.push(draft);
        Ok(())
    }

    /// A run asks in the name of whoever started it.
    async fn requester(&mut self) -> Result<Actor> {
        let run = match self.task.source.as_ref().and_then(|source| source.run_id) {
            Some(id) => store::workflows::find_run(self.tx, id).await?,
            None => None,
        };
        Ok(run.map_or(self.task.created_by.clone(), |run| {
            run.record.lineage.requester
        }))
    }

    fn move_to(&mut self, state: TaskState) {
        self.has_moved = std::mem::replace(&mut self.task.state, state) != state;
    }

    async fn fail(&mut self, reason: &str) -> Result<()> {
        self.task.state = TaskState::Failed;
        let reason = check::truncate_for_storage(reason, limits::REASON_CHARS);
        Ok(store::tasks::stop(
            &mut self.tx.lock_tenant().await?,
            &[self.task.id],
            self.task.state,
            Some(&reason),
            self.author,
        )
        .await?)
    }

    /// Voids the unused approval of a task that has ended. An approval that an attempt has run
    /// under stays as it is.
    async fn void_unused(&mut self, mut gate: Option<Approval>) -> Result<()> {
        let started_at = self
            .task
            .latest_attempt
            .as_ref()
            .map(|attempt| attempt.started_at);
        let Some(gate) = gate
            .as_mut()
            .filter(is_open)
            .filter(|gate| started_at < Some(gate.created_at))
        else {
            return Ok(());
        };
        let (cause, drift) = match (
            store::approvals::replacement_of(self.tx, self.task.id).await?,
            self.task.plan.clone(),
        ) {
            (Some(newer), Some(own)) => (
                format!("{newer} replaced the task"),
                plan::drift(&own, &self.plan_of(newer).await?.expansion.plan),
            ),
            _ => (format!("the task is {}", self.task.state), Vec::new()),
        };
        ledger::void(self.tx, gate, &cause, drift).await
    }
}
