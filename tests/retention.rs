//! Deleting old tasks, deliveries and events.

use reqwest::Method;

use crate::support::*;

async fn until_count(app: &App, rows: &str, count: i64) {
    let rows = format!("fencepost.{rows}");
    eventually(&format!("{rows} has {count}"), async || {
        (app.database.count(&rows).await == count).then_some(())
    })
    .await;
}

#[tokio::test]
async fn old_finished_work_goes_and_nothing_else() {
    let app = App::with_agent(json!({})).await;
    app.put("/hooks/ci", json!({"scheme": "bearer"}))
        .await
        .expect(201);
    Reply::of(app.request(Method::POST, "/hooks/default/ci"))
        .await
        .expect(202);
    app.create_alike(
        450,
        json!({"labels": {"team": "web"}, "budgets": [{"tokens": 9}]}),
    )
    .await;
    app.fenced(
        &app.next_lease().await,
        "complete",
        json!({"outcome": "succeeded", "usage": {"input_tokens": 7}}),
    )
    .await;
    let still_leased = app.next_lease().await;
    app.post("/bulk/cancel", json!({"filter": {"agent": "worker"}}))
        .await
        .expect(200);
    let queued = app.create(json!({})).await;
    let finishing = app.new_lease().await;
    let other = app.tenant("other").await;
    other
        .command(
            &other.create(json!({"agent": null})).await,
            "cancel",
            json!({}),
        )
        .await
        .expect(200);
    // Reading usage rolls the events up, as the background pass would have in 31 real days.
    let tokens = async || {
        app.get("/usage?label=team:web").await.expect(200)["total"]["input_tokens"].clone()
    };
    assert_eq!(tokens().await, 7);
    for (table, column) in [
        ("tasks", "created_at"),
        ("task_labels", "created_at"),
        ("tasks", "finished_at"),
        ("deliveries", "received_at"),
    ] {
        app.database.rewind(table, column, "31 days").await;
    }
    app.succeed(&finishing).await.expect(200);

    app.run("tenant retention default --tasks 30")
        .await
        .fails(2, &["such as 30d"]);
    assert_eq!(
        app.run("tenant retention default --tasks 30d").await.ok(),
        "tasks     30d\nevents    forever\nreceipts  forever\n"
    );
    until_count(&app, "tasks", 4).await;
    let kept = [
        &finishing["task"]["id"],
        &queued["id"],
        &still_leased["task"]["id"],
    ];
    assert_eq!(pluck(&app.all("/tasks?").await, "id"), json!(kept));
    for (table, count) in [
        ("task_inputs", 4),
        ("attempts", 2),
        ("task_labels", 1),
        ("budgets", 1),
        ("deliveries", 0),
    ] {
        assert_eq!(
            app.database.count(&format!("fencepost.{table}")).await,
            count,
            "{table}"
        );
    }
    assert_eq!(tokens().await, 7);
    // A task goes only once its receipt is signed, so how the batches fall depends on that pass.
    let pruned = pluck(&app.all("/events?type=tenant.pruned").await, "data/tasks");
    let batches: Vec<u64> = serde_json::from_value(pruned).unwrap();
    assert_eq!(batches.iter().sum::<u64>(), 449);
    assert!(batches.iter().all(|tasks| *tasks <= 200), "{batches:?}");
}

#[tokio::test]
async fn the_chain_verifies_after_old_events_have_gone() {
    let app = App::with_agent(json!({})).await;
    let early_cursor = app.get("/events?limit=1").await.json["next_cursor"]
        .as_str()
        .unwrap()
        .to_owned();
    app.create_many(2_500).await;
    let export_cursor = app.get("/audit").await.json["next_cursor"]
        .as_str()
        .unwrap()
        .to_owned();
    app.write("earlier", app.run("audit export").await.ok());
    app.database.rewind("checkpoints", "at", "2 days").await;
    let recent = app.create(json!({})).await;
    app.run("tenant retention default --events 1d").await.ok();
    until_count(
        &app,
        "event_pages, unnest(events) where type = 'task.created'",
        1,
    )
    .await;
    until_count(&app, "task_events", 1).await;

    app.write("export", app.run("audit export").await.ok());
    let summary = app
        .run("audit verify export --extends earlier --json")
        .await
        .json();
    assert_eq!(
        [&summary["removed_by_retention"], &summary["entries"]],
        [2_503, 2]
    );
    // The summary gives the signed time, and not the one that this test put in the table.
    assert!(
        time(&summary["removed_until"]) > time(&recent["created_at"]) - chrono::TimeDelta::hours(1)
    );
    assert_eq!(
        app.get("/events").await.expect(200)["items"][0]["task_id"],
        recent["id"]
    );
    assert_eq!(
        Stream::open(&app, "").await.next().await.unwrap()["task_id"],
        recent["id"]
    );
    for path in [
        format!("/events?cursor={early_cursor}"),
        format!("/events/stream?cursor={early_cursor}"),
        format!("/audit?cursor={export_cursor}"),
    ] {
        app.get(&path)
            .await
            .refused(410, "cursor_expired", "retention");
    }
    assert_eq!(
        app.get("/stats").await.expect(200)["counts"]["created"],
        2_501
    );
}

#[tokio::test]
async fn a_conversation_goes_once_it_has_been_silent_for_as_long() {
    let app = App::with_agent(json!({})).await;
    for key in ["silent", "going on"] {
        app.database
            .rewind("conversations", "saved_at", "31 days")
            .await;
        app.create(json!({"conversation": key})).await;
        crate::leases::conversations::save(&app, &app.next_lease().await, json!([]))
            .await
            .expect(204);
    }
    app.run("tenant retention default --tasks 30d").await.ok();
    until_count(&app, "conversations", 1).await;
    until_count(&app, "conversations where key = 'going on'", 1).await;
}
