//! Clients work while things break. They record what they were told, and at the end that is held
//! against what is stored. The seed fixes the order of the faults and each client's choices, though
//! not how they interleave.

mod bulk;
mod check;
mod clients;
mod history;
mod nemesis;

use std::time::{Duration, Instant};

use bulk::Bulk;
use check::{Rule, violations};
use clients::{Load, Mix};
use history::Record;
use tokio::sync::Mutex;

use super::rig::{Access, Rig};
use crate::support::*;

/// One load fills a small machine. Beside a second, leases run out before a worker can use them.
static MACHINE: Mutex<()> = Mutex::const_new(());

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| {
        value
            .parse()
            .unwrap_or_else(|_| panic!("{name} is no number"))
    })
}

async fn run_with_faults(access: Access) -> Record {
    let seed = setting("FENCEPOST_FAULT_SEED", 1);
    let seconds = setting("FENCEPOST_FAULT_SECONDS", 0);
    println!("seed {seed}");
    let _alone = MACHINE.lock().await;
    let mut rig = Rig::start(access).await;
    let mut random = fastrand::Rng::with_seed(seed);
    let load = Load::start(&rig.admin, &mut random, Mix::Everything).await;
    let bulk = Bulk::start(&rig, &mut random, setting("FENCEPOST_FAULT_TASKS", 250)).await;
    let until = Instant::now() + Duration::from_secs(seconds);
    let goes_on = || Instant::now() < until || bulk.is_under_way();
    let faults = nemesis::strike(&mut rig, &load, &mut random, goes_on).await;
    let record = load.finish().await;
    println!(
        "{faults} faults; {record}; in bulk, {}",
        bulk.check(&rig).await
    );

    let found = violations(&record);
    assert!(
        found.is_empty(),
        "{} violations: {:#?}",
        found.len(),
        &found[..found.len().min(10)]
    );
    // Without failures and replays, the run would have tested nothing.
    assert!(record.history.failures > 0 && record.history.replays > 0);
    assert!(record.history.calls.iter().any(|call| !call.accepted));
    rig.assert_no_errors();
    record
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_lost_or_done_twice_under_faults() {
    let record = run_with_faults(Access::Superuser).await;
    check::assert_that_each_rule_can_fail(&record);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_same_holds_for_a_plain_owner_behind_pgbouncer() {
    run_with_faults(Access::PooledOwner).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_checker_fails_once_the_fence_check_is_removed() {
    let _alone = MACHINE.lock().await;
    let rig = Rig::start(Access::Superuser).await;
    rig.postgres
        .execute(
            "do $$ begin execute (
                select replace(pg_get_functiondef(oid), 'p_generation <> p_attempt.generation', 'false')
                from pg_proc where proname = 'stale_reason'
            ); end $$",
        )
        .await;
    let load = Load::start(
        &rig.admin,
        &mut fastrand::Rng::with_seed(1),
        Mix::TasksAlone,
    )
    .await;
    // Each has a wait of its own, so that only a standstill fails and a slow machine does not.
    for count in 1..=5 {
        eventually("another fence has been superseded", async || {
            (load.takeovers() >= count).then_some(())
        })
        .await;
    }
    let found = violations(&load.finish().await);
    assert!(
        found
            .iter()
            .any(|(rule, _)| *rule == Rule::StaleFenceAccepted),
        "{found:#?}"
    );
}
