//! A worker makes child tasks under its fence.

use fencepost_domain::{check, flow, task};
use fencepost_store::{Author, Bond, NewTask, Ties};
use fencepost_wire::{
    AttemptId, Code, Delegate, Error, Json, Page, PageQuery, Result, Source, SourceKind, Task, TaskId, limits,
};

use crate::group_commit::only;
use crate::idempotency::Change;
use crate::paging::Paging;
use crate::permission::{ReadOwnWork, Work};
use crate::{Can, Engine, IdempotencyKey, Replayable, approvals, artifacts, plans, tasks};

impl Engine {
    pub async fn delegate(
        &self,
        caller: &Can<Work>,
        id: AttemptId,
        request: Delegate,
        key: IdempotencyKey,
    ) -> Result<Replayable<Task>> {
        let key = key.bind(caller, "delegate", &(id, &request.task, request.detached));
        let (mut change, memo) = Change::begin::<TaskId>(self.begin(caller).await?, key).await?;
        if let Some(child) = memo {
            return Ok(Replayable::replay(change.task(child, None, true).await?.ok_or_else(tasks::missing)?));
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
        // That would let a worker cancel, or learn of, tasks that are not its own.
        if fields.concurrency.as_ref().and_then(flow::clash).is_some() {
            return Err(Error::invalid("task.concurrency", "a child can only queue behind its key"));
        }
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
        let traceparent = parent.traceparent.or(caller.author().traceparent.clone());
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
            creator: Author { traceparent, ..caller.author().clone() },
            ties: Some(Box::new(Ties {
                parent: parent.id.0,
                bond,
                payers: family.payers,
                on_expiry: None,
                covers: Vec::new(),
            })),
        };
        only(change.create_tasks(&[&child]).await?)?;
        approvals::review_if_due(&mut change, child.id).await?;
        let task = change.task(child.id, None, true).await?.ok_or_else(tasks::missing)?;
        change.commit(self, Json::of(&child.id)).await?;
        self.wakeups.task_ready(caller.tenant(), Some(&target));
        Ok(Replayable::fresh(task))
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
