use fencepost_wire::{AttemptId, Budget, BudgetLeft, BudgetStatus, BudgetUse, Json, Name, RunId, TaskId};
use sqlx::query;

use crate::rows::Columns;
use crate::{Result, Tx};

#[derive(Clone, Copy)]
pub enum BudgetOwner<'a> {
    Tenant,
    Agent(&'a Name),
    Task(TaskId),
    Run(RunId),
}

impl BudgetOwner<'_> {
    /// As in the column `owner`.
    pub fn key(self) -> String {
        match self {
            Self::Tenant => String::new(),
            Self::Agent(name) => name.to_string(),
            Self::Task(id) => format!("~{}", id.0),
            Self::Run(id) => format!("~~{}", id.0),
        }
    }
}

pub(crate) fn left(row: &mut Columns<'_>) -> Result<BudgetLeft> {
    let at_least_none = |figure: Option<i64>| figure.map(|figure| figure.max(0).cast_unsigned());
    Ok(BudgetLeft { tokens: at_least_none(row.next()?), cost_micros: at_least_none(row.next()?) })
}

fn status(row: &mut Columns<'_>) -> Result<BudgetStatus> {
    Ok(BudgetStatus {
        budget: Budget {
            tokens: row.next()?,
            cost_micros: row.next()?,
            attempts: row.next()?,
            running_seconds: row.next()?,
            on_spent: row.next()?,
            window_seconds: row.next()?,
        },
        used: BudgetUse {
            tokens: row.next()?,
            cost_micros: row.next()?,
            attempts: row.next()?,
            running_seconds: row.next()?,
        },
        spent: row.next()?,
        resets_at: row.next()?,
    })
}

impl Tx {
    pub async fn budget_left(&mut self, attempt: AttemptId) -> Result<BudgetLeft> {
        let select = query(concat!(
            "select tokens, remaining.cost_micros from fencepost.attempts a, ",
            routine!("budget_left(a, clock_timestamp()) remaining where a.id = $1")
        ));
        self.calls.one(select.bind(attempt.0), left).await
    }

    /// A budget whose window stays the same keeps its count. Each must have its `on_spent`.
    pub async fn set_budgets(&mut self, owner: BudgetOwner<'_>, budgets: &[Budget]) -> Result<()> {
        let call = query(concat!("select ", routine!("set_budgets($1, $2, $3)")));
        let call = call.bind(self.tenant.0).bind(owner.key()).bind(Json::of(&budgets).as_str());
        self.calls.execute(call).await.map(drop)
    }

    /// For a retry.
    pub async fn refill_budgets(&mut self, owner: BudgetOwner<'_>) -> Result<()> {
        let update = query(
            "update fencepost.budgets set tokens = 0, cost_micros = 0, attempts = 0, running_ms = 0 where tenant_id = $1 and owner = $2",
        );
        self.calls.execute(update.bind(self.tenant.0).bind(owner.key())).await.map(drop)
    }

    /// The shortest window first.
    pub async fn budgets(&mut self, owner: BudgetOwner<'_>) -> Result<Vec<BudgetStatus>> {
        let select = query(concat!(
            "select ",
            columns!("(s.budget)": max_tokens max_cost_micros max_attempts max_running_seconds on_spent),
            ", nullif((s.budget).window_seconds, 0) as window_seconds, tokens, cost_micros, attempts, running_ms / 1000,
               exhausted is not null or (attempts >= (s.budget).max_attempts) is true, resets_at from ",
            routine!("budgets_of($1, array[$2], now()) s"),
            " order by window_seconds"
        ));
        self.calls.all(select.bind(self.tenant.0).bind(owner.key()), status).await
    }
}
