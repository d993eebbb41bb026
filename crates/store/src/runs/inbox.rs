//! What has arrived for a run, and waits for its step.

use fencepost_wire::{Json, RunId};
use sqlx::query;

use crate::{Result, Tx};

impl Tx {
    pub async fn post_to_run(&mut self, run: RunId, name: &str, payload: &Json) -> Result<()> {
        let insert = query(
            "insert into fencepost.run_inbox (tenant_id, run_id, name, number, payload)
             select $1, $2, $3, coalesce(max(number), 0) + 1, $4 from fencepost.run_inbox where run_id = $2 and name = $3",
        );
        self.calls
            .execute(insert.bind(self.tenant.0).bind(run.0).bind(name).bind(payload.as_str()))
            .await
            .map(drop)
    }

    /// A name for each payload that waits.
    pub async fn inbox_names(&mut self, run: RunId) -> Result<Vec<String>> {
        let select = query("select name from fencepost.run_inbox where run_id = $1 and payload is not null");
        self.calls.all(select.bind(run.0), |row| row.next()).await
    }

    /// Even if it has been taken, as long as that left its trace.
    pub async fn was_posted(&mut self, run: RunId, name: &str) -> Result<bool> {
        let select = query("select from fencepost.run_inbox where run_id = $1 and name = $2 limit 1");
        Ok(self.calls.execute(select.bind(run.0).bind(name)).await? > 0)
    }

    /// The oldest under this name.
    pub async fn take_from_inbox(
        &mut self,
        run: RunId,
        name: &str,
        leave_trace: bool,
    ) -> Result<Option<Json>> {
        let take = query(
            "with oldest as (
                select number, payload from fencepost.run_inbox where run_id = $1 and name = $2 and payload is not null
                order by run_id, name, number limit 1
             ), emptied as (
                update fencepost.run_inbox set payload = null where $3 and run_id = $1 and name = $2 and number = (select number from oldest)
             ), removed as (
                delete from fencepost.run_inbox where not $3 and run_id = $1 and name = $2 and number = (select number from oldest)
             )
             select payload from oldest",
        );
        self.calls.optional(take.bind(run.0).bind(name).bind(leave_trace), |row| row.next()).await
    }
}
