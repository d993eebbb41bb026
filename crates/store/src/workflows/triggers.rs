//! Stores how far each workflow that starts on events has read the log.

use fencepost_wire::{Name, TenantId};

use crate::infra::bind;
use crate::infra::statement::query;
use crate::{Due, Result, Tx};

/// Lists the triggers that have events to read, furthest behind first, in all tenants apart from
/// `except`.
pub async fn due_triggers(tx: &mut Tx, except: &[TenantId], limit: u32) -> Result<Vec<Due<Name>>> {
    let select = query(
        sql!("select tenant_id, workflow as item from fencepost.triggers w
         where position < (select h.position from fencepost.event_heads h where h.tenant_id = w.tenant_id)
            and (select suspended_at is null and slug is not null from fencepost.tenants t where t.tenant_id = w.tenant_id)
            and tenant_id <> all ($2)
         order by position limit $1"),
    );
    tx.all(select.bind(bind::int(limit)).bind(bind::tenants(except)))
        .await
}

/// Locks a trigger and returns its position. Returns `None` if there is no trigger, or another
/// replica holds it.
pub async fn lock_trigger(tx: &mut Tx, workflow: &Name) -> Result<Option<i64>> {
    let select = query(sql!(
        "select position from fencepost.triggers where tenant_id = $1 and workflow = $2 for update skip locked"
    )).bind(tx.tenant().0).bind(workflow.as_str());
    tx.optional_value(select).await
}

/// Sets a trigger's position in the log. With `None`, the workflow no longer starts on events.
pub async fn set_trigger(tx: &mut Tx, workflow: &Name, position: Option<i64>) -> Result<()> {
    let change = query(match position {
        Some(_) => sql!(
            "insert into fencepost.triggers values ($1, $2, $3) on conflict (tenant_id, workflow) do update set position = $3"
        ),
        None => sql!(
            "delete from fencepost.triggers where tenant_id = $1 and workflow = $2 and $3::bigint is null"
        ),
    }).bind(tx.tenant().0).bind(workflow.as_str()).bind(position);
    tx.execute(change).await
}
