//! The faults. Each returns only once it has taken effect, so none can be missed.

use std::time::{Duration, Instant};

use fastrand::Rng;
use nix::sys::signal::Signal;
use tokio::time::sleep;

use super::clients::{Load, RUNNERS};
use crate::outside::rig::Rig;
use crate::support::*;

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillReplica(usize),
    RestartReplica,
    KillPostgres,
    CutConnections,
    LoseCommitReplies,
    KillListeners,
    FreezeRunners,
}

/// Goes through all the faults in random order, once or for as long as is asked. Returns how many
/// there were.
pub async fn strike(
    rig: &mut Rig,
    load: &Load,
    random: &mut Rng,
    goes_on: impl Fn() -> bool,
) -> usize {
    use Fault::*;
    let mut round = [
        KillReplica(0),
        KillReplica(1),
        RestartReplica,
        KillPostgres,
        CutConnections,
        LoseCommitReplies,
        KillListeners,
        FreezeRunners,
    ];
    let began = Instant::now();
    let mut struck = 0;
    while struck == 0 || goes_on() {
        random.shuffle(&mut round);
        for fault in round {
            let enough = load.submissions() + random.usize(10..60);
            eventually("work goes on", async || {
                (load.submissions() >= enough).then_some(())
            })
            .await;
            println!("{:>7.1} s  {fault:?}", began.elapsed().as_secs_f64());
            inflict(fault, rig, load, random).await;
            struck += 1;
        }
    }
    rig.until_all_are("UP").await;
    struck
}

async fn inflict(fault: Fault, rig: &mut Rig, load: &Load, random: &mut Rng) {
    match fault {
        Fault::KillReplica(replica) => rig.replace(replica, Signal::SIGKILL).await,
        Fault::RestartReplica => rig.replace(random.usize(..2), Signal::SIGTERM).await,
        Fault::KillPostgres => {
            rig.postgres.kill().await;
            sleep(Duration::from_millis(random.u64(..4_000))).await;
            rig.postgres.revive().await;
        }
        Fault::CutConnections => {
            for _ in 0..5 {
                rig.tap.cut();
                sleep(Duration::from_millis(random.u64(..300))).await;
            }
        }
        Fault::LoseCommitReplies => rig.tap.lose_replies(40).await,
        Fault::KillListeners => kill_listeners(rig).await,
        Fault::FreezeRunners => freeze_runners(rig, load).await,
    }
}

async fn kill_listeners(rig: &Rig) {
    // Behind a pooler nobody listens.
    let expected = if rig.is_pooled() {
        0
    } else {
        rig.replicas.len()
    };
    let listeners = "select pid::bigint from pg_stat_activity where query ilike 'listen %'";
    let until_they_listen = async || {
        eventually("each replica listens", async || {
            (rig.postgres.numbers(listeners).await.len() == expected).then_some(())
        })
        .await;
    };
    until_they_listen().await;
    rig.postgres
        .execute(&format!(
            "select pg_terminate_backend(pid::integer, 5000) from ({listeners}) l"
        ))
        .await;
    until_they_listen().await;
}

/// Freezes the runners. Their commands run on and finish, so what the runners wake up to report is
/// stale.
async fn freeze_runners(rig: &Rig, load: &Load) {
    let count = async |state: &str| {
        let attempts =
            format!("fencepost.attempts where agent = '{RUNNERS}' and state = '{state}'");
        rig.postgres
            .numbers(&format!("select count(*) from {attempts}"))
            .await[0]
    };
    let signal = |signal| load.runners.iter().for_each(|runner| runner.signal(signal));
    let expired = count("expired").await;
    while count("expired").await == expired {
        eventually("a runner works", async || {
            (count("active").await > 0).then_some(())
        })
        .await;
        signal(Signal::SIGSTOP);
        eventually("its lease is over", async || {
            (count("active").await == 0).then_some(())
        })
        .await;
        signal(Signal::SIGCONT);
    }
}
