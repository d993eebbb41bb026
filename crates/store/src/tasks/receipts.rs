//! Receipts, and the facts that they are made from.

use std::collections::BTreeMap;

use fencepost_wire::{
    Attempt, AttemptId, Digest, Json, Plan, Receipt, RunId, Task, TaskId, TenantId,
};
use sqlx::FromRow;
use uuid::Uuid;

use super::row::{AttemptRow, TaskRow};
use crate::infra::bind::{self, each};
use crate::infra::rows::Parsed;
use crate::infra::rows::or_default;
use crate::infra::statement::query;
use crate::{Detail, Result, Tx};
use fencepost_wire::Cover;

#[derive(FromRow)]
pub struct DueReceipt {
    pub tenant_id: TenantId,
    #[sqlx(rename = "subject_id")]
    pub subject: Uuid,
    pub is_run: bool,
    /// True if the receipt has been due for over half a minute.
    pub is_late: bool,
}

/// A finished task that has no receipt yet. It holds all that the receipt needs, except approvals
/// and the delivery.
pub struct EndedTask {
    pub task: Task,
    pub revision: u32,
    pub has_approvals: bool,
    pub covers: Vec<Cover>,
    /// The attempts come oldest first, without their results, and with the plans that they ran.
    pub attempts: Vec<(Attempt, Option<Plan>)>,
    pub artifacts: BTreeMap<AttemptId, Vec<Digest>>,
}

/// Finds the latest receipt of a task or a run that has been deleted.
pub async fn last_receipt(tx: &mut Tx, subject: Uuid) -> Result<Option<Receipt>> {
    let select = query(sql!(
        "select envelope from fencepost.receipts where tenant_id = $1 and subject_id = $2 order by revision desc limit 1"
    )).bind(tx.tenant().0).bind(subject);
    tx.optional_record(select).await
}

/// Lists the due receipts of all tenants apart from `except`, longest due first.
pub async fn due_receipts(tx: &mut Tx, except: &[TenantId], limit: u32) -> Result<Vec<DueReceipt>> {
    // `due_at > '-infinity'` is always true, and selects the partial index `receipts_due_by_time`.
    let select = query(
        sql!("select tenant_id, subject_id, is_run, due_at < now() - interval '30 seconds' as is_late from fencepost.receipts_due
         where due_at > '-infinity' and due_at <= now() and tenant_id <> all ($2) order by due_at limit $1"),
    );
    tx.all(select.bind(bind::int(limit)).bind(bind::tenants(except)))
        .await
}

/// Locks and returns the tasks that can be signed now. The caller signs them in this transaction.
pub async fn take_unsigned_tasks(tx: &mut Tx, ids: &[Uuid], max_bytes: u32) -> Result<Vec<TaskId>> {
    let call = query(sql!(
        "select unnest(",
        routine!("take_unsigned_tasks($1, $2, $3))")
    ))
    .bind(tx.tenant().0)
    .bind(ids)
    .bind(bind::int(max_bytes));
    tx.values(call).await
}

/// Returns whether any of the run's tasks or child runs is due for its receipt.
pub async fn has_unsigned_members(tx: &mut Tx, run: Uuid) -> Result<bool> {
    let select = query(
        sql!("select from (
            select id from fencepost.tasks where parent_id = $1 union all select id from fencepost.runs where parent_id = $1
         ) member, lateral (select from fencepost.receipts_due where subject_id = member.id offset 0) due limit 1"),
    );
    Ok(tx.count_returned(select.bind(run)).await? > 0)
}

pub async fn postpone_receipt(tx: &mut Tx, subject: Uuid) -> Result<()> {
    let update = query(sql!(
        "update fencepost.receipts_due set due_at = now() + interval '2 seconds' where subject_id = $1"
    ));
    tx.execute(update.bind(subject)).await
}

pub async fn forget_due_receipt(tx: &mut Tx, subject: Uuid) -> Result<()> {
    let delete = query(sql!(
        "delete from fencepost.receipts_due where subject_id = $1"
    ));
    tx.execute(delete.bind(subject)).await
}

pub async fn find_receipt(tx: &mut Tx, subject: Uuid, revision: u32) -> Result<Option<Receipt>> {
    let select = query(sql!(
        "select envelope from fencepost.receipts where tenant_id = $1 and subject_id = $2 and revision = $3"
    ))
    .bind(tx.tenant().0)
    .bind(subject)
    .bind(bind::int(revision));
    tx.optional_record(select).await
}

/// Lists a run's finished tasks whose latest ending has no receipt yet.
pub async fn unsigned_tasks(
    tx: &mut Tx,
    run: Uuid,
    after: Uuid,
    limit: u32,
) -> Result<Vec<TaskId>> {
    let select = query(
        sql!("select id from fencepost.tasks t where parent_id = $2 and id > $3 and finished_at is not null and not exists (
            select from fencepost.receipts r where r.tenant_id = $1 and r.subject_id = t.id and r.revision = t.revision offset 0
         ) order by parent_id, id limit $4"),
    ).bind(tx.tenant().0).bind(run).bind(after).bind(bind::int(limit));
    tx.values(select).await
}

/// The latest receipt of one of a run's tasks or child runs.
#[derive(FromRow)]
pub struct MemberReceipt {
    pub run: Uuid,
    pub is_run: bool,
    pub id: Uuid,
    #[sqlx(try_from = "i32")]
    pub revision: u32,
    pub payload_digest: Digest,
}

/// Lists each run's tasks first, and then its child runs.
pub async fn receipts_under(tx: &mut Tx, runs: &[Uuid]) -> Result<Vec<MemberReceipt>> {
    let select = query(
        sql!("select run, is_run, id, revision, sha256(decode(envelope::json ->> 'payload', 'base64')) as payload_digest
         from unnest($2::uuid[]) run, lateral (
            select false as is_run, id from fencepost.tasks where parent_id = run
            union all select true, id from fencepost.runs where parent_id = run offset 0
         ) made, lateral (
            select * from fencepost.receipts r where r.tenant_id = $1 and r.subject_id = made.id order by revision desc limit 1
         ) latest order by is_run, id"),
    ).bind(tx.tenant().0).bind(runs);
    tx.all(select).await
}

/// Locks and returns the runs that can be signed together. The caller signs them in this
/// transaction.
pub async fn take_unsigned_runs(
    tx: &mut Tx,
    runs: &[RunId],
    max_members: u32,
) -> Result<Vec<RunId>> {
    let call = query(sql!(
        "select unnest(",
        routine!("take_unsigned_runs($1, $2, $3))")
    ))
    .bind(tx.tenant().0)
    .bind(each(runs, |id| id.0))
    .bind(bind::int(max_members));
    tx.values(call).await
}

/// Stores receipts, each given with its subject and its revision.
pub async fn add_receipts(tx: &mut Tx, all: &[(Uuid, u32, Receipt)]) -> Result<()> {
    let envelopes = each(all, |(_, _, receipt)| Json::of(receipt));
    let insert = query(sql!(
        "insert into fencepost.receipts (tenant_id, subject_id, revision, envelope)
         select $1, unnest($2::uuid[]), unnest($3::integer[]), unnest($4::text[])"
    ))
    .bind(tx.tenant().0)
    .bind(each(all, |(subject, ..)| *subject))
    .bind(each(all, |(_, revision, _)| bind::int(*revision)))
    .bind(each(&envelopes, Json::as_str));
    tx.execute(insert).await
}

#[derive(FromRow)]
struct EndedTaskRow {
    #[sqlx(flatten)]
    task: TaskRow,
    #[sqlx(try_from = "i32")]
    revision: u32,
    has_approvals: bool,
    covers: Option<Parsed<Vec<Cover>>>,
}

#[derive(FromRow)]
struct PlannedAttemptRow {
    #[sqlx(flatten)]
    attempt: AttemptRow,
    plan: Option<Parsed<Plan>>,
}

#[derive(FromRow)]
struct ArtifactOfTaskRow {
    id: TaskId,
    attempt_id: AttemptId,
    digest: Digest,
}

/// Reads the tasks among `ids` that are finished and have no receipt, each with up to
/// `max_attempts` of its last attempts.
pub async fn ended_tasks(tx: &mut Tx, ids: &[TaskId], max_attempts: u32) -> Result<Vec<EndedTask>> {
    let ids = each(ids, |id| id.0);
    let select = query(sql!(
        "select ",
        task_columns!(),
        ", (r.task).revision, (r.task).covers, exists (select from fencepost.approvals a where a.task_id = (r.task).id offset 0) as has_approvals
         from unnest($2::uuid[]) wanted(id), ",
        routine!("read_task(wanted.id, 2147483647) r"),
        " where (r.task).finished_at is not null and not exists (
            select from fencepost.receipts s
            where s.tenant_id = $1 and s.subject_id = wanted.id and s.revision = (r.task).revision offset 0
         )"
    ));
    let mut ended = BTreeMap::new();
    let select = select.bind(tx.tenant().0).bind(&ids);
    for row in tx.all::<EndedTaskRow>(select).await? {
        let task = row.task.into_task(Detail::Full);
        ended.insert(
            task.id,
            EndedTask {
                task,
                revision: row.revision,
                has_approvals: row.has_approvals,
                covers: or_default(row.covers),
                attempts: Vec::new(),
                artifacts: BTreeMap::new(),
            },
        );
    }
    if ended.is_empty() {
        return Ok(Vec::new());
    }

    // `number > 0` is always true, and selects the partial index `attempts_by_task`.
    let select = query(sql!(
        "select ",
        attempt_columns!(),
        ", (r.attempt).plan from unnest($1::uuid[]) wanted(id), lateral (
            select a as attempt from fencepost.attempts a where task_id = wanted.id and number > 0 order by number desc limit $2
         ) r order by (r.attempt).number"
    )).bind(&ids).bind(bind::int(max_attempts));
    for row in tx.all::<PlannedAttemptRow>(select).await? {
        let attempt = Attempt::from(row.attempt);
        if let Some(task) = ended.get_mut(&attempt.task_id) {
            task.attempts.push((attempt, row.plan.map(|plan| plan.0)));
        }
    }

    let select = query(sql!(
        "select wanted.id, attempt_id, digest from unnest($2::uuid[]) wanted(id), lateral (
            select * from fencepost.artifacts where tenant_id = $1 and task_id = wanted.id offset 0
         ) own order by created_at, name"
    ))
    .bind(tx.tenant().0)
    .bind(&ids);
    for ArtifactOfTaskRow {
        id,
        attempt_id,
        digest,
    } in tx.all(select).await?
    {
        if let Some(task) = ended.get_mut(&id) {
            task.artifacts.entry(attempt_id).or_default().push(digest);
        }
    }
    Ok(ended.into_values().collect())
}
