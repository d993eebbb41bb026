//! Finds the tasks that need a review, and stores what a review decides.

use fencepost_wire::{Cover, Digest, Json, Name, Task, TaskId, TenantId};
use sqlx::FromRow;
use uuid::Uuid;

use crate::infra::bind::{self, each};
use crate::infra::rows::{Parsed, or_default};
use crate::infra::statement::query;
use crate::{Due, LockedTx, Result, Tx};

/// A task's review state, which callers are not shown.
pub struct ReviewNotes {
    pub is_due: bool,
    pub revision: u32,
    pub expected_digest: Option<Digest>,
    pub covers: Vec<Cover>,
}

#[derive(FromRow)]
pub(crate) struct ReviewRow {
    review_due: bool,
    #[sqlx(try_from = "i32")]
    revision: u32,
    expected_digest: Option<Digest>,
    covers: Option<Parsed<Vec<Cover>>>,
}

impl From<ReviewRow> for ReviewNotes {
    fn from(row: ReviewRow) -> Self {
        Self {
            is_due: row.review_due,
            revision: row.revision,
            expected_digest: row.expected_digest,
            covers: or_default(row.covers),
        }
    }
}

macro_rules! select_planned {
    ($rest:literal) => {
        concat!(
            "select id from fencepost.tasks where (watched or plan is not null) and finished_at is null and tenant_id = $1 and ",
            $rest
        )
    };
}

pub async fn review_notes(tx: &mut Tx, id: TaskId) -> Result<ReviewNotes> {
    let select = query(sql!(
        "select review_due, revision, expected_digest, covers from fencepost.tasks where id = $1"
    ));
    Ok(tx.one::<ReviewRow>(select.bind(id.0)).await?.into())
}

/// Lists the tasks that are marked for review or have an expired approval. It covers the tenants
/// that the transaction sees, apart from `except`.
pub async fn due_reviews(tx: &mut Tx, except: &[TenantId], limit: u32) -> Result<Vec<Due<TaskId>>> {
    let select = query(
        sql!("(select tenant_id, id as item from fencepost.tasks where review_due and tenant_id <> all ($2) limit $1)
         union
         (select tenant_id, task_id from fencepost.approvals
          where state = 'pending' and expires_at <= now() and run_id is null and tenant_id <> all ($2) order by expires_at limit $1)
         order by item"),
    );
    tx.all(select.bind(bind::int(limit)).bind(bind::tenants(except)))
        .await
}

/// Stores each task's state, plan, approval and covers as they are given.
pub async fn end_reviews(tx: &mut LockedTx<'_>, all: &[(&Task, &[Cover])]) -> Result<()> {
    let plans = each(all, |(task, _)| task.plan.as_ref().map(Json::of));
    let covers = each(all, |(_, covers)| {
        (!covers.is_empty()).then(|| Json::of(covers))
    });
    let call = query(sql!("select ", routine!("end_reviews($1, $2, $3, $4, $5)")))
        .bind(each(all, |(task, _)| task.id.0))
        .bind(each(all, |(task, _)| task.state.as_str()))
        .bind(each(&plans, |plan| bind::json(plan.as_ref())))
        .bind(each(all, |(task, _)| task.approval_id.map(Uuid::from)))
        .bind(each(&covers, |covers| bind::json(covers.as_ref())));
    tx.execute(call).await
}

pub async fn replacement_of(tx: &mut Tx, id: TaskId) -> Result<Option<TaskId>> {
    tx.value(query(sql!("select ", routine!("replacement_of($1)"))).bind(id.0))
        .await
}

/// Lists the unfinished tasks whose plans have this skill. With `watched`, only those that
/// approvals bear on.
pub async fn users_of_skill(tx: &mut Tx, name: &Name, watched: bool) -> Result<Vec<TaskId>> {
    let select = query(sql!(select_planned!(
        "(watched or not $3) and strpos(plan, '\"skill:' || $2 || '\"') > 0"
    )));
    let select = select.bind(tx.tenant().0).bind(name.as_str()).bind(watched);
    tx.values(select).await
}

/// Lists an agent's unfinished tasks: all of them, or only those with a plan. It first waits for
/// tasks that are being made.
pub async fn tasks_to_review_for(tx: &mut Tx, agent: &Name, all: bool) -> Result<Vec<TaskId>> {
    let lock = query(sql!(
        "select from fencepost.agents where tenant_id = $1 and name = $2 for update"
    ))
    .bind(tx.tenant().0)
    .bind(agent.as_str());
    tx.execute(lock).await?;
    // `version > 0` is always true, and selects the partial index `tasks_by_agent`.
    let select = query(if all {
        sql!("select id from fencepost.tasks
         where version > 0 and tenant_id = $1 and agent = $2 and state in ('waiting', 'ready', 'active', 'uncertain')")
    } else {
        sql!(select_planned!("agent = $2"))
    }).bind(tx.tenant().0).bind(agent.as_str());
    tx.values(select).await
}

pub async fn call_for_review(tx: &mut LockedTx<'_>, ids: &[TaskId]) -> Result<()> {
    let call = query(sql!("select ", routine!("call_for_review($1)")));
    tx.execute(call.bind(each(ids, |id| id.0))).await
}
