//! The runners that have registered.

use fencepost_wire::{Actor, AttemptId, InstanceId, Inventory, Json, Name, Runner};
use sqlx::query;

use crate::rows::{self, Columns, Parsed, each};
use crate::{Result, Tx};

macro_rules! select_runners {
    ($rest:literal) => {
        concat!(
            "select name, instance_id, owner_issuer, owner_subject, started_at, last_contact_at, inventory
             from fencepost.runners where tenant_id = $1 and ($2::text is null or sole_agent = $2) and ",
            $rest
        )
    };
}

fn runner(row: &mut Columns<'_>) -> Result<Runner> {
    Ok(Runner {
        name: row.next()?,
        instance_id: row.next()?,
        registered_by: row.actor()?,
        started_at: row.next()?,
        last_contact_at: row.next()?,
        inventory: row.next::<Parsed<_>>()?.0,
    })
}

impl Tx {
    /// `reach` is the agent that the caller is confined to, if any.
    pub async fn runner(&mut self, name: &Name, reach: Option<&Name>) -> Result<Option<Runner>> {
        let select = query(select_runners!("name = $3")).bind(self.tenant.0).bind(rows::name(reach));
        self.calls.optional(select.bind(name.as_str()), runner).await
    }

    pub async fn runners(
        &mut self,
        reach: Option<&Name>,
        after: Option<&Name>,
        limit: u32,
    ) -> Result<Vec<Runner>> {
        let select = query(select_runners!("name > $3 order by name limit $4")).bind(self.tenant.0);
        let select = select.bind(rows::name(reach)).bind(rows::name(after).unwrap_or_default());
        self.calls.all(select.bind(rows::int(limit)), runner).await
    }

    /// Locks the name, whether or not a runner has it.
    pub async fn lock_runner(&mut self, name: &Name) -> Result<Option<Runner>> {
        let lock = query("select pg_advisory_xact_lock(hashtext('runner'), hashtext($1::text || $2))");
        self.calls.execute(lock.bind(self.tenant.0).bind(name.as_str())).await?;
        self.runner(name, None).await
    }

    pub async fn count_runners(&mut self) -> Result<u64> {
        let select = query("select count(*) from fencepost.runners where tenant_id = $1");
        self.calls.one(select.bind(self.tenant.0), |row| row.next()).await
    }

    pub async fn put_runner(
        &mut self,
        name: &Name,
        instance: InstanceId,
        owner: &Actor,
        inventory: &Inventory,
    ) -> Result<()> {
        let sole_agent = match &inventory.agents[..] {
            [agent] => Some(agent.name.as_str()),
            _ => None,
        };
        let inventory = Json::of(inventory);
        let upsert = query(
            "insert into fencepost.runners as old (tenant_id, name, instance_id, owner_issuer, owner_subject, sole_agent, inventory)
             values ($1, $2, $3, $4, $5, $6, $7)
             on conflict (tenant_id, name) do update set
                instance_id = $3, owner_issuer = $4, owner_subject = $5, sole_agent = $6,
                -- Most reports change nothing, and a large value that is kept is not written again.
                inventory = case when old.inventory = $7 then old.inventory else $7 end,
                started_at = case when old.instance_id = $3 then old.started_at else excluded.started_at end,
                last_contact_at = excluded.last_contact_at",
        )
        .bind(self.tenant.0)
        .bind(name.as_str())
        .bind(instance.0)
        .bind(&*owner.issuer)
        .bind(&*owner.subject)
        .bind(sole_agent)
        .bind(inventory.as_str());
        self.calls.execute(upsert).await.map(drop)
    }

    pub async fn delete_runner(&mut self, name: &Name) -> Result<()> {
        let delete = query("delete from fencepost.runners where tenant_id = $1 and name = $2");
        self.calls.execute(delete.bind(self.tenant.0).bind(name.as_str())).await.map(drop)
    }

    /// Across tenants.
    pub async fn forget_silent_runners(&mut self, seconds: u32) -> Result<()> {
        let delete =
            query("delete from fencepost.runners where last_contact_at < now() - make_interval(secs => $1)");
        self.calls.execute(delete.bind(rows::int(seconds))).await.map(drop)
    }

    /// Those of the attempts that have ended, and whether each one's task waits to be told what came of it.
    pub async fn ended_attempts(
        &mut self,
        ids: &[AttemptId],
        reach: Option<&Name>,
    ) -> Result<Vec<(AttemptId, bool)>> {
        let select = query(
            "select id, exists (
                select from fencepost.tasks t where t.id = a.task_id and t.latest_attempt_id = a.id and t.state = 'uncertain'
                offset 0
             )
             from fencepost.attempts a where id = any ($1) and ($2::text is null or agent = $2) and state <> 'active' order by id",
        );
        self.calls
            .all(select.bind(each(ids, |id| id.0)).bind(rows::name(reach)), |row| {
                Ok((row.next()?, row.next()?))
            })
            .await
    }
}
