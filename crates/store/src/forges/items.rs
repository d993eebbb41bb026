//! A hook's items. The key of a sweep starts with `sweep`.

use std::time::Duration;

use fencepost_domain::forges::Item;
use fencepost_wire::{Json, Name};
use sqlx::FromRow;

use super::of_hook;
use crate::infra::bind;
use crate::infra::rows::Parsed;
use crate::infra::statement::query;
use crate::{Result, Tx};

/// The key of the item that finds a hook's repositories.
pub const REPOSITORIES_KEY: &str = "sweep";

pub fn sweep_key(repository: &str) -> String {
    format!("sweep {}", repository.to_ascii_lowercase())
}

pub struct DueItem {
    pub key: String,
    pub item: Item,
    pub tries: u32,
}

#[derive(FromRow)]
struct DueRow {
    key: String,
    record: Parsed<Item>,
    #[sqlx(try_from = "i32")]
    tries: u32,
}

/// Lists the items that are due. Sweeps come last, since nobody waits for them.
pub async fn due_items(tx: &mut Tx, hook: &Name, limit: u32) -> Result<Vec<DueItem>> {
    let select = sql!(
        "select key, record, tries from fencepost.forge_items where tenant_id = $1 and hook = $2 and due_at <= now()
         order by key like 'sweep%', due_at limit $3"
    );
    let statement = of_hook(tx, select, hook).bind(bind::int(limit));
    let read = |row: DueRow| DueItem {
        key: row.key,
        item: row.record.0,
        tries: row.tries,
    };
    Ok(tx.all(statement).await?.into_iter().map(read).collect())
}

pub async fn find_item(tx: &mut Tx, hook: &Name, key: &str) -> Result<Option<Item>> {
    let select = sql!(
        "select record from fencepost.forge_items where tenant_id = $1 and hook = $2 and key = $3"
    );
    let statement = of_hook(tx, select, hook).bind(key);
    Ok(tx.optional_record(statement).await?.flatten())
}

/// Returns those of the keys that are stored.
pub async fn known_keys(tx: &mut Tx, hook: &Name, keys: &[String]) -> Result<Vec<String>> {
    let select = sql!(
        "select key from fencepost.forge_items where tenant_id = $1 and hook = $2 and key = any ($3)"
    );
    let statement = of_hook(tx, select, hook).bind(keys);
    tx.values(statement).await
}

pub async fn count_sweeps(tx: &mut Tx, hook: &Name) -> Result<u32> {
    let select = sql!(
        "select count(*) from fencepost.forge_items where tenant_id = $1 and hook = $2 and key > 'sweep ' and key < 'sweep!'"
    );
    let statement = of_hook(tx, select, hook);
    Ok(tx.count(statement).await? as u32)
}

/// Stores an item, or only its key. It also deletes a few items that have been idle for 180 days.
pub async fn put_item(
    tx: &mut Tx,
    hook: &Name,
    key: &str,
    item: Option<&Item>,
    due_in: Option<Duration>,
) -> Result<()> {
    let record = Json::of(&item);
    // `record <> ''` is always true, and selects the partial index `forge_items_by_age`.
    let upsert = sql!(
        "with forgotten as (
            delete from fencepost.forge_items where ctid = any (array(
                select ctid from fencepost.forge_items
                where record <> '' and tenant_id = $1 and key <> $3 and updated_at < now() - interval '180 days'
                limit 10 for update skip locked
            ))
         )
         insert into fencepost.forge_items (tenant_id, hook, key, record, due_at, updated_at)
         values ($1, $2, $3, $4, clock_timestamp() + make_interval(secs => $5), now())
         on conflict (tenant_id, hook, key) do update set record = $4, due_at = excluded.due_at, tries = 0, updated_at = now()"
    );
    let statement = of_hook(tx, upsert, hook).bind(key).bind(record.as_str());
    tx.execute(statement.bind(due_in.map(|pause| pause.as_secs_f64())))
        .await
}

pub async fn delete_items(tx: &mut Tx, hook: &Name, keys: &[String]) -> Result<()> {
    let delete = sql!(
        "delete from fencepost.forge_items where tenant_id = $1 and hook = $2 and key = any ($3)"
    );
    let statement = of_hook(tx, delete, hook).bind(keys);
    tx.execute(statement).await
}

/// Counts a failed try of these items, and makes them due again after the pause.
pub async fn postpone_items(
    tx: &mut Tx,
    hook: &Name,
    keys: &[String],
    pause: Duration,
) -> Result<()> {
    let update = sql!(
        "update fencepost.forge_items set tries = tries + 1, due_at = clock_timestamp() + make_interval(secs => $4)
         where tenant_id = $1 and hook = $2 and key = any ($3)"
    );
    let statement = of_hook(tx, update, hook).bind(keys);
    tx.execute(statement.bind(pause.as_secs_f64())).await
}

/// Makes all that a hook has yet to do due now.
pub async fn hurry_items(tx: &mut Tx, hook: &Name) -> Result<()> {
    let update = sql!(
        "update fencepost.forge_items set due_at = now() where tenant_id = $1 and hook = $2 and due_at > now()"
    );
    let statement = of_hook(tx, update, hook);
    tx.execute(statement).await
}

/// Makes every tenant's sweeps due now.
pub async fn hurry_sweeps(tx: &mut Tx) -> Result<()> {
    let update = query(sql!(
        "update fencepost.forge_items set due_at = now() where ctid = any (array(
            select ctid from fencepost.forge_items where due_at > now() and key like 'sweep%' for update skip locked
         ))"
    ));
    tx.execute(update).await
}
