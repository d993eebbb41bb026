//! A worker makes child tasks under its fence.

use fencepost_domain::{check, task};
use fencepost_store::{Bond, Created, NewTask, Ties, Tx};
use fencepost_wire::{
    AttemptId, Code, Delegate, Error, Json, Page, PageQuery, Result, Source, SourceKind, Task, TaskId, limits,
};

use crate::group_commit::only;
use crate::idempotency::Change;
use crate::paging::Paging;
use crate::permission::{ReadOwnWork, Work};
use crate::{Can, Engine, IdempotencyKey, Replayable, Submitted, approvals, artifacts, plans, tasks};

impl Engine {
    pub async fn delegate(
        &self,
        caller: &Can<Work>,
        id: AttemptId,
        request: Delegate,
        key: IdempotencyKey,
    ) -> Result<Replayable<Submitted>> {
        let key = key.bind(caller, "delegate", &(id, &request.task, request.detached));
        let (mut change, memo) = Change::begin::<(TaskId, bool)>(self.begin(caller).await?, key).await?;
        if let Some((child, created)) = memo {
            return Ok(Replayable::replay(shown(&mut change, child, created).await?));
        }
        // A cancellation takes it too, and so misses no child.
        change.lock_flow().await?;
        let attempt = self.lock_for_evidence(&mut change, caller, id, &request.fence, false).await?;
        let (parent, mut fields) =
            (change.task(attempt.task_id, None, false).await?.ok_or_else(tasks::missing)?, request.task);
        let target = fields.agent.get_or_insert(attempt.agent.clone()).clone();
        if target != attempt.agent
            && change.agent(&attempt.agent).await?.is_none_or(|own| !own.delegates_to.contains(&target))
        {
            return Err(Error::new(
                Code::InsufficientScope,
                format!("`{target}` is not among the `delegates_to` of the agent `{}`", attempt.agent),
            ));
        }
        task::check_new(&fields, limits::PAYLOAD_BYTES)
            .map_err(|error| Error::new(error.code, format!("task.{error}")))?;
        let family = change.family_of(parent.id).await?;
        check::count("the levels of delegation", family.depth as usize + 1, limits::NESTING as usize)?;
        check::count("the tasks that one has led to", family.descendants as usize + 1, limits::DESCENDANTS)?;
        artifacts::check_readable(&mut change, caller, fields.artifacts.as_deref().unwrap_or_default())
            .await?;
        if plans::is_named_in(&fields) {
            plans::expand(&mut change, fields.clone().into(), &[])
                .await?
                .expansion
                .check(fields.expected_digest)?;
        }

        let inherited = parent.source.unwrap_or(Source { kind: SourceKind::Task, ..Source::default() });
        let bond = if request.detached { Bond::Detached } else { Bond::Child };
        let child = NewTask {
            tenant: caller.tenant(),
            id: crate::new_id(),
            fields,
            source: Some(Source {
                parent_task_id: Some(parent.id),
                step: None,
                item: None,
                effect_key: None,
                ..inherited
            }),
            creator: caller.author().clone(),
            ties: Some(Box::new(Ties {
                parent: parent.id.0,
                bond,
                payers: family.payers,
                on_expiry: None,
                covers: Vec::new(),
            })),
        };
        let (id, created) = match only(change.create_tasks(&[&child]).await?)? {
            Created::Made { .. } => (child.id, true),
            Created::Dropped(holder) => (holder, false),
        };
        if created {
            approvals::review_if_due(&mut change, id).await?;
        }
        let submitted = shown(&mut change, id, created).await?;
        change.commit(self, Json::of(&(id, created))).await?;
        self.wakeups.task_ready(caller.tenant(), Some(&target));
        Ok(Replayable::fresh(submitted))
    }

    /// Whatever their agents, since their results are for the parent's worker.
    pub async fn list_children(
        &self,
        caller: &Can<ReadOwnWork>,
        id: TaskId,
        query: &PageQuery,
    ) -> Result<Page<Task>> {
        let (paging, mut tx) = (Paging::of(query)?, self.begin(caller).await?);
        tasks::read_if_own(&mut tx, caller, id).await?;
        Ok(paging.page(tx.tasks_under(id.0, paging.after, paging.fetch()).await?, |task| task.id))
    }
}

/// The task that a request was dropped for may be another caller's.
async fn shown(tx: &mut Tx, id: TaskId, created: bool) -> Result<Submitted> {
    let task = tx.task(id, None, created).await?.ok_or_else(tasks::missing)?;
    Ok(Submitted { task: Task { result: task.result.filter(|_| created), ..task }, created })
}
