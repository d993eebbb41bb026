//! Makes a database with every kind of record, through the API.

use std::collections::BTreeMap;

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use crate::hooks::fix_ci;
use crate::support::*;
use crate::{a2a, mcp};

pub const INPUT: &str = r#"{"big":18446744073709551617,"nul":"\u0000"}"#;
const WAITING_FLOW: &str = "
on_event: {types: [task.uncertain]}
steps:
  each: {kind: set, for_each: '{{ [1, 2] }}', value: '{{ item }}'}
  first: {kind: signal, needs: [each]}
  second: {kind: signal, needs: [first]}
  later: {kind: sleep, seconds: 31536000, when: 'input.sleeps is defined'}
output: '{{ [steps.each.output, steps.first.output, steps.second.output] }}'";

/// What someone has kept outside the database. None of it depends on today's date, but for the
/// token's ten years.
#[derive(Serialize, Deserialize)]
pub struct Kept {
    pub master_key: String,
    pub token: String,
    pub token_expires_at: Value,
    pub revoked_token: String,
    /// Holds the replies by path.
    pub replies: BTreeMap<String, Value>,
    pub cursor: String,
    pub audit_export: String,
    pub lease: Value,
    pub queued: Value,
    pub waiting_run: Value,
    pub finished_run: Value,
}

/// Leaves a tool's pin, an outside agent's unfinished task, and a push notification config.
async fn call_outsiders(app: &App, task: &Value) {
    let peer = Peer::start().await;
    let working = json!({"task": {"id": "theirs", "status": {"state": "TASK_STATE_WORKING"}}});
    peer.answer(
        "/agent",
        200,
        json!({"jsonrpc": "2.0", "id": 1, "result": working}),
    );
    peer.answer("/push", 200, "");
    let reader = app
        .mint(json!({"subject": "reader", "scopes": ["tasks:read"]}))
        .await
        .token
        .unwrap();
    let flow = format!(
        "steps:\n  look: {{kind: mcp, url: '{}/mcp', tool: list_queues, headers: {{Authorization: 'Bearer {reader}'}}}}\n  ask: {{kind: a2a, needs: [look], url: '{}/agent', instruction: Go}}",
        app.url, peer.url
    );
    app.workflow("outside", &flow).await;
    let run = app.start_run("outside", json!({})).await.expect(201);
    app.put("/subscriptions/push", json!({"kind": "a2a"}))
        .await
        .expect(201);
    let config = json!({"taskId": task["id"], "url": format!("{}/push", peer.url)});
    a2a::rpc_at(
        app,
        "/a2a/default/slow",
        "CreateTaskPushNotificationConfig",
        config,
    )
    .await
    .expect(200);
    for row in ["remote_tasks", "push_configs where last_sent is not null"] {
        eventually(row, async || {
            (app.database.count(&format!("fencepost.{row}")).await > 0).then_some(())
        })
        .await;
    }
    // A server that opens this later has no peer to poll.
    app.steer(&run, "pause", json!({})).await.expect(200);
}

/// Leaves ended logs in segments, as a server does whose bucket is out of order.
async fn pack_logs(app: &App, peer: &Peer) {
    let mut serve = app.cli(&[
        "serve",
        "--database-url",
        &app.database.url,
        "--bucket-url",
        "s3://kept",
    ]);
    serve
        .env_remove("FENCEPOST_DATA_DIR")
        .env("FENCEPOST_MASTER_KEY", app.file("master.key"));
    serve.envs([
        ("AWS_ENDPOINT_URL", &*peer.url),
        ("AWS_ACCESS_KEY_ID", "invented"),
        ("AWS_SECRET_ACCESS_KEY", "invented"),
    ]);
    let mut replica = Server::start(&mut serve).await;
    replica
        .process
        .until_logged("a call to the bucket failed")
        .await;
    replica.process.stop(Signal::SIGTERM).await.ok();
    app.database
        .execute(
            "update fencepost.blobs set object = null, move_at = now() where object is not null",
        )
        .await;
}

/// Imports a tenant that has nothing but its keys.
async fn import_a_tenant(app: &App) {
    let elsewhere = App::start().await;
    elsewhere.tenant("imported").await;
    let arguments = crate::transfer::export(&elsewhere, "imported").await;
    crate::transfer::import(app, &arguments).await.ok();
}

/// Fills a new database. The server has stopped when this returns.
pub async fn furnish() -> (App, Kept) {
    let (mut app, peer) = fix_ci::start().await;
    let finished_run = fix_ci::deliver(&app, fix_ci::failure('a', 'a')).await;
    peer.until_asked("/api/v3/repos/acme/shop/issues/7/comments", 1)
        .await;
    let fixed = fix_ci::fix(&app, "a diff").await;
    let approval = app.approver("reviewer").await.approve_pending().await;
    let publishing = fix_ci::claim(&app, "publisher").await;
    app.fenced(
        &publishing,
        "pushes",
        json!({"commit": fix_ci::commit('b')}),
    )
    .await
    .expect(200);
    app.complete(
        &publishing,
        json!({"observed": {"published": {"commit": fix_ci::commit('b')}}}),
    )
    .await;
    app.until_ended(&finished_run, "succeeded").await;
    peer.until_told(fix_ci::COMMENT, "Receipt").await;
    app.run("hook send fix-ci body --secret wrong --event push")
        .await
        .fails(1, &["bad_signature"]);

    // The hook is paused, so that what it has yet to do stays as it is.
    let forge = json!({"url": peer.url, "secret_name": "forge", "repositories": ["acme/*"]});
    app.put(
        "/hooks/bot",
        json!({"scheme": "github", "secrets": ["s"], "forge": forge}),
    )
    .await
    .expect(201);
    app.database
        .execute("update fencepost.forge_watches set holder = null, quiet_until = 'infinity'")
        .await;
    app.run("hook send bot body --secret s --event workflow_run")
        .await
        .ok();

    let operator = app.operator();
    operator
        .put(
            "/tenants/default/limits",
            json!({"max_queued_tasks": 1_000}),
        )
        .await
        .expect(200);
    app.tenant("paused").await;
    operator.post("/tenants/paused/pause", "").await.expect(200);
    app.post("/sign-in/links", "").await.expect(201);
    let issuer = json!({"issuer": "own", "audience": "a", "public_key_pem": Signer::new("k").pem(), "rules": []});
    app.put("/issuers/own", issuer).await.expect(201);
    app.put(
        "/secrets/wake",
        json!({"value": "whsec_AAAA", "hosts": ["127.0.0.1"]}),
    )
    .await
    .expect(201);
    app.agent(
        "asleep",
        json!({"wake_url": peer.url, "wake_secret_name": "wake", "paused": true}),
    )
    .await;
    app.put(
        "/schedules/own",
        json!({"at": "2999-01-01T00:00:00Z", "agent": "asleep"}),
    )
    .await
    .expect(201);
    app.post("/schedules/own/trigger", "").await.expect(201);
    app.agent(
        "worker",
        json!({"lease_seconds": 3_600, "budgets": [{"tokens": 1_000}]}),
    )
    .await;
    app.push_skill("own", "", "true").await.expect(201);
    app.post("/runners/own/instances", "").await.expect(201);
    app.put("/memory/_tenant/own", format!(r#"{{"value": {INPUT}}}"#))
        .await
        .expect(201);

    let message = app
        .post("/messages", json!({"to": "worker", "body": "sealed"}))
        .await
        .expect(201);
    let opened = app.next_lease().await;
    app.fenced(&opened, "reply", json!({"body": "sealed too"}))
        .await
        .expect(200);
    app.succeed(&opened).await.expect(200);
    let task = app
        .with_key("once")
        .create(json!({"skill": "own", "labels": {"a": "b"}, "goal": "It works", "conversation": "own"}))
        .await;
    let claimed = mcp::call(
        &app,
        "claim_task",
        json!({"agent": "worker", "wait_seconds": 45}),
    )
    .await
    .unwrap();
    let first = app.take_over(&claimed["leases"][0]).await.expect(200);
    crate::leases::conversations::save(&app, &first, json!(["Hello"]))
        .await
        .expect(204);
    app.fenced(
        &first,
        "checkpoints",
        json!({"name": "plan", "value": ["read"]}),
    )
    .await
    .expect(200);
    app.fenced(
        &first,
        "logs",
        json!({"sequence": 0, "entries": [{"kind": "stdout", "text": "a line"}]}),
    )
    .await
    .expect(200);
    app.fenced(
        &first,
        "complete",
        json!({"outcome": "failed", "retry": false, "usage": {"input_tokens": 7}}),
    )
    .await
    .expect(200);
    app.command(&task, "retry", json!({})).await.expect(200);
    app.succeed(&app.next_lease().await).await.expect(200);
    app.create(json!({"fairness_key": "a", "concurrency": {"key": "k"}}))
        .await;
    let lease = app.next_lease().await;
    // This log stays in entries, since its attempt has not ended.
    app.fenced(&lease, "logs", json!({"entries": [{"text": "at work"}]}))
        .await
        .expect(200);
    let queued = app
        .post(
            "/tasks",
            format!(r#"{{"title": "t", "agent": "worker", "input": {INPUT}}}"#),
        )
        .await
        .expect(201);
    app.command(&queued, "steering", json!({"text": "Keep it short"}))
        .await
        .expect(201);
    app.create(json!({"agent": "asleep", "requires_approval": true}))
        .await;

    // This task's receipt waits for the worker's last report.
    app.agent("slow", json!({"lease_seconds": 3_600, "a2a": true}))
        .await;
    let workspace = json!({"repository": "acme/shop", "commit": "a".repeat(40)});
    let unsigned = app
        .create(json!({"agent": "slow", "workspace": workspace}))
        .await;
    let asking = app
        .command(&unsigned, "attempts", json!({}))
        .await
        .expect(201);
    app.fenced(&asking, "approvals", json!({"title": "Which?"}))
        .await
        .expect(201);
    a2a::rpc_at(
        &app,
        "/a2a/default/slow",
        "GetTask",
        json!({"id": unsigned["id"]}),
    )
    .await
    .expect(200);
    app.command(&unsigned, "cancel", json!({}))
        .await
        .expect(200);
    call_outsiders(&app, &unsigned).await;
    app.with_header("Fencepost-Session", "a key")
        .put("/session", "")
        .await
        .expect(204);

    let waiting_run = app.begin(WAITING_FLOW, json!({})).await;
    app.until_step(&waiting_run, "first", "running").await;
    app.signal(&waiting_run, "second", json!("early")).await;
    app.start_run("flow", json!({"input": {"sleeps": true}}))
        .await
        .expect(201);

    let grant = json!({"subject": "kept", "scopes": ["admin"], "ttl_seconds": 3_650 * 86_400});
    let token = app.post("/tokens", &grant).await.expect(201);
    let revoked = app.post("/tokens", &grant).await.expect(201);
    app.delete(&format!("/tokens/{}", id(&revoked)))
        .await
        .expect(204);
    let run_path = format!("/runs/{}", id(&finished_run));
    let task_path = format!("/tasks/{}", id(&task));
    let own_paths = [
        format!("{run_path}/receipt"),
        format!("{run_path}/tasks"),
        format!("{run_path}/steps/publish"),
        run_path,
        format!("{task_path}/attempts"),
        format!("{task_path}/receipt?revision=1"),
        format!("{task_path}/receipt"),
        task_path,
        format!("/tasks/{}/receipt", id(&fixed)),
        format!("/attempts/{}/logs", id(&first["attempt"])),
        format!("/attempts/{}/logs", id(&lease["attempt"])),
        format!("/approvals/{}", id(&approval)),
        format!("/messages/{}", id(&message)),
        format!(
            "/deliveries/{}",
            finished_run["delivery_id"].as_str().unwrap()
        ),
    ];
    let lists = "/agents /hooks /issuers /secrets /schedules /schedules/own/history /skills /skills/own/versions /workflows \
        /memory/_tenant/own /budgets?agent=worker /repositories/sums /events?limit=200";
    let mut replies = BTreeMap::new();
    for path in lists.split(' ').map(String::from).chain(own_paths) {
        replies.insert(path.clone(), app.get(&path).await.expect(200));
    }
    let audit_export = app.run("audit export").await.ok();
    let cursor = app.get("/events?cursor=now").await.expect(200);
    operator.post("/keys/rotate", "").await.expect(200);

    app.get("/usage").await.expect(200);
    for table in [
        "hook_refusals",
        "workers_seen",
        "checkpoints",
        "receipts_due",
        "stored_totals",
    ] {
        eventually(table, async || {
            (app.database.count(&format!("fencepost.{table}")).await > 0).then_some(())
        })
        .await;
    }
    app.server.process.stop(Signal::SIGTERM).await.ok();
    pack_logs(&app, &Peer::start().await).await;
    import_a_tenant(&app).await;
    // With no server, the new token's event stays staged.
    run(&mut app.cli(&["token", "bootstrap", "--database-url", &app.database.url]))
        .await
        .ok();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let kept = Kept {
        master_key: app.file("master.key"),
        token: text(&token["token"]),
        token_expires_at: token["expires_at"].clone(),
        revoked_token: text(&revoked["token"]),
        cursor: text(&cursor["next_cursor"]),
        replies,
        audit_export,
        lease,
        queued,
        waiting_run,
        finished_run,
    };
    (app, kept)
}
