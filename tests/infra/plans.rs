//! Plans that were cached while the tables were empty must still be index lookups once they are
//! full.

use nix::sys::signal::Signal;
use reqwest::Method;

use crate::support::*;

const ROWS: i64 = 20_000;

/// Does each frequent operation once.
async fn exercise(app: &App, round: usize) {
    let keyed = app.with_key(&round.to_string());
    keyed
        .create(json!({"priority": 1, "labels": {"k": "rare"}}))
        .await;
    let lease = app.next_lease().await;
    app.heartbeat(&lease).await.expect(200);
    app.fenced(&lease, "logs", json!({"entries": [{"text": "a"}]}))
        .await
        .expect(200);
    app.download(&app.upload(&lease, "", round.to_string()).await.expect(201)["digest"])
        .await
        .expect(200);
    app.transcript(&lease["task"]).await;
    let run = json!({"attempt_id": lease["attempt"]["id"], "task_id": lease["task"]["id"], "agent": "worker", "state": "running"});
    app.post("/runners/box/instances", json!({"runs": [run]}))
        .await
        .expect(201);
    app.fail(&lease).await.expect(200);
    app.succeed(&app.next_lease().await).await.expect(200);
    let delivered = Reply::of(keyed.request(Method::POST, "/hooks/default/h"))
        .await
        .expect(202);
    app.command(&json!({"id": delivered["task_id"]}), "cancel", json!({}))
        .await
        .expect(200);
    let controlled = json!({
        "priority": 1,
        "concurrency": {"key": "k", "on_conflict": "replace"},
        "fairness_key": "f",
        "budgets": [{"tokens": 100}],
    });
    app.create_alike(2, controlled).await;
    let controlled = app.next_lease().await;
    app.fenced(
        &controlled,
        "heartbeat",
        json!({"usage": {"input_tokens": 1}}),
    )
    .await
    .expect(200);
    app.succeed(&controlled).await.expect(200);
    app.create(json!({"priority": 1, "requires_approval": true}))
        .await;
    app.approver("reviewer").await.approve_pending().await;
    let approved = app.next_lease().await;
    app.succeed(&approved).await.expect(200);
    app.get(&format!("/tasks/{}/receipt", id(&approved["task"])))
        .await
        .expect(200);
    let run = app
        .start_run(
            "flow",
            json!({"concurrency": {"key": "k"}, "budgets": [{"tokens": 100}]}),
        )
        .await
        .expect(201);
    let step = app.next_lease().await;
    app.fenced(
        &step,
        "tasks",
        json!({"task": {"title": "Child", "priority": 1}}),
    )
    .await
    .expect(201);
    app.work(json!(null)).await;
    app.succeed(&step).await.expect(200);
    app.signal(&run, "go", json!(null)).await;
    app.signal(&run, "unheard", json!(null)).await;
    app.signal(&run, "end", json!(null)).await;
    app.until_ended(&run, "succeeded").await;
    app.get(&format!("/runs/{}/receipt", id(&run)))
        .await
        .expect(200);
    app.get("/usage").await.expect(200);
    app.get("/stats?agent=other").await.expect(200);
    app.task(&lease["task"]).await;
    app.event_types(&lease["task"]).await;
    app.get(&format!(
        "/deliveries/{}",
        delivered["delivery_id"].as_str().unwrap()
    ))
    .await
    .expect(200);
    let attempts = format!("/tasks/{}/attempts?", id(&lease["task"]));
    for list in [
        "/tasks?",
        "/tasks?state=failed",
        "/tasks?agent=other",
        "/tasks?label=k:rare",
        "/tasks?label=k:common&state=failed",
        "/tasks?label=k:common&agent=other",
        "/tasks?label=k:common&label=k:rare",
        "/tasks?label=k:rare&label=k:common",
        "/tasks?label=k:rare&state=ready&agent=worker",
        "/tasks?agent=worker&state=failed",
        "/events?",
        "/events?order=newest",
        "/approvals?",
        "/approvals?state=rejected",
        "/runs?workflow=flow&state=failed",
        "/hooks/h/deliveries?outcome=ignored",
        "/runs?",
        "/runs?workflow=flow",
        "/hooks/h/deliveries?",
        "/hook-failures?",
        &attempts,
    ] {
        app.get(&format!("{list}&limit=5")).await.expect(200);
    }
    let bound = app
        .mint(json!({"subject": "other", "scopes": ["tasks:read"], "agent": "other"}))
        .await;
    bound.get("/approvals?limit=5").await.expect(200);
}

#[tokio::test]
async fn no_frequent_call_scans_a_table() {
    let mut app = App::start_with(&["--database-pool-size", "1"]).await;
    app.agent("worker", json!({"retry_backoff_seconds": 0, "max_concurrency": 5, "start_rate": {"limit": 1_000, "per_seconds": 1}})).await;
    app.agent("other", json!({})).await;
    app.put(
        "/hooks/h",
        json!({"scheme": "bearer", "default_agent": "worker"}),
    )
    .await
    .expect(201);
    app.workflow("flow", "steps: {a: {kind: task, agent: worker, priority: 1, for_each: [1]}, go: {kind: signal}, end: {kind: signal}, b: {kind: set, value: '{{ steps.a.output }}', needs: [a]}}").await;
    freeze_statistics(&app).await;
    for round in 0..12 {
        exercise(&app, round).await;
    }

    for (table, changes) in [
        (
            "tasks",
            "id = md5('t' || n)::uuid, state = case when n % 2 = 0 then 'ready' else 'succeeded' end, priority = -1",
        ),
        ("task_inputs", "task_id = md5('t' || n)::uuid"),
        (
            "task_labels",
            "task_id = md5('t' || n)::uuid, value = 'common'",
        ),
        (
            "attempts",
            "id = gen_random_uuid(), task_id = md5('t' || n)::uuid, started_at = 'epoch'",
        ),
        ("log_entries", "attempt_id = gen_random_uuid()"),
        (
            "artifacts",
            "task_id = md5('t' || n)::uuid, attempt_id = gen_random_uuid(), digest = sha256(int8send(n))",
        ),
        (
            "blobs",
            "id = md5('b' || n)::uuid, digest = sha256(int8send(n))",
        ),
        ("blob_chunks", "blob_id = md5('b' || n)::uuid"),
        (
            "approvals",
            "id = gen_random_uuid(), task_id = md5('t' || n)::uuid",
        ),
        ("receipts", "subject_id = md5('t' || n)::uuid"),
        ("runs", "id = md5('r' || n)::uuid"),
        ("run_values", "run_id = md5('r' || n)::uuid"),
        ("run_inbox", "run_id = md5('r' || n)::uuid"),
        ("budgets", "owner = '~' || n"),
        ("agent_costs", "agent = 'a' || n"),
        ("deliveries", "id = gen_random_uuid(), id_key = int8send(n)"),
        ("event_pages", "position = -n"),
        ("task_events", "task_id = md5('t' || n)::uuid"),
        ("idempotency_keys", "id = int8send(n)"),
    ] {
        multiply(&app, table, changes).await;
    }
    app.database.execute("insert into fencepost.run_alarms select tenant_id, id, now() + interval '1 day' from fencepost.runs").await;
    app.database.execute("insert into fencepost.receipts_due select gen_random_uuid(), tenant_id, now() + interval '1 day', false from fencepost.tasks").await;
    let enqueue = "insert into fencepost.queue select id, tenant_id, case when get_byte(uuid_send(id), 0) < 128 then now() + interval '1 day' end, priority, 0, false, agent
        from fencepost.tasks where state = 'ready'";
    app.database
        .execute(&format!("{enqueue}; select pg_stat_force_next_flush()"))
        .await;
    app.database.execute("select pg_stat_reset()").await;

    exercise(&app, 99).await;
    assert_nothing_was_scanned(&mut app).await;
}

/// Statistics from a time when every task had a key and was delayed make the index of due tasks
/// look the cheapest.
#[tokio::test]
async fn a_claim_does_not_walk_a_backlog_in_search_of_keys() {
    let mut app = App::start_with(&["--database-pool-size", "1"]).await;
    app.agent("worker", json!({})).await;
    let enqueue = |due_at: &str, key: &str| {
        format!(
            "insert into fencepost.queue select gen_random_uuid(), tenant_id, {due_at}, -1, 0, {key} is not null, name, {key}
             from fencepost.agents, generate_series(1, {ROWS})"
        )
    };
    app.database
        .execute(&enqueue("now() + interval '1 day'", "'k'"))
        .await;
    freeze_statistics(&app).await;
    app.database
        .execute(&format!(
            "delete from fencepost.queue; {}",
            enqueue("null", "null")
        ))
        .await;
    app.database
        .execute("select pg_stat_force_next_flush()")
        .await;
    app.database.execute("select pg_stat_reset()").await;

    app.create(json!({})).await;
    app.next_lease().await;
    // The second of these is parked behind the first.
    app.create_alike(2, json!({"priority": 1, "concurrency": {"key": "k"}}))
        .await;
    app.create(json!({})).await;
    app.next_lease().await;
    app.next_lease().await;
    assert_nothing_was_scanned(&mut app).await;
}

#[tokio::test]
async fn the_overview_skips_idle_agents_and_sound_hooks() {
    let mut app = App::start_with(&["--database-pool-size", "1"]).await;
    app.agent("worker", json!({})).await;
    let route = json!({"agent": "worker", "title": "{{ body.missing.field }}"});
    app.put("/hooks/h", json!({"scheme": "bearer", "routes": [route]}))
        .await
        .expect(201);
    Reply::of(app.request(Method::POST, "/hooks/default/h").body("{}")).await;
    let task = app.create(json!({})).await;
    freeze_statistics(&app).await;
    for (table, changes) in [
        ("agents", "name = 'a' || n"),
        ("definitions", "name = 'h' || n"),
        ("queue", "task_id = gen_random_uuid()"),
        (
            "deliveries",
            "id = gen_random_uuid(), id_key = null, body_key = null",
        ),
    ] {
        multiply(&app, table, changes).await;
    }
    app.database.execute("select pg_stat_reset()").await;

    assert_eq!(
        pluck(&app.all("/queues?ready=true").await, "agent"),
        json!(["worker"])
    );
    assert_eq!(
        pluck(&app.all("/hook-failures?limit=5").await, "hook"),
        json!(["h"])
    );
    app.task(&task).await;
    assert_nothing_was_scanned(&mut app).await;
}

/// Inserts many copies of a row, with the columns that must be unique changed.
async fn multiply(app: &App, table: &str, changes: &str) {
    let fill = format!(
        "create temporary table copies as select one.*, n from (select * from fencepost.{table} limit 1) one, generate_series(1::bigint, {ROWS}) n;
         update copies set {changes}; alter table copies drop n; insert into fencepost.{table} select * from copies;
         select pg_stat_force_next_flush()"
    );
    app.database.execute(&fill).await;
}

/// Freezes the statistics, since fresh ones would make Postgres plan again and hide a bad plan.
async fn freeze_statistics(app: &App) {
    let freeze = "analyze; do $$ declare t regclass; begin
        for t in select oid from pg_class where relnamespace = 'fencepost'::regnamespace and relkind = 'r' loop
            execute format('alter table %s set (autovacuum_enabled = false)', t);
        end loop; end $$";
    app.database.execute(freeze).await;
}

async fn assert_nothing_was_scanned(app: &mut App) {
    // A connection reports its statistics at the latest when it ends.
    app.server.process.stop(Signal::SIGTERM).await.ok();
    let connected =
        "pg_stat_activity where datname = current_database() and application_name = 'fencepost'";
    eventually("its connections end", async || {
        (app.database.count(connected).await == 0).then_some(())
    })
    .await;
    let reads: Vec<(String, i64)> = sqlx::query_as(
        "select indexrelname::text, idx_tup_read from pg_stat_user_indexes union all select relname::text, seq_tup_read from pg_stat_user_tables",
    )
    .fetch_all(&mut app.database.connect().await)
    .await
    .unwrap();
    assert!(
        reads
            .iter()
            .any(|(name, rows)| name == "tasks_pkey" && *rows > 0),
        "nothing was counted"
    );
    assert_eq!(
        reads
            .into_iter()
            .filter(|(_, rows)| *rows > ROWS / 4)
            .collect::<Vec<_>>(),
        []
    );
}
