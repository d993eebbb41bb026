//! The unfinished tasks that `a2a` steps have given to outside agents.

use fencepost_wire::{Json, RunId, TenantId};
use sqlx::FromRow;

use crate::infra::bind;
use crate::infra::statement::query;
use crate::{Result, Tx};

#[derive(FromRow)]
pub struct RemoteTask {
    pub tenant_id: TenantId,
    pub run_id: RunId,
    pub effect_key: String,
    pub task: String,
    pub address: Json,
    #[sqlx(try_from = "i32")]
    pub tries: u32,
}

pub async fn add_remote_task(
    tx: &mut Tx,
    run: RunId,
    effect_key: &str,
    task: &str,
    address: &Json,
) -> Result<()> {
    let insert = query(sql!(
        "insert into fencepost.remote_tasks (run_id, effect_key, task, tenant_id, address) values ($1, $2, $3, $4, $5)
         on conflict do nothing"
    )).bind(run.0).bind(effect_key).bind(task).bind(tx.tenant().0).bind(address.as_str());
    tx.execute(insert).await
}

pub async fn delete_remote_task(
    tx: &mut Tx,
    run: RunId,
    effect_key: &str,
    task: &str,
) -> Result<()> {
    let delete = query(sql!(
        "delete from fencepost.remote_tasks where run_id = $1 and effect_key = $2 and task = $3"
    ));
    tx.execute(delete.bind(run.0).bind(effect_key).bind(task))
        .await
}

/// Has a run's remote tasks cancelled, apart from those with these effect keys.
pub async fn abandon_remote_tasks(tx: &mut Tx, run: RunId, awaited: &[String]) -> Result<()> {
    let update = query(sql!(
        "update fencepost.remote_tasks set cancel_at = now() where run_id = $1 and cancel_at is null and effect_key <> all ($2)"
    ));
    tx.execute(update.bind(run.0).bind(awaited)).await
}

/// Takes the cancels of all tenants that are due, and sets the time of each one's next try.
pub async fn take_remote_cancels(tx: &mut Tx, limit: u32) -> Result<Vec<RemoteTask>> {
    let update = query(sql!(
        "update fencepost.remote_tasks set
            tries = tries + 1, cancel_at = now() + make_interval(secs => least(5 * 2 ^ least(tries, 10), 3600))
         where ctid = any (array(
            select ctid from fencepost.remote_tasks where cancel_at <= now() order by cancel_at limit $1 for update skip locked
         ))
         returning tenant_id, run_id, effect_key, task, address, tries"
    ));
    tx.all(update.bind(bind::int(limit))).await
}
