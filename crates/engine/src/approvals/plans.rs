//! Expands requests into plans, using the agents and skills that the tenant has now.

use fencepost_domain::approvals::plan::{self, Expansion, Library, Request};
use fencepost_store::catalog::SkillHead;
use fencepost_store::{self as store, Tx};
use fencepost_wire::{Agent, CreateTask, Result, SkillPin, SkillRef, limits};

use crate::infra::support::compute;

pub(crate) struct Planned {
    pub request: Request,
    pub agent: Option<Agent>,
    pub expansion: Expansion,
}

/// Returns whether the request itself calls for a plan.
pub(crate) fn needs_plan(fields: &CreateTask) -> bool {
    fields.skill.is_some() || fields.expected_digest.is_some()
}

/// Expands a request into a plan. A task that needs no approval keeps the skill versions in
/// `pinned`.
pub(crate) async fn expand(tx: &mut Tx, request: Request, pinned: &[SkillPin]) -> Result<Planned> {
    let agent = match &request.agent {
        Some(name) => store::catalog::find_agent(tx, name).await?,
        None => None,
    };
    expand_for(tx, agent, request, pinned).await
}

/// Works like [`expand`], for a caller who has read the request's agent.
pub(crate) async fn expand_for(
    tx: &mut Tx,
    agent: Option<Agent>,
    request: Request,
    pinned: &[SkillPin],
) -> Result<Planned> {
    let mut library = Library::new();
    if !request.requires_approval && agent.as_ref().is_none_or(|agent| !agent.requires_approval) {
        for pin in pinned {
            let outline = store::catalog::skill_outline(tx, &pin.name, pin.digest).await?;
            for asked in [None, Some(pin.digest)] {
                library.extend(
                    outline
                        .clone()
                        .map(|outline| ((pin.name.clone(), asked), outline)),
                );
            }
        }
    }
    gather_skills(tx, &mut library, request.skill.as_slice()).await?;
    compute(move || Planned {
        expansion: plan::expand(&request, agent.as_ref(), &library),
        request,
        agent,
    })
    .await
}

/// Adds every skill that these references lead to, in the order in which a plan visits them.
pub(crate) async fn gather_skills(
    tx: &mut Tx,
    library: &mut Library,
    references: &[SkillRef],
) -> Result<()> {
    let mut unread = Vec::from_iter(references.iter().rev().cloned());
    // A skill may be there both by its name and by its digest.
    while let Some(SkillRef {
        name,
        digest: asked,
        ..
    }) = unread
        .pop()
        .filter(|_| library.len() <= 2 * limits::SKILL_TREE)
    {
        if library.contains_key(&(name.clone(), asked)) {
            continue;
        }
        let digest = match asked {
            None => store::catalog::find_definition::<SkillHead>(tx, &name)
                .await?
                .map(|head| head.spec.digest),
            asked => asked,
        };
        if let Some(digest) = digest
            && let Some(outline) = store::catalog::skill_outline(tx, &name, digest).await?
        {
            unread.extend(outline.manifest.uses.iter().rev().cloned());
            library.insert((name, asked), outline);
        }
    }
    Ok(())
}
