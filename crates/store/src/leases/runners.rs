//! The runners that have registered.

use chrono::{DateTime, Utc};
use fencepost_wire::{Actor, AttemptId, InstanceId, Inventory, Json, Name, Runner};
use sqlx::FromRow;

use crate::infra::bind::{self, each};
use crate::infra::rows::{Parsed, actor};
use crate::infra::statement::query;
use crate::{Result, Tx};
use fencepost_domain::tasks::repositories;

macro_rules! select_runners {
    ($rest:literal) => {
        concat!(
            "select name, instance_id, owner_issuer, owner_subject, started_at, last_contact_at, inventory
             from fencepost.runners where tenant_id = $1 and ($2::text is null or sole_agent = $2) and ",
            $rest
        )
    };
}

#[derive(FromRow)]
struct RunnerRow {
    name: Name,
    instance_id: InstanceId,
    owner_issuer: String,
    owner_subject: String,
    started_at: DateTime<Utc>,
    last_contact_at: DateTime<Utc>,
    inventory: Parsed<Inventory>,
}

impl From<RunnerRow> for Runner {
    fn from(row: RunnerRow) -> Self {
        Self {
            name: row.name,
            instance_id: row.instance_id,
            registered_by: actor(row.owner_issuer, row.owner_subject),
            started_at: row.started_at,
            last_contact_at: row.last_contact_at,
            inventory: row.inventory.0,
        }
    }
}

/// `agent_scope` is the agent that the caller is confined to, if any.
pub async fn find_runner(
    tx: &mut Tx,
    name: &Name,
    agent_scope: Option<&Name>,
) -> Result<Option<Runner>> {
    let select = query(sql!(select_runners!("name = $3")))
        .bind(tx.tenant().0)
        .bind(bind::name(agent_scope));
    Ok(tx
        .optional::<RunnerRow>(select.bind(name.as_str()))
        .await?
        .map(Into::into))
}

pub async fn list_runners(
    tx: &mut Tx,
    agent_scope: Option<&Name>,
    after: Option<&Name>,
    limit: u32,
) -> Result<Vec<Runner>> {
    let select = query(sql!(select_runners!("name > $3 order by name limit $4")))
        .bind(tx.tenant().0)
        .bind(bind::name(agent_scope))
        .bind(bind::name(after).unwrap_or_default());
    tx.all_as::<RunnerRow, _>(select.bind(bind::int(limit)))
        .await
}

/// Locks the name, whether or not a runner has it.
pub async fn lock_runner(tx: &mut Tx, name: &Name) -> Result<Option<Runner>> {
    let lock = query(sql!(
        "select pg_advisory_xact_lock(hashtext('runner'), hashtext($1::text || $2))"
    ))
    .bind(tx.tenant().0)
    .bind(name.as_str());
    tx.execute(lock).await?;
    find_runner(tx, name, None).await
}

pub async fn count_runners(tx: &mut Tx) -> Result<u64> {
    let select = query(sql!(
        "select count(*) from fencepost.runners where tenant_id = $1"
    ))
    .bind(tx.tenant().0);
    tx.count(select).await
}

pub async fn put_runner(
    tx: &mut Tx,
    name: &Name,
    instance: InstanceId,
    owner: &Actor,
    inventory: &Inventory,
) -> Result<()> {
    let sole_agent = match &inventory.agents[..] {
        [agent] => Some(agent.name.as_str()),
        _ => None,
    };
    let every = ["*".to_owned()];
    let takes = Vec::from_iter(inventory.agents.iter().flat_map(|agent| {
        let patterns = agent.repositories.as_deref().unwrap_or(&every).iter();
        // The empty pattern matches nothing, and records that the runner works for the agent.
        let patterns = patterns.map(String::as_str).chain([""]);
        patterns.map(|pattern| format!("{} {}", agent.name, repositories::as_like(pattern)))
    }));
    let inventory = Json::of(inventory);
    let upsert = query(
        sql!("insert into fencepost.runners as old (tenant_id, name, instance_id, owner_issuer, owner_subject, sole_agent, inventory, takes)
         values ($1, $2, $3, $4, $5, $6, $7, $8)
         on conflict (tenant_id, name) do update set
            instance_id = $3, owner_issuer = $4, owner_subject = $5, sole_agent = $6,
            -- Most reports change nothing, and a large value that is kept is not written again.
            inventory = case when old.inventory = $7 then old.inventory else $7 end,
            takes = case when old.takes = $8 then old.takes else $8 end,
            started_at = case when old.instance_id = $3 then old.started_at else excluded.started_at end,
            last_contact_at = excluded.last_contact_at"),
    )
    .bind(tx.tenant().0)
    .bind(name.as_str())
    .bind(instance.0)
    .bind(&*owner.issuer)
    .bind(&*owner.subject)
    .bind(sole_agent)
    .bind(inventory.as_str())
    .bind(takes);
    tx.execute(upsert).await
}

pub async fn delete_runner(tx: &mut Tx, name: &Name) -> Result<()> {
    let delete = query(sql!(
        "delete from fencepost.runners where tenant_id = $1 and name = $2"
    ))
    .bind(tx.tenant().0)
    .bind(name.as_str());
    tx.execute(delete).await
}

/// Deletes the runners of all tenants that have been silent for this long.
pub async fn forget_silent_runners(tx: &mut Tx, seconds: u32) -> Result<()> {
    let delete = query(sql!(
        "delete from fencepost.runners where last_contact_at < now() - make_interval(secs => $1)"
    ));
    tx.execute(delete.bind(bind::int(seconds))).await
}

#[derive(FromRow)]
pub struct EndedAttempt {
    pub id: AttemptId,
    /// The attempt's task is `uncertain`, and waits to be told the outcome.
    pub is_awaited: bool,
}

/// Returns those of the attempts that have ended.
pub async fn ended_attempts(
    tx: &mut Tx,
    ids: &[AttemptId],
    agent_scope: Option<&Name>,
) -> Result<Vec<EndedAttempt>> {
    let select = query(
        sql!("select id, exists (
            select from fencepost.tasks t where t.id = a.task_id and t.latest_attempt_id = a.id and t.state = 'uncertain'
            offset 0
         ) as is_awaited
         from fencepost.attempts a where id = any ($1) and ($2::text is null or agent = $2) and state <> 'active' order by id"),
    );
    tx.all(
        select
            .bind(each(ids, |id| id.0))
            .bind(bind::name(agent_scope)),
    )
    .await
}
