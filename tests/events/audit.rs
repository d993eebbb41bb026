//! Who did what, refusals, and the chain that shows tampering.

use futures_util::future::join_all;
use reqwest::Method;

use crate::support::*;

async fn verdict(app: &App) -> Finished {
    app.write("export", app.run("audit export").await.ok());
    app.run("audit verify export --json").await
}

#[tokio::test]
async fn every_change_names_its_actor_target_and_request() {
    let app = App::start().await;
    let mut expected = Vec::new();
    let request = |id: &str| app.with_header("X-Request-Id", id);
    let mut expect =
        |id: &str, kinds: &[&str]| expected.extend(kinds.iter().map(|kind| json!([kind, id])));
    let start = app.get("/events?cursor=now").await.json["next_cursor"].clone();

    request("a")
        .agent("worker", json!({"retry_backoff_seconds": 0}))
        .await;
    expect("a", &["agent.created"]);
    request("b")
        .put(
            "/hooks/ci",
            json!({"scheme": "bearer", "default_agent": "worker"}),
        )
        .await
        .expect(201);
    expect("b", &["hook.created"]);
    Reply::of(request("c").request(Method::POST, "/hooks/default/ci"))
        .await
        .expect(202);
    expect("c", &["delivery.routed", "task.created"]);
    let lease = request("d").next_lease().await;
    expect("d", &["attempt.started"]);
    request("e")
        .fenced(&lease, "heartbeat", json!({"usage": {"input_tokens": 1}}))
        .await
        .expect(200);
    expect("e", &["attempt.usage"]);
    let lease = request("f").take_over(&lease).await.expect(200);
    expect("f", &["attempt.taken_over"]);
    request("g")
        .fenced(
            &lease,
            "complete",
            json!({"outcome": "failed", "usage": {"input_tokens": 2}}),
        )
        .await
        .expect(200);
    expect("g", &["attempt.usage", "attempt.failed", "task.requeued"]);
    request("h")
        .command(&lease["task"], "cancel", json!({}))
        .await
        .expect(200);
    expect("h", &["task.cancelled"]);
    request("i")
        .command(&lease["task"], "retry", json!({}))
        .await
        .expect(200);
    expect("i", &["task.retried"]);
    request("j")
        .command(&lease["task"], "attempts", json!({}))
        .await
        .expect(201);
    expect("j", &["attempt.started"]);
    request("k")
        .create(json!({"concurrency": {"key": "k"}}))
        .await;
    expect("k", &["task.created"]);
    request("l").next_lease().await;
    expect("l", &["attempt.started"]);
    request("m")
        .create(json!({"concurrency": {"key": "k", "on_conflict": "replace"}}))
        .await;
    expect(
        "m",
        &["task.created", "attempt.cancelled", "task.cancelled"],
    );
    request("n")
        .put("/secrets/s", json!({"value": "v"}))
        .await
        .expect(201);
    expect("n", &["secret.created"]);

    let events = app
        .get(&format!("/events?cursor={}", start.as_str().unwrap()))
        .await
        .json["items"]
        .clone();
    let events = events.as_array().unwrap();
    assert_eq!(
        events
            .iter()
            .map(|event| json!([event["type"], event["request_id"]]))
            .collect::<Vec<_>>(),
        expected
    );
    for event in events {
        assert_eq!(
            (&event["actor"]["subject"], &event["outcome"]),
            (&json!("admin"), &json!("done"))
        );
        assert!(
            event["task_id"].is_string() || event["subject"].is_string(),
            "{event}"
        );
    }
}

#[tokio::test]
async fn a_known_callers_refusal_is_an_event_and_a_strangers_is_not() {
    let app = App::with_agent(json!({})).await;
    let task = app.create(json!({})).await;
    let other = app.tenant("other").await;
    let minted = app
        .post(
            "/tokens",
            json!({"subject": "reader", "scopes": ["tasks:read"]}),
        )
        .await
        .expect(201);
    let reader = app.with_token(minted["token"].as_str().unwrap());

    let denied = reader.command(&task, "cancel", json!({})).await.expect(403);
    assert_eq!(reader.all("/events?type=request.*").await, json!([]));
    app.post("/batch/tasks", json!({"items": [{"title": "t"}, {}, {}]}))
        .await
        .expect(200);
    app.delete(&format!("/tokens/{}", id(&minted)))
        .await
        .expect(204);
    reader.get("/tasks").await.expect(401);
    app.anonymous().get("/tasks").await.expect(401);
    other
        .get(&format!("/tasks/{}", id(&task)))
        .await
        .expect(404);

    let refusals = app.all("/events?type=request.refused").await;
    assert_eq!(
        pluck(&refusals, "data/code"),
        json!(["insufficient_scope", "invalid_request", "unauthenticated"])
    );
    assert_eq!(
        pluck(&refusals, "actor/subject"),
        json!(["reader", "admin", "reader"])
    );
    let first = &refusals[0];
    assert_eq!(
        [&first["subject"], &first["request_id"]],
        [&task["id"], &denied["request_id"]]
    );
    assert_eq!(
        [&first["outcome"], &first["data"]["route"]],
        ["refused", "/api/v1/tasks/{id}/cancel"]
    );
    assert_eq!(refusals[1]["data"]["items"], 2);
    assert_eq!(
        pluck(
            &other.all("/events?type=request.refused").await,
            "data/status"
        ),
        json!([404])
    );
}

#[tokio::test]
async fn a_flood_of_refusals_is_counted_to_the_last() {
    let app = App::start().await;
    join_all((0..400).map(|_| app.get("/tasks/no-id"))).await;
    eventually("all are accounted for", async || {
        let counts = pluck(
            &app.all("/events?type=request.*&limit=200").await,
            "data/count",
        );
        (counts
            .as_array()
            .unwrap()
            .iter()
            .map(|count| count.as_u64().unwrap_or(1))
            .sum::<u64>()
            == 400)
            .then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_long_export_verifies_offline_however_it_was_saved() {
    let app = App::with_agent(json!({})).await;
    app.create_many(3_500).await;
    let summary = verdict(&app).await.json();
    assert_eq!(
        summary["entries"],
        app.all("/events?limit=200").await.as_array().unwrap().len()
    );

    app.write(
        "jwks",
        Reply::of(app.request(Method::GET, "/.well-known/jwks.json"))
            .await
            .text,
    );
    let respaced = app
        .file("export")
        .replace("\":", "\": ")
        .replace('\n', "\r\n");
    app.write(
        "utf16",
        format!("\u{feff}{respaced}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    let offline =
        |file: &str| format!("audit verify {file} --jwks jwks --url http://127.0.0.1:1 --json");
    assert_eq!(app.run(&offline("utf16")).await.json(), summary);

    app.write(
        "edited",
        app.file("export")
            .replacen("task.created", "task.retried", 1),
    );
    app.run(&offline("edited"))
        .await
        .fails(1, &["edited: line ", "entry 4 does not match its hash"]);
    app.write(
        "jwks",
        json!({"keys": [Signer::new("k").jwk()]}).to_string(),
    );
    app.run(&offline("export"))
        .await
        .fails(1, &["not in the JWKS"]);
}

/// Wraps SQL that changes a table `events`, which has a row for each event.
fn tampering(sql: &str) -> String {
    format!(
        "set search_path = fencepost;
         create temporary table events as
         select position - size + ordinality as position, e.* from event_pages, unnest(events) with ordinality e;
         {sql};
         delete from event_pages;
         insert into event_pages select tenant_id, position, 1, array[(
            tenant_id, at, task_id, subject_id, type, agent, subject_name, actor_issuer, actor_subject, request_id, data
         )::staged_event] from events"
    )
}

#[tokio::test]
async fn tampering_with_the_database_is_found() {
    let app = App::with_agent(json!({})).await;
    for _ in 0..3 {
        app.create_many(5).await;
        verdict(&app).await.ok();
    }
    app.write("earlier", app.file("export"));
    let tables = ["event_pages", "checkpoints", "audit_heads", "event_heads"];
    let for_each_table = |sql: &str| tables.map(|table| sql.replace("TABLE", table)).join(";");
    // Nothing is left for a pass to checkpoint, in any tenant.
    app.run("audit export --operator").await.ok();
    app.database
        .execute(&for_each_table(
            "create table public.TABLE as table fencepost.TABLE",
        ))
        .await;
    let restore = for_each_table(
        "delete from fencepost.TABLE; insert into fencepost.TABLE table public.TABLE",
    );

    for (sql, phrase) in [
        (
            "update events set actor_subject = 'someone' where position = 10",
            "entry 10 does not match",
        ),
        (
            "update events set at = at - interval '1 microsecond' where position = 10",
            "entry 10 does not match",
        ),
        (
            "delete from events where position = 10",
            "entry 11 stands where 10 should",
        ),
        (
            "delete from events where position = 18",
            "something was removed",
        ),
        (
            "update events set position = -position where position in (10, 11);
             update events set position = 21 + position where position < 0",
            "entry 10 does not match",
        ),
        ("delete from checkpoints where position = 13", "has no hash"),
        (
            "delete from events where position <= 8; delete from checkpoints where position <= 8;
             update audit_heads set pruned_position = 8 where position = 18",
            "entry 9 stands where 1 should",
        ),
    ] {
        app.database.execute(&tampering(sql)).await;
        verdict(&app).await.fails(1, &[phrase]);
        app.database.execute(&restore).await;
    }
    verdict(&app).await.ok();

    // The server itself signs a log whose checkpoints are gone. Only an earlier export can tell.
    let reseal = "update events set actor_subject = 'someone'; delete from checkpoints; delete from audit_heads";
    app.database.execute(&tampering(reseal)).await;
    verdict(&app).await.ok();
    app.run("audit verify export --extends earlier")
        .await
        .fails(1, &["rewritten"]);
}

#[tokio::test]
async fn strangers_with_a_public_issuers_tokens_share_one_allowance() {
    let app = App::start().await;
    let key = Signer::new("k");
    let issuer = json!({"issuer": "public", "audience": "fencepost", "public_key_pem": key.pem(), "rules": []});
    app.put("/issuers/public", issuer).await.expect(201);
    let strangers: Vec<_> = (0..300)
        .map(|n| app.outsider(&key.token("public", json!({"sub": n.to_string()}))))
        .collect();
    join_all(strangers.iter().map(|stranger| stranger.get("/me"))).await;
    let summary = eventually("some are only counted", async || {
        app.all("/events?type=request.more_refused")
            .await
            .get(0)
            .cloned()
    })
    .await;
    assert_eq!(
        summary["actor"],
        json!({"issuer": "public", "subject": "*"})
    );
}
