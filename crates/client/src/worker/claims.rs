//! Claims tasks and hands them to their handlers, until the worker stops.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fencepost_wire::{Claim, Claimed, Name, limits};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use super::Worker;
use super::attempt::{Attempt, Server};
use super::batches::Batcher;
use super::handler::Handler;
use crate::retry::RETRY_PAUSE;
use crate::{Client, Error, Result};

/// A claim is never cut off, since its leases could be on their way. So an idle worker takes this
/// long to stop.
const LONG_POLL_SECONDS: u32 = 3;
const CLAIM_TIMEOUT: Duration = Duration::from_secs(30);
/// Handlers that are stopped for a shutdown have this long to end.
const LAST_WAIT: Duration = Duration::from_secs(5);

pub(super) async fn serve(
    worker: Worker,
    drain: &CancellationToken,
    halt: &CancellationToken,
) -> Result<()> {
    let handlers = by_agent(worker.handlers)?;
    if worker.concurrency == 0 {
        return Err(Error::Settings("the concurrency must be at least 1".into()));
    }
    let server = Arc::new(Server {
        heartbeats: Batcher::spawn(worker.client.clone(), "/batch/heartbeats"),
        completions: Batcher::spawn(worker.client.clone(), "/batch/completions"),
        client: worker.client,
        carry_on: worker.carry_on,
        halt: halt.clone(),
        children: TaskTracker::new(),
    });
    // If this future is dropped, its handlers must not go on without their leases.
    let _halt_on_drop = halt.clone().drop_guard();
    let mut agents = JoinSet::new();
    for (agent, handler) in handlers {
        let slots = worker.concurrency as usize;
        agents.spawn(work_for(
            agent,
            handler,
            slots,
            server.clone(),
            drain.clone(),
        ));
    }
    let mut first_error = Ok(());
    let all_ended = async {
        while let Some(ended) = agents.join_next().await {
            if let Ok(Err(error)) = ended
                && first_error.is_ok()
            {
                first_error = Err(error);
            }
        }
        server.children.close();
        server.children.wait().await;
    };
    let out_of_time = async {
        drain.cancelled().await;
        tracing::info!("stopping");
        let _ = timeout(worker.drain_timeout, halt.cancelled()).await;
        halt.cancel();
        sleep(LAST_WAIT).await;
    };
    tokio::select! {
        () = all_ended => {}
        () = out_of_time => {}
    }
    first_error
}

fn by_agent(handlers: Vec<(String, Handler)>) -> Result<BTreeMap<Name, Handler>> {
    let mut by_agent = BTreeMap::new();
    for (name, handler) in handlers {
        let unusable =
            |why: &dyn std::fmt::Display| Error::Settings(format!("the agent `{name}`: {why}"));
        let agent: Name = name.parse().map_err(|why| unusable(&why))?;
        if by_agent.insert(agent, handler).is_some() {
            return Err(unusable(&"it has a handler already"));
        }
    }
    if by_agent.is_empty() {
        return Err(Error::Settings("the worker has no handler".into()));
    }
    Ok(by_agent)
}

/// Claims one agent's tasks until the drain, and then waits for those that it has.
async fn work_for(
    agent: Name,
    handler: Handler,
    slots: usize,
    server: Arc<Server>,
    drain: CancellationToken,
) -> Result<()> {
    let mut attempts = JoinSet::new();
    let mut refusal = Ok(());
    while !drain.is_cancelled() {
        while attempts.try_join_next().is_some() {}
        let max = (slots - attempts.len()).min(limits::BATCH_ITEMS) as u32;
        if max == 0 {
            attempts.join_next().await;
            continue;
        }
        let asked = Instant::now();
        let (leases, is_replay) = match claim(&server.client, &agent, max, &drain).await {
            Ok((claimed, is_replay)) => (claimed.leases, is_replay),
            Err(error) => {
                refusal = Err(error);
                drain.cancel();
                break;
            }
        };
        if leases.is_empty() {
            // A server that is draining answers at once.
            drain
                .run_until_cancelled(sleep_until(asked + RETRY_PAUSE))
                .await;
        }
        for lease in leases {
            let attempt = Attempt::new(lease, &server, &handler);
            if drain.is_cancelled() {
                attempts.spawn(attempt.decline());
            } else {
                attempts.spawn(attempt.work(is_replay));
            }
        }
    }
    while attempts.join_next().await.is_some() {}
    refusal
}

/// All tries have one key, so the server repeats the leases of a reply that was lost. This also
/// returns whether it did.
async fn claim(
    client: &Client,
    agent: &Name,
    max: u32,
    drain: &CancellationToken,
) -> Result<(Claimed, bool)> {
    let path = format!("/agents/{agent}/claim");
    let key = Uuid::new_v4().to_string();
    let claim = Claim {
        max: Some(max),
        wait_seconds: Some(LONG_POLL_SECONDS),
        repositories: None,
    };
    let mut has_warned = false;
    loop {
        let once = async {
            let request = client.post(&path, &claim, Some(&key));
            let response = client.send(request.timeout(CLAIM_TIMEOUT)).await?;
            let is_replay = response.headers().contains_key("idempotent-replayed");
            Ok((client.read(response).await?, is_replay))
        };
        let error: Error = match once.await {
            Ok(claimed) => return Ok(claimed),
            Err(error) => error,
        };
        if !error.is_transient() {
            return Err(naming_the_agent(error, agent));
        }
        if drain.is_cancelled() {
            return Ok((Claimed { leases: Vec::new() }, false));
        }
        if !std::mem::replace(&mut has_warned, true) {
            tracing::warn!(%error, "cannot claim; trying again");
        }
        drain.run_until_cancelled(sleep(error.retry_pause())).await;
    }
}

fn naming_the_agent(mut error: Error, agent: &Name) -> Error {
    if let Error::Problem(problem) = &mut error {
        let hint = match problem.detail.as_str() {
            "no such agent" => "; create the agent with `fencepost apply`",
            _ => "",
        };
        problem.detail = format!(
            "cannot claim for the agent `{agent}`: {}{hint}",
            problem.detail
        );
    }
    error
}
