//! The definitions that tools had when workflows first called them.

use fencepost_wire::{Digest, Name, limits};

use crate::infra::statement::query;
use crate::{Result, Tx};

/// Pins a tool unless it has a pin. Returns the pin, or `None` if the workflow has no room for another.
pub async fn pin_tool(
    tx: &mut Tx,
    workflow: &Name,
    tool: Digest,
    digest: Digest,
) -> Result<Option<Digest>> {
    let tenant = tx.tenant().0;
    let of_tool = |text| {
        query(text)
            .bind(tenant)
            .bind(workflow.as_str())
            .bind(tool.0)
    };
    let select = || {
        of_tool(sql!(
            "select digest from fencepost.tool_pins where tenant_id = $1 and workflow = $2 and tool = $3"
        ))
    };
    if let Some(pinned) = tx.optional_value(select()).await? {
        return Ok(Some(pinned));
    }
    let insert = of_tool(sql!(
        "insert into fencepost.tool_pins (tenant_id, workflow, tool, digest)
         select $1, $2, $3, $4 where (select count(*) from fencepost.tool_pins where tenant_id = $1 and workflow = $2) < $5
         on conflict do nothing"
    ));
    tx.execute(insert.bind(digest.0).bind(limits::TOOL_PINS as i64))
        .await?;
    // Another call may have been first.
    tx.optional_value(select()).await
}

pub async fn delete_tool_pins(tx: &mut Tx, workflow: &Name) -> Result<()> {
    let delete = query(sql!(
        "delete from fencepost.tool_pins where tenant_id = $1 and workflow = $2"
    ))
    .bind(tx.tenant().0)
    .bind(workflow.as_str());
    tx.execute(delete).await
}
