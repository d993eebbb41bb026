//! Runs that start, advance and are signed together, each under its own lock.

use futures_util::future::join_all;

use crate::support::*;

/// The last step reads outputs that were stored one and two advances before.
const CHAIN: &str = "
steps:
  a: {kind: task, agent: worker, input: '{{ input }}'}
  b: {kind: task, agent: worker, needs: [a], input: '{{ steps.a.output }}'}
  c: {kind: task, agent: worker, needs: [b], input: '{{ steps.b.output }}'}
output: '{{ [input.n, steps.a.output.n, steps.b.output.n, steps.c.output.n, steps.a.output.pad | length] }}'";

const WAITERS: &str =
    "pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'";

/// Completes this many tasks in one call, each with its input's `n` plus one.
async fn work_round(api: &Api, count: usize) {
    let mut items = Vec::new();
    while items.len() < count {
        for lease in api
            .claim(json!({"max": count - items.len(), "wait_seconds": 45}))
            .await
        {
            let input = &lease["task"]["input"];
            let result = json!({"n": input["n"].as_u64().unwrap() + 1, "pad": input["pad"]});
            items.push(json!({"attempt_id": lease["attempt"]["id"], "fence": lease["fence"], "outcome": "succeeded", "result": result}));
        }
    }
    let outcomes = api
        .post("/batch/completions", json!({"items": items}))
        .await
        .expect(200);
    assert_eq!(pluck(&outcomes["items"], "status"), json!(vec![200; count]));
}

#[tokio::test]
async fn each_of_many_runs_gets_its_own_values_whatever_their_size_and_its_own_receipt() {
    const RUNS: usize = 130;
    let app = App::with_agent(json!({})).await;
    let (_replica, elsewhere) = app.replica().await;
    app.workflow("flow", CHAIN).await;
    // Some values are too large to be read with a batch, and a few fill its memory.
    let pad = |n: usize| [0, 10, 17_000][n % 3] + if n.is_multiple_of(25) { 900_000 } else { 0 };
    let start = async |n: usize| {
        let api = if n.is_multiple_of(10) {
            &elsewhere
        } else {
            &app.admin
        };
        let request = json!({"input": {"n": n, "pad": "x".repeat(pad(n))}});
        api.start_run("flow", request).await.expect(201)
    };
    let runs = join_all((0..RUNS).map(start)).await;
    for (n, run) in runs.iter().enumerate() {
        assert_eq!(
            [&run["input"]["n"], &run["steps"]["a"]["state"]],
            [&json!(n), &json!("running")]
        );
    }
    for api in [&app.admin, &elsewhere, &app.admin] {
        work_round(api, RUNS).await;
    }
    for (n, run) in runs.iter().enumerate() {
        assert_eq!(
            app.until_ended(run, "succeeded").await["output"],
            json!([n, n + 1, n + 2, n + 3, pad(n)])
        );
    }
    assert_eq!(app.database.count("fencepost.tasks").await, 3 * RUNS as i64);
    let commits = "(select distinct xmin::text from fencepost.runs) commits";
    assert!(app.database.count(commits).await < RUNS as i64 / 4);

    eventually("the receipts are signed unasked", async || {
        (app.database.count("fencepost.receipts").await == 4 * RUNS as i64).then_some(())
    })
    .await;
    for run in runs.iter().step_by(13) {
        let statement = app
            .statement(&format!("/runs/{}/receipt", id(run)))
            .await
            .to_string();
        let tasks = app.tasks_of(run).await;
        let tasks = Vec::from_iter(tasks.as_array().unwrap().iter().map(id));
        assert_says(&statement, &tasks);
        assert!(
            statement
                .split("\"task_0")
                .skip(1)
                .all(|rest| tasks.iter().any(|task| rest.starts_with(&task[6..])))
        );
    }
    app.write(
        "receipt",
        app.run(&format!("receipt get {}", id(&runs[1]))).await.ok(),
    );
    app.run("receipt verify receipt").await.ok();
}

#[tokio::test]
async fn a_refused_or_repeated_start_changes_nothing_for_those_that_share_its_commit() {
    let app = App::with_agent(json!({})).await;
    app.workflow("flow", "steps: {a: {kind: task, agent: worker}}")
        .await;
    app.workflow(
        "single",
        "{concurrency: {key: k, on_conflict: drop}, steps: {a: {kind: signal}}}",
    )
    .await;
    // The starts queue up behind the first, which waits for this.
    let held = app
        .database
        .hold("lock table fencepost.runs in share mode")
        .await;
    let start = async |n: u32| match n % 4 {
        0 => app.start_run("flow", json!({})).await,
        1 => app.start_run("missing", json!({})).await,
        2 => {
            app.with_key(&(n / 8).to_string())
                .start_run("flow", json!({}))
                .await
        }
        _ => app.start_run("single", json!({})).await,
    };
    let release = async {
        let waiting = "pg_stat_activity where datname = current_database() and query like 'insert into fencepost.runs%' and wait_event_type = 'Lock'";
        eventually("a start waits", async || {
            (app.database.count(waiting).await > 0).then_some(())
        })
        .await;
        held.commit_with("").await;
    };
    let (replies, ()) = tokio::join!(join_all((0..64).map(start)), release);
    let count = |kind: usize, status: u16| {
        replies
            .iter()
            .skip(kind)
            .step_by(4)
            .filter(|reply| reply.status == status)
            .count()
    };
    assert_eq!(
        [
            count(0, 201),
            count(1, 404),
            count(2, 201),
            count(3, 201),
            count(3, 200)
        ],
        [16, 16, 16, 1, 15]
    );
    assert_eq!(replies.iter().filter(|reply| reply.replayed()).count(), 8);
    assert_eq!(app.database.count("fencepost.runs").await, 16 + 8 + 1);
    assert_eq!(app.database.count("fencepost.tasks").await, 16 + 8);
}

#[tokio::test]
async fn a_run_waits_only_for_the_locks_that_it_needs() {
    let app = App::with_agent(json!({})).await;
    app.workflow(
        "flow",
        "steps: {a: {kind: task, agent: worker}, b: {kind: set, value: 1, needs: [a]}}",
    )
    .await;
    app.workflow("remembers", "steps: {a: {kind: task, agent: worker}, b: {kind: memory, action: put, key: k, value: 1, needs: [a]}}").await;
    app.workflow(
        "single",
        "{concurrency: {key: k}, steps: {a: {kind: signal}}}",
    )
    .await;
    let locked = app.start_run("flow", json!({})).await.expect(201);
    let run_lock = app
        .database
        .hold("select from fencepost.runs for no key update")
        .await;
    let needs_tenant = app.start_run("remembers", json!({})).await.expect(201);
    let free = app.start_run("flow", json!({})).await.expect(201);
    let leases = app.claim(json!({"max": 3})).await;
    let tenant_lock = app.database.hold(FLOW_LOCK).await;

    let completion = |n: usize| json!({"attempt_id": leases[n]["attempt"]["id"], "fence": leases[n]["fence"], "outcome": "succeeded"});
    // These two are due at once, and so share a batch.
    app.post(
        "/batch/completions",
        json!({"items": [completion(0), completion(2)]}),
    )
    .await
    .expect(200);
    app.until_ended(&free, "succeeded").await;
    assert_eq!(app.reread(&locked).await["state"], "running");
    run_lock.commit_with("").await;
    app.until_ended(&locked, "succeeded").await;
    app.succeed(&leases[1]).await.expect(200);

    // A start that needs the tenant's lock waits by itself.
    let start_another = async {
        eventually("the start waits", async || {
            (app.database.count(WAITERS).await == 2).then_some(())
        })
        .await;
        app.start_run("flow", json!({})).await.expect(201);
        assert_eq!(app.reread(&needs_tenant).await["state"], "running");
        tenant_lock.commit_with("").await;
    };
    tokio::join!(app.start_run("single", json!({})), start_another)
        .0
        .expect(201);
    app.until_ended(&needs_tenant, "succeeded").await;
}

#[tokio::test]
async fn a_child_that_succeeds_while_its_parent_is_cancelled_is_not_run_again() {
    let app = App::with_agent(json!({})).await;
    app.workflow("child", "steps: {a: {kind: task, agent: worker}}")
        .await;
    app.workflow(
        "flow",
        "steps: {a: {kind: workflow, workflow: child}, b: {kind: signal}}",
    )
    .await;
    let parent = app.start_run("flow", json!({})).await.expect(201);
    let lease = app.next_lease().await;
    // The child's last advance holds the child, and waits to save its step's output.
    let held = app
        .database
        .hold("lock table fencepost.run_values in share mode")
        .await;
    app.succeed(&lease).await.expect(200);
    let until_waiting = async |count| {
        eventually("they wait", async || {
            (app.database.count(WAITERS).await == count).then_some(())
        })
        .await
    };
    until_waiting(1).await;
    let release = async {
        until_waiting(2).await;
        held.commit_with("").await;
    };
    let cancelled = tokio::join!(app.steer(&parent, "cancel", json!({})), release)
        .0
        .expect(200);
    assert_eq!(
        [&cancelled["state"], &cancelled["steps"]["a"]["state"]],
        ["cancelled", "succeeded"]
    );
    app.steer(&parent, "retry", json!({})).await.expect(200);
    assert_eq!(app.database.count("fencepost.tasks").await, 1);
}

#[tokio::test]
async fn cancels_that_race_with_advances_leave_no_task_behind() {
    let app = App::with_agent(json!({})).await;
    let (_replica, elsewhere) = app.replica().await;
    app.workflow(
        "child",
        "steps: {a: {kind: task, agent: worker}, b: {kind: task, agent: worker, needs: [a]}}",
    )
    .await;
    app.workflow(
        "flow",
        "steps: {both: {kind: workflow, workflow: child, for_each: [1, 2], max_parallel: 2}}",
    )
    .await;
    let runs =
        join_all((0..20).map(async |_| app.start_run("flow", json!({})).await.expect(201))).await;
    let mut leases = Vec::new();
    while leases.len() < 40 {
        leases.extend(app.claim(json!({"max": 40, "wait_seconds": 45})).await);
    }
    let completing = join_all(leases.iter().map(|lease| elsewhere.succeed(lease)));
    let cancelling = join_all(runs.iter().map(|run| app.steer(run, "cancel", json!({}))));
    for cancelled in tokio::join!(completing, cancelling).1 {
        assert_eq!(cancelled.expect(200)["state"], "cancelled");
    }
    eventually("every child has ended", async || {
        (app.database
            .count("fencepost.runs where finished_at is null")
            .await
            == 0)
            .then_some(())
    })
    .await;
    assert_eq!(
        app.database
            .count("fencepost.tasks where finished_at is null")
            .await,
        0
    );
}
