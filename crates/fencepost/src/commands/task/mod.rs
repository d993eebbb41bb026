//! Implements `fencepost task`, which creates, inspects and steers tasks.

mod bulk;
mod create;
mod describe;
mod logs;
pub mod prepare;
mod steer;
mod watch;

use std::collections::BTreeMap;

use anyhow::Result;
use bulk::Selection;
use create::{Create, Fields};
use describe::describe;
use fencepost_wire::{
    AssignTask, BulkCancel, BulkRetry, CancelTask, Json, LossyText, Name, Outcome, ResolveTask,
    TaskId, TaskQuery, TaskState,
};
pub use logs::attempt;
use watch::watch_and_report;

use super::Group;
use crate::output::{or_dash, time};
use crate::remote::Paging;
use crate::{files, usage_error};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Create a task
    Create(Box<Create>),
    /// Show what `create` would run, with its digest, and make nothing
    Prepare(Box<Fields>),
    /// List tasks, newest first
    List {
        #[arg(long)]
        state: Option<TaskState>,
        #[arg(long)]
        agent: Option<Name>,
        /// Only tasks with this label. Repeat it to require several
        #[arg(long = "label", value_name = "NAME:VALUE", value_parser = label)]
        labels: Vec<(String, String)>,
        #[command(flatten)]
        paging: Paging,
    },
    /// Show a task
    Get { id: TaskId },
    /// Follow a task until it is finished or uncertain. Exits with 0 only if it succeeded
    Watch { id: TaskId },
    /// Print a task's log. With --json, an entry on each line
    Logs {
        id: TaskId,
        /// Go on printing, through further attempts too, until the task is finished or uncertain
        #[arg(long, short)]
        follow: bool,
        /// The attempt's number [default: the latest]
        #[arg(long, value_name = "N")]
        attempt: Option<u32>,
    },
    /// Give a task to an agent
    Assign {
        id: TaskId,
        #[arg(long)]
        agent: Name,
    },
    /// Cancel a task, or all that fit a filter. A filter takes uncertain tasks only if it names that state
    Cancel {
        #[command(flatten)]
        selection: Selection,
        #[arg(long)]
        reason: Option<String>,
    },
    /// Reopen a failed, cancelled or uncertain task, or all that fit a filter: by default, the failed ones
    Retry(Selection),
    /// Send a message to a task's agent, and wait until the agent has it
    Steer {
        id: TaskId,
        text: String,
        /// Do not wait
        #[arg(long)]
        no_wait: bool,
    },
    /// Settle an uncertain task, as an admin
    Resolve {
        id: TaskId,
        /// succeeded or failed
        #[arg(long)]
        outcome: Outcome,
        /// JSON, or @FILE
        #[arg(long, value_parser = files::json_argument)]
        result: Option<Json>,
        #[arg(long)]
        reason: Option<String>,
    },
}

pub fn label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once([':', '='])
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("expected NAME:VALUE")
}

/// Collects labels and refuses a repeated name. A task has one value for each name, so a repeat
/// would silently lose a value.
pub fn label_map(labels: Vec<(String, String)>) -> Result<BTreeMap<String, String>> {
    let mut map = BTreeMap::new();
    for (name, value) in labels {
        if map.insert(name.clone(), value).is_some() {
            return Err(usage_error(format!("--label {name} is given twice")));
        }
    }
    Ok(map)
}

pub async fn run(
    Group {
        action,
        output,
        remote,
    }: Group<Action>,
) -> Result<()> {
    let client = remote.client()?;
    let task = match action {
        Action::Create(create) => return create.run(&client, output).await,
        Action::Prepare(fields) => {
            return prepare::show(&client.prepare(&fields.into_request()?).await?, output);
        }
        Action::List {
            state,
            agent,
            labels,
            paging: Paging { limit, cursor },
        } => {
            let label = labels
                .iter()
                .map(|(name, value)| format!("{name}:{value}"))
                .collect();
            let tasks = client
                .tasks(&TaskQuery {
                    state,
                    agent,
                    label,
                    limit,
                    cursor,
                })
                .await?;
            output.page(
                &tasks,
                ["ID", "STATE", "BLOCKED BY", "AGENT", "CREATED", "TITLE"],
                |task| {
                    [
                        task.id.to_string(),
                        task.state.to_string(),
                        or_dash(task.blocked_by.as_ref().map(|blocked| blocked.kind)),
                        or_dash(task.agent.as_ref()),
                        time(task.created_at),
                        task.title.clone(),
                    ]
                },
            );
            return Ok(());
        }
        Action::Get { id } => client.task(id).await?,
        Action::Watch { id } => return watch_and_report(&client, id, output).await,
        Action::Logs {
            id,
            follow: true,
            attempt,
        } => {
            return logs::follow(&client, id, attempt, output).await;
        }
        Action::Logs { id, attempt, .. } => return logs::show(&client, id, attempt, output).await,
        Action::Assign { id, agent } => client.assign_task(id, &AssignTask { agent }).await?,
        Action::Cancel {
            selection: Selection { id: Some(id), .. },
            reason,
        } => {
            client
                .cancel_task(
                    id,
                    &CancelTask {
                        reason: reason.map(LossyText),
                    },
                )
                .await?
        }
        Action::Cancel { selection, reason } => {
            let cancel = async |filter, cursor| {
                client
                    .cancel_tasks(&BulkCancel {
                        filter,
                        reason: reason.clone().map(LossyText),
                        cursor,
                        dry_run: false,
                    })
                    .await
            };
            return selection.for_all(output, "Cancelled", cancel).await;
        }
        Action::Steer { id, text, no_wait } => {
            return steer::run(&client, output, id, text, no_wait).await;
        }
        Action::Retry(Selection { id: Some(id), .. }) => client.retry_task(id).await?,
        Action::Retry(selection) => {
            let retry = async |filter, cursor| {
                client
                    .retry_tasks(&BulkRetry {
                        filter,
                        cursor,
                        dry_run: false,
                    })
                    .await
            };
            return selection.for_all(output, "Retried", retry).await;
        }
        Action::Resolve {
            id,
            outcome,
            result,
            reason,
        } => {
            client
                .resolve_task(
                    id,
                    &ResolveTask {
                        outcome,
                        result,
                        reason: reason.map(LossyText),
                        fence: None,
                        usage: None,
                        observed: None,
                    },
                )
                .await?
        }
    };
    output.one(&task, describe);
    Ok(())
}
