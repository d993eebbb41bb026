//! A worker makes child tasks under its fence.

use std::sync::Arc;

use fencepost_domain::infra::check;
use fencepost_domain::tasks::task;
use fencepost_domain::usage::flow;
use fencepost_store::events::Author;
use fencepost_store::tasks::{NewTask, ParentKind, ParentLink};
use fencepost_store::{self as store, Detail};
use fencepost_wire::{
    AttemptId, Code, Delegate, Error, Page, PageQuery, Result, Source, SourceKind, Task, TaskId,
    limits,
};

use super::fences::Fences;
use crate::access::idempotency::{IdempotencyKey, Replayable};
use crate::access::permission::{Can, ReadOwnWork, Work};
use crate::access::visibility::read_own_task;
use crate::approvals::{plans, reviews};
use crate::infra::Infra;
use crate::infra::batcher::only;
use crate::infra::database::Database;
use crate::infra::paging::Paging;
use crate::infra::support::{new_id, task_not_found};
use crate::tasks::artifact_access::check_artifacts_readable;

/// Lets a worker hand part of its work to child tasks.
pub struct Delegation {
    db: Database,
    fences: Arc<Fences>,
}

impl Delegation {
    pub(crate) fn new(infra: &Infra, fences: &Arc<Fences>) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            fences: fences.clone(),
        })
    }

    pub async fn delegate(
        &self,
        caller: &Can<Work>,
        id: AttemptId,
        request: Delegate,
        key: IdempotencyKey,
    ) -> Result<Replayable<Task>> {
        let key = key.bind(caller, "delegate", &(id, &request.task, request.detached));
        let mut tx = self.db.begin(caller.tenant()).await?;
        if let Some(child) = tx.replay::<TaskId>(key).await? {
            return Ok(Replayable::replay(
                store::tasks::find(&mut tx, child, None, Detail::Full)
                    .await?
                    .ok_or_else(task_not_found)?,
            ));
        }
        // A cancellation takes the tenant's lock too, and so misses no child.
        tx.lock_tenant().await?;
        let attempt = self
            .fences
            .lock_attempt(&mut tx, caller, id, &request.fence)
            .await?;
        let parent = store::tasks::find(&mut tx, attempt.task_id, None, Detail::Summary)
            .await?
            .ok_or_else(task_not_found)?;
        let mut fields = request.task;
        let target = fields.agent.get_or_insert(attempt.agent.clone()).clone();
        if target != attempt.agent
            && store::catalog::find_agent(&mut tx, &attempt.agent)
                .await?
                .is_none_or(|own| !own.delegates_to.contains(&target))
        {
            return Err(Error::new(
                Code::InsufficientScope,
                format!(
                    "`{target}` is not among the `delegates_to` of the agent `{}`",
                    attempt.agent
                ),
            ));
        }
        task::check_new(&fields, limits::PAYLOAD_BYTES)
            .map_err(|error| Error::new(error.code, format!("task.{error}")))?;
        // Replacing or dropping would let a worker cancel, or learn of, tasks that are not its own.
        if fields
            .concurrency
            .as_ref()
            .and_then(flow::conflict_action)
            .is_some()
        {
            return Err(Error::invalid(
                "task.concurrency",
                "a child can only queue behind its key",
            ));
        }
        let family = store::tasks::family_of(&mut tx, parent.id).await?;
        check::count(
            "the levels of delegation",
            family.depth as usize + 1,
            limits::NESTING as usize,
        )?;
        check::count(
            "the tasks that one has led to",
            family.descendants as usize + 1,
            limits::DESCENDANTS,
        )?;
        check_artifacts_readable(
            &mut tx,
            caller,
            fields.artifacts.as_deref().unwrap_or_default(),
        )
        .await?;
        if plans::needs_plan(&fields) {
            plans::expand(&mut tx, fields.clone().into(), &[])
                .await?
                .expansion
                .check(fields.expected_digest)?;
        }

        let inherited = parent.source.unwrap_or(Source {
            kind: SourceKind::Task,
            ..Source::default()
        });
        let traceparent = parent.traceparent.or(caller.author().traceparent.clone());
        let kind = if request.detached {
            ParentKind::Detached
        } else {
            ParentKind::Child
        };
        let child = NewTask {
            tenant: caller.tenant(),
            id: new_id(),
            fields,
            source: Some(Source {
                parent_task_id: Some(parent.id),
                step: None,
                item: None,
                effect_key: None,
                ..inherited
            }),
            creator: Author {
                traceparent,
                ..caller.author().clone()
            },
            parent: Some(Box::new(ParentLink {
                id: parent.id.0,
                kind,
                budget_owners: family.budget_owners,
                on_expiry: None,
                covers: Vec::new(),
            })),
        };
        only(store::tasks::create(&mut tx, &[&child]).await?)?;
        reviews::review_if_due(&mut tx, child.id).await?;
        let task = store::tasks::find(&mut tx, child.id, None, Detail::Full)
            .await?
            .ok_or_else(task_not_found)?;
        tx.wake_workers(Some(&target));
        tx.commit_with_outcome(&child.id).await?;
        Ok(Replayable::fresh(task))
    }

    /// Lists a task's children, whatever their agents, since their results are for the parent's
    /// worker.
    pub async fn list_children(
        &self,
        caller: &Can<ReadOwnWork>,
        id: TaskId,
        query: &PageQuery,
    ) -> Result<Page<Task>> {
        let paging = Paging::of(query)?;
        let mut tx = self.db.begin(caller.tenant()).await?;
        read_own_task(&mut tx, caller, id).await?;
        Ok(paging.page_of_rows(
            store::tasks::list_children(
                &mut tx,
                id.0,
                paging.after,
                paging.fetch(),
                limits::PAGE_BYTES,
            )
            .await?,
            |task| task.id,
        ))
    }
}
