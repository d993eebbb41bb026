use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use chrono::{DateTime, Utc};
use fencepost_client::Client;
use fencepost_wire::{
    AssignTask, CancelTask, CreateTask, Event, EventQuery, Json, LossyText, Name, Outcome, ResolveTask, Task,
    TaskId, TaskQuery, TaskState,
};

use crate::files;
use crate::output::{Output, or_dash, table, time};
use crate::remote::{Paging, Remote};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a task
    Create(Create),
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
    /// Give a task to an agent
    Assign {
        id: TaskId,
        #[arg(long)]
        agent: Name,
    },
    /// Cancel a task
    Cancel {
        id: TaskId,
        #[arg(long)]
        reason: Option<String>,
    },
    /// Reopen a failed, cancelled or uncertain task
    Retry { id: TaskId },
    /// Settle an uncertain task, as an admin
    Resolve {
        id: TaskId,
        /// succeeded or failed
        #[arg(long)]
        outcome: Outcome,
        /// JSON, or @FILE
        #[arg(long, value_parser = json)]
        result: Option<Json>,
        #[arg(long)]
        reason: Option<String>,
    },
}

#[derive(clap::Args)]
struct Create {
    #[arg(long)]
    title: String,
    #[arg(long)]
    agent: Option<Name>,
    #[arg(long)]
    instruction: Option<String>,
    /// JSON, or @FILE, or @- for standard input
    #[arg(long, value_parser = json)]
    input: Option<Json>,
    /// Higher goes first [default: 0]
    #[arg(long, allow_negative_numbers = true, value_name = "N")]
    priority: Option<i32>,
    /// Do not start before this RFC 3339 time, such as 2027-01-31T09:00:00+01:00
    #[arg(long, value_name = "TIME", value_parser = fencepost_wire::parse_time)]
    run_at: Option<DateTime<Utc>>,
    #[arg(long = "label", value_name = "NAME:VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
    /// Your own id for the task
    #[arg(long)]
    reference: Option<String>,
    /// Running the command again with this key makes no second task
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Then follow it, as `watch` does
    #[arg(long)]
    watch: bool,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once([':', '=']).map(|(name, value)| (name.into(), value.into())).ok_or("expected NAME:VALUE")
}

fn json(text: &str) -> Result<Json> {
    let text = text.strip_prefix('@').map_or(Ok(text.into()), |file| files::read_text(Path::new(file)))?;
    serde_json::from_str(&text)
        .map_err(|error| anyhow::anyhow!("it is not JSON ({error}); plain text needs double quotes"))
}

pub async fn run(Arguments { action, output, remote }: Arguments) -> Result<()> {
    let client = remote.client()?;
    let task = match action {
        Action::Create(Create {
            title,
            agent,
            instruction,
            input,
            priority,
            run_at,
            labels,
            reference,
            idempotency_key,
            watch,
        }) => {
            let labels = Some(labels.into_iter().collect());
            let request =
                CreateTask { title, agent, instruction, input, priority, run_at, labels, reference };
            let task = client.create_task(&request, idempotency_key.as_deref()).await?;
            if watch {
                return watch_and_report(&client, task.id, output).await;
            }
            task
        }
        Action::List { state, agent, labels, paging: Paging { limit, cursor } } => {
            let label = labels.iter().map(|(name, value)| format!("{name}:{value}")).collect();
            let tasks = client.tasks(&TaskQuery { state, agent, label, limit, cursor }).await?;
            output.page(&tasks, ["ID", "STATE", "AGENT", "CREATED", "TITLE"], |task| {
                [
                    task.id.to_string(),
                    task.state.to_string(),
                    or_dash(task.agent.as_ref()),
                    time(task.created_at),
                    task.title.clone(),
                ]
            });
            return Ok(());
        }
        Action::Get { id } => client.task(id).await?,
        Action::Watch { id } => return watch_and_report(&client, id, output).await,
        Action::Assign { id, agent } => client.assign_task(id, &AssignTask { agent }).await?,
        Action::Cancel { id, reason } => {
            client.cancel_task(id, &CancelTask { reason: reason.map(LossyText) }).await?
        }
        Action::Retry { id } => client.retry_task(id).await?,
        Action::Resolve { id, outcome, result, reason } => {
            client
                .resolve_task(
                    id,
                    &ResolveTask { outcome, result, reason: reason.map(LossyText), fence: None },
                )
                .await?
        }
    };
    output.one(&task, describe);
    Ok(())
}

/// Events go to standard error, so that standard output is the task alone.
async fn watch_and_report(client: &Client, id: TaskId, output: Output) -> Result<()> {
    let task = watch(client, id, |event| eprintln!("{}  {}", time(event.at), event.kind)).await?;
    output.one(&task, describe);
    if task.state != TaskState::Succeeded {
        bail!("the task's state is `{}`", task.state);
    }
    Ok(())
}

/// Shows each of the task's events once, and returns the task when it needs no more waiting for.
/// Once the task has been found, it rides out restarts of the server.
pub async fn watch(client: &Client, id: TaskId, mut show: impl FnMut(&Event)) -> Result<Task> {
    let mut query = EventQuery { task_id: Some(id), ..EventQuery::default() };
    loop {
        match watch_round(client, id, &mut query, &mut show).await {
            Ok(Some(task)) => return Ok(task),
            Ok(None) => {}
            Err(error) if error.is_transient() && query.cursor.is_some() => {
                tokio::time::sleep(Duration::from_secs(1)).await
            }
            Err(error) => return Err(error.into()),
        }
    }
}

async fn watch_round(
    client: &Client,
    id: TaskId,
    query: &mut EventQuery,
    show: &mut impl FnMut(&Event),
) -> fencepost_client::Result<Option<Task>> {
    // The task is read first, so that the events read next include those that led to its state.
    let task = client.task(id).await?;
    let (mut has_more, mut had_news) = (true, false);
    while has_more {
        let page = client.events(query).await?;
        page.items.iter().for_each(&mut *show);
        (query.cursor, has_more, had_news) =
            (Some(page.next_cursor), page.has_more, had_news || !page.items.is_empty());
    }
    if task.state.is_finished() || task.state == TaskState::Uncertain {
        return Ok(Some(task));
    }
    if !had_news && client.follow_events(query).await?.next().await?.is_none() {
        // The server is draining.
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Ok(None)
}

fn describe(task: &Task) -> String {
    let clip = |text: &str| match text.char_indices().nth(400) {
        Some((end, _)) => format!("{}… ({} bytes; --json shows all)", &text[..end], text.len()),
        None => text.to_owned(),
    };
    let payload =
        |json: &Option<Json>| json.as_ref().map(Json::as_str).filter(|text| *text != "null").map(clip);
    let labels: Vec<_> = task.labels.iter().map(|(name, value)| format!("{name}:{value}")).collect();
    let attempt = task.latest_attempt.as_ref();
    let fields = [
        ("id", Some(task.id.to_string())),
        ("title", Some(task.title.clone())),
        ("state", Some(task.state.to_string())),
        ("agent", Some(or_dash(task.agent.as_ref()))),
        ("priority", (task.priority != 0).then(|| task.priority.to_string())),
        ("labels", (!labels.is_empty()).then(|| labels.join(" "))),
        ("reference", task.reference.clone()),
        ("created", Some(format!("{} by {}", time(task.created_at), task.created_by.subject))),
        ("run at", task.run_at.map(time)),
        (
            "attempt",
            attempt.map(|attempt| {
                format!("{}, {}, by {}", attempt.number, attempt.state, attempt.worker.subject)
            }),
        ),
        ("finished", task.finished_at.map(time)),
        ("reason", task.reason.as_ref().or(attempt.and_then(|attempt| attempt.reason.as_ref())).cloned()),
        ("instruction", task.instruction.as_ref().and_then(Option::as_deref).map(clip)),
        ("input", payload(&task.input)),
        ("result", payload(&task.result)),
    ];
    table(fields.into_iter().filter_map(|(name, value)| Some([name.into(), value?])))
}
