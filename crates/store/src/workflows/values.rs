//! Steps' outputs, and the items of a `for_each`.

use fencepost_wire::{Digest, Json, RunId, limits};
use sqlx::FromRow;

use super::SMALL_VALUE_BYTES;
use crate::infra::bind::{self, each};
use crate::infra::rows::Column;
use crate::infra::statement::{Sql, Statement, query};
use crate::{Result, Tx};

/// A value that is stored for a step or for an item, such as its output.
#[derive(FromRow)]
struct KeyedRow<K, V> {
    key: K,
    value: V,
}

async fn read_pairs<K: Column, V: Column>(
    tx: &mut Tx,
    select: Statement<'_>,
) -> Result<Vec<(K, V)>> {
    let rows = tx.all::<KeyedRow<K, V>>(select).await?;
    Ok(rows.into_iter().map(|row| (row.key, row.value)).collect())
}

/// Reads these steps' outputs, up to about `max_bytes`. Later steps come without their outputs.
pub async fn step_outputs(
    tx: &mut Tx,
    run: RunId,
    steps: &[&str],
    max_bytes: usize,
) -> Result<Vec<(String, Option<Json>)>> {
    let select = query(
        sql!("select step as key, case when sum(octet_length(output)) over (order by step) - octet_length(output) < $3 then output end as value
         from fencepost.run_values where run_id = $1 and step = any ($2) and item = -1 and output is not null"),
    );
    read_pairs(
        tx,
        select
            .bind(run.0)
            .bind(steps)
            .bind(bind::bigint(max_bytes as u64)),
    )
    .await
}

/// Something that is stored for one step of one run.
#[derive(FromRow)]
pub struct StepValue<V> {
    pub run_id: RunId,
    pub step: String,
    pub value: V,
}

/// Selects `$value` for each wanted step that has an output.
macro_rules! select_outputs {
    ($value:literal) => {
        sql!(
            "select run_id, step, ", $value, " as value from unnest($1::uuid[], $2::text[]) wanted(run_id, step), lateral (
                select output from fencepost.run_values v
                where v.run_id = wanted.run_id and v.step = wanted.step and item = -1 and output is not null offset 0
             ) found"
        )
    };
}

fn bind_steps(text: Sql, steps: &[(RunId, &str)]) -> Statement<'static> {
    query(text)
        .bind(each(steps, |(run, _)| run.0))
        .bind(each(steps, |(_, step)| *step))
}

/// Reads the outputs of steps of many runs. An output has no value if it is large, or if the
/// outputs before it fill a page.
pub async fn small_step_outputs(
    tx: &mut Tx,
    steps: &[(RunId, &str)],
) -> Result<Vec<StepValue<Option<Json>>>> {
    let text = select_outputs!(
        "case when octet_length(output) <= $3 and sum(least(octet_length(output), $3)) over (rows unbounded preceding) <= $4 then output end"
    );
    tx.all(
        bind_steps(text, steps)
            .bind(SMALL_VALUE_BYTES)
            .bind(limits::PAGE_BYTES as i64),
    )
    .await
}

/// Returns the digests of these steps' outputs, taken of the text as it is stored.
pub async fn step_output_digests(
    tx: &mut Tx,
    steps: &[(RunId, &str)],
) -> Result<Vec<StepValue<Digest>>> {
    tx.all(bind_steps(
        select_outputs!("sha256(convert_to(output, 'UTF8'))"),
        steps,
    ))
    .await
}

/// Returns what the last round left of each of these steps.
pub async fn last_rounds(tx: &mut Tx, run: RunId, steps: &[&str]) -> Result<Vec<(String, Json)>> {
    let select = query(sql!(
        "select step as key, value from fencepost.run_values where run_id = $1 and step = any ($2) and item = -1 and value is not null"
    ));
    read_pairs(tx, select.bind(run.0).bind(steps)).await
}

/// Sets the outputs of steps, each of which may be named only once.
pub async fn set_step_outputs(tx: &mut Tx, all: &[StepValue<Option<Json>>]) -> Result<()> {
    if all.is_empty() {
        return Ok(());
    }
    let upsert = query(sql!(
        "insert into fencepost.run_values (tenant_id, run_id, step, item, output)
         select $1, unnest($2::uuid[]), unnest($3::text[]), -1, unnest($4::text[])
         on conflict (run_id, step, item) do update set output = excluded.output"
    ))
    .bind(tx.tenant().0)
    .bind(each(all, |output| output.run_id.0))
    .bind(each(all, |output| output.step.as_str()))
    .bind(each(all, |output| bind::json(output.value.as_ref())));
    tx.execute(upsert).await
}

/// Clears a step's items and output. `last_round` is what the next round sees of it.
pub async fn clear_step(
    tx: &mut Tx,
    run: RunId,
    step: &str,
    last_round: Option<&Json>,
) -> Result<()> {
    let upsert = query(
        sql!("with items as (delete from fencepost.run_values where run_id = $2 and step = $3 and item >= 0)
         insert into fencepost.run_values as old (tenant_id, run_id, step, item, value) values ($1, $2, $3, -1, $4)
         on conflict (run_id, step, item) do update set output = null, value = coalesce($4, old.value)"),
    ).bind(tx.tenant().0).bind(run.0).bind(step).bind(bind::json(last_round));
    tx.execute(upsert).await
}

pub async fn add_items(tx: &mut Tx, run: RunId, step: &str, items: &[Json]) -> Result<()> {
    let insert = query(sql!(
        "insert into fencepost.run_values (tenant_id, run_id, step, item, value)
         select $1, $2, $3, n - 1, value from unnest($4::text[]) with ordinality as given(value, n)"
    ))
    .bind(tx.tenant().0)
    .bind(run.0)
    .bind(step)
    .bind(each(items, Json::as_str));
    tx.execute(insert).await
}

/// Lists the items from `first` on that have no output.
pub async fn open_items(
    tx: &mut Tx,
    run: RunId,
    step: &str,
    first: u32,
    limit: u32,
) -> Result<Vec<(u32, Json)>> {
    let select = query(
        sql!("select item as key, value from fencepost.run_values where run_id = $1 and step = $2 and item >= $3 and output is null
         order by run_id, step, item limit $4"),
    ).bind(run.0).bind(step).bind(bind::int(first)).bind(bind::int(limit));
    let items = read_pairs::<i32, _>(tx, select).await?;
    Ok(items
        .into_iter()
        .map(|(item, value)| (item.cast_unsigned(), value))
        .collect())
}

pub async fn set_item_outputs(
    tx: &mut Tx,
    run: RunId,
    step: &str,
    outputs: &[(u32, Json)],
) -> Result<()> {
    let update = query(sql!(
        "update fencepost.run_values set output = ($4::text[])[array_position($3::integer[], item)] where run_id = $1 and step = $2 and item = any ($3)"
    )).bind(run.0).bind(step).bind(each(outputs, |(item, _)| bind::int(*item)));
    tx.execute(update.bind(each(outputs, |(_, output)| output.as_str())))
        .await
}

/// Returns the items' outputs as a JSON list, with null for an item that has none.
pub async fn item_outputs(tx: &mut Tx, run: RunId, step: &str) -> Result<Json> {
    let select = query(sql!(
        "select '[' || coalesce(string_agg(coalesce(output, 'null'), ',' order by item), '') || ']'
         from fencepost.run_values where run_id = $1 and step = $2 and item >= 0"
    ));
    tx.value(select.bind(run.0).bind(step)).await
}
