//! Cancelling and retrying by filter.

use crate::support::*;

#[tokio::test]
async fn a_filter_cancels_page_by_page_and_touches_nothing_else() {
    let app = App::with_agent(json!({"on_expiry": "hold"})).await;
    let doomed = json!({"labels": {"repo": "shop", "run": "7"}});
    let uncertain = app.create(doomed.clone()).await;
    app.let_lapse(&app.next_lease().await).await;
    app.until_state(&uncertain, "uncertain").await;
    app.create_alike(1_001, doomed.clone()).await;
    let lease = app.next_lease().await;
    app.create(json!({"title": "spared", "labels": {"repo": "shop", "run": "8"}}))
        .await;

    let request = json!({"filter": doomed, "reason": "A bad deploy"});
    let first = app
        .with_key("k")
        .post("/bulk/cancel", &request)
        .await
        .expect(200);
    assert_eq!(first["task_ids"].as_array().unwrap().len(), 1_000);
    let replay = app.with_key("k").post("/bulk/cancel", &request).await;
    assert!(replay.replayed() && replay.json == first);
    let rest = app
        .post(
            "/bulk/cancel",
            json!({"filter": doomed, "cursor": first["next_cursor"]}),
        )
        .await
        .expect(200);
    assert_eq!(
        rest,
        json!({"task_ids": [lease["task"]["id"]], "skipped": [], "next_cursor": null})
    );

    app.heartbeat(&lease).await.stale("cancelled");
    let one = json!({"id": first["task_ids"][0]});
    assert_eq!(app.task(&one).await["reason"], "A bad deploy");
    assert_eq!(
        app.event_types(&one).await,
        json!(["task.created", "task.cancelled"])
    );
    assert_eq!(app.claim_titles(10).await, json!(["spared"]));
    let named = app
        .post("/bulk/cancel", json!({"filter": {"state": "uncertain"}}))
        .await
        .expect(200);
    assert_eq!(named["task_ids"], json!([uncertain["id"]]));
}

#[tokio::test]
async fn a_retry_takes_failed_tasks_unless_told_otherwise() {
    let app = App::with_agent(json!({"max_attempts": 1})).await;
    let failed = app.new_lease().await;
    let still_leased = app.new_lease().await;
    let cancelled = app.create(json!({})).await;
    app.fail(&failed).await.expect(200);
    for task in [&still_leased["task"], &cancelled] {
        app.command(task, "cancel", json!({})).await.expect(200);
    }
    let retried = app
        .post("/bulk/retry", json!({"filter": {"agent": "worker"}}))
        .await
        .expect(200);
    assert_eq!(retried["task_ids"], json!([failed["task"]["id"]]));
    assert_eq!(app.next_lease().await["attempt"]["number"], 2);

    let retried = app
        .post("/bulk/retry", json!({"filter": {"state": "cancelled"}}))
        .await
        .expect(200);
    assert_eq!(retried["task_ids"], json!([cancelled["id"]]));
    assert_eq!(
        [
            &retried["skipped"][0]["task_id"],
            &retried["skipped"][0]["code"]
        ],
        [id(&still_leased["task"]), "attempt_active"]
    );
}

#[tokio::test]
async fn a_retry_takes_a_hundred_tasks_in_a_call() {
    let app = App::with_agent(json!({})).await;
    app.create_many(101).await;
    app.post("/bulk/cancel", json!({"filter": {"agent": "worker"}}))
        .await
        .expect(200);
    let filter = json!({"state": "cancelled"});
    let first = app
        .post("/bulk/retry", json!({"filter": filter}))
        .await
        .expect(200);
    let rest = app
        .post(
            "/bulk/retry",
            json!({"filter": filter, "cursor": first["next_cursor"]}),
        )
        .await
        .expect(200);
    assert_eq!(
        [first, rest].map(|page| page["task_ids"].as_array().unwrap().len()),
        [100, 1]
    );
}

#[tokio::test]
async fn a_filter_is_required_and_stays_within_the_tokens_reach() {
    let app = App::with_agent(json!({})).await;
    app.agent("other", json!({})).await;
    let own = app.create(json!({})).await;
    app.create(json!({"agent": "other"})).await;
    for (body, phrase) in [
        (json!({}), "missing field `filter`"),
        (json!({"filter": {"labels": {}}}), "filter: needs one of"),
        (
            json!({"filter": {"state": "failed"}}),
            "filter.state: expected one of waiting, ready",
        ),
        (
            json!({"filter": {"agent": "worker", "label": {"a": "b"}}}),
            "did you mean `labels`",
        ),
    ] {
        app.post("/bulk/cancel", body)
            .await
            .refused(422, "invalid_request", phrase);
    }
    let bound = app
        .mint(json!({"subject": "s", "scopes": ["tasks:write"], "agent": "worker"}))
        .await;
    bound
        .post("/bulk/cancel", json!({"filter": {"agent": "other"}}))
        .await
        .refused(403, "insufficient_scope", "bound");
    let cancelled = bound
        .post("/bulk/cancel", json!({"filter": {"state": "ready"}}))
        .await
        .expect(200);
    assert_eq!(cancelled["task_ids"], json!([own["id"]]));
}

#[tokio::test]
async fn a_dry_run_lists_the_tasks_and_their_ids_spare_later_ones() {
    let app = App::with_agent(json!({})).await;
    app.create_many(1_001).await;
    let filter = json!({"agent": "worker"});
    let cancel = async |request: Value| app.post("/bulk/cancel", request).await;
    let first = cancel(json!({"filter": filter, "dry_run": true}))
        .await
        .expect(200);
    let rest = json!({"filter": filter, "dry_run": true, "cursor": first["next_cursor"]});
    let rest = cancel(rest).await.expect(200);
    let listed = first["task_ids"].as_array().unwrap();
    assert_eq!((listed.len(), &rest["next_cursor"]), (1_000, &Value::Null));
    assert_eq!(app.all("/tasks?state=cancelled").await, json!([]));

    // The oldest task is no longer ready, so the filter's state still spares it.
    app.create(json!({"title": "later"})).await;
    app.next_lease().await;
    let ids = [&listed[..99], rest["task_ids"].as_array().unwrap()].concat();
    let done = cancel(json!({"filter": {"state": "ready", "ids": ids}}))
        .await
        .expect(200);
    assert_eq!(done["task_ids"], json!(listed[..99]));
    assert_eq!(
        pluck(&app.all("/tasks?state=cancelled").await, "id"),
        done["task_ids"]
    );

    for (request, phrase) in [
        (json!({"filter": {"ids": listed[..101]}}), "filter.ids"),
        (json!({"filter": {"ids": []}}), "is empty"),
        (
            json!({"filter": {"ids": ids, "labels": {"a": "b"}}}),
            "`labels`",
        ),
        (
            json!({"filter": {"ids": ids}, "cursor": first["next_cursor"]}),
            "`filter.ids`",
        ),
    ] {
        assert_says(cancel(request).await.expect(422), &[phrase]);
    }
}
