//! Reading tasks, and waiting for one to finish.

use std::time::Duration;

use fencepost_domain::infra::check;
use fencepost_store::tasks::TaskFilter;
use fencepost_store::{self as store, Detail, Position};
use fencepost_wire::{
    Attempt, Page, PageQuery, Result, Task, TaskId, TaskQuery, TaskState, TenantId, WaitQuery,
    limits,
};

use super::Tasks;
use crate::access::caller::Caller;
use crate::access::permission::{Can, ReadTasks, WriteTasks};
use crate::access::visibility::{read_task, shown_to};
use crate::infra::paging::{self, Paging, in_query, label_filter};
use crate::infra::support::task_not_found;

impl Tasks {
    pub async fn get(
        &self,
        caller: &Can<ReadTasks>,
        id: TaskId,
        query: &WaitQuery,
    ) -> Result<Task> {
        let wait = paging::wait(query.wait_seconds)?;
        if !wait.is_zero() {
            read_task(&mut self.db.read(caller.tenant()).await?, caller, id).await?;
            self.watch(caller.tenant(), Some(caller), id, wait).await;
            self.auth.reauthenticate(caller).await?;
        }
        read_task(&mut self.db.read(caller.tenant()).await?, caller, id).await
    }

    pub async fn list(&self, caller: &Can<ReadTasks>, query: &TaskQuery) -> Result<Page<Task>> {
        let paging = Paging::new(query.limit, query.cursor.as_deref())?;
        check::count("label", query.label.len(), limits::LABELS).map_err(in_query)?;
        let labels: Vec<_> = query
            .label
            .iter()
            .map(|label| label_filter(label))
            .collect::<Result<_>>()?;
        let states = if query.state.is_some() {
            query.state.as_slice()
        } else {
            TaskState::ALL
        };
        let filter = TaskFilter {
            states,
            agent: caller.agent_to_read(query.agent.as_ref())?,
            labels: &labels,
        };
        let tasks = store::tasks::list(
            &mut self.db.read(caller.tenant()).await?,
            &filter,
            paging.after.unwrap_or_default(),
            paging.fetch(),
        )
        .await?;
        Ok(paging.page_of_rows(tasks, |task| Position {
            at: task.created_at,
            id: task.id.0,
        }))
    }

    pub async fn list_attempts(
        &self,
        caller: &Can<ReadTasks>,
        id: TaskId,
        query: &PageQuery,
    ) -> Result<Page<Attempt>> {
        let paging = Paging::of(query)?;
        let mut tx = self.db.begin(caller.tenant()).await?;
        store::tasks::find(&mut tx, id, caller.agent_scope(), Detail::Summary)
            .await?
            .ok_or_else(task_not_found)?;
        let attempts = store::leases::list_attempts(
            &mut tx,
            id,
            paging.after.unwrap_or(0),
            paging.fetch(),
            fencepost_wire::limits::PAGE_BYTES,
        )
        .await?;
        Ok(paging.page_of_rows(attempts, |attempt| attempt.number))
    }

    /// Returns the task once it has finished, or as it is after `wait`. Nothing can fail here,
    /// since the task exists anyway.
    pub async fn wait_for(&self, caller: &Can<WriteTasks>, task: Task, wait: Duration) -> Task {
        match self
            .watch(caller.tenant(), Some(caller), task.id, wait)
            .await
        {
            Some(later) => shown_to(
                caller,
                Task {
                    instruction: task.instruction,
                    input: task.input,
                    ..later
                },
            ),
            None => task,
        }
    }

    /// Waits for a task to settle, and returns it without its input. Returns `None` if no read
    /// succeeded.
    pub(crate) async fn watch(
        &self,
        tenant: TenantId,
        caller: Option<&Caller>,
        id: TaskId,
        wait: Duration,
    ) -> Option<Task> {
        let read = || async move {
            store::tasks::find(
                &mut self.db.read(tenant).await?,
                id,
                caller.and_then(Caller::agent_scope),
                Detail::Summary,
            )
            .await
        };
        // An uncertain task waits for a person.
        self.watcher
            .watch(tenant, caller, wait, read, |task| {
                task.state.is_finished() || task.state == TaskState::Uncertain
            })
            .await
    }

    pub fn url(&self, id: TaskId) -> String {
        format!("{}/api/v1/tasks/{id}", self.links.base())
    }
}
