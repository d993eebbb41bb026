use chrono::{DateTime, SubsecRound, Utc};
use fencepost_wire::{Actor, CreateTask, Json, Name, Source, Task, TaskId, TaskState, TenantId};
use sqlx::query;
use uuid::Uuid;

use crate::rows::{self, each};
use crate::{Calls, Position, Result, Tx};

pub struct NewTask {
    pub tenant: TenantId,
    pub id: TaskId,
    pub fields: CreateTask,
    pub source: Option<Source>,
    pub creator: Actor,
}

impl NewTask {
    /// Postgres keeps microseconds.
    fn run_at(&self) -> Option<DateTime<Utc>> {
        self.fields.run_at.map(|at| at.trunc_subsecs(6))
    }

    /// The task as `create_tasks` stored it, which saves reading it back.
    pub fn into_task(self, created_at: DateTime<Utc>) -> Task {
        Task {
            run_at: self.run_at(),
            id: self.id,
            state: TaskState::Ready,
            version: 1,
            title: self.fields.title,
            agent: self.fields.agent,
            priority: self.fields.priority.unwrap_or(0),
            labels: self.fields.labels.unwrap_or_default(),
            reference: self.fields.reference,
            source: self.source,
            reason: None,
            latest_attempt: None,
            created_by: self.creator,
            created_at,
            updated_at: created_at,
            finished_at: None,
            instruction: Some(self.fields.instruction),
            input: Some(self.fields.input.unwrap_or_else(Json::null)),
            result: Some(Json::null()),
        }
    }
}

impl Calls {
    /// For each task, when it was made, or `None` if its agent does not exist.
    pub async fn create_tasks(&mut self, tasks: &[&NewTask]) -> Result<Vec<Option<DateTime<Utc>>>> {
        let labels =
            each(tasks, |task| task.fields.labels.as_ref().filter(|labels| !labels.is_empty()).map(Json::of));
        let sources = each(tasks, |task| task.source.as_ref().map(Json::of));
        let call = query(concat!(
            "select created_at, refused from ",
            routine!("create_tasks($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)")
        ))
        .bind(each(tasks, |task| task.tenant.0))
        .bind(each(tasks, |task| task.id.0))
        .bind(each(tasks, |task| rows::name(task.fields.agent.as_ref())))
        .bind(each(tasks, |task| task.fields.title.as_str()))
        .bind(each(tasks, |task| task.fields.instruction.as_deref()))
        .bind(each(tasks, |task| rows::json(task.fields.input.as_ref())))
        .bind(each(tasks, |task| task.fields.priority.unwrap_or(0)))
        .bind(each(tasks, |task| task.run_at()))
        .bind(each(&labels, |labels| rows::json(labels.as_ref())))
        .bind(each(tasks, |task| task.fields.reference.as_deref()))
        .bind(each(&sources, |source| rows::json(source.as_ref())))
        .bind(each(tasks, |task| &*task.creator.issuer))
        .bind(each(tasks, |task| &*task.creator.subject));
        let (at, refused): (_, Vec<Uuid>) = self.one(call, |row| Ok((row.next()?, row.next()?))).await?;
        Ok(each(tasks, |task| (!refused.contains(&task.id.0)).then_some(at)))
    }
}

/// A task under its row lock.
pub struct LockedTask {
    /// With its result, and without its input.
    pub task: Task,
    /// Its latest attempt has not given up its lease.
    pub leased: bool,
    pub now: DateTime<Utc>,
}

/// What a command leaves a task as.
pub struct TaskChange<'a> {
    pub state: TaskState,
    pub agent: Option<&'a Name>,
    pub result: Option<&'a Json>,
    pub reason: Option<&'a str>,
    /// Give it a fresh allowance of attempts, and end any backoff.
    pub reopen: bool,
}

impl<'a> TaskChange<'a> {
    pub fn to(state: TaskState, agent: Option<&'a Name>) -> Self {
        Self { state, agent, result: None, reason: None, reopen: false }
    }
}

pub struct TaskFilter<'a> {
    pub states: &'a [TaskState],
    pub agent: Option<&'a Name>,
    pub labels: &'a [(&'a str, &'a str)],
}

/// `$ids` yields `id` and `created_at`, and is cut to a page before the tasks are read.
macro_rules! select_page {
    ($($ids:literal),+) => {
        concat!(
            "select ", task_summary_columns!(), " from (", $($ids,)+ " order by created_at desc, id desc limit $4) page, ",
            routine!("read_task(page.id, false) r"), " order by page.created_at desc, page.id desc"
        )
    };
}

/// The newest of each state, merged, so that one index serves lists with and without `state`.
macro_rules! select_page_by_state {
    ($and_agent:literal) => {
        select_page!(
            "select newest.* from unnest($5::text[]) wanted(state) cross join lateral (
                select t.id, t.created_at from fencepost.tasks t
                where t.version > 0 and t.tenant_id = $1 and t.state = wanted.state and (t.created_at, t.id) < ($2, $3) ",
            $and_agent,
            " order by t.created_at desc, t.id desc limit $4) newest"
        )
    };
}

impl Tx {
    /// `reach` is the agent that the caller is confined to, if any.
    pub async fn task(&mut self, id: TaskId, reach: Option<&Name>, with_input: bool) -> Result<Option<Task>> {
        let select = query(concat!(
            "select ",
            task_columns!(),
            " from ",
            routine!("read_task($1, $4) r"),
            " where (r.task).tenant_id = $2 and ($3::text is null or (r.task).agent = $3)"
        ));
        let select = select.bind(id.0).bind(self.tenant.0).bind(rows::name(reach)).bind(with_input);
        self.calls.optional(select, |row| rows::task(row, with_input)).await
    }

    pub async fn lock_task(&mut self, id: TaskId, reach: Option<&Name>) -> Result<Option<LockedTask>> {
        let lock = query(
            "select from fencepost.tasks where id = $1 and tenant_id = $2 and ($3::text is null or agent = $3) for no key update",
        );
        if self.calls.execute(lock.bind(id.0).bind(self.tenant.0).bind(rows::name(reach))).await? == 0 {
            return Ok(None);
        }
        let select = query(concat!(
            "select ",
            task_columns!(),
            ", (r.attempt).leased is true, clock_timestamp() from ",
            routine!("read_task($1, false) r")
        ));
        self.calls
            .optional(select.bind(id.0), |row| {
                Ok(LockedTask { task: rows::task(row, false)?, leased: row.next()?, now: row.next()? })
            })
            .await
    }

    /// Writes a locked task, and keeps the queue in step with it.
    pub async fn change_task(&mut self, id: TaskId, change: TaskChange<'_>) -> Result<()> {
        self.calls.execute(query("delete from fencepost.queue where task_id = $1").bind(id.0)).await?;
        let update = query(
            "with changed as (
                update fencepost.tasks set
                    state = $2, agent = $3, result = $4, reason = $5, version = version + 1, updated_at = now,
                    finished_at = case when $6 then now end,
                    attempts_used = case when $7 then 0 else attempts_used end,
                    ready_at = case when $7 then greatest(run_at, now) else ready_at end
                from clock_timestamp() now where id = $1
                returning id, tenant_id, state, agent, priority, ready_at, now
             )
             insert into fencepost.queue (task_id, tenant_id, due_at, priority, agent)
             select id, tenant_id, case when ready_at > now then ready_at end, priority, agent
             from changed where state = 'ready' and agent is not null",
        )
        .bind(id.0)
        .bind(change.state.as_str())
        .bind(rows::name(change.agent))
        .bind(rows::json(change.result))
        .bind(change.reason)
        .bind(change.state.is_finished())
        .bind(change.reopen);
        self.calls.execute(update).await.map(drop)
    }

    /// Newest first, without instructions, inputs and results.
    pub async fn list_tasks(
        &mut self,
        filter: &TaskFilter<'_>,
        before: Position,
        limit: u32,
    ) -> Result<Vec<Task>> {
        let text = match (filter.labels, filter.agent) {
            ([], None) => select_page_by_state!("and $6::text is null"),
            ([], Some(_)) => select_page_by_state!("and t.agent = $6"),
            _ => select_page!(
                "select l.task_id as id, l.created_at from fencepost.task_labels l
                 where l.tenant_id = $1 and l.name = ($7::text[])[1] and l.value = ($8::text[])[1]
                    and (l.created_at, l.task_id) < ($2, $3)
                    and exists (
                        select from fencepost.tasks t
                        where t.id = l.task_id and t.state = any ($5) and ($6::text is null or t.agent = $6)
                            and t.labels::jsonb @> all (array(select jsonb_build_object(n, v) from unnest($7, $8) u(n, v)))
                        offset 0)"
            ),
        };
        let mut select = query(text)
            .bind(self.tenant.0)
            .bind(before.at)
            .bind(before.id)
            .bind(rows::int(limit))
            .bind(each(filter.states, |state| state.as_str()))
            .bind(rows::name(filter.agent));
        if !filter.labels.is_empty() {
            select =
                select.bind(each(filter.labels, |label| label.0)).bind(each(filter.labels, |label| label.1));
        }
        self.calls.all(select, rows::task_summary).await
    }
}
