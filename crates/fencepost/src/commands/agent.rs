//! Implements `fencepost agent`, which inspects, pauses and deletes agents.

use anyhow::Result;
use fencepost_wire::{Name, Queue};

use super::Group;
use crate::output::{or_dash, time};
use crate::remote::Paging;

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the agents
    List(Paging),
    /// List each agent's unfinished tasks, and when a worker last came
    Queues(Paging),
    /// Show an agent's policy
    Get { name: Name },
    /// Start none of an agent's tasks, and go on taking them
    Pause { name: Name },
    /// End a pause
    Resume { name: Name },
    /// Delete an agent that has no unfinished task
    Delete { name: Name },
}

pub async fn run(
    Group {
        action,
        output,
        remote,
    }: Group<Action>,
) -> Result<()> {
    let client = remote.client()?;
    match action {
        Action::List(paging) => {
            output.page(
                &client.agents(&paging.into()).await?,
                ["NAME", "HELD BY", "UPDATED"],
                |agent| {
                    [
                        agent.name.to_string(),
                        or_dash(agent.paused.then_some("yes")),
                        time(agent.updated_at),
                    ]
                },
            );
        }
        Action::Queues(paging) => {
            let header = [
                "AGENT",
                "PAUSED",
                "WAITING",
                "READY",
                "ACTIVE",
                "UNCERTAIN",
                "WORKER SEEN",
            ];
            output.page(&client.queues(&paging.into()).await?, header, row);
        }
        Action::Get { name } => output.fields(&client.agent(&name).await?),
        Action::Pause { name } => output.one(&client.set_agent_paused(&name, true).await?, |_| {
            format!("Paused the agent {name}.")
        }),
        Action::Resume { name } => output
            .one(&client.set_agent_paused(&name, false).await?, |_| {
                format!("Resumed the agent {name}.")
            }),
        Action::Delete { name } => {
            client.delete_agent(&name).await?;
            output.deleted("agent", &name);
        }
    }
    Ok(())
}

fn row(
    Queue {
        agent,
        blocked_by,
        backlog,
        worker_seen_at,
        ..
    }: &Queue,
) -> [String; 7] {
    let [waiting, ready, active, uncertain] = [
        backlog.waiting,
        backlog.ready,
        backlog.active,
        backlog.uncertain,
    ]
    .map(|count| count.to_string());
    [
        agent.to_string(),
        or_dash(blocked_by.as_ref().map(|block| block.kind)),
        waiting,
        ready,
        active,
        uncertain,
        or_dash(worker_seen_at.map(time)),
    ]
}
