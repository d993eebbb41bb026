//! Short names for leases.

use fencepost_wire::{Actor, Attempt, AttemptId};
use sqlx::query;

use crate::rows::{self, each};
use crate::{Result, Tx};

impl Tx {
    pub async fn add_attempt_refs(&mut self, all: &[(&str, &Attempt)], holder: &Actor) -> Result<()> {
        let insert = query(
            "insert into fencepost.attempt_refs (tenant_id, holder_issuer, holder_subject, name, task_id, attempt_id, generation)
             select $1, $2, $3, * from unnest($4::text[], $5::uuid[], $6::uuid[], $7::integer[]) on conflict do nothing",
        )
        .bind(self.tenant.0)
        .bind(&*holder.issuer)
        .bind(&*holder.subject)
        .bind(each(all, |(name, _)| *name))
        .bind(each(all, |(_, attempt)| attempt.task_id.0))
        .bind(each(all, |(_, attempt)| attempt.id.0))
        .bind(each(all, |(_, attempt)| rows::int(attempt.generation)));
        self.calls.execute(insert).await.map(drop)
    }

    /// The attempt, its generation then, and whom the name was given to.
    pub async fn attempt_ref(&mut self, name: &str) -> Result<Option<(AttemptId, u32, Actor)>> {
        let select = query(
            "select attempt_id, generation, holder_issuer, holder_subject from fencepost.attempt_refs where tenant_id = $1 and name = $2",
        );
        self.calls
            .optional(select.bind(self.tenant.0).bind(name), |row| {
                Ok((row.next()?, row.next()?, row.actor()?))
            })
            .await
    }
}
