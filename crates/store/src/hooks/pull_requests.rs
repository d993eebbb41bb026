//! The pull requests that hooks follow, the work that was started for them, and the commits that
//! workers push.

use fencepost_domain::hooks::PullRequest;
use fencepost_domain::infra::digest::Digest;
use fencepost_wire::{DeliveryId, Json, RunId, TaskId};
use sqlx::FromRow;

use crate::infra::statement::query;
use crate::{Result, Tx};

/// Locks a repository. This lock comes before every other lock.
pub async fn lock_repository(tx: &mut Tx, repository: Digest) -> Result<()> {
    let lock = query(sql!(
        "select pg_advisory_xact_lock(hashtext('repository'), hashtext(encode($1, 'hex')))"
    ));
    tx.execute(lock.bind(repository)).await
}

pub async fn find_pull_request(tx: &mut Tx, key: Digest) -> Result<Option<PullRequest>> {
    let select = query(sql!(
        "select record from fencepost.pull_requests where key = $1"
    ));
    tx.optional_record(select.bind(key)).await
}

pub async fn pull_requests_at(
    tx: &mut Tx,
    repository: Digest,
    commit: &str,
) -> Result<Vec<PullRequest>> {
    // `commit <> ''` is always true, and selects the partial index `pull_requests_by_commit`.
    let select = query(sql!(
        "select record from fencepost.pull_requests where commit <> '' and repository = $1 and commit = $2 limit 200"
    ));
    tx.records(select.bind(repository).bind(commit)).await
}

/// Stores a pull request, and deletes a few that have been idle for 180 days.
pub async fn set_pull_request(
    tx: &mut Tx,
    key: Digest,
    repository: Digest,
    request: &PullRequest,
) -> Result<()> {
    let record = Json::of(request);
    // `record <> ''` is always true, and selects the partial index `pull_requests_by_age`.
    let upsert = query(
        sql!("with forgotten as (
            delete from fencepost.pull_requests where key = any (array(
                select key from fencepost.pull_requests
                where record <> '' and tenant_id = $1 and key <> $2 and updated_at < now() - interval '180 days'
                limit 10 for update skip locked
            ))
         )
         insert into fencepost.pull_requests (tenant_id, key, repository, commit, record, updated_at)
         values ($1, $2, $3, $4, $5, now())
         on conflict (key) do update set commit = $4, record = $5, updated_at = now()"),
    ).bind(tx.tenant().0).bind(key).bind(repository);
    tx.execute(upsert.bind(&request.commit).bind(record.as_str()))
        .await
}

/// Says which pull request's next push cancels a delivery's work, if any does.
pub async fn link_delivery(
    tx: &mut Tx,
    id: DeliveryId,
    pull_request: Option<Digest>,
) -> Result<()> {
    let update = query(sql!(
        "update fencepost.deliveries set pull_request = $2 where id = $1"
    ));
    tx.execute(update.bind(id.0).bind(pull_request)).await
}

/// The task or the run that a delivery started.
#[derive(FromRow)]
pub struct DeliveryWork {
    pub task_id: Option<TaskId>,
    pub run_id: Option<RunId>,
}

/// Unlinks a pull request's deliveries, and returns their work. Unfinished work is about to be
/// cancelled, so its dedupe key is cleared and it may be asked for again.
pub async fn unlink_deliveries(tx: &mut Tx, pull_request: Digest) -> Result<Vec<DeliveryWork>> {
    let update = query(sql!(
        "update fencepost.deliveries d set pull_request = null, dedupe_key = case when coalesce(
            (select t.finished_at from fencepost.tasks t where t.id = d.task_id),
            (select r.finished_at from fencepost.runs r where r.id = d.run_id)
         ) is not null then dedupe_key end
         where pull_request = $1 returning task_id, run_id"
    ));
    tx.all(update.bind(pull_request)).await
}

/// Records a push, and returns how many other commits the task has pushed.
pub async fn add_push(tx: &mut Tx, task: TaskId, commit: &str) -> Result<u64> {
    let insert = query(
        sql!("with added as (
            insert into fencepost.pushes (tenant_id, task_id, commit) values ($1, $2, $3) on conflict do nothing
         )
         select count(*) from fencepost.pushes where task_id = $2 and commit <> $3"),
    ).bind(tx.tenant().0).bind(task.0).bind(commit);
    tx.count(insert).await
}

pub async fn pusher_of(tx: &mut Tx, commit: &str) -> Result<Option<TaskId>> {
    // `commit <> ''` is always true, and selects the partial index `pushes_by_commit`.
    let select = query(sql!(
        "select task_id from fencepost.pushes where commit <> '' and tenant_id = $1 and commit = $2 limit 1"
    ))
    .bind(tx.tenant().0)
    .bind(commit);
    tx.optional_value(select).await
}
