//! Runners' registrations. A runner reports each run before it starts it, so a newer instance can void the fences of
//! all that an older one has under way, and the older one can start no more.

use fencepost_domain::check;
use fencepost_store::{NewEvent, Subject, Tx};
use fencepost_wire::{
    Acknowledged, AttemptId, AttemptState, Code, Error, InstanceId, Inventory, Json, Name, Page, PageQuery,
    ReportInventory, Result, Runner, Scope, limits,
};
use serde_json::json;

use crate::idempotency::Change;
use crate::paging::Paging;
use crate::permission::{Administer, ReadStanding, Report, Work};
use crate::{Caller, Can, Engine, IdempotencyKey, Replayable};

const FORGET_AFTER_SECONDS: u32 = 30 * 86_400;

fn missing() -> Error {
    Error::not_found("runner")
}

impl Engine {
    pub async fn register_runner(
        &self,
        caller: &Can<Work>,
        name: &Name,
        inventory: Inventory,
        key: IdempotencyKey,
    ) -> Result<Replayable<Acknowledged>> {
        check_inventory(caller, &inventory)?;
        let key = key.bind(caller, "register_runner", &(name, &inventory));
        let (mut change, memo) = Change::begin(self.begin(caller).await?, key).await?;
        if let Some(instance) = memo {
            return Ok(Replayable::replay(acknowledge(&mut change, caller, instance, &inventory).await?));
        }
        let fenced = match change.lock_runner(name).await? {
            Some(older) => {
                check_owner(caller, &older)?;
                fence_out(&mut change, caller, &older, &inventory).await?
            }
            None if change.count_runners().await? < limits::RUNNERS as u64 => 0,
            None => {
                let limit = limits::RUNNERS;
                return Err(Error::conflict(format!(
                    "the tenant has {limit} runners, which is the limit; delete some"
                )));
            }
        };
        let instance = crate::new_id();
        change.put_runner(name, instance, caller.actor(), &inventory).await?;
        let (subject, data) =
            (Subject::Named(name), json!({"instance_id": instance, "fenced_attempts": fenced}));
        change
            .stage_event(NewEvent { kind: "runner.registered", subject, author: caller.author(), data })
            .await?;
        let acknowledged = acknowledge(&mut change, caller, instance, &inventory).await?;
        change.commit(self, Json::of(&instance)).await?;
        Ok(Replayable::fresh(acknowledged))
    }

    pub async fn report_inventory(
        &self,
        caller: &Can<Report>,
        name: &Name,
        ReportInventory { instance_id, inventory }: ReportInventory,
    ) -> Result<Acknowledged> {
        check_inventory(caller, &inventory)?;
        let mut tx = self.begin(caller).await?;
        let runner = tx.lock_runner(name).await?.ok_or_else(missing)?;
        if runner.instance_id != instance_id {
            return Err(Error::conflict(format!("a newer instance of the runner `{name}` has registered")));
        }
        check_owner(caller, &runner)?;
        tx.put_runner(name, instance_id, &runner.registered_by, &inventory).await?;
        let acknowledged = acknowledge(&mut tx, caller, instance_id, &inventory).await?;
        tx.commit().await?;
        Ok(acknowledged)
    }

    pub async fn runner(&self, caller: &Can<ReadStanding>, name: &Name) -> Result<Runner> {
        self.begin(caller).await?.runner(name, caller.reach()).await?.ok_or_else(missing)
    }

    pub async fn list_runners(&self, caller: &Can<ReadStanding>, query: &PageQuery) -> Result<Page<Runner>> {
        let paging = Paging::of(query)?;
        let runners =
            self.begin(caller).await?.runners(caller.reach(), paging.after.as_ref(), paging.fetch()).await?;
        Ok(paging.page(runners, |runner| runner.name.clone()))
    }

    pub async fn delete_runner(&self, caller: &Can<Administer>, name: &Name) -> Result<()> {
        let mut tx = self.begin(caller).await?;
        tx.lock_runner(name).await?.ok_or_else(missing)?;
        tx.delete_runner(name).await?;
        let (subject, author) = (Subject::Named(name), caller.author());
        tx.stage_event(NewEvent { kind: "runner.deleted", subject, author, data: json!({}) }).await?;
        self.commit(tx).await
    }

    pub(crate) async fn forget_silent_runners(&self) -> Result<()> {
        let mut tx = self.store.begin_across_tenants().await?;
        tx.forget_silent_runners(FORGET_AFTER_SECONDS).await?;
        Ok(tx.commit().await?)
    }
}

fn check_inventory(caller: &Caller, inventory: &Inventory) -> Result<()> {
    check::json("the inventory", Some(&Json::of(inventory)), limits::INVENTORY_BYTES)?;
    check::count("runs", inventory.runs.len(), limits::BATCH_ITEMS)?;
    inventory.agents.iter().try_for_each(|agent| caller.check_reach(&agent.name))
}

/// Otherwise any worker could stop any runner by taking its name.
fn check_owner(caller: &Caller, runner: &Runner) -> Result<()> {
    let in_reach = runner.inventory.agents.iter().all(|agent| caller.check_reach(&agent.name).is_ok());
    if (runner.registered_by == *caller.actor() && in_reach) || caller.has(Scope::Admin) {
        return Ok(());
    }
    let name = &runner.name;
    let detail = format!(
        "another caller registered the runner `{name}`; take another name, or have an `admin` delete it"
    );
    Err(Error::new(Code::InsufficientScope, detail))
}

/// Voids the fences of the older instance's live runs, but for those whose journal the newer one has inherited.
async fn fence_out(tx: &mut Tx, caller: &Caller, older: &Runner, newer: &Inventory) -> Result<usize> {
    let (inherited, mut orphans) = (attempts_of(newer), Vec::new());
    for id in attempts_of(&older.inventory).into_iter().filter(|id| !inherited.contains(id)) {
        // An inventory is only the runner's word, and must give it no hold on others' attempts.
        orphans.extend(
            tx.attempt(id, caller.reach()).await?.filter(|attempt| attempt.worker == older.registered_by),
        );
    }
    tx.lock_tasks(&Vec::from_iter(orphans.iter().map(|attempt| attempt.task_id)), None).await?;
    let mut fenced = 0;
    for id in orphans.iter().map(|attempt| attempt.id) {
        let Some(attempt) = tx.attempt(id, None).await?.filter(|now| now.state == AttemptState::Active)
        else {
            continue;
        };
        crate::grants::supersede(tx, caller, &attempt).await?;
        fenced += 1;
    }
    Ok(fenced)
}

fn attempts_of(inventory: &Inventory) -> Vec<AttemptId> {
    inventory.runs.iter().map(|run| run.attempt_id).collect()
}

async fn acknowledge(
    tx: &mut Tx,
    caller: &Caller,
    instance_id: InstanceId,
    inventory: &Inventory,
) -> Result<Acknowledged> {
    let ended = tx.ended_attempts(&attempts_of(inventory), caller.reach()).await?;
    let those =
        |awaited| ended.iter().filter(|(_, is_awaited)| *is_awaited == awaited).map(|(id, _)| *id).collect();
    Ok(Acknowledged { instance_id, settled: those(false), awaited: those(true) })
}
