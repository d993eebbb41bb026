//! Signed webhooks out, and wake calls.

use std::collections::HashSet;
use std::time::Duration;

use data_encoding::BASE64;
use nix::sys::signal::Signal;

use crate::support::*;

const SECRET: &str = "whsec_c2VjcmV0";

async fn start() -> (App, Peer) {
    let app = App::calling_loopback().await;
    let peer = Peer::start().await;
    app.agent("worker", json!({})).await;
    (app, peer)
}

async fn subscribe(api: &Api, peer: &Peer, name: &str, fields: Value) -> Reply {
    let mut spec =
        json!({"kind": "webhook", "url": format!("{}/{name}", peer.url), "secrets": [SECRET]});
    spec.as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    api.put(&format!("/subscriptions/{name}"), spec).await
}

async fn until_log(app: &App, name: &str, states: Value) -> Value {
    let path = format!("/subscriptions/{name}/deliveries?");
    eventually(&states.to_string(), async || {
        Some(app.all(&path).await).filter(|log| pluck(log, "state") == states)
    })
    .await
}

fn signature(id: &str, time: &str, body: &str) -> String {
    format!(
        "v1,{}",
        BASE64.encode(&mac(b"secret", format!("{id}.{time}.{body}")))
    )
}

#[tokio::test]
async fn chosen_events_arrive_signed_and_a_slow_receiver_delays_nobody() {
    let (app, peer) = start().await;
    let _replica = app.replica().await;
    app.agent("other", json!({})).await;
    app.create(json!({"title": "before", "agent": "other"}))
        .await;
    for (name, fields) in [
        ("slow", json!({})),
        (
            "results",
            json!({"events": ["task.succeeded"], "include_task": true}),
        ),
        (
            "filtered",
            json!({"agent": "worker", "labels": {"team": "web"}, "events": ["task.created"]}),
        ),
        ("created", json!({"events": ["task.created"]})),
    ] {
        peer.answer(
            &format!("/{name}"),
            if name == "slow" { 0 } else { 204 },
            "",
        );
        subscribe(&app, &peer, name, fields).await.expect(201);
    }
    app.create(json!({"agent": "other", "labels": {"team": "web"}}))
        .await;
    app.create_many(58).await;
    let wanted = app
        .create(json!({"labels": {"team": "web", "more": "x"}, "priority": 1}))
        .await;
    app.fenced(
        &app.next_lease().await,
        "complete",
        json!({"outcome": "succeeded", "result": 42}),
    )
    .await
    .expect(200);

    let result = &peer.until_asked("/results", 1).await[0];
    assert_eq!(
        result.header("webhook-signature"),
        signature(
            result.header("webhook-id"),
            result.header("webhook-timestamp"),
            &result.text
        )
    );
    assert_eq!(
        [&result.json["type"], &result.json["task"]["result"]],
        [&json!("task.succeeded"), &json!(42)]
    );
    until_log(&app, "created", json!(vec!["delivered"; 60])).await;
    assert_eq!(
        peer.asked("/created")
            .iter()
            .map(|asked| asked.json["task_id"].to_string())
            .collect::<HashSet<_>>()
            .len(),
        60
    );
    assert_eq!(
        until_log(&app, "filtered", json!(["delivered"])).await[0]["task_id"],
        wanted["id"]
    );
    assert!(
        !peer.until_asked("/slow", 1).await.is_empty()
            && !app
                .all("/subscriptions/slow/deliveries?")
                .await
                .to_string()
                .contains("delivered")
    );
}

#[tokio::test]
async fn a_failed_call_is_repeated_under_one_id_no_sooner_than_asked_and_through_a_crash() {
    let (mut app, peer) = start().await;
    peer.answer_once("/out", 503, &[("retry-after", "3")], "");
    peer.answer_once("/out", 0, &[], "");
    peer.answer("/out", 200, "");
    subscribe(&app, &peer, "out", json!({})).await.expect(201);
    app.create(json!({})).await;
    let first_two = peer.until_asked("/out", 2).await;
    assert!(first_two[1].at - first_two[0].at >= Duration::from_secs(3));
    app.server.process.stop(Signal::SIGKILL).await;
    app.revive().await;

    let sent = until_log(&app, "out", json!(["delivered"])).await[0].clone();
    assert_eq!(
        app.post("/subscriptions/out/replay", json!({"id": sent["id"]}))
            .await
            .expect(200)["count"],
        1
    );
    for asked in peer.until_asked("/out", 4).await {
        assert_eq!(
            (asked.header("webhook-id"), &asked.text),
            (id(&sent), &first_two[0].text)
        );
    }
}

#[tokio::test]
async fn sustained_failure_switches_it_off_and_nothing_is_lost_meanwhile() {
    let (app, peer) = start().await;
    for (name, status) in [("down", 500), ("gone", 410)] {
        peer.answer(&format!("/{name}"), status, "");
        subscribe(
            &app,
            &peer,
            name,
            json!({"disable_after_seconds": if status == 500 { 1 } else { 9_999 }}),
        )
        .await
        .expect(201);
    }
    app.create(json!({})).await;
    eventually("both are off", async || {
        app.all("/events?type=subscription.disabled")
            .await
            .get(1)
            .cloned()
    })
    .await;
    assert!(
        app.run("subscription list")
            .await
            .ok()
            .contains("off: it answered 410")
    );
    app.run("subscription test down")
        .await
        .fails(1, &["switched off"]);

    app.create(json!({})).await;
    peer.answer("/down", 200, "");
    app.run("subscription enable down").await.ok();
    until_log(&app, "down", json!(["delivered", "delivered"])).await;
    assert_eq!(peer.asked("/gone").len(), 1);
}

#[tokio::test]
async fn a_pause_is_shown_and_a_put_ends_it() {
    let (app, peer) = start().await;
    peer.answer_once("/out", 429, &[("retry-after", "3600")], "");
    peer.answer("/out", 200, "");
    subscribe(&app, &peer, "out", json!({})).await.expect(201);
    app.create(json!({})).await;
    eventually("it is paused", async || {
        app.run("subscription list")
            .await
            .ok()
            .contains("paused until")
            .then_some(())
    })
    .await;
    app.run("subscription test out")
        .await
        .fails(1, &["paused until"]);
    subscribe(&app, &peer, "out", json!({})).await.expect(200);
    until_log(&app, "out", json!(["delivered"])).await;
}

#[tokio::test]
async fn the_test_button_says_how_the_real_call_went() {
    let (app, peer) = start().await;
    subscribe(&app, &peer, "out", json!({})).await.expect(201);
    peer.answer_once("/out", 307, &[("location", "/elsewhere")], "");
    peer.answer("/out", 200, "");
    app.run("subscription test out")
        .await
        .fails(1, &["307", "redirects are not followed"]);
    assert_eq!(
        app.get("/subscriptions/out").await.json["failing_since"],
        Value::Null
    );
    assert_eq!(
        app.run("subscription test out --json").await.json()["state"],
        "delivered"
    );
    assert_eq!(
        app.run("subscription replay out").await.ok(),
        "1 pending again.\n"
    );
    until_log(&app, "out", json!(["delivered", "delivered"])).await;
    assert!(
        peer.asked("/out")
            .iter()
            .all(|asked| asked.json["type"] == "subscription.test")
            && peer.asked("/elsewhere").is_empty()
    );
}

#[tokio::test]
async fn a_subscription_sends_only_what_its_keeper_may_see_and_its_secret_may_reach() {
    let (app, peer) = start().await;
    peer.answer("/out", 200, "");
    let editor = app
        .mint(json!({"subject": "editor", "scopes": ["config:write", "tasks:read"]}))
        .await;
    let keyed_digest = app
        .mint(json!({"subject": "blind", "scopes": ["config:write"]}))
        .await;
    subscribe(&keyed_digest, &peer, "out", json!({}))
        .await
        .refused(403, "insufficient_scope", "tasks:read");
    subscribe(&editor, &peer, "out", json!({"events": ["token.*"]}))
        .await
        .refused(403, "insufficient_scope", "audit:read");
    app.put(
        "/secrets/key",
        json!({"value": SECRET, "hosts": ["example.com"]}),
    )
    .await
    .expect(201);
    let named = json!({"secrets": [], "secret_names": ["key"], "events": ["*"]});
    for (fields, phrase) in [
        (
            named.clone(),
            "`127.0.0.1` is not among the `hosts` of the secret `key`",
        ),
        (json!({"secrets": []}), "secrets (their number)"),
        (json!({"secrets": ["not base64!"]}), "whsec_"),
        (json!({"events": ["tasks.failed"]}), "`task.*`"),
        (json!({"events": ["task.completed"]}), "succeeded"),
        (
            json!({"events": ["task.*", "run.faild"]}),
            "events[1]: after `run.` comes `*`, or one of created, started",
        ),
        (json!({"events": ["attempt.succeeded"]}), "taken_over"),
        (json!({"events": ["approval"]}), "requested"),
        (
            json!({"url": "http://127.0.0.2/"}),
            "FENCEPOST_EGRESS_ALLOW",
        ),
        (json!({"channel": "C1"}), "no setting of the kind"),
    ] {
        subscribe(&editor, &peer, "out", fields)
            .await
            .refused(422, "invalid_request", phrase);
    }

    app.put("/secrets/key", json!({"hosts": ["127.0.0.1"]}))
        .await
        .expect(200);
    subscribe(&editor, &peer, "out", named).await.expect(201);
    app.mint(json!({"subject": "unseen", "scopes": ["admin"]}))
        .await
        .create(json!({}))
        .await;
    assert_eq!(
        until_log(&app, "out", json!(["delivered"])).await[0]["event_type"],
        "task.created"
    );
    app.delete("/secrets/key")
        .await
        .refused(409, "conflict", "the subscription `out`");
    app.put("/secrets/key", json!({"hosts": []}))
        .await
        .expect(200);
    app.run("subscription test out")
        .await
        .fails(1, &["not among the `hosts`"]);
    assert_eq!(peer.asked("/out").len(), 1);
}

#[tokio::test]
async fn a_sleeping_worker_is_called_until_someone_claims() {
    let (app, peer) = start().await;
    let _replica = app.replica().await;
    let policy = |paused: bool| json!({"wake_url": format!("{}/wake", peer.url), "wake_secret_name": "key", "paused": paused});
    app.put("/agents/worker", policy(true)).await.refused(
        422,
        "invalid_request",
        "no secret `key`",
    );
    app.put(
        "/secrets/key",
        json!({"value": SECRET, "hosts": ["127.0.0.1"]}),
    )
    .await
    .expect(201);
    app.agent("worker", policy(true)).await;
    app.create_many(20).await;
    app.agent("worker", policy(false)).await;

    let calls = peer.until_asked("/wake", 2).await;
    assert_eq!(
        app.database
            .number("select calls::bigint from fencepost.wakes")
            .await,
        2
    );
    let call = &calls[0];
    assert_eq!(
        call.header("webhook-signature"),
        signature(
            call.header("webhook-id"),
            call.header("webhook-timestamp"),
            &call.text
        )
    );
    assert_eq!(
        call.json["data"],
        json!({"tenant": "default", "agent": "worker"})
    );

    app.claim(json!({"max": 20})).await;
    eventually("it rests", async || {
        (app.database
            .count("fencepost.wakes where waiting_task is null")
            .await
            == 1)
            .then_some(())
    })
    .await;
    let so_far = peer.asked("/wake").len();
    app.create(json!({})).await;
    peer.until_asked("/wake", so_far + 1).await;
    app.delete("/secrets/key")
        .await
        .refused(409, "conflict", "the agent `worker`");
}

#[tokio::test]
async fn tasks_that_replace_each_other_are_no_sign_of_a_worker() {
    let (app, peer) = start().await;
    app.put(
        "/secrets/key",
        json!({"value": SECRET, "hosts": ["127.0.0.1"]}),
    )
    .await
    .expect(201);
    app.agent(
        "worker",
        json!({"wake_url": format!("{}/wake", peer.url), "wake_secret_name": "key"}),
    )
    .await;
    eventually("it is called again", async || {
        app.create(json!({"concurrency": {"key": "k", "on_conflict": "replace"}}))
            .await;
        peer.asked("/wake").get(1).map(drop)
    })
    .await;
    assert_eq!(app.database.count("fencepost.attempts").await, 0);
}

#[tokio::test]
async fn a_replay_sends_the_calls_that_wait_for_a_pause() {
    let (app, peer) = start().await;
    peer.answer_once("/out", 429, &[("retry-after", "3600")], "");
    peer.answer("/out", 200, "");
    subscribe(&app, &peer, "out", json!({})).await.expect(201);
    app.create(json!({})).await;
    eventually("it is paused", async || {
        let subscription = app.get("/subscriptions/out").await.expect(200);
        subscription["paused_until"].as_str().map(drop)
    })
    .await;
    let replayed = app.post("/subscriptions/out/replay", "").await.expect(200);
    assert_eq!(replayed["count"], 1);
    until_log(&app, "out", json!(["delivered"])).await;
}
