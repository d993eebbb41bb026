//! Approvals. Each is stored as one JSON record, beside its content and its report.

use chrono::{DateTime, Utc};
use fencepost_wire::{
    Actor, Approval, ApprovalId, ApprovalKind, ApprovalState, AttemptId, Digest, Drift, Json, Name,
    RunId, TaskId, Workspace,
};
use serde::{Deserialize, Serialize};
use sqlx::FromRow;
use uuid::Uuid;

use crate::infra::bind::{self, each};
use crate::infra::rows::Parsed;
use crate::infra::statement::{Statement, query};
use crate::{Detail, Position, Result, Rows, Tx};

pub struct ApprovalFilter<'a> {
    pub states: &'a [ApprovalState],
    pub task: Option<TaskId>,
    pub run: Option<RunId>,
    /// The agent that the caller is confined to, if any.
    pub agent_scope: Option<&'a Name>,
}

/// The stored form of an approval. It lists the fields itself, so that a change to the API cannot
/// change what is on disk.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Approval")]
struct ApprovalFields {
    id: ApprovalId,
    kind: ApprovalKind,
    state: ApprovalState,
    digest: Digest,
    title: String,
    #[serde(skip)]
    content: Option<Json>,
    #[serde(skip)]
    report: Option<Json>,
    workspace: Option<Workspace>,
    artifacts: Vec<Digest>,
    answer_schema: Option<Json>,
    task_id: Option<TaskId>,
    run_id: Option<RunId>,
    step: Option<String>,
    attempt_id: Option<AttemptId>,
    agent: Option<Name>,
    requested_by: Actor,
    created_at: DateTime<Utc>,
    expires_at: DateTime<Utc>,
    #[serde(skip)]
    deadline: Option<DateTime<Utc>>,
    decided_by: Option<Actor>,
    decided_at: Option<DateTime<Utc>>,
    note: Option<String>,
    answer: Option<Json>,
    reason: Option<String>,
    drift: Vec<Drift>,
}

#[derive(Serialize, Deserialize)]
struct ApprovalRecord(#[serde(with = "ApprovalFields")] Approval);

fn record(approval: &Approval) -> Json {
    Json::of(&ApprovalRecord(approval.clone()))
}

#[derive(FromRow)]
struct ApprovalRow {
    record: Parsed<ApprovalRecord>,
    content: Option<Json>,
    report: Option<Json>,
}

async fn read_all(tx: &mut Tx, select: Statement<'_>) -> Result<Vec<Approval>> {
    let records = tx.records::<ApprovalRecord>(select).await?;
    Ok(records.into_iter().map(|record| record.0).collect())
}

/// Finds an approval. `Detail::Full` adds the content and the report.
pub async fn find(
    tx: &mut Tx,
    id: ApprovalId,
    agent_scope: Option<&Name>,
    detail: Detail,
) -> Result<Option<Approval>> {
    let select = query(sql!(
        "select record, case when $4 then content end as content, case when $4 then report end as report
         from (select * from fencepost.approvals where id = $1 offset 0) one
         where tenant_id = $2 and ($3::text is null or agent = $3)"
    ))
    .bind(id.0)
    .bind(tx.tenant().0)
    .bind(bind::name(agent_scope));
    let row = tx
        .optional::<ApprovalRow>(select.bind(detail == Detail::Full))
        .await?;
    Ok(row.map(|row| Approval {
        content: row.content,
        report: row.report,
        ..row.record.0.0
    }))
}

/// Lists approvals, newest first, without their content and reports.
pub async fn list(
    tx: &mut Tx,
    filter: &ApprovalFilter<'_>,
    before: Position,
    limit: u32,
) -> Result<Vec<Approval>> {
    Ok(list_within(tx, filter, before, limit, usize::MAX)
        .await?
        .items)
}

/// Works like [`list`], and stops once the approvals have passed `max_bytes`.
pub async fn list_within(
    tx: &mut Tx,
    filter: &ApprovalFilter<'_>,
    before: Position,
    limit: u32,
    max_bytes: usize,
) -> Result<Rows<Approval>> {
    macro_rules! by_state {
        ($condition:literal) => {
            sql!(
                "select record from unnest($5::text[]) wanted(state) cross join lateral (
                select * from fencepost.approvals a
                where ",
                $condition,
                " and tenant_id = $1 and a.state = wanted.state and (created_at, id) < ($2, $3)
                    and $7::uuid is null and $8::uuid is null
                order by created_at desc, id desc limit $4
             ) newest order by created_at desc, id desc limit $4"
            )
        };
    }
    // `agent <> ''` and `record <> ''` are always true. They select the partial indexes
    // `approvals_by_agent` and `approvals_listing`.
    let select = query(match (filter.task, filter.run) {
        (Some(_), _) => sql!("select record from (select * from fencepost.approvals where task_id = $7 offset 0) a
             where $8::uuid is null and tenant_id = $1 and state = any ($5) and (created_at, id) < ($2, $3) and ($6::text is null or agent = $6)
             order by created_at desc, id desc limit $4"),
        (_, Some(_)) => sql!("select record from (select * from fencepost.approvals where run_id = $8 offset 0) a
             where $7::uuid is null and tenant_id = $1 and state = any ($5) and (created_at, id) < ($2, $3) and $6::text is null
             order by created_at desc, id desc limit $4"),
        _ if filter.agent_scope.is_some() => by_state!("agent <> '' and agent = $6"),
        _ => by_state!("record <> '' and $6::text is null"),
    })
    .bind(tx.tenant().0)
    .bind(before.at)
    .bind(before.id)
    .bind(bind::int(limit))
    .bind(each(filter.states, |state| state.as_str()))
    .bind(bind::name(filter.agent_scope))
    .bind(filter.task.map(Uuid::from))
.bind(filter.run.map(Uuid::from));
    let rows = tx
        .page::<(Parsed<ApprovalRecord>,)>(select, max_bytes)
        .await?;
    Ok(rows.map(|(record,)| record.0.0))
}

/// Returns the approvals among `ids` that are no longer pending.
pub async fn list_settled(tx: &mut Tx, ids: &[ApprovalId]) -> Result<Vec<Approval>> {
    let select = query(sql!(
        "select record from (select * from fencepost.approvals where id = any ($1) offset 0) a where state <> 'pending'"
    ));
    read_all(tx, select.bind(each(ids, |id| id.0))).await
}

/// Lists the approvals of a run or a task, and of all that is below it.
pub async fn list_in_tree(tx: &mut Tx, root: Uuid) -> Result<Vec<Approval>> {
    let select = query(sql!(
        "select a.record from ",
        routine!("tree_of($1) tree(id)"),
        ", lateral (
            select record from fencepost.approvals where task_id = tree.id
            union all select record from fencepost.approvals where run_id = tree.id offset 0
         ) a"
    ));
    read_all(tx, select.bind(root)).await
}

pub async fn count_for_task(tx: &mut Tx, task: TaskId) -> Result<u64> {
    let select = query(sql!(
        "select count(*) from fencepost.approvals where task_id = $1"
    ));
    tx.count(select.bind(task.0)).await
}

/// Adds approvals, and marks their tasks as `watched`, so that changes to those call for a review.
pub async fn insert(tx: &mut Tx, all: &[Approval]) -> Result<()> {
    let records = each(all, record);
    let insert = query(
        sql!("with watch as (update fencepost.tasks set watched = true where id = any ($3::uuid[]) and not watched)
         insert into fencepost.approvals (tenant_id, id, task_id, created_at, expires_at, state, agent, record, content, report, run_id)
         select $1, unnest($2::uuid[]), unnest($3::uuid[]), unnest($4::timestamptz[]), unnest($5::timestamptz[]), unnest($6::text[]),
            unnest($7::text[]), unnest($8::text[]), unnest($9::text[]), unnest($10::text[]), unnest($11::uuid[])"),
    )
    .bind(tx.tenant().0)
    .bind(each(all, |approval| approval.id.0))
    .bind(each(all, |approval| approval.task_id.map(Uuid::from)))
    .bind(each(all, |approval| approval.created_at))
    .bind(each(all, |approval| approval.expires_at))
    .bind(each(all, |approval| approval.state.as_str()))
    .bind(each(all, |approval| bind::name(approval.agent.as_ref())))
    .bind(each(&records, Json::as_str))
    .bind(each(all, |approval| bind::json(approval.content.as_ref())))
    .bind(each(all, |approval| bind::json(approval.report.as_ref())))
    .bind(each(all, |approval| approval.run_id.map(Uuid::from)));
    tx.execute(insert).await
}

pub async fn update(tx: &mut Tx, approval: &Approval) -> Result<()> {
    let update = query(sql!(
        "update fencepost.approvals set state = $2, record = $3 where id = $1"
    ));
    let record = record(approval);
    tx.execute(
        update
            .bind(approval.id.0)
            .bind(approval.state.as_str())
            .bind(record.as_str()),
    )
    .await
}
