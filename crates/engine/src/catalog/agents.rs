//! Agents: who works tasks, and by which policy.

use std::sync::Arc;

use fencepost_domain::apply::references::Kind;
use fencepost_domain::catalog::agent;
use fencepost_domain::usage::budget::{self, Owner};
use fencepost_store::tasks::TaskFilter;
use fencepost_store::{self as store, Position};
use fencepost_wire::{
    Agent, AgentSpec, Error, Name, Page, PageQuery, Result, TaskState, WorkflowSpec,
};
use serde_json::Value;

use super::references;
use super::secrets::Secrets;
use super::versions::{self, Precondition, Put};
use crate::access::caller::Caller;
use crate::access::permission::{Can, ReadConfig, WriteConfig};
use crate::approvals::due_reviews::Reviews;
use crate::infra::Infra;
use crate::infra::database::{Configuring, Database};
use crate::infra::paging::Paging;
use crate::infra::wakeups::Wakeups;

const KIND: &str = "agent";

/// Keeps agents and their policies.
pub struct Agents {
    db: Database,
    wakeups: Arc<Wakeups>,
    reviews: Arc<Reviews>,

    secrets: Arc<Secrets>,
}

impl Agents {
    pub(crate) fn new(infra: &Infra, reviews: &Arc<Reviews>, secrets: &Arc<Secrets>) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            wakeups: infra.wakeups.clone(),
            reviews: reviews.clone(),

            secrets: secrets.clone(),
        })
    }

    pub async fn put(
        &self,
        caller: &Can<WriteConfig>,
        name: &Name,
        spec: AgentSpec,
        expected: Precondition,
    ) -> Result<Put<Agent>> {
        let mut tx = self.db.begin_configuring(caller.tenant()).await?;
        let put = self.write(&mut tx, caller, name, spec, expected).await?;
        check_fallback_exists(&mut tx, &put.value).await?;
        tx.commit().await?;
        self.after_putting_agents(caller, std::slice::from_ref(name))
            .await;
        Ok(put)
    }

    pub(crate) async fn write(
        &self,
        tx: &mut Configuring,
        caller: &Caller,
        name: &Name,
        spec: AgentSpec,
        expected: Precondition,
    ) -> Result<Put<Agent>> {
        agent::check_spec(&spec)?;
        let spec = AgentSpec {
            budgets: budget::with_defaults(&spec.budgets, Owner::Shared),
            ..spec
        };
        let before = store::catalog::find_agent(tx, name).await?;
        expected.check(before.as_ref().map(|agent| agent.version))?;
        if let Some((url, secret)) = spec.wake_url.as_ref().zip(spec.wake_secret_name.as_ref()) {
            self.secrets.for_wake_call(tx, url, secret).await?;
        }
        if spec
            .fallback
            .as_ref()
            .is_some_and(|fallback| fallback.agent == *name)
        {
            return Err(Error::invalid("fallback.agent", "must be another agent"));
        }
        if spec.a2a
            && store::catalog::find_definition::<WorkflowSpec>(tx, name)
                .await?
                .is_some_and(|workflow| workflow.spec.a2a)
        {
            return Err(Error::invalid(
                "a2a",
                format_args!("the workflow `{name}` has that A2A address"),
            ));
        }
        let created = before.is_none();

        let former = before
            .as_ref()
            .filter(|former| needs_reviews(former, &spec));
        if let Some(former) = former {
            tx.lock_tenant().await?;
            let affected = store::approvals::tasks_to_review_for(
                tx,
                name,
                spec.requires_approval && !former.requires_approval,
            )
            .await?;
            store::approvals::call_for_review(&mut tx.lock_tenant().await?, &affected).await?;
        }
        let changed = store::catalog::put_agent(tx, name, &spec).await?;
        if let Some(agent) = &changed {
            versions::record(tx, caller, KIND, name, Some(agent.version), Value::Null).await?;
        }
        Ok(Put {
            value: changed.or(before).ok_or_else(|| Error::not_found(KIND))?,
            created,
        })
    }

    pub(crate) async fn after_putting_agents(&self, caller: &Caller, names: &[Name]) {
        self.reviews.catch_up(caller).await;
        // The agents may have been unpaused, or given more slots.
        names
            .iter()
            .for_each(|name| self.wakeups.task_ready(caller.tenant(), Some(name)));
    }

    pub async fn get(&self, caller: &Can<ReadConfig>, name: &Name) -> Result<Agent> {
        store::catalog::find_agent(&mut self.db.read(caller.tenant()).await?, name)
            .await?
            .ok_or_else(|| Error::not_found(KIND))
    }

    pub async fn list(&self, caller: &Can<ReadConfig>, query: &PageQuery) -> Result<Page<Agent>> {
        let paging = Paging::of(query)?;
        let agents = store::catalog::list_agents(
            &mut self.db.read(caller.tenant()).await?,
            paging.after.as_ref(),
            paging.fetch(),
        )
        .await?;
        Ok(paging.page(agents, |agent| agent.name.clone()))
    }

    pub async fn delete(
        &self,
        caller: &Can<WriteConfig>,
        name: &Name,
        expected: Precondition,
    ) -> Result<()> {
        let mut tx = self.db.begin_configuring(caller.tenant()).await?;
        expected.check(Some(
            store::catalog::find_agent(&mut tx, name)
                .await?
                .ok_or_else(|| Error::not_found(KIND))?
                .version,
        ))?;
        references::check_unused(&mut tx, Kind::Agent, name).await?;
        store::catalog::delete_agent(&mut tx, name).await?;

        let states: Vec<_> = TaskState::ALL
            .iter()
            .copied()
            .filter(|state| !state.is_finished())
            .collect();
        let unfinished = TaskFilter {
            states: &states,
            agent: Some(name),
            labels: &[],
        };
        if let Some(task) = store::tasks::list(&mut tx, &unfinished, Position::default(), 1)
            .await?
            .items
            .first()
        {
            return Err(Error::conflict(format!(
                "the agent has unfinished tasks, such as {}; cancel them or assign them to another agent first",
                task.id
            )));
        }
        versions::record(&mut tx, caller, KIND, name, None, Value::Null).await?;
        Ok(tx.commit().await?)
    }
}

/// Says whether the change bears on what the agent's tasks were approved for.
pub(crate) fn needs_reviews(before: &Agent, spec: &AgentSpec) -> bool {
    before.requires_approval != spec.requires_approval || before.instruction != spec.instruction
}

/// This is apart from writing the agent, since two agents that are applied together may name each other.
pub(crate) async fn check_fallback_exists(tx: &mut Configuring, agent: &Agent) -> Result<()> {
    match &agent.fallback {
        Some(fallback) if !store::catalog::hold_agent(tx, &fallback.agent).await? => {
            Err(agent::unknown("fallback.agent", &fallback.agent))
        }
        _ => Ok(()),
    }
}
