//! Lists and sums `repository_work`.

use chrono::{DateTime, NaiveDate, Utc};
use fencepost_wire::{
    ApprovalId, Name, RepositoryGroup, RepositorySums, RepositoryWork, RunId, TaskId,
};
use sqlx::FromRow;

use crate::infra::bind;
use crate::infra::rows::Nullable;
use crate::infra::statement::query;
use crate::{Position, Result, Tx};

/// Picks the text of a statement by its filters, so that each can use its own index. The statement
/// has the repository as `$2`, and the pull request as `$3`.
macro_rules! by_place {
    ($select:ident, $repository:expr, $pull_request:expr) => {
        match ($repository, $pull_request) {
            (None, _) => $select!("$2::text is null and $3::bigint is null"),
            (Some(_), None) => $select!("repository = $2 and $3::bigint is null"),
            (Some(_), Some(_)) => $select!("repository = $2 and pull_request = $3"),
        }
    };
}

#[derive(FromRow)]
struct WorkRow {
    run_id: Option<RunId>,
    task_id: Option<TaskId>,
    title: String,
    state: String,
    approval_id: Option<ApprovalId>,
    repository: String,
    #[sqlx(try_from = "Nullable<i64>")]
    pull_request: Option<u64>,
    agent: Option<Name>,
    #[sqlx(try_from = "i32")]
    rounds: u32,
    #[sqlx(try_from = "i64")]
    cost_micros: u64,
    #[sqlx(try_from = "i32")]
    approved: u32,
    #[sqlx(try_from = "i32")]
    rejected: u32,
    #[sqlx(try_from = "Nullable<i64>")]
    green_ms: Option<u64>,
    created_at: DateTime<Utc>,
}

impl From<WorkRow> for RepositoryWork {
    fn from(row: WorkRow) -> Self {
        Self {
            run_id: row.run_id,
            task_id: row.task_id,
            title: row.title,
            state: row.state,
            approval_id: row.approval_id,
            repository: row.repository,
            pull_request: row.pull_request,
            agent: row.agent,
            rounds: row.rounds,
            cost_micros: row.cost_micros,
            approved: row.approved,
            rejected: row.rejected,
            green_ms: row.green_ms,
            created_at: row.created_at,
        }
    }
}

/// Lists a repository's work, newest first.
pub async fn list(
    tx: &mut Tx,
    repository: &str,
    pull_request: Option<u64>,
    before: Position,
    limit: u32,
) -> Result<Vec<RepositoryWork>> {
    macro_rules! select {
        ($place:literal) => {
            sql!(
                "select own.run_id, own.task_id, own.title, (
                    select id from (
                        select id, state from fencepost.approvals where run_id = w.work_id
                        union all select id, state from fencepost.approvals where task_id = w.work_id offset 0
                    ) a where a.state = 'pending' order by id limit 1
                 ) as approval_id, ",
                columns!("w": state repository pull_request agent rounds cost_micros approved rejected green_ms created_at),
                " from fencepost.repository_work w, lateral (
                    select id as run_id, null::uuid as task_id, record::json -> 'run' ->> 'title' as title
                    from fencepost.runs where id = w.work_id
                    union all select null, id, title from fencepost.tasks where id = w.work_id offset 0
                 ) own
                 where tenant_id = $1 and ",
                $place,
                " and (created_at, work_id) < ($4, $5) order by created_at desc, work_id desc limit $6"
            )
        };
    }
    let select = query(by_place!(select, Some(repository), pull_request))
        .bind(tx.tenant().0)
        .bind(repository)
        .bind(pull_request.map(bind::bigint))
        .bind(before.at)
        .bind(before.id)
        .bind(bind::int(limit));
    tx.all_as::<WorkRow, _>(select).await
}

pub struct SumsFilter<'a> {
    pub repository: Option<&'a str>,
    /// It counts only with a repository.
    pub pull_request: Option<u64>,
    pub agent: Option<&'a Name>,
    pub from: Option<NaiveDate>,
}

#[derive(Default)]
pub struct Grouping {
    /// `day` or `week`.
    pub period: Option<&'static str>,
    pub by_agent: bool,
    pub by_repository: bool,
    pub by_pull_request: bool,
}

/// A group's place in the order of groups.
pub type GroupKey = [String; 4];

#[derive(FromRow)]
struct GroupRow {
    key: GroupKey,
    day: Option<NaiveDate>,
    agent: Option<Name>,
    repository: Option<String>,
    #[sqlx(try_from = "Nullable<i64>")]
    pull_request: Option<u64>,
    #[sqlx(try_from = "i64")]
    count: u64,
    #[sqlx(try_from = "i64")]
    succeeded: u64,
    #[sqlx(try_from = "i64")]
    failed: u64,
    #[sqlx(try_from = "i64")]
    cancelled: u64,
    #[sqlx(try_from = "i64")]
    rounds: u64,
    #[sqlx(try_from = "i64")]
    cost_micros: u64,
    #[sqlx(try_from = "i64")]
    approved: u64,
    #[sqlx(try_from = "i64")]
    rejected: u64,
    #[sqlx(try_from = "Nullable<i64>")]
    green_ms: Option<u64>,
    last_at: DateTime<Utc>,
}

impl From<GroupRow> for (GroupKey, RepositoryGroup) {
    fn from(row: GroupRow) -> Self {
        let group = RepositoryGroup {
            day: row.day,
            agent: row.agent,
            repository: row.repository,
            pull_request: row.pull_request,
            sums: RepositorySums {
                count: row.count,
                succeeded: row.succeeded,
                failed: row.failed,
                cancelled: row.cancelled,
                rounds: row.rounds,
                cost_micros: row.cost_micros,
                approved: row.approved,
                rejected: row.rejected,
                green_ms: row.green_ms,
                last_at: Some(row.last_at),
            },
        };
        (row.key, group)
    }
}

/// Lists groups in the order of their keys.
pub async fn list_sums(
    tx: &mut Tx,
    filter: &SumsFilter<'_>,
    grouping: &Grouping,
    after: Option<&GroupKey>,
    limit: u32,
) -> Result<Vec<(GroupKey, RepositoryGroup)>> {
    macro_rules! select {
        ($place:literal) => {
            sql!(
                "select key, sums.* from (
                    select date_trunc($6, created_at at time zone 'UTC')::date as day, case when $7 then agent end as agent,
                        case when $8 then repository end as repository, case when $9 then pull_request end as pull_request,
                        count(*) as count, count(*) filter (where state = 'succeeded') as succeeded,
                        count(*) filter (where state = 'failed') as failed, count(*) filter (where state = 'cancelled') as cancelled,
                        sum(rounds) as rounds, least(sum(cost_micros), 9e18)::bigint as cost_micros,
                        sum(approved) as approved, sum(rejected) as rejected,
                        (percentile_cont(0.5) within group (order by green_ms))::bigint as green_ms, max(created_at) as last_at
                    from fencepost.repository_work
                    where tenant_id = $1 and ",
                $place,
                " and ($4::text is null or agent = $4)
                        and created_at >= coalesce($5::date::timestamp at time zone 'UTC', '-infinity')
                    group by 1, 2, 3, 4
                 ) sums, lateral (
                    select array[
                        coalesce(to_char(day, 'YYYY-MM-DD'), ''), coalesce(agent, ''), coalesce(repository, ''),
                        lpad((9223372036854775807 - coalesce(pull_request, 0))::text, 19, '0')
                    ] collate \"C\"
                 ) place(key)
                 where key > $10 order by key limit $11"
            )
        };
    }
    let select = query(by_place!(select, filter.repository, filter.pull_request))
        .bind(tx.tenant().0)
        .bind(filter.repository)
        .bind(filter.pull_request.map(bind::bigint))
        .bind(bind::name(filter.agent))
        .bind(filter.from)
        .bind(grouping.period)
        .bind(grouping.by_agent)
        .bind(grouping.by_repository)
        .bind(grouping.by_pull_request)
        .bind(after.map_or(&[][..], |key| key))
        .bind(bind::int(limit));
    tx.all_as::<GroupRow, _>(select).await
}
