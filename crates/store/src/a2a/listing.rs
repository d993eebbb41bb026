//! Lists an agent's tasks or a workflow's runs by the time of their status, as A2A asks.
//!
//! No index has that time, since every claim and completion would pay for one. So a list reads all
//! the rows that its states and its context leave.

use chrono::{DateTime, Utc};
use fencepost_domain::a2a::CONTEXT;
use fencepost_wire::Name;
use sqlx::FromRow;
use uuid::Uuid;

use crate::infra::bind;
use crate::infra::statement::query;
use crate::{Position, Result, Tx};

pub struct StatusFilter<'a> {
    /// Names the agent or the workflow.
    pub name: &'a Name,
    pub is_workflow: bool,
    pub states: Vec<&'static str>,
    /// Whether the work must have an open question, or must have none.
    pub is_asking: Option<bool>,
    pub context: Option<&'a str>,
    pub since: Option<DateTime<Utc>>,
}

#[derive(FromRow)]
struct ListedRow {
    total: i64,
    at: Option<DateTime<Utc>>,
    id: Option<Uuid>,
}

/// Postgres refuses to parse a record whose `answer_schema` has `\u0000`, so its start is matched as text.
macro_rules! open_question {
    () => {
        r#" where state = 'pending' and record ~ '^[{]"id":"[^"]*","kind":"question"' "#
    };
}

/// `$work` selects `id`, `updated_at`, and the `asked_at` of the oldest open question.
macro_rules! page_of {
    ($($work:expr),+) => {
        sql!(
            "with fitting as (
                select id, coalesce(asked_at, updated_at) as at from (", $($work),+, " offset 0) work
                where ($4::boolean is null or $4 = (asked_at is not null))
                    and ($5::timestamptz is null or coalesce(asked_at, updated_at) >= $5)
             )
             select total, at, id from (select count(*) as total from fitting) counted
             left join (select * from fitting where (at, id) < ($6, $7) order by at desc, id desc limit $8) page on true
             order by at desc, id desc"
        )
    };
}

macro_rules! task_status {
    () => {
        concat!("select t.id, t.updated_at, case when t.state = 'active' then (
            select min(created_at) from (select * from fencepost.approvals where task_id = t.id offset 0) a", open_question!(),
            "and created_at >= (select started_at from fencepost.attempts where id = t.latest_attempt_id)
         ) end as asked_at ")
    };
}

/// Returns a page, newest first, and how many fit the filter in all.
pub async fn list_by_status_time(
    tx: &mut Tx,
    filter: &StatusFilter<'_>,
    before: Position,
    limit: u32,
) -> Result<(Vec<Position>, u64)> {
    // `version > 0` and `workflow <> ''` are always true, and select the partial indexes
    // `tasks_by_agent` and `runs_by_workflow`.
    let text = match (filter.is_workflow, filter.context) {
        (false, None) => page_of!(task_status!(),
            "from fencepost.tasks t
             where t.version > 0 and t.tenant_id = $1 and t.agent = $2 and t.state = any ($3) and $9::text is null and $10 <> ''"),
        (false, Some(_)) => page_of!(task_status!(),
            "from fencepost.task_labels l, lateral (select * from fencepost.tasks where id = l.task_id offset 0) t
             where l.tenant_id = $1 and l.name = $10 and l.value = $9 and t.agent = $2 and t.state = any ($3)"),
        (true, _) => page_of!(
            "select r.id, (r.record::json -> 'run' ->> 'updated_at')::timestamptz as updated_at, case when r.finished_at is null then (
                select min(created_at) from (select * from fencepost.approvals where run_id = r.id offset 0) a", open_question!(), "
             ) end as asked_at
             from fencepost.runs r
             where r.workflow <> '' and r.tenant_id = $1 and r.workflow = $2 and r.state = any ($3)
                and ($9::text is null or r.record::json -> 'run' -> 'labels' ->> $10::text = $9)"),
    };
    let select = query(text)
        .bind(tx.tenant().0)
        .bind(filter.name.as_str())
        .bind(&filter.states)
        .bind(filter.is_asking)
        .bind(filter.since)
        .bind(before.at)
        .bind(before.id)
        .bind(bind::int(limit))
        .bind(filter.context)
        .bind(CONTEXT);
    let rows = tx.all::<ListedRow>(select).await?;
    let page = rows.iter().filter_map(|row| {
        Some(Position {
            at: row.at?,
            id: row.id?,
        })
    });
    Ok((
        page.collect(),
        rows.first().map_or(0, |row| row.total.cast_unsigned()),
    ))
}
