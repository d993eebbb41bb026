//! Making tasks.

use chrono::{DateTime, SubsecRound, Utc};
use fencepost_domain::tasks::task;
use fencepost_domain::usage::budget::{self, Owner};
use fencepost_domain::usage::flow::{self, ConflictAction};
use fencepost_wire::{
    BlockedBy, Budget, Cover, CreateTask, Error as Refusal, Json, OnExpiry, Source, Task, TaskId,
    TaskState, TenantId,
};
use serde::Serialize;
use serde_json::json;
use sqlx::FromRow;
use uuid::Uuid;

use super::row::BlockedByRecord;
use crate::access::limit_refusal;
use crate::catalog::submitter_refusal;
use crate::events::{Author, bind_authors};
use crate::infra::bind::{self, each};
use crate::infra::rows::{Parsed, item_index, no_row};
use crate::infra::statement::query;
use crate::{Connection, Error, Result};

pub struct NewTask {
    pub tenant: TenantId,
    pub id: TaskId,
    pub fields: CreateTask,
    pub source: Option<Source>,
    pub creator: Author,
    pub parent: Option<Box<ParentLink>>,
}

/// What a task gets from the run or the task that makes it.
pub struct ParentLink {
    pub id: Uuid,
    pub kind: ParentKind,
    /// The owners of the budgets that the task shares.
    pub budget_owners: Vec<String>,
    pub on_expiry: Option<OnExpiry>,
    pub covers: Vec<Cover>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ParentKind {
    Step,
    Child,
    Detached,
}

pub enum CreateResult {
    Made {
        at: DateTime<Utc>,
        blocked_by: Option<BlockedBy>,
        state: TaskState,
    },
    /// The new task was dropped, because this unfinished task has its concurrency key.
    Dropped(TaskId),
}

impl NewTask {
    pub fn payload_bytes(&self) -> usize {
        let CreateTask {
            input, instruction, ..
        } = &self.fields;
        input.as_ref().map_or(0, |input| input.as_str().len())
            + instruction.as_ref().map_or(0, String::len)
    }

    /// Truncates `run_at` to the microseconds that Postgres keeps.
    fn run_at(&self) -> Option<DateTime<Utc>> {
        self.fields.run_at.map(|at| at.trunc_subsecs(6))
    }

    /// Packs the fields that few tasks have into one value, so that a task with none costs one null.
    fn packed(&self) -> Option<String> {
        let traceparent = self.creator.traceparent.as_deref();
        let CreateTask {
            goal,
            goal_rounds,
            conversation,
            ..
        } = &self.fields;
        if self.parent.is_none()
            && traceparent.is_none()
            && goal.is_none()
            && conversation.is_none()
        {
            return None;
        }
        let mut all = json!({"traceparent": traceparent, "goal": goal, "goal_rounds": goal_rounds, "conversation": conversation});
        if let Some(parent) = &self.parent {
            let owners = &parent.budget_owners;
            all["parent"] = json!(parent.id);
            all["bond"] = json!(parent.kind);
            all["payers"] = json!((!owners.is_empty()).then(|| owners.join(" ")));
            all["on_expiry"] = json!(parent.on_expiry);
            all["covers"] = json!((!parent.covers.is_empty()).then_some(&parent.covers));
        }
        Some(all.to_string())
    }

    fn budgets(&self) -> Vec<Budget> {
        budget::with_defaults(
            self.fields.budgets.as_deref().unwrap_or_default(),
            Owner::Task,
        )
    }

    fn conflict_action(&self) -> Option<&'static str> {
        Some(
            match flow::conflict_action(self.fields.concurrency.as_ref()?)? {
                ConflictAction::Drop => "drop",
                ConflictAction::Replace => "replace",
                ConflictAction::Supersede => "supersede",
            },
        )
    }

    /// Returns the task as `create_tasks` stored it, which saves reading it back.
    pub fn into_task(
        self,
        created_at: DateTime<Utc>,
        blocked_by: Option<BlockedBy>,
        state: TaskState,
    ) -> Task {
        Task {
            run_at: self.run_at(),
            budgets: self.budgets(),
            concurrency: task::concurrency(&self.fields),
            id: self.id,
            state,
            version: 1,
            title: self.fields.title,
            agent: self.fields.agent,
            priority: self.fields.priority.unwrap_or(0),
            labels: self.fields.labels.unwrap_or_default(),
            reference: self.fields.reference,
            goal: self.fields.goal,
            goal_rounds: self.fields.goal_rounds,
            conversation: self.fields.conversation,
            fairness_key: self.fields.fairness_key,
            workspace: self.fields.workspace,
            artifacts: self.fields.artifacts.unwrap_or_default(),
            skill: self.fields.skill,
            requires_approval: self.fields.requires_approval == Some(true),
            plan: None,
            approval_id: None,
            source: self.source,
            traceparent: self.creator.traceparent,
            blocked_by,
            reason: None,
            latest_attempt: None,
            created_by: self.creator.actor,
            created_at,
            updated_at: created_at,
            finished_at: None,
            instruction: Some(self.fields.instruction),
            input: Some(self.fields.input.unwrap_or_else(Json::null)),
            result: Some(Json::null()),
        }
    }
}

#[derive(FromRow)]
struct CreatedRow {
    item: i32,
    verdict: Option<String>,
    holder: Option<TaskId>,
    created_at: Option<DateTime<Utc>>,
    blocked_by: Option<Parsed<BlockedByRecord>>,
    is_waiting: Option<bool>,
}

pub async fn create(
    connection: &mut Connection,
    tasks: &[&NewTask],
) -> Result<Vec<Result<CreateResult, Refusal>>> {
    let labels = each(tasks, |task| {
        task.fields
            .labels
            .as_ref()
            .filter(|labels| !labels.is_empty())
            .map(Json::of)
    });
    let sources = each(tasks, |task| task.source.as_ref().map(Json::of));
    let budgets = each(tasks, |task| {
        Some(task.budgets())
            .filter(|all| !all.is_empty())
            .map(|all| Json::of(&all))
    });
    let workspaces = each(tasks, |task| task.fields.workspace.as_ref().map(Json::of));
    let artifacts = each(tasks, |task| {
        task.fields
            .artifacts
            .as_ref()
            .filter(|all| !all.is_empty())
            .map(Json::of)
    });
    let concurrency = each(tasks, |task| task::concurrency(&task.fields));
    let call = query(sql!(
        "select item, verdict, holder, created_at, blocked_by, is_waiting from ",
        routine!(
            "create_tasks(
                p_tenants => $1, p_ids => $2, p_agents => $3, p_titles => $4,
                p_instructions => $5, p_inputs => $6, p_priorities => $7, p_run_ats => $8,
                p_labels => $9, p_references => $10, p_sources => $11, p_issuers => $12,
                p_subjects => $13, p_requests => $14, p_keys => $15, p_on_conflicts => $16,
                p_debounces => $17, p_clashes => $18, p_fairness_keys => $19, p_budgets => $20,
                p_workspaces => $21, p_artifacts => $22, p_skills => $23, p_requires => $24,
                p_expected => $25, p_packed => $26
            )"
        ),
        " order by item"
    ))
    .bind(each(tasks, |task| task.tenant.0))
    .bind(each(tasks, |task| task.id.0))
    .bind(each(tasks, |task| bind::name(task.fields.agent.as_ref())))
    .bind(each(tasks, |task| task.fields.title.as_str()))
    .bind(each(tasks, |task| task.fields.instruction.as_deref()))
    .bind(each(tasks, |task| bind::json(task.fields.input.as_ref())))
    .bind(each(tasks, |task| task.fields.priority.unwrap_or(0)))
    .bind(each(tasks, |task| task.run_at()))
    .bind(each(&labels, |labels| bind::json(labels.as_ref())))
    .bind(each(tasks, |task| task.fields.reference.as_deref()))
    .bind(each(&sources, |source| bind::json(source.as_ref())));
    let call = bind_authors(call, tasks, |task| &task.creator)
        .bind(each(&concurrency, |given| {
            given.as_ref().map(|given| given.key.as_str())
        }))
        .bind(each(&concurrency, |given| {
            given.as_ref().map(|given| given.on_conflict.as_str())
        }))
        .bind(each(&concurrency, |given| {
            given
                .as_ref()
                .and_then(|given| given.debounce_seconds)
                .map(bind::int)
        }))
        .bind(each(tasks, |task| task.conflict_action()))
        .bind(each(tasks, |task| task.fields.fairness_key.as_deref()))
        .bind(each(&budgets, |budgets| bind::json(budgets.as_ref())))
        .bind(each(&workspaces, |workspace| {
            bind::json(workspace.as_ref())
        }))
        .bind(each(&artifacts, |artifacts| bind::json(artifacts.as_ref())))
        .bind(each(tasks, |task| {
            task.fields.skill.as_ref().map(ToString::to_string)
        }))
        .bind(each(tasks, |task| {
            task.fields.requires_approval == Some(true)
        }))
        .bind(each(tasks, |task| {
            task.fields.expected_digest.map(|digest| digest.0)
        }))
        .bind(each(tasks, |task| task.packed()));
    let rows = connection.all::<CreatedRow>(call).await?;
    rows.into_iter()
        .map(|row| outcome(tasks[item_index(row.item)], row))
        .collect()
}

fn outcome(task: &NewTask, row: CreatedRow) -> Result<Result<CreateResult, Refusal>> {
    let Some(verdict) = row.verdict.as_deref() else {
        return Ok(Ok(CreateResult::Made {
            at: row.created_at.ok_or_else(no_row)?,
            blocked_by: row.blocked_by.map(Into::into),
            state: if row.is_waiting == Some(true) {
                TaskState::Waiting
            } else {
                TaskState::Ready
            },
        }));
    };
    if let Some(refusal) = limit_refusal(verdict) {
        return Ok(Err(refusal));
    }
    match (verdict, row.holder, &task.fields.agent) {
        ("dropped", Some(holder), _) => Ok(Ok(CreateResult::Dropped(holder))),
        (_, _, Some(agent)) => submitter_refusal(verdict, agent, &task.creator).map(Err),
        _ => Err(Error::Failed(format!("unknown verdict `{verdict}`"))),
    }
}
