//! What has arrived for a run, and waits for its step.

use fencepost_wire::{Json, RunId};

use crate::infra::statement::query;
use crate::{Result, Tx};

pub async fn add_to_inbox(tx: &mut Tx, run: RunId, name: &str, payload: &Json) -> Result<()> {
    let insert = query(
        sql!("insert into fencepost.run_inbox (tenant_id, run_id, name, number, payload)
         select $1, $2, $3, coalesce(max(number), 0) + 1, $4 from fencepost.run_inbox where run_id = $2 and name = $3"),
    ).bind(tx.tenant().0).bind(run.0).bind(name).bind(payload.as_str());
    tx.execute(insert).await
}

/// Lists the name of each payload that waits.
pub async fn inbox_names(tx: &mut Tx, run: RunId) -> Result<Vec<String>> {
    let select = query(sql!(
        "select name from fencepost.run_inbox where run_id = $1 and payload is not null"
    ));
    tx.values(select.bind(run.0)).await
}

/// Returns whether a payload with this name is waiting, or was taken and left a trace.
pub async fn was_received(tx: &mut Tx, run: RunId, name: &str) -> Result<bool> {
    let select = query(sql!(
        "select from fencepost.run_inbox where run_id = $1 and name = $2 limit 1"
    ));
    Ok(tx.count_returned(select.bind(run.0).bind(name)).await? > 0)
}

/// Takes the oldest payload with this name. With `leave_trace`, an empty row stays behind.
pub async fn take_from_inbox(
    tx: &mut Tx,
    run: RunId,
    name: &str,
    leave_trace: bool,
) -> Result<Option<Json>> {
    let take = query(
        sql!("with oldest as (
            select number, payload from fencepost.run_inbox where run_id = $1 and name = $2 and payload is not null
            order by run_id, name, number limit 1
         ), emptied as (
            update fencepost.run_inbox set payload = null where $3 and run_id = $1 and name = $2 and number = (select number from oldest)
         ), removed as (
            delete from fencepost.run_inbox where not $3 and run_id = $1 and name = $2 and number = (select number from oldest)
         )
         select payload from oldest"),
    );
    tx.optional_value(take.bind(run.0).bind(name).bind(leave_trace))
        .await
}
