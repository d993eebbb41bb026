//! Runs of workflows. Whoever changes a run holds its row's lock.

use chrono::{DateTime, Utc};
use fencepost_domain::workflows::RunProgress;
use fencepost_domain::workflows::interpreter::RunOrder;
use fencepost_wire::{Digest, Json, Name, Run, RunId, RunState, TaskId, TenantId, WorkflowSpec};
use sqlx::FromRow;
use uuid::Uuid;

use super::SMALL_VALUE_BYTES;
use super::record::RunRecord;
use crate::infra::bind::{self, each};
use crate::infra::rows::Parsed;
use crate::infra::statement::{Statement, query};
use crate::{Due, LockedTx, Position, Result, Tx};

#[derive(Clone)]
pub struct StoredRun {
    pub record: RunRecord,
    pub progress: RunProgress,
    pub order: Option<RunOrder>,
    /// The database's time.
    pub now: DateTime<Utc>,
}

pub struct RunFilter<'a> {
    pub states: &'a [RunState],
    pub workflow: Option<&'a Name>,
}

#[derive(FromRow)]
struct RunRow {
    record: Parsed<RunRecord>,
    sheet: Parsed<RunProgress>,
    next_order: Option<Parsed<RunOrder>>,
    now: DateTime<Utc>,
}

impl From<RunRow> for StoredRun {
    fn from(row: RunRow) -> Self {
        Self {
            record: row.record.0,
            progress: row.sheet.0,
            order: row.next_order.map(|order| order.0),
            now: row.now,
        }
    }
}

async fn read_runs(tx: &mut Tx, select: Statement<'_>) -> Result<Vec<Run>> {
    let records = tx.records::<RunRecord>(select).await?;
    Ok(records.into_iter().map(|record| record.run).collect())
}

macro_rules! select_runs {
    ($condition:literal) => {
        sql!(
            "select record from unnest($5::text[]) wanted(state) cross join lateral (
                select record, created_at, id from fencepost.runs r
                where ",
            $condition,
            " and tenant_id = $1 and r.state = wanted.state and (created_at, id) < ($2, $3)
                order by created_at desc, id desc limit $4
             ) newest order by created_at desc, id desc limit $4"
        )
    };
}

pub struct NewRun<'a> {
    pub record: &'a RunRecord,
    pub progress: &'a RunProgress,
    pub spec: &'a WorkflowSpec,
    pub input: &'a Json,
}

pub async fn insert_runs(tx: &mut Tx, all: &[NewRun<'_>]) -> Result<()> {
    let records = each(all, |new| Json::of(new.record));
    let sheets = each(all, |new| Json::of(new.progress));
    let specs = each(all, |new| Json::of(new.spec));
    let runs = each(all, |new| &new.record.run);
    let insert = query(
        sql!("insert into fencepost.runs (tenant_id, id, parent_id, root_id, created_at, state, workflow, concurrency_key, input, record, sheet, spec)
         select $1, unnest($2::uuid[]), unnest($3::uuid[]), unnest($4::uuid[]), unnest($5::timestamptz[]), unnest($6::text[]),
            unnest($7::text[]), unnest($8::text[]), unnest($9::text[]), unnest($10::text[]), unnest($11::text[]), unnest($12::text[])"),
    )
    .bind(tx.tenant().0)
    .bind(each(&runs, |run| run.id.0))
    .bind(each(&runs, |run| run.parent_run_id.map(Uuid::from)))
    .bind(each(all, |new| new.record.lineage.root.0))
    .bind(each(&runs, |run| run.created_at))
    .bind(each(&runs, |run| run.state.as_str()))
    .bind(each(&runs, |run| run.workflow.as_str()))
    .bind(each(&runs, |run| run.concurrency.as_ref().map(|concurrency| concurrency.key.as_str())))
    .bind(each(all, |new| new.input.as_str()))
    .bind(each(&records, Json::as_str))
    .bind(each(&sheets, Json::as_str))
    .bind(each(&specs, Json::as_str));
    tx.execute(insert).await
}

/// A run that was read together with others.
pub struct LoadedRun {
    pub stored: StoredRun,
    /// Large payloads are left out, so that the size of a batch stays bounded.
    pub payloads: Option<RunPayloads>,
}

#[derive(FromRow)]
struct LoadedRunRow {
    #[sqlx(flatten)]
    run: RunRow,
    input: Option<Json>,
    output: Option<Json>,
}

/// Reads those of the runs that exist, in the order given.
pub async fn load_runs(tx: &mut Tx, ids: &[RunId]) -> Result<Vec<LoadedRun>> {
    let select = query(sql!(
        "select record, sheet, next_order, clock_timestamp() as now,
            case when is_small then input end as input, case when is_small then output end as output
         from unnest($1::uuid[]) with ordinality wanted(id, n), lateral (
            select record, sheet, next_order, input, output, octet_length(input) + coalesce(octet_length(output), 0) <= $2 as is_small
            from fencepost.runs where id = wanted.id offset 0
         ) r order by n"
    ));
    let select = select.bind(each(ids, |id| id.0)).bind(SMALL_VALUE_BYTES);
    let load = |LoadedRunRow { run, input, output }| LoadedRun {
        stored: run.into(),
        payloads: input.map(|input| RunPayloads { input, output }),
    };
    Ok(tx.all(select).await?.into_iter().map(load).collect())
}

/// Waits for the runs' locks. The caller holds the tenant's lock, or wants one run and will not ask
/// for the tenant.
pub async fn lock_runs(tx: &mut Tx, ids: &[RunId]) -> Result<()> {
    let lock = query(sql!(
        "select from fencepost.runs where id = any ($1) for no key update"
    ));
    tx.execute(lock.bind(each(ids, |id| id.0))).await
}

pub async fn find_run(tx: &mut Tx, id: RunId) -> Result<Option<StoredRun>> {
    let select = query(sql!(
        "select record, sheet, next_order, clock_timestamp() as now from fencepost.runs where id = $1"
    ));
    Ok(tx
        .optional::<RunRow>(select.bind(id.0))
        .await?
        .map(Into::into))
}

#[derive(FromRow)]
pub struct RunOwner {
    pub tenant_id: TenantId,
    pub is_suspended: bool,
}

/// Finds a run's tenant. The transaction must see all tenants.
pub async fn tenant_of_run(tx: &mut Tx, id: RunId) -> Result<Option<RunOwner>> {
    let select = query(sql!(
        "select r.tenant_id, suspended_at is not null as is_suspended from fencepost.runs r,
            lateral (select * from fencepost.tenants t where t.tenant_id = r.tenant_id offset 0) t
         where r.id = $1 and deleted_at is null"
    ));
    tx.optional(select.bind(id.0)).await
}

#[derive(Clone, Copy, PartialEq)]
pub enum Take {
    /// Waits for the runs' locks. The caller holds the tenant's.
    Waiting,
    /// Leaves out the runs that another transaction has.
    IfFree,
    /// Also leaves out the runs whose timers are not due, as when another replica was first. From
    /// then on, the transaction fails rather than wait for the tenant's lock.
    IfDue,
}

/// Locks runs for advancing, and returns those that it got. This clears their timers, so the caller
/// must go on to [`save_runs`].
pub async fn take_runs(tx: &mut Tx, ids: &[RunId], take: Take) -> Result<Vec<RunId>> {
    let call = query(sql!("select unnest(", routine!("take_runs($1, $2, $3))")))
        .bind(tx.tenant().0)
        .bind(each(ids, |id| id.0))
        .bind(match take {
            Take::Waiting => "waiting",
            Take::IfFree => "if_free",
            Take::IfDue => "if_due",
        });
    tx.values(call).await
}

pub struct ChangedRun<'a> {
    pub record: &'a RunRecord,
    pub progress: &'a RunProgress,
    /// An order that has yet to be carried out stays.
    pub order: Option<&'a RunOrder>,
    /// An unfinished run has no output, and a finished one keeps its own unless this is given.
    pub output: Option<&'a Json>,
    pub timer: Option<DateTime<Utc>>,
}

pub async fn save_runs(tx: &mut Tx, all: &[ChangedRun<'_>]) -> Result<()> {
    let records = each(all, |changed| Json::of(changed.record));
    let sheets = each(all, |changed| Json::of(changed.progress));
    let orders = each(all, |changed| changed.order.map(Json::of));
    let update = query(sql!(
        "with alarm as (
            insert into fencepost.run_alarms select $2, id, at from unnest($1::uuid[], $8::timestamptz[]) timer(id, at) where at is not null
         )
         update fencepost.runs r set (state, finished_at, record, sheet, next_order, output) = (
            select ($3::text[])[n], ($4::timestamptz[])[n], ($5::text[])[n], ($6::text[])[n], ($9::text[])[n],
                case when $4[n] is not null then coalesce(($7::text[])[n], r.output) end
            from (select array_position($1, r.id) as n offset 0) place
         )
         where id = any ($1)"
    ))
    .bind(each(all, |changed| changed.record.run.id.0))
    .bind(tx.tenant().0)
    .bind(each(all, |changed| changed.record.run.state.as_str()))
    .bind(each(all, |changed| changed.record.run.finished_at))
    .bind(each(&records, Json::as_str))
    .bind(each(&sheets, Json::as_str))
    .bind(each(all, |changed| bind::json(changed.output)))
    .bind(each(all, |changed| changed.timer))
    .bind(each(&orders, |order| bind::json(order.as_ref())));
    tx.execute(update).await
}

/// Sets the runs' timers to now.
pub async fn schedule_advance(tx: &mut Tx, ids: &[RunId]) -> Result<()> {
    set_timers(tx, ids, None).await
}

/// Leaves an order in each run's row, which the run carries out when it next advances.
pub async fn give_order(tx: &mut LockedTx<'_>, ids: &[RunId], order: &RunOrder) -> Result<()> {
    set_timers(tx, ids, Some(order)).await
}

async fn set_timers(tx: &mut Tx, ids: &[RunId], order: Option<&RunOrder>) -> Result<()> {
    let order = order.map(Json::of);
    let update = query(
        sql!("with ordered as (update fencepost.runs set next_order = $3 where id = any ($2) and $3::text is not null)
         insert into fencepost.run_alarms select $1, unnest($2), now()"),
    ).bind(tx.tenant().0).bind(each(ids, |id| id.0)).bind(bind::json(order.as_ref()));
    tx.execute(update).await
}

/// Lists the unfinished tasks that were delegated, without being detached, by the run's finished
/// steps.
pub async fn children_left_by(tx: &mut Tx, id: RunId) -> Result<Vec<TaskId>> {
    let select = query(
        sql!("with recursive below(id, is_left) as (
            select $1::uuid, false
             union all
            select next.* from below, lateral (
                select t.id, t.finished_at is null from fencepost.tasks t
                where t.parent_id = below.id and (t.bond = 'child' or t.bond = 'step' and t.finished_at is not null)
                union all
                select r.id, false from fencepost.runs r where r.parent_id = below.id and r.finished_at is not null
                offset 0
            ) next
         )
         select id from below where is_left"),
    );
    tx.values(select.bind(id.0)).await
}

/// Puts off a run that could not be advanced, so that it holds up no other.
pub async fn postpone_run(tx: &mut Tx, id: RunId) -> Result<()> {
    let update = query(sql!(
        "update fencepost.run_alarms set at = greatest(at, now() + interval '5 seconds') where run_id = $1"
    ));
    tx.execute(update.bind(id.0)).await
}

/// Lists the runs whose timers are due, in all tenants apart from `except`. A run may be listed
/// more than once.
pub async fn due_runs(tx: &mut Tx, except: &[TenantId], limit: u32) -> Result<Vec<Due<RunId>>> {
    // `at > '-infinity'` is always true, and selects the partial index `run_alarms_due`.
    let select = query(sql!(
        "select tenant_id, run_id as item from fencepost.run_alarms where at > '-infinity' and at <= now() and tenant_id <> all ($2) order by at limit $1"
    ));
    tx.all(select.bind(bind::int(limit)).bind(bind::tenants(except)))
        .await
}

pub async fn run_spec(tx: &mut Tx, id: RunId) -> Result<WorkflowSpec> {
    tx.record(query(sql!("select spec from fencepost.runs where id = $1")).bind(id.0))
        .await
}

#[derive(FromRow)]
pub struct RunPayloads {
    pub input: Json,
    pub output: Option<Json>,
}

pub async fn run_payloads(tx: &mut Tx, id: RunId) -> Result<RunPayloads> {
    let select = query(sql!(
        "select input, output from fencepost.runs where id = $1"
    ));
    tx.one(select.bind(id.0)).await
}

/// Lists runs, newest first.
pub async fn list_runs(
    tx: &mut Tx,
    filter: &RunFilter<'_>,
    before: Position,
    limit: u32,
) -> Result<Vec<Run>> {
    // `workflow <> ''` and `created_at > '-infinity'` are always true. They select the partial indexes
    // `runs_by_workflow` and `runs_by_state`.
    let select = query(match filter.workflow {
        Some(_) => select_runs!("workflow <> '' and workflow = $6"),
        None => select_runs!("created_at > '-infinity' and $6::text is null"),
    })
    .bind(tx.tenant().0)
    .bind(before.at)
    .bind(before.id)
    .bind(bind::int(limit))
    .bind(each(filter.states, |state| state.as_str()))
    .bind(bind::name(filter.workflow));
    read_runs(tx, select).await
}

/// Lists a run's child runs, oldest first.
pub async fn list_child_runs(
    tx: &mut Tx,
    parent: RunId,
    after: Option<RunId>,
    limit: u32,
) -> Result<Vec<Run>> {
    let select = query(sql!(
        "select record from fencepost.runs where parent_id = $1 and id > $2 order by parent_id, id limit $3"
    ));
    read_runs(
        tx,
        select
            .bind(parent.0)
            .bind(after.map(Uuid::from).unwrap_or_default())
            .bind(bind::int(limit)),
    )
    .await
}

/// Lists a workflow's unfinished runs with this key, oldest first, except those told to cancel.
/// With `None`, it lists the unfinished runs that have no key.
pub async fn runs_with_key(
    tx: &mut Tx,
    workflow: &Name,
    key: Option<&str>,
    limit: u32,
) -> Result<Vec<RunRecord>> {
    let select = query(match key {
        Some(_) => sql!("select record from fencepost.runs
             where finished_at is null and tenant_id = $1 and workflow = $2 and concurrency_key = $3 and next_order is null
             order by concurrency_key, id limit $4"),
        None => sql!("select record from fencepost.runs
             where finished_at is null and tenant_id = $1 and workflow = $2 and concurrency_key is null and $3::text is null
             order by concurrency_key, id limit $4"),
    }).bind(tx.tenant().0).bind(workflow.as_str()).bind(key).bind(bind::int(limit));
    tx.records(select).await
}

/// Finds the oldest other run that waits for this key and whose `run_at` has come.
pub async fn next_in_line(tx: &mut Tx, run: &Run, key: &str) -> Result<Option<RunId>> {
    let select = query(
        sql!("select id from (
            select id, record from fencepost.runs
            where finished_at is null and tenant_id = $1 and workflow = $2 and concurrency_key = $3 and next_order is null
            order by concurrency_key, id offset 0
         ) rivals
         where id <> $4 and coalesce((record::json -> 'run' ->> 'run_at')::timestamptz <= clock_timestamp(), true) limit 1"),
    ).bind(tx.tenant().0).bind(run.workflow.as_str()).bind(key).bind(run.id.0);
    tx.optional_value(select).await
}

/// Lists the effect keys of the run's steps that have a task, of their own or in a child run, whose
/// worker holds a lease.
pub async fn effect_keys_at_work(tx: &mut Tx, run: RunId) -> Result<Vec<String>> {
    let select = query(
        sql!("with recursive above (parent_id, source) as (
            select t.parent_id, t.source::json
            from fencepost.attempts a, lateral (select * from fencepost.tasks where id = a.task_id offset 0) t
            where a.leased and a.tenant_id = $1
            union all
            select r.parent_id, r.record::json -> 'run' -> 'source'
            from above, lateral (select * from fencepost.runs where id = above.parent_id offset 0) r where above.parent_id <> $2
         )
         select source ->> 'effect_key' from above where parent_id = $2"),
    ).bind(tx.tenant().0).bind(run.0);
    tx.values(select).await
}

/// Returns whether another run with the key has begun, and has not ended.
pub async fn is_key_held(tx: &mut Tx, workflow: &Name, key: &str) -> Result<bool> {
    let select = query(
        sql!("select from (
            select state from fencepost.runs where finished_at is null and tenant_id = $1 and workflow = $2 and concurrency_key = $3 offset 0
         ) rivals where state <> 'queued' limit 1"),
    ).bind(tx.tenant().0).bind(workflow.as_str()).bind(key);
    Ok(tx.count_returned(select).await? > 0)
}

pub async fn run_has_artifact(tx: &mut Tx, root: RunId, digest: Digest) -> Result<bool> {
    let call = query(sql!("select ", routine!("run_has_artifact($1, $2, $3)")))
        .bind(tx.tenant().0)
        .bind(root.0)
        .bind(digest.0);
    tx.value(call).await
}
