//! Validates budgets and usage reports.

use fencepost_wire::{Budget, Error, OnSpent, Result, Usage, limits};

use crate::infra::check;

const MAX_CAP: u64 = 10_u64.pow(15);

const MAX_WINDOW_SECONDS: u32 = 366 * 86_400;

#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    Task,
    /// An agent or a tenant, whose budgets can be changed later.
    Shared,
}

impl Owner {
    /// Returns whether a spent budget may hold tasks. A task's lifetime budget can never be raised,
    /// so it would hold the task forever.
    fn can_hold(self, budget: &Budget) -> bool {
        self == Self::Shared || budget.window_seconds.is_some()
    }
}

pub fn check_all(budgets: &[Budget], owner: Owner) -> Result<()> {
    check::count("budgets", budgets.len(), limits::BUDGETS)?;
    for (position, budget) in budgets.iter().enumerate() {
        let field = |name| format!("budgets[{position}].{name}");
        let caps = [
            ("tokens", budget.tokens),
            ("cost_micros", budget.cost_micros),
            ("attempts", budget.attempts),
            ("running_seconds", budget.running_seconds),
        ];
        if caps.iter().all(|(_, cap)| cap.is_none()) {
            return Err(Error::invalid(
                format_args!("budgets[{position}]"),
                "needs one of `tokens`, `cost_micros`, `attempts` and `running_seconds`",
            ));
        }
        for (name, cap) in caps {
            check::range(field(name), cap.unwrap_or(1), 1..=MAX_CAP)?;
        }
        check::range(
            field("window_seconds"),
            budget.window_seconds.unwrap_or(1),
            1..=MAX_WINDOW_SECONDS,
        )?;
        if budgets[..position]
            .iter()
            .any(|earlier| earlier.window_seconds == budget.window_seconds)
        {
            return Err(Error::invalid(
                field("window_seconds"),
                "an earlier budget has the same window; put their caps in one",
            ));
        }
        if budget.on_spent == Some(OnSpent::Hold) && !owner.can_hold(budget) {
            return Err(Error::invalid(
                field("on_spent"),
                "`hold` needs `window_seconds`, since a task's budget for life never refills",
            ));
        }
    }
    Ok(())
}

/// Fills in each budget's `on_spent`.
pub fn with_defaults(budgets: &[Budget], owner: Owner) -> Vec<Budget> {
    let default = |budget| {
        if owner.can_hold(budget) {
            OnSpent::Hold
        } else {
            OnSpent::Fail
        }
    };
    budgets
        .iter()
        .map(|budget| Budget {
            on_spent: budget.on_spent.or(Some(default(budget))),
            ..*budget
        })
        .collect()
}

/// Returns whether `reason` is the text that the server gives when a budget ends an attempt.
pub fn is_spent(reason: &str) -> bool {
    let rest = ["tenant", "agent", "run", "task"]
        .iter()
        .find_map(|owner| reason.strip_prefix(&format!("the {owner}'s budget of ")));
    rest.is_some_and(|rest| rest.ends_with(" is spent"))
}

pub fn check_usage(usage: Option<Usage>) -> Result<Usage> {
    let usage = usage.unwrap_or_default();
    for (field, value) in [
        ("usage.input_tokens", usage.input_tokens),
        ("usage.output_tokens", usage.output_tokens),
        ("usage.cost_micros", usage.cost_micros),
    ] {
        check::range(field, value.unwrap_or(0), 0..=limits::USAGE_FIGURE)?;
    }
    Ok(usage)
}
