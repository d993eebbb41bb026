//! Works out what a topmost run or task did in each repository.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use fencepost_wire::{
    Approval, ApprovalState, ForgeTrigger, Name, Outcome, Run, Source, StepKind, Task, Workspace,
    limits,
};
use serde_json::Value;

use crate::infra::check;

/// A run or a task that nothing else made.
pub struct Root {
    pub state: String,
    pub created_at: DateTime<Utc>,
    pub rounds: u32,
    source: Option<Source>,
    opened_pull_request: Option<u64>,
}

impl From<Run> for Root {
    fn from(run: Run) -> Self {
        let steps = run.steps.unwrap_or_default();
        let opened_pull_request = steps
            .values()
            .filter(|step| step.kind == StepKind::PullRequest)
            .filter_map(|step| serde_json::from_str::<Value>(step.output.as_ref()?.as_str()).ok())
            .find_map(|output| output["number"].as_u64());
        Self {
            state: run.state.to_string(),
            created_at: run.created_at,
            rounds: steps.values().map(|step| step.round).max().unwrap_or(1),
            source: run.source,
            opened_pull_request,
        }
    }
}

impl From<Task> for Root {
    fn from(task: Task) -> Self {
        Self {
            state: task.state.to_string(),
            created_at: task.created_at,
            rounds: 1,
            source: task.source,
            opened_pull_request: None,
        }
    }
}

/// A root that is a task, or any task below a root.
pub struct TaskInTree {
    pub agent: Option<Name>,
    pub workspace: Option<Workspace>,
    pub cost_micros: u64,
    /// When the task succeeded, if it had announced a push.
    pub pushed_at: Option<DateTime<Utc>>,
}

#[derive(Default)]
pub struct Figures {
    pub pull_request: Option<u64>,
    pub agent: Option<Name>,
    pub cost_micros: u64,
    pub approved: u32,
    pub rejected: u32,
    pub green_ms: Option<u64>,
}

/// Returns the figures of each repository, by its name in lower case. What has no workspace counts
/// for the repository that the root came from. `tasks` must be ordered oldest first.
pub fn figures(
    root: &Root,
    tasks: &[TaskInTree],
    approvals: &[Approval],
) -> BTreeMap<String, Figures> {
    let source = root.source.as_ref();
    let home = source
        .and_then(|source| source.repository.as_deref())
        // A webhook's sender chose this name, and no query could ask for an odd one.
        .filter(|name| check::line("", name, limits::KEY_CHARS).is_ok())
        .map(str::to_ascii_lowercase);
    let repository_of = |workspace: &Option<Workspace>| match workspace {
        Some(workspace) => Some(workspace.repository.to_ascii_lowercase()),
        None => home.clone(),
    };
    let began_red = source.is_some_and(|source| {
        source.check == Some(Outcome::Failed) || source.trigger == Some(ForgeTrigger::Failure)
    });

    let mut all = BTreeMap::<_, Figures>::new();
    if let Some(home) = &home {
        all.entry(home.clone()).or_default().pull_request = source
            .and_then(|source| source.pull_request)
            .or(root.opened_pull_request);
    }
    for task in tasks {
        let Some(repository) = repository_of(&task.workspace) else {
            continue;
        };
        let figures = all.entry(repository).or_default();
        figures.agent = figures.agent.take().or(task.agent.clone());
        figures.cost_micros = figures.cost_micros.saturating_add(task.cost_micros);
        if let Some(pushed_at) = task.pushed_at.filter(|_| began_red) {
            let taken = (pushed_at - root.created_at).num_milliseconds();
            figures.green_ms.get_or_insert(taken.unsigned_abs());
        }
    }
    for approval in approvals.iter().filter(|one| !one.artifacts.is_empty()) {
        if let Some(repository) = repository_of(&approval.workspace) {
            let figures = all.entry(repository).or_default();
            figures.approved += u32::from(approval.state == ApprovalState::Approved);
            figures.rejected += u32::from(approval.state == ApprovalState::Rejected);
        }
    }
    all
}
