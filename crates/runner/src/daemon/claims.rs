//! Claims one agent's tasks. A slot is taken before each claim, so a lease never waits for a slot.

use std::sync::Arc;

use fencepost_client::{Client, retry_transient};
use fencepost_wire::{Claim, Name};
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

use crate::attempt;
use crate::infra::error::Error;
use crate::infra::support::RETRY_PAUSE;
use crate::runner::Runner;
use crate::trust::acceptance;

/// A claim is never cut off, since its lease could be lost. So a reload takes effect within this time.
const LONG_POLL_SECONDS: u32 = 5;

/// Claims and starts an agent's tasks whenever the runner file has that agent. Returns only when the
/// server refuses a claim permanently.
pub(crate) async fn take_tasks(runner: Arc<Runner>, name: Name) -> Error {
    let mut hosts = runner.host.subscribe();
    loop {
        let _ = hosts
            .wait_for(|host| host.config.agents.contains_key(&name))
            .await;
        let Ok(slot) = runner.slots.clone().acquire_owned().await else {
            continue;
        };
        let host = hosts.borrow_and_update().clone();
        let Some(agent) = host.config.agents.get(&name) else {
            continue;
        };
        if runner.registration.refuses(&name) {
            drop(slot);
            if runner.check_program(&host, &name).await.is_err() {
                tokio::select! {
                    () = acceptance::until_changed(&host.state, &name, agent) => {}
                    _ = hosts.changed() => {}
                }
            }
            continue;
        }
        // Agents share the free slots, so with several agents none may hold a slot through a long poll.
        let wait_seconds = if host.config.agents.len() == 1 {
            LONG_POLL_SECONDS
        } else {
            1
        };
        let claim = Claim {
            max: Some(1),
            wait_seconds: Some(wait_seconds),
            repositories: host.config.claimed_by(agent),
        };
        // Retries use the same key, so the server repeats a lease whose reply was lost.
        let asked = Instant::now();
        let key = Uuid::now_v7().to_string();
        match retry_transient("claim", || host.client.claim(&name, &claim, Some(&key)))
            .await
            .map(|mut claimed| claimed.leases.pop())
        {
            Ok(Some(lease)) => drop(
                runner
                    .runs
                    .spawn(attempt::start(runner.clone(), lease, slot)),
            ),
            Ok(None) => {
                drop(slot);
                // A draining server answers at once, so pause to avoid a busy loop.
                sleep_until(asked + RETRY_PAUSE).await;
            }
            Err(error) => return Error::Refused(name, error),
        }
    }
}

/// Asks whether the token may claim an agent's tasks, and claims none.
pub(crate) async fn try_claiming(client: &Client, agent: &Name) -> fencepost_client::Result<()> {
    let claim = Claim {
        max: Some(0),
        wait_seconds: None,
        repositories: None,
    };
    client.claim(agent, &claim, None).await.map(drop)
}
