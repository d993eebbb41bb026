//! The pull requests that hooks follow, the work that was started for them, and the commits that workers push.

use fencepost_domain::digest::Digest;
use fencepost_domain::hook::PullRequest;
use fencepost_wire::{DeliveryId, Json, RunId, TaskId};
use sqlx::query;

use crate::rows::Parsed;
use crate::{Result, Tx};

impl Tx {
    /// It comes before every other lock.
    pub async fn lock_repository(&mut self, repository: Digest) -> Result<()> {
        let lock = query("select pg_advisory_xact_lock(hashtext('repository'), hashtext(encode($1, 'hex')))");
        self.calls.execute(lock.bind(repository)).await.map(drop)
    }

    pub async fn pull_request(&mut self, key: Digest) -> Result<Option<PullRequest>> {
        let select = query("select record from fencepost.pull_requests where key = $1");
        self.calls.optional(select.bind(key), |row| Ok(row.next::<Parsed<_>>()?.0)).await
    }

    pub async fn pull_requests_at(&mut self, repository: Digest, commit: &str) -> Result<Vec<PullRequest>> {
        let select = query(
            "select record from fencepost.pull_requests where commit <> '' and repository = $1 and commit = $2 limit 200",
        );
        self.calls.all(select.bind(repository).bind(commit), |row| Ok(row.next::<Parsed<_>>()?.0)).await
    }

    /// Also forgets a few that nothing has happened to for long.
    pub async fn set_pull_request(
        &mut self,
        key: Digest,
        repository: Digest,
        request: &PullRequest,
    ) -> Result<()> {
        let record = Json::of(request);
        let upsert = query(
            "with forgotten as (
                delete from fencepost.pull_requests where key = any (array(
                    select key from fencepost.pull_requests
                    where record <> '' and tenant_id = $1 and key <> $2 and updated_at < now() - interval '180 days'
                    limit 10 for update skip locked
                ))
             )
             insert into fencepost.pull_requests (tenant_id, key, repository, commit, record, updated_at)
             values ($1, $2, $3, $4, $5, now())
             on conflict (key) do update set commit = $4, record = $5, updated_at = now()",
        );
        let upsert = upsert.bind(self.tenant.0).bind(key).bind(repository);
        self.calls.execute(upsert.bind(&request.commit).bind(record.as_str())).await.map(drop)
    }

    /// Says which pull request's next push cancels a delivery's work, if any does.
    pub async fn tie_delivery(&mut self, id: DeliveryId, pull_request: Option<Digest>) -> Result<()> {
        let update = query("update fencepost.deliveries set pull_request = $2 where id = $1");
        self.calls.execute(update.bind(id.0).bind(pull_request)).await.map(drop)
    }

    /// Returns the work of those that were tied to it. What is unfinished will be cancelled, and so may be asked for again.
    pub async fn untie_deliveries(
        &mut self,
        pull_request: Digest,
    ) -> Result<Vec<(Option<TaskId>, Option<RunId>)>> {
        let update = query(
            "update fencepost.deliveries d set pull_request = null, dedupe_key = case when coalesce(
                (select t.finished_at from fencepost.tasks t where t.id = d.task_id),
                (select r.finished_at from fencepost.runs r where r.id = d.run_id)
             ) is not null then dedupe_key end
             where pull_request = $1 returning task_id, run_id",
        );
        self.calls.all(update.bind(pull_request), |row| Ok((row.next()?, row.next()?))).await
    }

    /// Returns how many the task had before.
    pub async fn add_push(&mut self, task: TaskId, commit: &str) -> Result<u32> {
        let insert = query(
            "with added as (
                insert into fencepost.pushes (tenant_id, task_id, commit) values ($1, $2, $3) on conflict do nothing
             )
             select count(*)::integer from fencepost.pushes where task_id = $2 and commit <> $3",
        );
        self.calls.one(insert.bind(self.tenant.0).bind(task.0).bind(commit), |row| row.next()).await
    }

    pub async fn pusher_of(&mut self, commit: &str) -> Result<Option<TaskId>> {
        let select = query(
            "select task_id from fencepost.pushes where commit <> '' and tenant_id = $1 and commit = $2 limit 1",
        );
        self.calls.optional(select.bind(self.tenant.0).bind(commit), |row| row.next()).await
    }
}
