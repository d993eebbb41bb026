//! Measures task lifecycles: create, claim and complete. Producers run for the set duration, and
//! the clock stops when all their tasks are done.

use std::time::Duration;

use anyhow::{Result, ensure};
use fencepost_client::Client;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::connection::Connection;
use crate::setup::{self, AGENT, Tenant};
use crate::{Counter, Report, Settings, finish, latency, payload, rate};

pub(crate) const STALLED_AFTER: Duration = Duration::from_secs(30);

pub async fn run(client: &Client, settings: Settings, completed: Counter) -> Result<Report> {
    let tenants = Tenant::prepare(client, settings.tenants).await?;
    if !settings.keep_queued {
        for tenant in &tenants {
            tenant.cancel_leftovers().await?;
        }
    }
    let start_latency_ms = latency::of_starts(&tenants[0], 200).await?;
    let before = setup::stored(&tenants).await?;

    let created = Counter::default();
    let done = CancellationToken::new();
    let mut producers = JoinSet::new();
    let mut workers = JoinSet::new();
    for tenant in tenants.iter().cycle().take(settings.workers) {
        workers.spawn(work(
            tenant.connect().await?,
            settings,
            completed.clone(),
            done.clone(),
        ));
    }
    let started = Instant::now();
    for tenant in tenants.iter().cycle().take(settings.producers) {
        producers.spawn(produce(
            tenant.connect().await?,
            settings,
            started + settings.duration,
            created.clone(),
        ));
    }
    let drain = async {
        finish(&mut producers).await?;
        let mut last_progress = (completed.get(), Instant::now());
        while completed.get() < created.get() {
            sleep(Duration::from_millis(5)).await;
            if completed.get() > last_progress.0 {
                last_progress = (completed.get(), Instant::now());
            }
            ensure!(
                last_progress.1.elapsed() < STALLED_AFTER,
                "some tasks never reached a worker"
            );
        }
        done.cancel();
        Ok(())
    };
    tokio::try_join!(drain, finish(&mut workers))?;

    // This query is timed too, since it makes the server finish its background work.
    let after = setup::stored(&tenants).await?;
    let stored = (after.0 - before.0, after.1 - before.1);
    let acknowledged = (created.get(), completed.get());
    ensure!(
        stored == acknowledged,
        "{acknowledged:?} tasks were acknowledged as made and completed, but {stored:?} are stored"
    );
    let (lifecycles_per_second, seconds) = rate(created.get(), started);
    Ok(Report::Lifecycles {
        lifecycles_per_second,
        lifecycles: created.get(),
        seconds,
        start_latency_ms,
    })
}

async fn produce(
    mut connection: Connection,
    settings: Settings,
    until: Instant,
    created: Counter,
) -> Result<()> {
    let body = if settings.batch == 1 {
        payload::one_task(AGENT)
    } else {
        payload::batch_of_tasks(AGENT, settings.batch)
    };
    while Instant::now() < until {
        if settings.idempotency_keys {
            connection
                .headers
                .insert("idempotency-key", Uuid::new_v4().to_string().parse()?);
        }
        if settings.batch == 1 {
            connection.post("/api/v1/tasks", body.clone()).await?;
        } else {
            connection
                .post_batch("/api/v1/batch/tasks", body.clone())
                .await?;
        }
        created.add(settings.batch);
    }
    Ok(())
}

pub(crate) async fn work(
    mut connection: Connection,
    settings: Settings,
    completed: Counter,
    done: CancellationToken,
) -> Result<()> {
    while let Some(mut leases) = done
        .run_until_cancelled(connection.claim(AGENT, settings.batch, 30))
        .await
        .transpose()?
    {
        while let [lease] = &leases[..]
            && settings.batch == 1
            && !settings.separate_claims
            && !done.is_cancelled()
        {
            leases = connection.complete_and_claim(lease).await?;
            completed.add(1);
        }
        if !leases.is_empty() {
            connection.complete(&leases).await?;
            completed.add(leases.len());
        }
    }
    Ok(())
}
