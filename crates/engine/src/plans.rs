//! Expanding requests, with the agents and skills that the tenant has now.

use fencepost_domain::plan::{self, Expansion, Library, Request};
use fencepost_store::{NewTask, Tx};
use fencepost_wire::{Agent, CreateTask, Prepared, Result, SkillPin};

use crate::permission::WriteTasks;
use crate::{Caller, Can, Engine, compute, create, skills};

pub(crate) struct Planned {
    pub request: Request,
    pub agent: Option<Agent>,
    pub expansion: Expansion,
}

/// Whether the request itself calls for a plan.
pub(crate) fn is_named_in(fields: &CreateTask) -> bool {
    fields.skill.is_some() || fields.expected_digest.is_some()
}

/// A task that needs no approval keeps the versions that it has, which are `pinned`.
pub(crate) async fn expand(tx: &mut Tx, request: Request, pinned: &[SkillPin]) -> Result<Planned> {
    let (mut agent, mut library) = (None, Library::new());
    if let Some(name) = &request.agent {
        agent = tx.agent(name).await?;
    }
    if !request.requires_approval && agent.as_ref().is_none_or(|agent| !agent.requires_approval) {
        for pin in pinned {
            let outline = tx.skill_outline(&pin.name, pin.digest).await?;
            for asked in [None, Some(pin.digest)] {
                library.extend(outline.clone().map(|outline| ((pin.name.clone(), asked), outline)));
            }
        }
    }
    skills::gather(tx, &mut library, request.skill.as_slice()).await?;
    compute(move || Planned { expansion: plan::expand(&request, agent.as_ref(), &library), request, agent })
        .await
}

impl Engine {
    /// Makes nothing.
    pub async fn prepare(&self, caller: &Can<WriteTasks>, request: CreateTask) -> Result<Prepared> {
        let task = create::new_task(caller, request)?;
        let (fields, mut vetted) = (task.fields.clone(), [Ok(task)]);
        self.vet_artifacts(caller, &mut vetted).await?;
        let (expected, mut tx) = (fields.expected_digest, self.begin(caller).await?);
        let Planned { agent, mut expansion, .. } = expand(&mut tx, fields.into(), &[]).await?;
        let mut refusals =
            Vec::from_iter(expansion.report.digest.and_then(|_| expansion.check(expected).err()));
        if let Some(agent) = agent {
            refusals.extend(tx.vet_submission(&agent.name, caller.actor()).await?.err());
        }
        refusals.extend(vetted.into_iter().filter_map(Result::err));
        refusals.into_iter().for_each(|refusal| expansion.block("request", refusal.detail));
        Ok(expansion.report)
    }

    /// Refuses the tasks that are blocked, or are not what their creator expects.
    pub(crate) async fn vet_plans(&self, caller: &Caller, tasks: &mut [Result<NewTask>]) -> Result<()> {
        let mut tx = self.begin(caller).await?;
        for task in tasks {
            let Some(fields) = task.iter().map(|task| &task.fields).find(|fields| is_named_in(fields)) else {
                continue;
            };
            let expected = fields.expected_digest;
            if let Err(refusal) = expand(&mut tx, fields.clone().into(), &[]).await?.expansion.check(expected)
            {
                *task = Err(refusal);
            }
        }
        Ok(())
    }
}
