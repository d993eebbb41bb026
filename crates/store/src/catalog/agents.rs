//! Agents and their policies.

use chrono::{DateTime, Utc};
use fencepost_domain::catalog::agent;
use fencepost_domain::usage::flow;
use fencepost_wire::{
    Actor, Agent, AgentSpec, ApprovalPolicy, Budget, Error as Refusal, Fallback, Json, Name,
    OnExpiry, Submitter,
};
use sqlx::FromRow;

use crate::infra::bind;
use crate::infra::rows::{Nullable, Parsed, or_default, rate};
use crate::infra::statement::query;
use crate::usage::{self, BudgetOwner};
use crate::{Error, Result, Tx};

macro_rules! agent_columns {
    () => {
        columns!("a": name description instruction lease_seconds timeout_seconds max_attempts retry_backoff_seconds
            on_expiry max_concurrency start_limit start_seconds submitters budgets wake_url wake_secret_name
            delegates_to fallback_agent fallback_seconds topics a2a requires_approval approval paused version created_at updated_at)
    };
}

#[derive(FromRow)]
struct AgentRow {
    name: Name,
    description: Option<String>,
    instruction: Option<String>,
    #[sqlx(try_from = "i32")]
    lease_seconds: u32,
    #[sqlx(try_from = "i32")]
    timeout_seconds: u32,
    #[sqlx(try_from = "i32")]
    max_attempts: u32,
    #[sqlx(try_from = "i32")]
    retry_backoff_seconds: u32,
    on_expiry: OnExpiry,
    #[sqlx(try_from = "Nullable<i32>")]
    max_concurrency: Option<u32>,
    #[sqlx(try_from = "Nullable<i32>")]
    start_limit: Option<u32>,
    #[sqlx(try_from = "Nullable<i32>")]
    start_seconds: Option<u32>,
    submitters: Option<Parsed<Vec<Submitter>>>,
    budgets: Option<Parsed<Vec<Budget>>>,
    wake_url: Option<String>,
    wake_secret_name: Option<Name>,
    delegates_to: Option<Parsed<Vec<Name>>>,
    topics: Option<Parsed<Vec<Name>>>,
    a2a: bool,
    fallback_agent: Option<Name>,
    #[sqlx(try_from = "Nullable<i32>")]
    fallback_seconds: Option<u32>,
    requires_approval: bool,
    approval: Option<Parsed<ApprovalPolicy>>,
    paused: bool,
    #[sqlx(try_from = "i32")]
    version: u32,
    created_at: DateTime<Utc>,
    updated_at: DateTime<Utc>,
}

impl From<AgentRow> for Agent {
    fn from(row: AgentRow) -> Self {
        Self {
            name: row.name,
            description: row.description,
            instruction: row.instruction,
            lease_seconds: row.lease_seconds,
            timeout_seconds: row.timeout_seconds,
            max_attempts: row.max_attempts,
            retry_backoff_seconds: row.retry_backoff_seconds,
            on_expiry: row.on_expiry,
            max_concurrency: row.max_concurrency,
            start_rate: rate(row.start_limit, row.start_seconds),
            submitters: row.submitters.map(|all| all.0),
            budgets: or_default(row.budgets),
            wake_url: row.wake_url,
            wake_secret_name: row.wake_secret_name,
            delegates_to: or_default(row.delegates_to),
            topics: or_default(row.topics),
            a2a: row.a2a,
            fallback: row
                .fallback_agent
                .zip(row.fallback_seconds)
                .map(|(agent, after_seconds)| Fallback {
                    agent,
                    after_seconds,
                }),
            requires_approval: row.requires_approval,
            approval: or_default(row.approval),
            paused: row.paused,
            version: row.version,
            created_at: row.created_at,
            updated_at: row.updated_at,
        }
    }
}

/// Turns a verdict of the routine `vet_submissions` into a refusal.
pub(crate) fn submitter_refusal(verdict: &str, name: &Name, submitter: &Actor) -> Result<Refusal> {
    match verdict {
        "no_agent" => Ok(agent::unknown("agent", name)),
        "not_submitter" => Ok(flow::not_a_submitter(submitter, name)),
        other => Err(Error::Failed(format!("unknown verdict `{other}`"))),
    }
}

pub async fn find_agent(tx: &mut Tx, name: &Name) -> Result<Option<Agent>> {
    let select = query(sql!(
        "select ",
        agent_columns!(),
        " from fencepost.agents a where tenant_id = $1 and name = $2"
    ))
    .bind(tx.tenant().0)
    .bind(name.as_str());
    Ok(tx.optional::<AgentRow>(select).await?.map(Into::into))
}

/// Returns whether the agent exists. If so, it cannot be deleted until this transaction ends.
pub async fn hold_agent(tx: &mut Tx, name: &Name) -> Result<bool> {
    let select = query(sql!(
        "select from fencepost.agents where tenant_id = $1 and name = $2 for key share"
    ))
    .bind(tx.tenant().0)
    .bind(name.as_str());
    Ok(tx.count_returned(select).await? > 0)
}

/// Whether the agent exists and takes work from this caller. The agent is then held, as by
/// [`hold_agent`].
pub async fn check_submitter(
    tx: &mut Tx,
    name: &Name,
    submitter: &Actor,
) -> Result<Result<(), Refusal>> {
    let call = query(sql!(
        "select refusals[1] from ",
        routine!("vet_submissions(array[$1::uuid], array[$2], array[$3], array[$4])")
    ))
    .bind(tx.tenant().0)
    .bind(name.as_str())
    .bind(&*submitter.issuer)
    .bind(&*submitter.subject);
    match tx.value::<Option<String>>(call).await? {
        Some(verdict) => submitter_refusal(&verdict, name, submitter).map(Err),
        None => Ok(Ok(())),
    }
}

pub async fn list_agents(tx: &mut Tx, after: Option<&Name>, limit: u32) -> Result<Vec<Agent>> {
    let select = query(sql!(
        "select ",
        agent_columns!(),
        " from fencepost.agents a where tenant_id = $1 and name > $2 order by name limit $3"
    ))
    .bind(tx.tenant().0)
    .bind(bind::name(after).unwrap_or(""))
    .bind(bind::int(limit));
    tx.all_as::<AgentRow, _>(select).await
}

/// Lists the agents that have a ready task, or those that have none.
pub async fn list_agents_by_readiness(
    tx: &mut Tx,
    ready: bool,
    after: Option<&Name>,
    limit: u32,
) -> Result<Vec<Agent>> {
    let text = if ready {
        sql!(
            "select ",
            agent_columns!(),
            " from (select a.* from ",
            routine!("busy_agents($1, $2) busy(agent)"),
            ", lateral (select * from fencepost.agents where tenant_id = $1 and name = busy.agent offset 0) a limit $3) a order by name"
        )
    } else {
        // `version > 0` is always true, and selects the partial index `tasks_by_agent`.
        sql!(
            "select ",
            agent_columns!(),
            " from fencepost.agents a where tenant_id = $1 and name > $2 and not exists (
                select from fencepost.tasks t where t.version > 0 and t.tenant_id = $1 and t.agent = a.name and t.state = 'ready'
                order by t.created_at, t.id limit 1 offset 0
             )
             order by name limit $3"
        )
    };
    let select = query(text)
        .bind(tx.tenant().0)
        .bind(bind::name(after).unwrap_or(""))
        .bind(bind::int(limit));
    tx.all_as::<AgentRow, _>(select).await
}

/// Lists the other agents that may delegate to this agent, or fall back on it.
pub async fn agents_that_name(tx: &mut Tx, name: &Name) -> Result<Vec<Name>> {
    let select = query(sql!(
        "select name from fencepost.agents where tenant_id = $1 and name <> $2 and (jsonb_exists(delegates_to::jsonb, $2) or fallback_agent = $2) order by name"
    )).bind(tx.tenant().0).bind(name.as_str());
    tx.values(select).await
}

pub async fn agents_on_topic(tx: &mut Tx, topic: &Name, limit: u32) -> Result<Vec<Agent>> {
    let select = query(sql!(
        "select ",
        agent_columns!(),
        " from fencepost.agents a where tenant_id = $1 and jsonb_exists(topics::jsonb, $2) order by name limit $3"
    )).bind(tx.tenant().0).bind(topic.as_str()).bind(bind::int(limit));
    tx.all_as::<AgentRow, _>(select).await
}

/// Stores an agent. Returns `None` if nothing changed.
pub async fn put_agent(tx: &mut Tx, name: &Name, spec: &AgentSpec) -> Result<Option<Agent>> {
    macro_rules! policy {
        ($row:literal) => {
            columns!($row: description instruction lease_seconds timeout_seconds max_attempts
                retry_backoff_seconds on_expiry max_concurrency paused start_limit start_seconds submitters budgets
                wake_url wake_secret_name requires_approval approval delegates_to a2a topics fallback_agent fallback_seconds)
        };
    }
    let submitters = spec.submitters.as_ref().map(Json::of);
    let budgets = Json::of(&spec.budgets);
    let submitter_keys = spec.submitters.as_ref().map(|all| {
        all.iter()
            .map(flow::issuer_and_subject)
            .map(|(issuer, subject)| format!("{issuer} {subject}"))
            .collect::<Vec<_>>()
    });
    let upsert = query(sql!(
        "insert into fencepost.agents as a (tenant_id, name, description, instruction, lease_seconds,
            timeout_seconds, max_attempts, retry_backoff_seconds, on_expiry, max_concurrency, paused,
            start_limit, start_seconds, submitters, submitter_keys, budgets, wake_url, wake_secret_name,
            requires_approval, approval, delegates_to, a2a, topics,
            fallback_agent, fallback_seconds)
         values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24, $25)
         on conflict (tenant_id, name) do update set
            description = $3, instruction = $4, lease_seconds = $5, timeout_seconds = $6, max_attempts = $7,
            retry_backoff_seconds = $8, on_expiry = $9, max_concurrency = $10, paused = $11,
            start_limit = $12, start_seconds = $13, submitters = $14, submitter_keys = $15, budgets = $16,
            wake_url = $17, wake_secret_name = $18, requires_approval = $19, approval = $20,
            delegates_to = $21, a2a = $22, topics = $23, fallback_agent = $24, fallback_seconds = $25,
            version = a.version + 1, updated_at = now()
         where (",
        policy!("a"),
        ") is distinct from (",
        policy!("excluded"),
        ") returning ",
        agent_columns!()
    ))
    .bind(tx.tenant().0)
    .bind(name.as_str())
    .bind(&spec.description)
    .bind(&spec.instruction)
    .bind(bind::int(spec.lease_seconds))
    .bind(bind::int(spec.timeout_seconds))
    .bind(bind::int(spec.max_attempts))
    .bind(bind::int(spec.retry_backoff_seconds))
    .bind(spec.on_expiry.as_str())
    .bind(spec.max_concurrency.map(bind::int))
    .bind(spec.paused)
    .bind(spec.start_rate.map(|rate| bind::int(rate.limit)))
    .bind(spec.start_rate.map(|rate| bind::int(rate.per_seconds)))
    .bind(bind::json(submitters.as_ref()))
    .bind(submitter_keys)
    .bind(budgets.as_str())
    .bind(&spec.wake_url)
    .bind(bind::name(spec.wake_secret_name.as_ref()))
    .bind(spec.requires_approval)
    .bind(Json::of(&spec.approval).as_str().to_owned())
    .bind(Json::of(&spec.delegates_to).as_str().to_owned()).bind(spec.a2a).bind(Json::of(&spec.topics).as_str().to_owned()).bind(spec.fallback.as_ref().map(|fallback| fallback.agent.as_str())).bind(spec.fallback.as_ref().map(|fallback| bind::int(fallback.after_seconds)));
    let changed = tx.optional::<AgentRow>(upsert).await?.map(Agent::from);
    usage::set_budgets(tx, BudgetOwner::Agent(name), &spec.budgets).await?;
    set_wakeable(tx, name, spec.wake_url.is_some()).await?;
    Ok(changed)
}

/// Deletes an agent. This waits for transactions that hold the agent, so that a later statement
/// sees the tasks that they gave it.
pub async fn delete_agent(tx: &mut Tx, name: &Name) -> Result<()> {
    let delete = query(sql!(
        "with turns as (delete from fencepost.turns where tenant_id = $1 and agent = $2),
            seen as (delete from fencepost.workers_seen where tenant_id = $1 and agent = $2),
            memory as (delete from fencepost.memory where tenant_id = $1 and agent = $2),
            conversations as (delete from fencepost.conversations where tenant_id = $1 and agent = $2)
         delete from fencepost.agents where tenant_id = $1 and name = $2"
    ))
    .bind(tx.tenant().0)
    .bind(name.as_str());
    tx.execute(delete).await?;
    set_wakeable(tx, name, false).await?;
    usage::set_budgets(tx, BudgetOwner::Agent(name), &[]).await?;
    // This comes after the budgets, which is the order in which an attempt's end locks them.
    let forget = query(sql!(
        "delete from fencepost.agent_costs where tenant_id = $1 and agent = $2"
    ))
    .bind(tx.tenant().0)
    .bind(name.as_str());
    tx.execute(forget).await
}

async fn set_wakeable(tx: &mut Tx, agent: &Name, wakeable: bool) -> Result<()> {
    let change = query(if wakeable {
        sql!(
            "insert into fencepost.wakes (tenant_id, agent) values ($1, $2)
         on conflict (tenant_id, agent) do update set waiting_task = null"
        )
    } else {
        sql!("delete from fencepost.wakes where tenant_id = $1 and agent = $2")
    })
    .bind(tx.tenant().0)
    .bind(agent.as_str());
    tx.execute(change).await
}
