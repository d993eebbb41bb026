//! Skills and their versions.

use std::sync::Arc;

use chrono::DateTime;
use fencepost_domain::approvals::plan::{self, Library};
use fencepost_domain::catalog::skill;
use fencepost_domain::infra::check;
use fencepost_store as store;
use fencepost_store::catalog::{Definition, SkillHead, Spec};
use fencepost_wire::{
    Digest, Error, Name, Page, PageQuery, Result, Skill, SkillBundle, SkillContent, SkillVersion,
    TaskId, limits,
};

use super::definitions::Definitions;
use super::versions::{Precondition, Put};
use crate::access::permission::{Can, ReadConfig, ReadOwnWork, WriteConfig};
use crate::access::visibility::read_own_task;
use crate::approvals::due_reviews::Reviews;
use crate::approvals::plans::gather_skills;
use crate::infra::Infra;
use crate::infra::database::Database;
use crate::infra::paging::Paging;
use crate::infra::support::compute;

fn missing() -> Error {
    Error::not_found(SkillHead::KIND)
}

/// Keeps skills and their versions.
pub struct Skills {
    db: Database,
    reviews: Arc<Reviews>,
    definitions: Arc<Definitions>,
}

impl Skills {
    pub(crate) fn new(
        infra: &Infra,
        reviews: &Arc<Reviews>,
        definitions: &Arc<Definitions>,
    ) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            reviews: reviews.clone(),
            definitions: definitions.clone(),
        })
    }

    pub async fn put(
        &self,
        caller: &Can<WriteConfig>,
        name: &Name,
        bundle: SkillBundle,
        expected: Precondition,
    ) -> Result<Put<Skill>> {
        let folder_name = name.to_string();
        let read = move || {
            let files = bundle.into_files()?;
            Ok::<_, Error>((
                skill::outline_of_new(&files, &folder_name)?,
                SkillBundle::of(files),
            ))
        };
        let (outline, bundle) = compute(read).await??;
        if outline.name != *name {
            return Err(Error::invalid(
                "SKILL.md: name",
                format_args!("is `{}`, and not `{name}`", outline.name),
            ));
        }
        let mut tx = self.db.begin_configuring(caller.tenant()).await?;
        let mut edit = self
            .definitions
            .edit::<SkillHead>(&mut tx, caller, name)
            .await?;
        edit.expect(expected)?;
        edit.check_room(limits::SKILLS).await?;
        let mut library = Library::from([((name.clone(), None), outline.clone())]);
        gather_skills(edit.tx, &mut library, &outline.manifest.uses).await?;
        if let Some(cycle) = plan::cycle(name, &library) {
            return Err(Error::invalid(
                "skill.yaml: uses",
                format_args!("would make a cycle: {cycle}"),
            ));
        }
        let versions = store::catalog::skill_versions(edit.tx, name, None).await?;
        if versions
            .iter()
            .all(|version| version.digest != outline.digest)
        {
            check::count("versions", versions.len() + 1, limits::SKILL_VERSIONS)?;
            store::catalog::add_skill_version(edit.tx, &outline, &bundle).await?;
        }
        // The reviews are requested in the same commit, so that no task starts on an approval of
        // the previous version.
        edit.tx.lock_tenant().await?;
        let users = store::approvals::users_of_skill(edit.tx, name, true).await?;
        store::approvals::call_for_review(&mut edit.tx.lock_tenant().await?, &users).await?;
        let put = edit
            .put(
                SkillHead {
                    digest: outline.digest,
                    description: outline.description,
                },
                (),
            )
            .await?;
        tx.commit().await?;
        self.reviews.catch_up(caller).await;
        put.try_map(present)
    }

    pub async fn get(&self, caller: &Can<ReadConfig>, name: &Name) -> Result<Skill> {
        present(self.definitions.get(caller, name).await?)
    }

    pub async fn list(&self, caller: &Can<ReadConfig>, query: &PageQuery) -> Result<Page<Skill>> {
        self.definitions.list(caller, query, present).await
    }

    pub async fn delete(
        &self,
        caller: &Can<WriteConfig>,
        name: &Name,
        expected: Precondition,
    ) -> Result<()> {
        let mut tx = self.db.begin_configuring(caller.tenant()).await?;
        let edit = self
            .definitions
            .edit::<SkillHead>(&mut tx, caller, name)
            .await?;
        edit.tx.lock_tenant().await?;
        if let Some(task) = store::approvals::users_of_skill(edit.tx, name, false)
            .await?
            .first()
        {
            return Err(Error::conflict(format!(
                "unfinished tasks use the skill, such as {task}"
            )));
        }
        store::catalog::delete_skill_versions(edit.tx, name).await?;
        edit.delete(expected).await?;
        Ok(tx.commit().await?)
    }

    pub async fn list_versions(
        &self,
        caller: &Can<ReadConfig>,
        name: &Name,
        query: &PageQuery,
    ) -> Result<Page<SkillVersion>> {
        let paging = Paging::<i64>::of(query)?;
        let mut tx = self.db.begin(caller.tenant()).await?;
        store::catalog::find_definition::<SkillHead>(&mut tx, name)
            .await?
            .ok_or_else(missing)?;
        let before = paging
            .after
            .and_then(|micros| DateTime::from_timestamp_micros(micros.max(0)));
        Ok(paging.page(
            store::catalog::skill_versions(&mut tx, name, before).await?,
            |version| version.created_at.timestamp_micros(),
        ))
    }

    pub async fn version(
        &self,
        caller: &Can<ReadConfig>,
        name: &Name,
        digest: Digest,
    ) -> Result<SkillContent> {
        store::catalog::skill_content(&mut self.db.read(caller.tenant()).await?, name, digest)
            .await?
            .ok_or_else(missing)
    }

    /// Returns the version of a skill that is in the task's plan, for the task's approver or
    /// worker.
    pub async fn of_task(
        &self,
        caller: &Can<ReadOwnWork>,
        id: TaskId,
        name: &Name,
    ) -> Result<SkillContent> {
        let mut tx = self.db.begin(caller.tenant()).await?;
        let pins = read_own_task(&mut tx, caller, id)
            .await?
            .plan
            .map(|plan| plan.skills)
            .unwrap_or_default();
        let pin = pins
            .iter()
            .find(|pin| pin.name == *name)
            .ok_or_else(missing)?;
        store::catalog::skill_content(&mut tx, name, pin.digest)
            .await?
            .ok_or_else(missing)
    }
}

fn present(
    Definition {
        name,
        spec,
        version,
        created_at,
        updated_at,
        ..
    }: Definition<SkillHead>,
) -> Result<Skill> {
    Ok(Skill {
        name,
        digest: spec.digest,
        description: spec.description,
        version,
        created_at,
        updated_at,
    })
}
