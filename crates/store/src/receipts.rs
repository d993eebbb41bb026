//! Receipts, and the facts that they are made from.

use std::collections::BTreeMap;

use fencepost_wire::{Attempt, AttemptId, Digest, Json, Receipt, TaskId};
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

    pub async fn add_receipt(&mut self, subject: Uuid, revision: u32, receipt: &Receipt) -> Result<()> {
        let envelope = Json::of(receipt);
        let insert = query(
            "insert into fencepost.receipts (tenant_id, subject_id, revision, envelope) values ($1, $2, $3, $4)",
        );
        let insert = insert.bind(self.tenant.0).bind(subject).bind(rows::int(revision));
        self.calls.execute(insert.bind(envelope.as_str())).await.map(drop)
    }

    /// Oldest first, without their results.
    pub async fn last_attempts(&mut self, task: TaskId, limit: u32) -> Result<Vec<Attempt>> {
        let select = query(concat!(
            "select ",
            attempt_columns!(),
            " from (select a as attempt from fencepost.attempts a where task_id = $1 and number > 0 order by number desc limit $2) r
             order by (r.attempt).number"
        ));
        self.calls.all(select.bind(task.0).bind(rows::int(limit)), rows::attempt).await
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
