//! A second tenant's load, which goes through the batch routes and wide fan-outs. It is too large to
//! record call by call, so the database is asked what became of it.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use fastrand::Rng;
use reqwest::Method;
use serde::Deserialize;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::clients::Caller;
use crate::outside::rig::Rig;
use crate::support::*;

const BATCH: u64 = 250;
/// One run's tasks and child runs are each this share of all tasks, up to a size that passes every
/// batch in the server.
const TASKS_IN_A_RUN: (u64, u64) = (5, 2_500);
const CHILDREN_IN_A_RUN: (u64, u64) = (50, 250);
const TASKS_FOR_EACH_RUN: u64 = 100_000;

const WIDE: &str = "
steps:
  tasks: {kind: task, agent: bulk, for_each: 'range(input.tasks)', max_parallel: 1000, input: '{{ item }}'}
  runs: {kind: workflow, workflow: child, for_each: 'range(input.runs)', max_parallel: 1000, input: '{{ item }}'}
output: '{{ [steps.tasks.output, steps.runs.output] }}'";
const CHILD: &str = "{steps: {only: {kind: task, agent: bulk, input: '{{ input }}'}}, output: '{{ steps.only.output }}'}";

pub struct Bulk {
    api: Api,
    tasks: u64,
    width: Value,
    /// How many completions the workers have sent.
    reported: Arc<AtomicU64>,
    runs: Arc<Mutex<Vec<Value>>>,
    producers: JoinSet<()>,
    workers: JoinSet<()>,
    stop: CancellationToken,
}

impl Bulk {
    pub async fn start(rig: &Rig, random: &mut Rng, tasks: u64) -> Self {
        let api = rig.operator.new_tenant("bulk").await;
        let policy =
            json!({"lease_seconds": 10, "max_attempts": 1_000, "retry_backoff_seconds": 0});
        api.agent("bulk", policy).await;
        api.workflow("child", CHILD).await;
        api.workflow("wide", WIDE).await;
        let share = |(part, most): (u64, u64)| (tasks / part).min(most);
        let mut bulk = Self {
            tasks: tasks.next_multiple_of(BATCH),
            width: json!({"tasks": share(TASKS_IN_A_RUN), "runs": share(CHILDREN_IN_A_RUN)}),
            reported: Arc::default(),
            runs: Arc::default(),
            producers: JoinSet::new(),
            workers: JoinSet::new(),
            stop: CancellationToken::new(),
            api,
        };
        let mut caller = || Caller::new(&bulk.api, &Arc::default(), random.fork());
        let producer = Producer {
            caller: caller(),
            width: bulk.width.clone(),
            runs: bulk.runs.clone(),
        };
        bulk.producers.spawn(producer.produce(bulk.tasks));
        for _ in 0..4 {
            bulk.workers
                .spawn(work(caller(), bulk.reported.clone(), bulk.stop.clone()));
        }
        bulk
    }

    /// Returns whether the workers have reported fewer tasks than are to be made.
    pub fn is_under_way(&self) -> bool {
        self.reported.load(SeqCst) < self.tasks
    }

    /// Lets the work run out, checks it, and says how much there was.
    pub async fn check(self, rig: &Rig) -> String {
        self.producers.join_all().await;
        let own = "tenant_id = (select tenant_id from fencepost.tenants where slug = 'bulk')";
        let count = async |rows: &str| {
            rig.postgres
                .numbers(&format!(
                    "select count(*) from {}",
                    rows.replace("OWN", own)
                ))
                .await[0] as u64
        };
        let mut made = 0;
        let mut progressed = Instant::now();
        let runs = self.runs.lock().unwrap().clone();
        while count("fencepost.tasks where OWN and version > 0 and state in ('ready', 'active')")
            .await
            + count("fencepost.runs where OWN and finished_at is null").await
            > 0
        {
            let head = rig
                .postgres
                .numbers(&format!(
                    "select position from fencepost.event_heads where {own}"
                ))
                .await[0];
            if std::mem::replace(&mut made, head) < head {
                progressed = Instant::now();
            }
            assert!(
                progressed.elapsed() < PATIENCE,
                "the bulk load stands still"
            );
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        }
        self.stop.cancel();
        self.workers.join_all().await;

        let [tasks, children] = ["tasks", "runs"].map(|field| self.width[field].as_u64().unwrap());
        let doubled = |count: u64| Vec::from_iter((0..count).map(|n| 2 * n));
        for run in &runs {
            let output = &self.api.until_ended(run, "succeeded").await["output"];
            assert!(
                *output == json!([doubled(tasks), doubled(children)]),
                "{}",
                id(run)
            );
        }
        // Reading the log publishes it.
        self.api.get("/events?limit=1").await.expect(200);
        let all = self.tasks + runs.len() as u64 * (tasks + children);
        let events = "fencepost.event_pages p, unnest(events) where p.OWN";
        for (rows, expected) in [
            ("fencepost.tasks where OWN", all),
            ("(select distinct title from fencepost.tasks where OWN and parent_id is null) t", self.tasks),
            ("fencepost.runs where OWN", runs.len() as u64 * (1 + children)),
            (
                "fencepost.tasks t join fencepost.task_inputs i on i.task_id = t.id
                 where t.OWN and state = 'succeeded' and result::bigint = 2 * input::bigint",
                all,
            ),
            ("fencepost.attempts where OWN and state = 'succeeded'", all),
            (
                "(select state, finished_at, lead(started_at) over (partition by task_id order by number) as next from fencepost.attempts where OWN) a
                 where next is not null and (state = 'succeeded' or (finished_at <= next) is not true)",
                0,
            ),
            (
                &format!(
                    "(select from {events} and type in ('task.created', 'task.succeeded') group by task_id
                      having count(*) = 2 and count(distinct type) = 2) told"
                ),
                all,
            ),
            (
                "(select position - size - lag(position, 1, 0::bigint) over (order by position) as gap from fencepost.event_pages where OWN) p where gap <> 0",
                0,
            ),
        ] {
            assert_eq!(count(rows).await, expected, "{rows}");
        }
        let attempts = count("fencepost.attempts where OWN").await;
        format!(
            "{all} tasks with {attempts} attempts, and {} runs of {tasks} tasks and {children} child runs",
            runs.len()
        )
    }
}

struct Producer {
    caller: Caller,
    width: Value,
    runs: Arc<Mutex<Vec<Value>>>,
}

impl Producer {
    async fn produce(mut self, tasks: u64) {
        for first in (0..tasks).step_by(BATCH as usize) {
            let key = self.caller.new_key();
            if first % TASKS_FOR_EACH_RUN == 0 {
                let request = json!({"input": self.width});
                let (_, run) = self
                    .caller
                    .post("/workflows/wide/runs", Some(&key), &request)
                    .await;
                self.runs.lock().unwrap().push(run);
            }
            let items = (first..first + BATCH)
                .map(|n| format!(r#"{{"title":"{n}","agent":"bulk","input":{n}}}"#));
            let (status, reply) = post_batch(&mut self.caller, "/batch/tasks", &key, items).await;
            assert!(
                status == 200 && !reply.contains(r#""error":{"#),
                "{reply:.2000}"
            );
        }
    }
}

async fn post_batch(
    caller: &mut Caller,
    path: &str,
    key: &str,
    items: impl Iterator<Item = String>,
) -> (u16, String) {
    let request = caller
        .api
        .with_key(key)
        .request(Method::POST, &format!("/api/v1{path}"));
    let body = format!(r#"{{"items":[{}]}}"#, Vec::from_iter(items).join(","));
    caller.insist_for_text(request.body(body)).await
}

// Only these fields are read, since the tests' own build is slow.
#[derive(Deserialize)]
struct Claimed {
    leases: Vec<Lease>,
}

#[derive(Deserialize)]
struct Lease {
    task: Task,
    attempt: Attempt,
    fence: String,
}

#[derive(Deserialize)]
struct Task {
    input: u64,
}

#[derive(Deserialize)]
struct Attempt {
    id: String,
}

/// Answers each task with twice its input.
async fn work(mut caller: Caller, reported: Arc<AtomicU64>, stop: CancellationToken) {
    while !stop.is_cancelled() {
        let key = caller.new_key();
        let claim = caller
            .api
            .with_key(&key)
            .request(Method::POST, "/api/v1/agents/bulk/claim");
        let (status, reply) = caller
            .insist_for_text(claim.body(json!({"max": BATCH, "wait_seconds": 1}).to_string()))
            .await;
        assert_eq!(status, 200, "{reply}");
        let leases = serde_json::from_str::<Claimed>(&reply).unwrap().leases;
        let items = leases.iter().map(
            |Lease {
                 task,
                 attempt,
                 fence,
             }| {
                format!(
                    r#"{{"attempt_id":"{}","fence":"{fence}","outcome":"succeeded","result":{}}}"#,
                    attempt.id,
                    2 * task.input
                )
            },
        );
        if !leases.is_empty() {
            let (status, reply) = post_batch(&mut caller, "/batch/completions", &key, items).await;
            assert_eq!(status, 200, "{reply}");
            reported.fetch_add(leases.len() as u64, SeqCst);
        }
    }
}
