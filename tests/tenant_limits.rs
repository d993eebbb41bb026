//! What an operator allows a tenant: a request rate, and a cap on queued tasks.

use futures_util::future::join_all;
use reqwest::Method;

use crate::support::*;

#[tokio::test]
async fn a_request_rate_is_shared_by_replicas_and_spares_running_work() {
    let app = App::with_agent(json!({})).await;
    let leases = [app.new_lease().await, app.new_lease().await];
    let neighbour = app.tenant("neighbour").await;
    app.put("/hooks/ci", json!({"scheme": "hmac", "secrets": ["s"], "default_agent": "worker"}))
        .await
        .expect(201);
    app.write("body.json", "{}");
    let send = async |secret| {
        let arguments = [
            "hook",
            "send",
            "ci",
            "body.json",
            "--tenant",
            "default",
            "--scheme",
            "hmac",
            "--secret",
            secret,
        ];
        run(&mut app.cli(&arguments)).await
    };
    // Not used before the limit is set, so no replica has it cached.
    let caller = app.mint(json!({"subject": "fresh", "scopes": ["admin"]})).await;
    let limits = json!({"request_rate": {"limit": 10, "per_seconds": 86_400}, "max_queued_tasks": null});
    assert_eq!(app.operator().put("/tenants/default/limits", &limits).await.expect(200), limits);
    assert_eq!(app.operator().get("/tenants/default/limits").await.expect(200), limits);
    let (replica, _) = app.replica().await;
    let callers = [caller.clone(), caller.at(&replica.url)];

    send("forged").await.fails(1, &["bad_signature"]);
    let replies = join_all((0..30).map(|n| callers[n % 2].get("/tasks"))).await;
    assert_eq!(replies.iter().filter(|reply| reply.status == 200).count(), 10);
    let refused = caller.submit(json!({})).await;
    refused.refused(429, "rate_limited", "10 per 86400 seconds");
    assert!((8_000..=8_640).contains(&refused.header("retry-after").unwrap().parse::<u32>().unwrap()));
    send("s").await.fails(1, &["rate_limited"]);

    caller.heartbeat(&leases[0]).await.expect(200);
    caller.post("/batch/heartbeats", json!({"items": []})).await.expect(200);
    caller.post("/batch/completions", json!({"items": []})).await.expect(200);
    caller.succeed(&leases[0]).await.expect(200);
    caller.fenced(&leases[1], "release", json!({})).await.expect(200);
    neighbour.get("/tasks").await.expect(200);

    app.database.rewind("tenant_limits", "refilled_at", "8640 seconds").await;
    let is_let_in = async || (caller.get("/tasks").await.status == 200).then_some(());
    eventually("the bucket refills", is_let_in).await;
    caller.get("/tasks").await.expect(429);
    app.operator().put("/tenants/default/limits", json!({})).await.expect(200);
    eventually("the limit is lifted", is_let_in).await;
}

#[tokio::test]
async fn a_full_queue_refuses_new_tasks_and_stores_nothing_of_them() {
    let app = App::with_agent(json!({})).await;
    let (_replica, other) = app.replica().await;
    let keyed = |on_conflict| json!({"concurrency": {"key": "k", "on_conflict": on_conflict}});
    app.create(keyed("queue")).await;
    app.operator().put("/tenants/default/limits", json!({"max_queued_tasks": 6})).await.expect(200);
    let replies = join_all((0..20).map(|n| [&app.admin, &other][n % 2].submit(json!({})))).await;
    assert_eq!(replies.iter().filter(|reply| reply.status == 201).count(), 5);

    let refused = app.with_key("k").submit(json!({})).await;
    refused.refused(429, "quota_exceeded", "max_queued_tasks");
    assert_eq!(refused.header("retry-after"), Some("5"));
    app.put("/hooks/ci", json!({"scheme": "bearer", "default_agent": "worker"})).await.expect(201);
    let deliver = || Reply::of(app.with_key("delivery").request(Method::POST, "/hooks/default/ci"));
    for copy in join_all((0..4).map(|_| deliver())).await {
        copy.refused(429, "quota_exceeded", "");
    }
    assert_eq!(
        [app.all("/hooks/ci/deliveries?").await, app.all("/events?type=delivery.*").await],
        [json!([]), json!([])]
    );
    // Neither makes the queue longer.
    app.submit(keyed("drop")).await.expect(200);
    app.submit(keyed("replace")).await.expect(201);

    assert_eq!(app.claim(json!({"max": 3})).await.len(), 3);
    app.with_key("k").create(json!({})).await;
    assert_eq!(deliver().await.expect(202)["outcome"], "routed");
    let item = json!({"title": "t"});
    let outcomes =
        app.post("/batch/tasks", json!({"items": [item, item]})).await.expect(200)["items"].clone();
    assert_eq!(
        (pluck(&outcomes, "status"), &outcomes[1]["error"]["retry_after_seconds"]),
        (json!([201, 429]), &json!(5))
    );
}
