//! Receipts, and the facts that they are made from.

use std::collections::BTreeMap;

use fencepost_wire::{Attempt, AttemptId, Digest, Json, Plan, Receipt, TaskId};
use sqlx::query;
use uuid::Uuid;

use crate::rows::{self, Parsed};
use crate::{Result, Tx};

impl Tx {
    pub async fn receipt(&mut self, subject: Uuid, revision: u32) -> Result<Option<Receipt>> {
        let select = query(
            "select envelope from fencepost.receipts where tenant_id = $1 and subject_id = $2 and revision = $3",
        );
        let select = select.bind(self.tenant.0).bind(subject).bind(rows::int(revision));
        self.calls.optional(select, |row| Ok(row.next::<Parsed<_>>()?.0)).await
    }

    /// A run's finished tasks whose latest ending has no receipt yet.
    pub async fn unsealed_tasks(&mut self, run: Uuid, after: Uuid, limit: u32) -> Result<Vec<TaskId>> {
        let select = query(
            "select id from fencepost.tasks t where parent_id = $2 and id > $3 and finished_at is not null and not exists (
                select from fencepost.receipts r where r.tenant_id = $1 and r.subject_id = t.id and r.revision = t.revision offset 0
             ) order by parent_id, id limit $4",
        );
        self.calls
            .all(select.bind(self.tenant.0).bind(run).bind(after).bind(rows::int(limit)), |row| row.next())
            .await
    }

    /// The latest receipt of each of a run's tasks, and then of its child runs: whether it is a run's, whose it is, its
    /// revision, and the digest of its payload.
    pub async fn receipts_under(&mut self, run: Uuid) -> Result<Vec<(bool, Uuid, u32, Digest)>> {
        let select = query(
            "select is_run, id, revision, sha256(decode(envelope::json ->> 'payload', 'base64'))
             from (
                select false as is_run, id from fencepost.tasks where parent_id = $2
                union all select true, id from fencepost.runs where parent_id = $2
             ) made, lateral (
                select * from fencepost.receipts r where r.tenant_id = $1 and r.subject_id = made.id order by revision desc limit 1
             ) latest order by is_run, id",
        );
        self.calls
            .all(select.bind(self.tenant.0).bind(run), |row| {
                Ok((row.next()?, row.next()?, row.next()?, row.next()?))
            })
            .await
    }

    pub async fn add_receipt(&mut self, subject: Uuid, revision: u32, receipt: &Receipt) -> Result<()> {
        let envelope = Json::of(receipt);
        let insert = query(
            "insert into fencepost.receipts (tenant_id, subject_id, revision, envelope) values ($1, $2, $3, $4)",
        );
        let insert = insert.bind(self.tenant.0).bind(subject).bind(rows::int(revision));
        self.calls.execute(insert.bind(envelope.as_str())).await.map(drop)
    }

    /// Oldest first, without their results, and with the plans that they ran.
    pub async fn last_attempts(&mut self, task: TaskId, limit: u32) -> Result<Vec<(Attempt, Option<Plan>)>> {
        let select = query(concat!(
            "select ",
            attempt_columns!(),
            ", (r.attempt).plan from (select a as attempt from fencepost.attempts a where task_id = $1 and number > 0 order by number desc limit $2) r
             order by (r.attempt).number"
        ));
        self.calls
            .all(select.bind(task.0).bind(rows::int(limit)), |row| Ok((rows::attempt(row)?, row.parsed()?)))
            .await
    }

    pub async fn artifacts_by_attempt(&mut self, task: TaskId) -> Result<BTreeMap<AttemptId, Vec<Digest>>> {
        let select = query(
            "select attempt_id, digest from fencepost.artifacts where tenant_id = $1 and task_id = $2 order by created_at, name",
        );
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for (attempt, digest) in self
            .calls
            .all(select.bind(self.tenant.0).bind(task.0), |row| Ok((row.next()?, row.next()?)))
            .await?
        {
            all.entry(attempt).or_default().push(digest);
        }
        Ok(all)
    }
}
