//! Values that a worker saves for its task's later attempts.

use crate::support::*;

async fn save(api: &Api, lease: &Value, name: &str, value: Value) -> Reply {
    api.fenced(lease, "checkpoints", json!({"name": name, "value": value}))
        .await
}

async fn list(api: &Api, lease: &Value) -> Reply {
    api.get(&format!("/attempts/{}/checkpoints", id(&lease["attempt"])))
        .await
}

async fn values(api: &Api, lease: &Value) -> Value {
    pluck(&list(api, lease).await.expect(200)["items"], "value")
}

#[tokio::test]
async fn only_the_same_agents_later_attempts_find_what_was_saved_under_a_good_fence() {
    let app = App::with_agent(json!({"retry_backoff_seconds": 0})).await;
    let work_only = |subject| json!({"subject": subject, "scopes": ["tasks:work"]});
    let worker = app.mint(work_only("worker")).await;
    let task = app.create(json!({})).await;
    let first = worker.next_lease().await;
    let once = worker.with_key("once");
    save(&once, &first, "PRIVATE", json!("PRIVATE old"))
        .await
        .expect(200);
    save(&worker, &first, "PRIVATE", json!("new\0"))
        .await
        .expect(200);
    save(&worker, &first, "nothing", json!(null))
        .await
        .expect(200);
    assert!(
        save(&once, &first, "PRIVATE", json!("PRIVATE old"))
            .await
            .replayed()
    );
    list(&app.mint(work_only("other")).await, &first)
        .await
        .expect(404);

    worker.fail(&first).await.expect(200);
    save(&worker, &first, "late", json!(1))
        .await
        .stale("finished");
    let second = worker.next_lease().await;
    assert_eq!(values(&worker, &second).await, json!(["new\0", null]));

    let events = app.all("/events?type=attempt.checkpointed").await;
    assert_eq!(pluck(&events, "data/bytes"), json!([13, 0, 4]));
    assert!(!events.to_string().contains("PRIVATE"));

    worker.fail(&second).await.expect(200);
    app.agent("other", json!({})).await;
    app.command(&task, "assign", json!({"agent": "other"}))
        .await
        .expect(200);
    let elsewhere = app.command(&task, "attempts", json!({})).await.expect(201);
    assert_eq!(values(&app, &elsewhere).await, json!([]));
}

#[tokio::test]
async fn a_save_past_a_limit_is_refused_and_changes_nothing() {
    let app = App::with_agent(json!({"lease_seconds": 3_600})).await;
    let lease = app.new_lease().await;
    let of_bytes = |bytes: usize| json!("x".repeat(bytes - 2));
    save(&app, &lease, "", json!(1))
        .await
        .refused(422, "invalid_request", "name");
    save(&app, &lease, "big", of_bytes((1 << 20) + 1))
        .await
        .refused(413, "too_large", "1 MiB");
    for name in 0..8 {
        save(&app, &lease, &name.to_string(), of_bytes(1 << 20))
            .await
            .expect(200);
    }
    save(&app, &lease, "more", json!(1))
        .await
        .refused(413, "too_large", "8 MiB");
    save(&app, &lease, "0", json!(1)).await.expect(200);

    app.database
        .execute(
            "insert into fencepost.task_checkpoints
             select task_id, tenant_id, saved_at, agent, 'filler ' || n, value
             from fencepost.task_checkpoints, generate_series(1, 991) n where name = '0'",
        )
        .await;
    save(&app, &lease, "last", json!(1)).await.expect(200);
    save(&app, &lease, "more", json!(1))
        .await
        .refused(422, "invalid_request", "1000");
    save(&app, &lease, "last", json!(2)).await.expect(200);
    assert_eq!(values(&app, &lease).await.as_array().unwrap().len(), 1_000);
}
