//! Locking tasks, and changing them as callers command.

use fencepost_domain::lifecycle::Standing;
use fencepost_wire::{Json, Name, Task, TaskId, TaskState};
use sqlx::query;

use crate::rows::{self, each};
use crate::{Author, Result, Tx};

/// A task under its row lock.
pub struct LockedTask {
    /// With its result, and without its input.
    pub task: Task,
    /// Its latest attempt has not given up its lease.
    pub leased: bool,
}

/// What a command on many tasks needs to know of each.
pub struct TaskStanding {
    pub id: TaskId,
    pub agent: Option<Name>,
    pub standing: Standing,
}

/// What an assignment or a resolution leaves a task as.
pub struct TaskChange<'a> {
    pub state: TaskState,
    pub agent: Option<&'a Name>,
    pub result: Option<&'a Json>,
    pub reason: Option<&'a str>,
}

impl Tx {
    /// Needed before locking a task that is to be started, stopped, reopened or changed.
    pub async fn lock_flow(&mut self) -> Result<()> {
        let lock = query(concat!("select ", routine!("lock_flow(array[$1])")));
        self.calls.execute(lock.bind(self.tenant.0)).await.map(drop)
    }

    /// `reach` is the agent that the caller is confined to, if any.
    pub async fn lock_task(&mut self, id: TaskId, reach: Option<&Name>) -> Result<Option<LockedTask>> {
        if self.lock_rows(&[id], reach).await?.is_empty() {
            return Ok(None);
        }
        let select = query(concat!(
            "select ",
            task_columns!(),
            ", (r.attempt).leased is true from ",
            routine!("read_task($1, null) r")
        ));
        let read = |row: &mut rows::Columns<'_>| {
            Ok(LockedTask { task: rows::task(row, false)?, leased: row.next()? })
        };
        self.calls.optional(select.bind(id.0), read).await
    }

    /// Locks those of the tasks that still belong to `agent`, if that is given. Newest first.
    pub async fn lock_tasks(&mut self, ids: &[TaskId], agent: Option<&Name>) -> Result<Vec<TaskStanding>> {
        let locked = self.lock_rows(ids, agent).await?;
        let select = query(
            "select id, agent, state, exists (select from fencepost.attempts a where a.task_id = t.id and leased offset 0),
                bond is not distinct from 'step'
             from fencepost.tasks t where id = any ($1) order by created_at desc, id desc",
        );
        let rows = self.calls.all(select.bind(each(&locked, |id| id.0)), |row| {
            let (id, agent): (_, Option<Name>) = (row.next()?, row.next()?);
            let standing = Standing {
                state: row.next()?,
                leased: row.next()?,
                is_step: row.next()?,
                assigned: agent.is_some(),
            };
            Ok(TaskStanding { id, agent, standing })
        });
        rows.await
    }

    /// A statement that has waited for a lock sees other tables as they were before, so it reads nothing else.
    async fn lock_rows(&mut self, ids: &[TaskId], agent: Option<&Name>) -> Result<Vec<TaskId>> {
        let lock = query(
            "select id from fencepost.tasks where id = any ($1) and tenant_id = $2 and ($3::text is null or agent = $3)
             order by id for no key update",
        );
        self.calls
            .all(lock.bind(each(ids, |id| id.0)).bind(self.tenant.0).bind(rows::name(agent)), |row| {
                row.next()
            })
            .await
    }

    /// Cancels or fails locked tasks, and stages their events.
    pub async fn stop_tasks(
        &mut self,
        ids: &[TaskId],
        state: TaskState,
        reason: Option<&str>,
        by: &Author,
    ) -> Result<()> {
        let call = query(concat!("select ", routine!("stop_tasks($1, $2, $3, $4, $5, $6)")))
            .bind(each(ids, |id| id.0))
            .bind(state.as_str())
            .bind(each(ids, |_| reason))
            .bind(each(ids, |_| &*by.issuer))
            .bind(each(ids, |_| &*by.subject))
            .bind(each(ids, |_| by.request_id.as_deref()));
        self.calls.execute(call).await.map(drop)
    }

    /// Makes locked tasks ready again, and stages their events.
    pub async fn reopen_tasks(&mut self, ids: &[TaskId], by: &Author) -> Result<()> {
        let call = query(concat!("select ", routine!("reopen_tasks($1, $2, $3, $4)")));
        self.calls
            .execute(
                call.bind(each(ids, |id| id.0))
                    .bind(&*by.issuer)
                    .bind(&*by.subject)
                    .bind(by.request_id.as_deref()),
            )
            .await
            .map(drop)
    }

    pub async fn change_task(&mut self, id: TaskId, change: TaskChange<'_>) -> Result<()> {
        let call = query(concat!("select ", routine!("change_task($1, $2, $3, $4, $5)")))
            .bind(id.0)
            .bind(change.state.as_str())
            .bind(rows::name(change.agent))
            .bind(rows::json(change.result))
            .bind(change.reason);
        self.calls.execute(call).await.map(drop)
    }
}
