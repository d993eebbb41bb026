//! Short names for leases.

use fencepost_wire::{Actor, Attempt, AttemptId};
use sqlx::FromRow;

use crate::infra::bind::{self, each};
use crate::infra::statement::query;
use crate::{Result, Tx};

/// What a short name stands for.
#[derive(FromRow)]
pub struct AttemptRef {
    pub attempt_id: AttemptId,
    #[sqlx(try_from = "i32")]
    pub generation: u32,
    holder_issuer: String,
    holder_subject: String,
}

impl AttemptRef {
    pub fn was_given_to(&self, caller: &Actor) -> bool {
        *caller.issuer == self.holder_issuer && *caller.subject == self.holder_subject
    }
}

pub async fn add_attempt_refs(tx: &mut Tx, all: &[(&str, &Attempt)], holder: &Actor) -> Result<()> {
    let insert = query(
        sql!("insert into fencepost.attempt_refs (tenant_id, holder_issuer, holder_subject, name, task_id, attempt_id, generation)
         select $1, $2, $3, * from unnest($4::text[], $5::uuid[], $6::uuid[], $7::integer[]) on conflict do nothing"),
    )
    .bind(tx.tenant().0)
    .bind(&*holder.issuer)
    .bind(&*holder.subject)
    .bind(each(all, |(name, _)| *name))
    .bind(each(all, |(_, attempt)| attempt.task_id.0))
    .bind(each(all, |(_, attempt)| attempt.id.0))
    .bind(each(all, |(_, attempt)| bind::int(attempt.generation)));
    tx.execute(insert).await
}

pub async fn find_attempt_ref(tx: &mut Tx, name: &str) -> Result<Option<AttemptRef>> {
    let select = query(sql!(
        "select attempt_id, generation, holder_issuer, holder_subject from fencepost.attempt_refs where tenant_id = $1 and name = $2"
    )).bind(tx.tenant().0).bind(name);
    tx.optional(select).await
}
