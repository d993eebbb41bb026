//! Steps' outputs, and the items of a `for_each`.

use fencepost_wire::{Digest, Json, RunId};
use sqlx::query;

use crate::rows::{self, each};
use crate::{Result, Tx};

impl Tx {
    /// The first of these steps' outputs, up to about `max_bytes`. Those after come without.
    pub async fn step_outputs(
        &mut self,
        run: RunId,
        steps: &[&str],
        max_bytes: usize,
    ) -> Result<Vec<(String, Option<Json>)>> {
        let select = query(
            "select step, case when sum(octet_length(output)) over (order by step) - octet_length(output) < $3 then output end
             from fencepost.run_values where run_id = $1 and step = any ($2) and item = -1 and output is not null",
        );
        self.calls
            .all(select.bind(run.0).bind(steps).bind(rows::bigint(max_bytes as u64)), |row| {
                Ok((row.next()?, row.next()?))
            })
            .await
    }

    /// Of their text as it is stored.
    pub async fn step_output_digests(&mut self, run: RunId, steps: &[&str]) -> Result<Vec<(String, Digest)>> {
        let select = query(
            "select step, sha256(convert_to(output, 'UTF8')) from fencepost.run_values
             where run_id = $1 and step = any ($2) and item = -1 and output is not null",
        );
        self.calls.all(select.bind(run.0).bind(steps), |row| Ok((row.next()?, row.next()?))).await
    }

    /// What the last round left of each of these steps.
    pub async fn last_rounds(&mut self, run: RunId, steps: &[&str]) -> Result<Vec<(String, Json)>> {
        let select = query(
            "select step, value from fencepost.run_values where run_id = $1 and step = any ($2) and item = -1 and value is not null",
        );
        self.calls.all(select.bind(run.0).bind(steps), |row| Ok((row.next()?, row.next()?))).await
    }

    pub async fn set_step_output(&mut self, run: RunId, step: &str, output: Option<&Json>) -> Result<()> {
        let upsert = query(
            "insert into fencepost.run_values (tenant_id, run_id, step, item, output) values ($1, $2, $3, -1, $4)
             on conflict (run_id, step, item) do update set output = $4",
        );
        self.calls
            .execute(upsert.bind(self.tenant.0).bind(run.0).bind(step).bind(rows::json(output)))
            .await
            .map(drop)
    }

    /// Clears a step's items and output. `last_round` is what the next round sees of it.
    pub async fn renew_step(&mut self, run: RunId, step: &str, last_round: Option<&Json>) -> Result<()> {
        let upsert = query(
            "with items as (delete from fencepost.run_values where run_id = $2 and step = $3 and item >= 0)
             insert into fencepost.run_values as old (tenant_id, run_id, step, item, value) values ($1, $2, $3, -1, $4)
             on conflict (run_id, step, item) do update set output = null, value = coalesce($4, old.value)",
        );
        self.calls
            .execute(upsert.bind(self.tenant.0).bind(run.0).bind(step).bind(rows::json(last_round)))
            .await
            .map(drop)
    }

    pub async fn add_items(&mut self, run: RunId, step: &str, items: &[Json]) -> Result<()> {
        let insert = query(
            "insert into fencepost.run_values (tenant_id, run_id, step, item, value)
             select $1, $2, $3, n - 1, value from unnest($4::text[]) with ordinality as given(value, n)",
        );
        self.calls
            .execute(insert.bind(self.tenant.0).bind(run.0).bind(step).bind(each(items, Json::as_str)))
            .await
            .map(drop)
    }

    /// From `first` on, those that have no output.
    pub async fn open_items(
        &mut self,
        run: RunId,
        step: &str,
        first: u32,
        limit: u32,
    ) -> Result<Vec<(u32, Json)>> {
        let select = query(
            "select item, value from fencepost.run_values where run_id = $1 and step = $2 and item >= $3 and output is null
             order by run_id, step, item limit $4",
        );
        let select = select.bind(run.0).bind(step).bind(rows::int(first)).bind(rows::int(limit));
        self.calls.all(select, |row| Ok((row.next()?, row.next()?))).await
    }

    pub async fn set_item_outputs(&mut self, run: RunId, step: &str, outputs: &[(u32, Json)]) -> Result<()> {
        let update = query(
            "update fencepost.run_values set output = ($4::text[])[array_position($3, item)] where run_id = $1 and step = $2 and item = any ($3)",
        );
        let update = update.bind(run.0).bind(step).bind(each(outputs, |(item, _)| rows::int(*item)));
        self.calls.execute(update.bind(each(outputs, |(_, output)| output.as_str()))).await.map(drop)
    }

    /// As a list, with null for an item that has none.
    pub async fn item_outputs(&mut self, run: RunId, step: &str) -> Result<Json> {
        let select = query(
            "select '[' || coalesce(string_agg(coalesce(output, 'null'), ',' order by item), '') || ']'
             from fencepost.run_values where run_id = $1 and step = $2 and item >= 0",
        );
        self.calls.one(select.bind(run.0).bind(step), |row| row.next()).await
    }
}
