//! Live attempts: renewing and ending them under their fences, and reading them.

use std::sync::Arc;

use fencepost_domain::infra::digest::Digest;
use fencepost_domain::tasks::lifecycle::Ending;
use fencepost_wire::{
    Attempt, AttemptId, BudgetLeft, Ended, Error as Refusal, Json, Name, OnExpiry, StaleReason,
    Task, TaskId, TenantId, Usage,
};
use sqlx::postgres::PgRow;
use sqlx::{FromRow, Row};

use crate::events::{Author, bind_authors};
use crate::infra::bind::{self, each};
use crate::infra::rows::{item_index, no_row};
use crate::infra::statement::{Statement, query};
use crate::tasks::{AttemptRow, TaskRow};
use crate::usage::BudgetLeftRow;
use crate::{Connection, Detail, Error, LockedTx, Result, Rows, Tx};

/// Limits the input that is returned with an ended task, since an ending cannot be put off as a
/// lease can.
const ENDED_INPUT_BYTES: i32 = 64 << 10;

/// An attempt, as a caller with a fence names it.
pub struct FencedAttempt {
    pub tenant: TenantId,
    /// The agent that the caller is confined to, if any.
    pub agent_scope: Option<Name>,
    pub attempt: AttemptId,
    /// The generation that the fence proved, or `None` if the fence was invalid.
    pub generation: Option<u32>,
    /// What the caller reports with the call.
    pub usage: Usage,
}

impl FencedAttempt {
    /// Names an attempt at its current generation, for the server's own calls.
    pub fn current(tenant: TenantId, attempt: &Attempt) -> Self {
        Self {
            tenant,
            agent_scope: None,
            attempt: attempt.id,
            generation: Some(attempt.generation),
            usage: Usage::default(),
        }
    }
}

pub struct NewHeartbeat {
    pub fenced: FencedAttempt,
    pub progress: Option<Json>,
    pub observed: Option<Json>,
    pub request_id: Option<Arc<str>>,
}

pub struct Renewal {
    pub attempt: Attempt,
    pub spent: Option<SpentBudget>,
    pub budget_left: BudgetLeft,
}

/// A budget that the attempt must now be ended for.
pub struct SpentBudget {
    pub detail: String,
    /// What happens to the attempt's task.
    pub policy: OnExpiry,
}

pub struct AttemptEnd {
    pub fenced: FencedAttempt,
    pub ending: Ending,
    pub result: Option<Json>,
    pub reason: Option<String>,
    pub observed: Option<Json>,
    /// Recognises the same completion when it is sent again.
    pub digest: Option<Digest>,
    pub author: Author,
    /// Whether the task that comes back should have its input. A large one is left out even so.
    pub detail: Detail,
}

impl AttemptEnd {
    /// Makes an end that has no result, reason or evidence.
    pub fn new(fenced: FencedAttempt, ending: Ending, author: Author) -> Self {
        Self {
            fenced,
            ending,
            result: None,
            reason: None,
            observed: None,
            digest: None,
            author,
            detail: Detail::Summary,
        }
    }

    pub fn expiry(lease: &LapsedLease) -> Self {
        let fenced = FencedAttempt {
            tenant: lease.tenant,
            agent_scope: None,
            attempt: lease.attempt,
            generation: None,
            usage: Usage::default(),
        };
        let reason = if lease.timed_out {
            "the attempt reached its timeout"
        } else {
            "the lease expired without a heartbeat"
        };
        Self {
            reason: Some(reason.into()),
            ..Self::new(
                fenced,
                Ending::Expired(lease.on_expiry),
                Author::system("lease_expiry"),
            )
        }
    }
}

pub enum EndResult {
    /// `wake` says that a waiting worker may now have something to claim.
    Ended { ended: Box<Ended>, wake: bool },
    /// This very ending was recorded before.
    Repeated,
}

/// A lease that has run out.
#[derive(FromRow)]
pub struct LapsedLease {
    pub tenant: TenantId,
    pub attempt: AttemptId,
    pub on_expiry: OnExpiry,
    pub timed_out: bool,
}

fn refusal(stale_reason: &str) -> Result<Refusal> {
    match stale_reason {
        "not_found" => Ok(Refusal::not_found("attempt")),
        reason => reason
            .parse::<StaleReason>()
            .map(Refusal::stale)
            .map_err(Error::Failed),
    }
}

pub(super) fn latest_attempt(task: &Task) -> Result<Attempt> {
    task.latest_attempt
        .clone()
        .ok_or_else(|| Error::Failed("a task that was worked on has no attempt".into()))
}

/// Binds the seven arrays that every fenced call starts with.
fn bind_fenced<'q, I>(
    call: Statement<'q>,
    items: &[I],
    fenced: impl Fn(&I) -> &FencedAttempt,
) -> Statement<'q> {
    call.bind(each(items, |item| fenced(item).tenant.0))
        .bind(each(items, |item| {
            bind::name(fenced(item).agent_scope.as_ref())
        }))
        .bind(each(items, |item| fenced(item).attempt.0))
        .bind(each(items, |item| fenced(item).generation.map(bind::int)))
        .bind(each(items, |item| {
            fenced(item).usage.input_tokens.map(bind::bigint)
        }))
        .bind(each(items, |item| {
            fenced(item).usage.output_tokens.map(bind::bigint)
        }))
        .bind(each(items, |item| {
            fenced(item).usage.cost_micros.map(bind::bigint)
        }))
}

#[derive(FromRow)]
struct HeartbeatRow {
    stale_reason: Option<String>,
    spent: Option<String>,
    policy: Option<OnExpiry>,
    #[sqlx(flatten)]
    budget_left: BudgetLeftRow,
}

pub async fn heartbeat(
    connection: &mut Connection,
    beats: &[&NewHeartbeat],
) -> Result<Vec<Result<Renewal, Refusal>>> {
    let call = query(sql!(
        "select stale_reason, spent, policy, tokens_left, cost_micros_left, ",
        attempt_columns!(),
        " from ",
        routine!(
            "heartbeat(
                p_tenants => $1, p_agent_scope => $2, p_attempts => $3, p_generations => $4,
                p_input_tokens => $5, p_output_tokens => $6, p_cost_micros => $7, p_progress => $8,
                p_observed => $9, p_requests => $10
            ) r"
        ),
        " order by item"
    ));
    let call = bind_fenced(call, beats, |beat| &beat.fenced)
        .bind(each(beats, |beat| bind::json(beat.progress.as_ref())))
        .bind(each(beats, |beat| bind::json(beat.observed.as_ref())))
        .bind(each(beats, |beat| beat.request_id.as_deref()));
    let read = |row: PgRow| {
        let beat = HeartbeatRow::from_row(&row)?;
        if let Some(stale_reason) = beat.stale_reason {
            return refusal(&stale_reason).map(Err);
        }
        Ok(Ok(Renewal {
            attempt: AttemptRow::from_row(&row)?.into(),
            spent: beat
                .spent
                .zip(beat.policy)
                .map(|(detail, policy)| SpentBudget { detail, policy }),
            budget_left: beat.budget_left.into(),
        }))
    };
    connection
        .fetch(call)
        .await?
        .into_iter()
        .map(read)
        .collect()
}

#[derive(FromRow)]
struct EndedRow {
    item: i32,
    wake: bool,
    input_bytes: i32,
    #[sqlx(flatten)]
    task: TaskRow,
}

pub async fn end_attempts(
    connection: &mut Connection,
    ends: &[&AttemptEnd],
) -> Result<Vec<Result<EndResult, Refusal>>> {
    let call = query(sql!(
        "select verdict, wake, (r.task).input_bytes, item, ",
        task_columns!(),
        " from ",
        routine!(
            "end_attempts(
                p_tenants => $1, p_agent_scope => $2, p_attempts => $3, p_generations => $4,
                p_input_tokens => $5, p_output_tokens => $6, p_cost_micros => $7, p_states => $8,
                p_next_if_left => $9, p_next_if_spent => $10, p_results => $11, p_reasons => $12,
                p_observed => $13, p_digests => $14, p_issuers => $15, p_subjects => $16,
                p_requests => $17, p_max_input_bytes => $18
            ) r"
        ),
        " order by item"
    ));
    let call = bind_fenced(call, ends, |end| &end.fenced)
        .bind(each(ends, |end| end.ending.attempt_state().as_str()))
        .bind(each(ends, |end| end.ending.task_state(true).as_str()))
        .bind(each(ends, |end| end.ending.task_state(false).as_str()))
        .bind(each(ends, |end| bind::json(end.result.as_ref())))
        .bind(each(ends, |end| end.reason.as_deref()))
        .bind(each(ends, |end| bind::json(end.observed.as_ref())))
        .bind(each(ends, |end| end.digest));
    let call = bind_authors(call, ends, |end| &end.author).bind(each(ends, |end| {
        (end.detail == Detail::Full).then_some(ENDED_INPUT_BYTES)
    }));
    let read = |row: PgRow| match row.try_get("verdict")? {
        "ended" => {
            let EndedRow {
                item,
                wake,
                input_bytes,
                task,
            } = EndedRow::from_row(&row)?;
            let fits = input_bytes <= ENDED_INPUT_BYTES;
            let task = task.into_task(if fits {
                ends[item_index(item)].detail
            } else {
                Detail::Summary
            });
            let ended = Box::new(Ended {
                attempt: latest_attempt(&task)?,
                task,
            });
            Ok(Ok(EndResult::Ended { ended, wake }))
        }
        "repeated" => Ok(Ok(EndResult::Repeated)),
        stale_reason => refusal(stale_reason).map(Err),
    };
    connection
        .fetch(call)
        .await?
        .into_iter()
        .map(read)
        .collect()
}

/// Lists expired leases, oldest first. They are those of one task, or of every tenant apart from
/// `except`.
pub async fn lapsed_leases(
    connection: &mut Connection,
    of: Option<(TenantId, TaskId)>,
    except: &[TenantId],
    limit: u32,
) -> Result<Vec<LapsedLease>> {
    let call = query(sql!(
        "select tenant, attempt, on_expiry, timed_out from ",
        routine!("lapsed_leases($1, $2, $3, $4)")
    ))
    .bind(of.map(|(tenant, _)| [tenant.0]))
    .bind(of.map(|(_, task)| task.0))
    .bind(bind::tenants(except))
    .bind(bind::int(limit));
    connection.all(call).await
}

/// `agent_scope` is the agent that the caller is confined to, if any.
pub async fn find_attempt(
    tx: &mut Tx,
    id: AttemptId,
    agent_scope: Option<&Name>,
) -> Result<Option<Attempt>> {
    let select = query(sql!(
        "select ",
        attempt_columns!(),
        " from ",
        routine!("fenced_items(array[$1::uuid], array[$2], array[$3::uuid]) r"),
        " where (r.attempt).id is not null"
    ))
    .bind(tx.tenant().0)
    .bind(bind::name(agent_scope))
    .bind(id.0);
    Ok(tx.optional::<AttemptRow>(select).await?.map(Into::into))
}

/// Locks the attempt's task, and says whether the fence holds.
pub async fn lock_fenced(tx: &mut Tx, fenced: &FencedAttempt) -> Result<Result<Attempt, Refusal>> {
    let lock = query(sql!(
        "select ",
        routine!("lock_tasks_of(array[$1::uuid], false)")
    ));
    tx.execute(lock.bind(fenced.attempt.0)).await?;
    let select = query(sql!(
        "select ",
        routine!("stale_reason(r.attempt, $4, "),
        routine!("lease_clock(clock_timestamp())) as stale_reason, "),
        attempt_columns!(),
        " from ",
        routine!("fenced_items(array[$1::uuid], array[$2], array[$3::uuid]) r")
    ));
    let select = select
        .bind(tx.tenant().0)
        .bind(bind::name(fenced.agent_scope.as_ref()))
        .bind(fenced.attempt.0);
    let row = tx
        .fetch(select.bind(fenced.generation.map(bind::int)))
        .await?
        .pop();
    let row = row.ok_or_else(no_row)?;
    match row.try_get("stale_reason")? {
        None => Ok(Ok(AttemptRow::from_row(&row)?.into())),
        Some(stale_reason) => refusal(stale_reason).map(Err),
    }
}

/// Records on a locked task's last attempt what its worker could not report in time.
pub async fn amend_attempt(
    tx: &mut Tx,
    id: AttemptId,
    usage: Usage,
    observed: Option<&Json>,
    by: &Author,
) -> Result<()> {
    let meter = query(sql!(
        "select ",
        routine!(
            "meter(array[$1::uuid], array[$2::uuid], array[$3::bigint], array[$4::bigint],
                   array[$5::bigint], array[$6], clock_timestamp())"
        )
    ));
    let figures = [usage.input_tokens, usage.output_tokens, usage.cost_micros];
    let meter = figures
        .into_iter()
        .fold(meter.bind(tx.tenant().0).bind(id.0), |call, figure| {
            call.bind(figure.map(bind::bigint))
        });
    tx.execute(meter.bind(by.request_id.as_deref())).await?;
    let update = query(sql!(
        "update fencepost.attempts set observed = coalesce($2, observed) where id = $1"
    ));
    tx.execute(update.bind(id.0).bind(bind::json(observed)))
        .await
}

#[derive(FromRow)]
pub struct LeaseTerms {
    #[sqlx(try_from = "i32")]
    pub lease_seconds: u32,
    pub agent_instruction: Option<String>,
}

pub async fn lease_terms(tx: &mut Tx, id: AttemptId) -> Result<LeaseTerms> {
    let select = query(
        sql!("select lease_seconds, (select instruction from fencepost.agents where tenant_id = a.tenant_id and name = a.agent) as agent_instruction
         from fencepost.attempts a where id = $1"),
    );
    tx.one(select.bind(id.0)).await
}

#[derive(FromRow)]
struct AttemptWithResultRow {
    #[sqlx(flatten)]
    attempt: AttemptRow,
    result: Option<Json>,
}

/// Lists a task's attempts, oldest first.
pub async fn list_attempts(
    tx: &mut Tx,
    task: TaskId,
    after_number: u32,
    limit: u32,
    max_bytes: usize,
) -> Result<Rows<Attempt>> {
    // `number > 0` is always true, and selects the partial index `attempts_by_task`.
    let select = query(sql!(
        "select ",
        attempt_columns!(),
        ", (r.attempt).result from (
            select a as attempt,
                sum(octet_length(result)) over (order by number rows between unbounded preceding and 2 preceding) as earlier_bytes
            from fencepost.attempts a where task_id = $1 and number > 0 and number > $2 order by number limit $3
         ) r where coalesce(earlier_bytes, 0) <= $4 order by (r.attempt).number"
    ))
    .bind(task.0)
    .bind(bind::int(after_number))
    .bind(bind::int(limit)).bind(bind::bigint(max_bytes as u64));
    let rows = tx.page::<AttemptWithResultRow>(select, max_bytes).await?;
    Ok(rows.map(|row| Attempt {
        result: row.result,
        ..row.attempt.into()
    }))
}

/// Starts an attempt on a locked task.
pub async fn start_attempt(tx: &mut LockedTx<'_>, task: TaskId, worker: &Author) -> Result<()> {
    let call = query(sql!(
        "select ",
        routine!("start_attempts(array[$1::uuid], array[$2], array[$3], array[$4], true)")
    ));
    tx.execute(
        call.bind(task.0)
            .bind(&*worker.issuer)
            .bind(&*worker.subject)
            .bind(worker.request_id.as_deref()),
    )
    .await
}

/// Moves a locked task's attempt to its next generation, and returns the generation.
pub async fn supersede(tx: &mut Tx, id: AttemptId) -> Result<u32> {
    let update = query(sql!(
        "update fencepost.attempts set generation = generation + 1 where id = $1 returning generation"
    ));
    Ok(tx.value::<i32>(update.bind(id.0)).await?.cast_unsigned())
}

/// Says that a replica is serving. After an outage it renews leases, and returns how many.
pub async fn record_liveness(connection: &mut Connection) -> Result<u32> {
    let call = query(sql!("select ", routine!("stamp()")));
    Ok(connection.value::<i32>(call).await?.cast_unsigned())
}

/// Returns what follows for the attempt's task if the lease is lost.
pub async fn on_expiry_of(tx: &mut Tx, id: AttemptId) -> Result<Option<OnExpiry>> {
    let select = query(sql!(
        "select coalesce(",
        routine!("on_expiry_of(a)"),
        ", 'fail') from fencepost.attempts a where id = $1"
    ));
    let found: Option<(OnExpiry,)> = tx.optional(select.bind(id.0)).await?;
    Ok(found.map(|(policy,)| policy))
}
