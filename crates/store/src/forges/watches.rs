//! The lease under which one replica reads a hook's forge.

use std::time::Duration;

use fencepost_wire::Name;
use uuid::Uuid;

use super::of_hook;
use crate::infra::bind;
use crate::infra::statement::query;
use crate::{Connection, Due, Result, Tx};

pub async fn open_watch(tx: &mut Tx, hook: &Name) -> Result<()> {
    // `on conflict` would wait for the holder, who may be waiting for this transaction's locks.
    let insert = sql!(
        "insert into fencepost.forge_watches (tenant_id, hook) select $1, $2
         where not exists (select from fencepost.forge_watches where tenant_id = $1 and hook = $2)"
    );
    let statement = of_hook(tx, insert, hook);
    tx.execute(statement).await
}

pub async fn delete_watch(tx: &mut Tx, hook: &Name) -> Result<()> {
    // The watch goes first, so that the second statement sees all that its holder wrote.
    for delete in [
        sql!("delete from fencepost.forge_watches where tenant_id = $1 and hook = $2"),
        sql!("delete from fencepost.forge_items where tenant_id = $1 and hook = $2"),
    ] {
        let statement = of_hook(tx, delete, hook);
        tx.execute(statement).await?;
    }
    Ok(())
}

pub async fn claim_watches(
    connection: &mut Connection,
    holder: Uuid,
    lease: Duration,
    limit: u32,
) -> Result<Vec<Due<Name>>> {
    let call = query(sql!(
        "select tenant as tenant_id, name as item from ",
        routine!("claim_forge_watches($1, $2, $3)")
    ));
    connection
        .all(
            call.bind(holder)
                .bind(lease.as_secs() as i32)
                .bind(bind::int(limit)),
        )
        .await
}

/// Locks the watch and renews its lease. Returns whether the lease is still this holder's.
pub async fn hold_watch(tx: &mut Tx, hook: &Name, holder: Uuid, lease: Duration) -> Result<bool> {
    let update = sql!(
        "update fencepost.forge_watches set quiet_until = clock_timestamp() + make_interval(secs => $4)
         where tenant_id = $1 and hook = $2 and holder = $3 returning true"
    );
    let statement = of_hook(tx, update, hook)
        .bind(holder)
        .bind(lease.as_secs_f64());
    Ok(tx.count_returned(statement).await? > 0)
}

/// Gives up the lease, and keeps every replica from the forge for a while.
pub async fn pause_watch(tx: &mut Tx, hook: &Name, pause: Duration) -> Result<()> {
    let update = sql!(
        "update fencepost.forge_watches set holder = null, quiet_until = clock_timestamp() + make_interval(secs => $3)
         where tenant_id = $1 and hook = $2"
    );
    let statement = of_hook(tx, update, hook).bind(pause.as_secs_f64());
    tx.execute(statement).await
}
