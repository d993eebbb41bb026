//! Producers, workers, runners and readers of events, some of which behave badly.

mod caller;
mod producers;
mod readers;
mod runs;
mod workers;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

pub use caller::Caller;
use fastrand::Rng;
use futures_util::{StreamExt, stream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::history::{History, Record};
use crate::support::*;

/// The agent of the workers in this program, and that of the real runners.
const WORKERS: &str = "marked-workers";
pub const RUNNERS: &str = "marked-runners";
const LEASE_SECONDS: u64 = 2;
const HOOK_SECRET: &str = "secret";

pub struct Load {
    pub runners: Vec<Process>,
    caller: Caller,
    producers: Crew,
    others: Crew,
}

#[derive(Default)]
struct Crew {
    members: JoinSet<()>,
    stop: CancellationToken,
}

impl Crew {
    /// Each member finishes the round that it is in.
    async fn dismiss(self) {
        self.stop.cancel();
        self.members.join_all().await;
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mix {
    Everything,
    /// There are no runs, hooks or runners, beside which a slow machine lets few leases be used in time.
    TasksAlone,
}

impl Load {
    pub async fn start(api: &Api, random: &mut Rng, mix: Mix) -> Self {
        let policy = json!({"lease_seconds": LEASE_SECONDS, "max_attempts": 1_000, "retry_backoff_seconds": 0});
        api.agent(WORKERS, policy.clone()).await;
        api.agent(RUNNERS, policy.clone()).await;
        api.agent(runs::STEPS, policy).await;
        runs::put_workflows(api).await;
        let route = json!({"agent": WORKERS, "title": "{{ body.key }}"});
        let hook = json!({"scheme": "github", "secrets": [HOOK_SECRET], "routes": [route]});
        api.put("/hooks/ci", hook).await.expect(201);

        let history = Arc::new(Mutex::new(History::default()));
        let mut caller = || Caller::new(api, &history, random.fork());
        let mut producers = Crew::default();
        let mut others = Crew::default();
        for _ in 0..3 {
            producers.members.spawn(producers::create(
                caller(),
                WORKERS,
                150,
                producers.stop.clone(),
            ));
        }
        let mut runners = Vec::new();
        if mix == Mix::Everything {
            for _ in 0..3 {
                producers
                    .members
                    .spawn(producers::deliver(caller(), producers.stop.clone()));
            }
            producers.members.spawn(producers::create(
                caller(),
                RUNNERS,
                1_000,
                producers.stop.clone(),
            ));
            for _ in 0..2 {
                producers
                    .members
                    .spawn(runs::start(caller(), producers.stop.clone()));
                others
                    .members
                    .spawn(runs::work(caller(), others.stop.clone()));
                runners.push(runner(api));
            }
        }
        for _ in 0..16 {
            others
                .members
                .spawn(workers::work(caller(), others.stop.clone()));
        }
        others
            .members
            .spawn(readers::page(caller(), others.stop.clone()));
        others
            .members
            .spawn(readers::stream(caller(), others.stop.clone()));
        Self {
            runners,
            caller: caller(),
            producers,
            others,
        }
    }

    pub fn takeovers(&self) -> usize {
        self.caller
            .history()
            .grants
            .iter()
            .filter(|grant| grant.epoch.1 > 1)
            .count()
    }

    pub fn submissions(&self) -> usize {
        self.caller.history().submissions.len()
    }

    /// Lets the work run out, and reads back all that is stored. What has not ended by then is the
    /// checker's to find.
    pub async fn finish(self) -> Record {
        let Self {
            runners,
            mut caller,
            producers,
            others,
        } = self;
        producers.dismiss().await;
        let mut unfinished = u64::MAX;
        let mut progressed = Instant::now();
        while unfinished > 0 && progressed.elapsed() < PATIENCE {
            let backlog = &caller.get("/stats").await["backlog"];
            let now = backlog["ready"].as_u64().unwrap() + backlog["active"].as_u64().unwrap();
            let now = now
                + caller.get("/runs?state=running&limit=200").await["items"]
                    .as_array()
                    .unwrap()
                    .len() as u64;
            if std::mem::replace(&mut unfinished, now) > now {
                progressed = Instant::now();
            }
            caller.pause(200).await;
        }
        let api = caller.api.clone();
        let log = api
            .all("/events?limit=200")
            .await
            .as_array()
            .unwrap()
            .clone();
        let caught_up = Instant::now();
        while caught_up.elapsed() < PATIENCE
            && !readers::have_read(&caller.history(), log.last().unwrap())
        {
            caller.pause(50).await;
        }
        others.dismiss().await;
        drop(runners);

        let listed = api.all("/tasks?limit=200").await;
        let (steps, listed): (Vec<_>, Vec<_>) = listed
            .as_array()
            .unwrap()
            .iter()
            .partition(|task| task["agent"] == runs::STEPS);
        let effects = steps
            .iter()
            .map(|task| task["source"]["effect_key"].as_str().unwrap().to_owned())
            .collect();
        let mut runs = BTreeMap::new();
        for run in api
            .all("/runs?workflow=parent&limit=200")
            .await
            .as_array()
            .unwrap()
        {
            runs.insert(id(run).to_owned(), api.reread(run).await);
        }
        let read = stream::iter(listed).map(async |listed| {
            let mut task = api.task(listed).await;
            task["attempts"] = api.all(&format!("/tasks/{}/attempts?", id(listed))).await;
            (id(listed).to_owned(), task)
        });
        let tasks: BTreeMap<_, _> = read.buffer_unordered(4).collect().await;
        Record {
            history: caller.history().clone(),
            tasks,
            runs,
            effects,
            log,
        }
    }
}

fn runner(api: &Api) -> Process {
    let work = r#"sleep 0.5; echo "{\"number\": $FENCEPOST_ATTEMPT_NUMBER, \"generation\": 1}""#;
    let mut command = fencepost(&[
        "runner",
        "--agent",
        RUNNERS,
        "--concurrency",
        "2",
        "--",
        "sh",
        "-c",
        work,
    ]);
    // Otherwise the runner would keep its state in the machine's real data directory.
    let data_dir = concat!(env!("CARGO_TARGET_TMPDIR"), "/fault-runners");
    Process::start(
        command
            .env("FENCEPOST_DATA_DIR", data_dir)
            .env("FENCEPOST_URL", &api.url)
            .env("FENCEPOST_TOKEN", api.token.as_ref().unwrap()),
    )
}
