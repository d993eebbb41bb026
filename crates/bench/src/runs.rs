//! Measures runs of a workflow whose three tasks follow one another, in one tenant.  The first step gets
//! the run's 1 KB input, and each other step the output before it.

use std::time::Duration;

use anyhow::{Result, ensure};
use fencepost_client::Client;
use fencepost_wire::{RunQuery, RunState};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::connection::Connection;
use crate::lifecycle::{STALLED_AFTER, work};
use crate::setup::{self, AGENT, Tenant, name};
use crate::{Counter, Report, Settings, finish, payload, rate};

const WORKFLOW: &str = "fencepost-bench";
const STEPS: u64 = 3;

pub async fn run(client: &Client, settings: Settings, completed: Counter) -> Result<Report> {
    let tenant = Tenant::prepare_one(client).await?;
    let step = |needs: &[&str], input: &str| json!({"kind": "task", "agent": AGENT, "needs": needs, "input": input});
    let spec = json!({"steps": {
        "first": step(&[], "{{ input }}"),
        "second": step(&["first"], "{{ steps.first.output }}"),
        "third": step(&["second"], "{{ steps.second.output }}"),
    }});
    tenant
        .admin
        .put_workflow(&name(WORKFLOW)?, &serde_json::from_str(&spec.to_string())?)
        .await?;
    let before = setup::stored(std::slice::from_ref(&tenant)).await?;

    let started_runs = Counter::default();
    let done = CancellationToken::new();
    let mut producers = JoinSet::new();
    let mut workers = JoinSet::new();
    for _ in 0..settings.workers {
        workers.spawn(work(
            tenant.connect().await?,
            settings,
            completed.clone(),
            done.clone(),
        ));
    }
    let started = Instant::now();
    for _ in 0..settings.producers {
        producers.spawn(produce(
            tenant.connect().await?,
            started + settings.duration,
            started_runs.clone(),
        ));
    }
    let drain = async {
        finish(&mut producers).await?;
        let mut last_progress = (completed.get(), Instant::now());
        while completed.get() < STEPS * started_runs.get() || is_still_running(&tenant).await? {
            sleep(Duration::from_millis(5)).await;
            if completed.get() > last_progress.0 {
                last_progress = (completed.get(), Instant::now());
            }
            ensure!(
                last_progress.1.elapsed() < STALLED_AFTER,
                "some runs never ended"
            );
        }
        done.cancel();
        Ok(())
    };
    tokio::try_join!(drain, finish(&mut workers))?;

    let steps = STEPS * started_runs.get();
    let after = setup::stored(&[tenant]).await?;
    let stored = (after.0 - before.0, after.1 - before.1);
    ensure!(
        stored == (steps, steps),
        "the runs have {steps} steps, but {stored:?} tasks are stored as made and completed"
    );
    let (steps_per_second, seconds) = rate(steps, started);
    Ok(Report::Runs {
        steps_per_second,
        runs: started_runs.get(),
        seconds,
    })
}

async fn produce(mut connection: Connection, until: Instant, started: Counter) -> Result<()> {
    let path = format!("/api/v1/workflows/{WORKFLOW}/runs");
    let body = payload::one_run();
    while Instant::now() < until {
        connection.post(&path, body.clone()).await?;
        started.add(1);
    }
    Ok(())
}

async fn is_still_running(tenant: &Tenant) -> Result<bool> {
    let running = RunQuery {
        workflow: Some(name(WORKFLOW)?),
        state: Some(RunState::Running),
        limit: Some(1),
        ..RunQuery::default()
    };
    Ok(!tenant.admin.runs(&running).await?.items.is_empty())
}
