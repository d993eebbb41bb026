//! Budgets, and how much of each is used.

use chrono::{DateTime, Utc};
use fencepost_wire::{
    AttemptId, Budget, BudgetLeft, BudgetStatus, BudgetUse, Json, Name, OnSpent, RunId, TaskId,
};
use sqlx::FromRow;

use crate::infra::rows::Nullable;
use crate::infra::statement::query;
use crate::{Result, Tx};

#[derive(Clone, Copy)]
pub enum BudgetOwner<'a> {
    Tenant,
    Agent(&'a Name),
    Task(TaskId),
    Run(RunId),
}

impl BudgetOwner<'_> {
    /// Returns the owner as it is stored in the column `owner`.
    pub fn key(self) -> String {
        match self {
            Self::Tenant => String::new(),
            Self::Agent(name) => name.to_string(),
            Self::Task(id) => format!("~{}", id.0),
            Self::Run(id) => format!("~~{}", id.0),
        }
    }
}

#[derive(FromRow)]
pub(crate) struct BudgetLeftRow {
    tokens_left: Option<i64>,
    cost_micros_left: Option<i64>,
}

impl From<BudgetLeftRow> for BudgetLeft {
    fn from(row: BudgetLeftRow) -> Self {
        let at_least_zero = |figure: i64| figure.max(0).cast_unsigned();
        Self {
            tokens: row.tokens_left.map(at_least_zero),
            cost_micros: row.cost_micros_left.map(at_least_zero),
        }
    }
}

#[derive(FromRow)]
struct BudgetRow {
    #[sqlx(try_from = "Nullable<i64>")]
    max_tokens: Option<u64>,
    #[sqlx(try_from = "Nullable<i64>")]
    max_cost_micros: Option<u64>,
    #[sqlx(try_from = "Nullable<i64>")]
    max_attempts: Option<u64>,
    #[sqlx(try_from = "Nullable<i64>")]
    max_running_seconds: Option<u64>,
    on_spent: Option<OnSpent>,
    #[sqlx(try_from = "Nullable<i32>")]
    window_seconds: Option<u32>,
    #[sqlx(try_from = "i64")]
    tokens: u64,
    #[sqlx(try_from = "i64")]
    cost_micros: u64,
    #[sqlx(try_from = "i64")]
    attempts: u64,
    #[sqlx(try_from = "i64")]
    running_seconds: u64,
    spent: bool,
    resets_at: Option<DateTime<Utc>>,
}

impl From<BudgetRow> for BudgetStatus {
    fn from(row: BudgetRow) -> Self {
        Self {
            budget: Budget {
                tokens: row.max_tokens,
                cost_micros: row.max_cost_micros,
                attempts: row.max_attempts,
                running_seconds: row.max_running_seconds,
                on_spent: row.on_spent,
                window_seconds: row.window_seconds,
            },
            used: BudgetUse {
                tokens: row.tokens,
                cost_micros: row.cost_micros,
                attempts: row.attempts,
                running_seconds: row.running_seconds,
            },
            spent: row.spent,
            resets_at: row.resets_at,
        }
    }
}

pub async fn budget_left(tx: &mut Tx, attempt: AttemptId) -> Result<BudgetLeft> {
    let select = query(sql!(
        "select tokens as tokens_left, remaining.cost_micros as cost_micros_left
         from fencepost.attempts a, ",
        routine!("budget_left(a, clock_timestamp()) remaining where a.id = $1")
    ));
    Ok(tx
        .one::<BudgetLeftRow>(select.bind(attempt.0))
        .await?
        .into())
}

/// Replaces an owner's budgets, each of which must have `on_spent` set. A budget whose window stays
/// the same keeps its count.
pub async fn set_budgets(tx: &mut Tx, owner: BudgetOwner<'_>, budgets: &[Budget]) -> Result<()> {
    let call = query(sql!("select ", routine!("set_budgets($1, $2, $3)")))
        .bind(tx.tenant().0)
        .bind(owner.key())
        .bind(Json::of(&budgets).as_str());
    tx.execute(call).await
}

/// Resets what an owner's budgets have counted, for a retry.
pub async fn refill_budgets(tx: &mut Tx, owner: BudgetOwner<'_>) -> Result<()> {
    let update = query(sql!(
        "update fencepost.budgets set tokens = 0, cost_micros = 0, attempts = 0, running_ms = 0 where tenant_id = $1 and owner = $2"
    )).bind(tx.tenant().0).bind(owner.key());
    tx.execute(update).await
}

/// Lists an owner's budgets, shortest window first.
pub async fn list_budgets(tx: &mut Tx, owner: BudgetOwner<'_>) -> Result<Vec<BudgetStatus>> {
    let select = query(sql!(
        "select ",
        columns!("(s.budget)": max_tokens max_cost_micros max_attempts max_running_seconds on_spent),
        ", nullif((s.budget).window_seconds, 0) as window_seconds, tokens, cost_micros, attempts, running_ms / 1000 as running_seconds,
           exhausted is not null or (attempts >= (s.budget).max_attempts) is true as spent, resets_at from ",
        routine!("budgets_of($1, array[$2], now()) s"),
        " order by window_seconds"
    )).bind(tx.tenant().0).bind(owner.key());
    tx.all_as::<BudgetRow, _>(select).await
}
