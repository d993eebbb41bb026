//! Keeps `repository_work` in step with the runs and tasks.

use chrono::{DateTime, Utc};
use fencepost_domain::repositories::{Figures, Root, TaskInTree};
use fencepost_wire::{Name, TenantId, Workspace};
use sqlx::FromRow;
use uuid::Uuid;

use crate::infra::bind;
use crate::infra::rows::Parsed;
use crate::infra::statement::query;
use crate::{Result, Tx};

pub async fn tenants_behind(tx: &mut Tx) -> Result<Vec<TenantId>> {
    let select = query(sql!(
        "select tenant_id from fencepost.event_heads e
         where position > coalesce((select r.position from fencepost.repository_heads r where r.tenant_id = e.tenant_id), 0)
         order by tenant_id"
    ));
    tx.values(select).await
}

#[derive(FromRow)]
pub struct Changed {
    pub roots: Vec<Uuid>,
    /// Whether more events are left.
    pub more: bool,
}

/// Reads up to `limit` further events. The caller must [`save`] the roots before it commits.
pub async fn take_changed(tx: &mut Tx, limit: u32) -> Result<Changed> {
    let call = query(sql!(
        "select roots, more from ",
        routine!("take_repository_work($1, $2)")
    ))
    .bind(tx.tenant().0)
    .bind(bind::int(limit));
    tx.one(call).await
}

#[derive(FromRow)]
struct TaskRow {
    agent: Option<Name>,
    workspace: Option<Parsed<Workspace>>,
    #[sqlx(try_from = "i64")]
    cost_micros: u64,
    pushed_at: Option<DateTime<Utc>>,
}

impl From<TaskRow> for TaskInTree {
    fn from(row: TaskRow) -> Self {
        Self {
            agent: row.agent,
            workspace: row.workspace.map(|workspace| workspace.0),
            cost_micros: row.cost_micros,
            pushed_at: row.pushed_at,
        }
    }
}

/// Lists the tasks of a tree, oldest first.
pub async fn tasks_in_tree(tx: &mut Tx, root: Uuid) -> Result<Vec<TaskInTree>> {
    let select = query(sql!(
        "select t.agent, t.workspace, least(",
        routine!("cost_of(t.id)"),
        ", 9e18)::bigint as cost_micros,
            case when t.state = 'succeeded' and exists (select from fencepost.pushes p where p.task_id = t.id offset 0)
                then t.finished_at end as pushed_at
         from ",
        routine!("tree_of($1) tree(id)"),
        ", lateral (select * from fencepost.tasks where id = tree.id offset 0) t order by t.created_at, t.id"
    ));
    tx.all_as::<TaskRow, _>(select.bind(root)).await
}

pub async fn save(
    tx: &mut Tx,
    id: Uuid,
    root: &Root,
    repository: &str,
    figures: &Figures,
) -> Result<()> {
    let upsert = query(sql!(
        "insert into fencepost.repository_work (
            work_id, tenant_id, repository, created_at, state, rounds, pull_request, agent, cost_micros, approved, rejected, green_ms
         )
         values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)
         on conflict (work_id, repository) do update set
            state = $5, rounds = $6, pull_request = $7, agent = $8, cost_micros = $9, approved = $10, rejected = $11, green_ms = $12"
    ))
    .bind(id)
    .bind(tx.tenant().0)
    .bind(repository)
    .bind(root.created_at)
    .bind(&root.state)
    .bind(bind::int(root.rounds))
    .bind(figures.pull_request.map(bind::bigint))
    .bind(bind::name(figures.agent.as_ref()))
    .bind(bind::bigint(figures.cost_micros))
    .bind(bind::int(figures.approved))
    .bind(bind::int(figures.rejected))
    .bind(figures.green_ms.map(bind::bigint));
    tx.execute(upsert).await
}
