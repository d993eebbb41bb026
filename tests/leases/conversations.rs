//! The history that tasks with one key share, and a parent's messages to its children.

use reqwest::Method;

use crate::support::*;

fn path(lease: &Value) -> String {
    format!("/attempts/{}/conversation", id(&lease["attempt"]))
}

pub async fn save(api: &Api, lease: &Value, history: Value) -> Reply {
    api.put(
        &path(lease),
        json!({"fence": lease["fence"], "history": history}),
    )
    .await
}

pub async fn read(api: &Api, lease: &Value) -> Reply {
    api.with_header("fencepost-fence", lease["fence"].as_str().unwrap())
        .send(Method::GET, &path(lease), "")
        .await
}

#[tokio::test]
async fn tasks_with_a_key_take_turns_and_only_the_holder_reaches_their_history() {
    let app = App::with_agent(json!({})).await;
    app.agent("other", json!({})).await;
    for (title, key) in [("first", "k"), ("second", "k"), ("apart", "l")] {
        app.create(json!({"title": title, "conversation": key}))
            .await;
    }
    let leases = app.claim(json!({"max": 3})).await;
    let [first, apart] = ["first", "apart"].map(|title| {
        leases
            .iter()
            .find(|lease| lease["task"]["title"] == title)
            .unwrap()
    });
    assert_eq!(leases.len(), 2);
    assert_eq!(
        read(&app, first).await.expect(200),
        json!({"history": null})
    );
    let largest = json!("s".repeat((8 << 20) - 2));
    save(&app, first, largest.clone()).await.expect(204);
    assert!(read(&app, first).await.expect(200)["history"] == largest);
    save(&app, first, json!("s".repeat(8 << 20)))
        .await
        .refused(413, "too_large", "history");
    save(&app, first, json!(["PRIVATE words"]))
        .await
        .expect(204);
    assert_eq!(read(&app, apart).await.expect(200)["history"], json!(null));
    assert_eq!(
        app.database
            .count("fencepost.conversations where position('PRIVATE' in sealed) > 0")
            .await,
        0
    );

    app.succeed(first).await.expect(200);
    save(&app, first, json!("late")).await.stale("finished");
    read(&app, first).await.stale("finished");
    let second = app.next_lease().await;
    assert_eq!(
        read(&app, &second).await.expect(200)["history"],
        json!(["PRIVATE words"])
    );

    app.create(json!({"agent": "other", "conversation": "k"}))
        .await;
    let of_other =
        app.post("/agents/other/claim", json!({})).await.expect(200)["leases"][0].clone();
    assert_eq!(
        read(&app, &of_other).await.expect(200)["history"],
        json!(null)
    );
    read(&app, &app.new_lease().await)
        .await
        .refused(409, "conflict", "no `conversation`");
    app.submit(json!({"conversation": "k", "concurrency": {"key": "l"}}))
        .await
        .refused(422, "invalid_request", "must be the `conversation`");
}

#[tokio::test]
async fn a_history_counts_by_its_growth_and_in_full_once_its_tenants_total_may_have_forgotten_it() {
    let app = App::with_agent(json!({})).await;
    app.create(json!({"conversation": "k"})).await;
    let lease = app.next_lease().await;
    let save_bytes = async |bytes| {
        save(&app, &lease, json!("s".repeat(bytes)))
            .await
            .expect(204)
    };
    app.database
        .execute("update fencepost.tenants set keep_tasks_seconds = null")
        .await;
    save_bytes(1_000).await;
    save_bytes(1_500).await;
    // No span of this length begins while the test runs, and the last save was before this one began.
    app.database
        .execute(
            "update fencepost.tenants set keep_tasks_seconds = 1500000000;
             update fencepost.conversations set saved_at = '2017-01-01'",
        )
        .await;
    save_bytes(1_500).await;
    let counted = eventually("the events are in the log", async || {
        let events = app.all("/events?type=attempt.checkpointed&").await;
        let bytes = events
            .as_array()?
            .iter()
            .filter_map(|event| event["data"]["bytes"].as_u64());
        <[u64; 3]>::try_from(Vec::from_iter(bytes)).ok()
    })
    .await;
    assert_eq!(counted[1..], [500, counted[0] + 500]);
}

#[tokio::test]
async fn a_parent_sends_a_message_to_its_own_running_child_alone() {
    let app = App::start().await;
    app.agent("helper", json!({})).await;
    app.agent("worker", json!({"delegates_to": ["helper"]}))
        .await;
    let worker = app
        .mint(json!({"subject": "w", "scopes": ["tasks:work"], "agent": "worker"}))
        .await;
    let stranger = app.create(json!({"agent": "helper", "priority": -1})).await;
    app.create(json!({})).await;
    let parent = worker.next_lease().await;
    let child = worker
        .fenced(
            &parent,
            "tasks",
            json!({"task": {"title": "Help", "agent": "helper"}}),
        )
        .await
        .expect(201);
    let helping = app
        .post("/agents/helper/claim", json!({}))
        .await
        .expect(200)["leases"][0]
        .clone();
    let tell = async |api: &Api, task: &Value| {
        api.fenced(
            &parent,
            &format!("children/{}/steering", id(task)),
            json!({"text": "Skip the docs"}),
        )
        .await
    };

    let once = worker.with_key("once");
    tell(&once, &child).await.expect(201);
    assert!(tell(&once, &child).await.replayed());
    assert_eq!(
        pluck(
            &app.fenced(&helping, "steering", json!({}))
                .await
                .expect(200)["items"],
            "text"
        ),
        json!(["Skip the docs"])
    );
    tell(&worker, &stranger)
        .await
        .refused(404, "not_found", "child");
    app.succeed(&helping).await.expect(200);
    tell(&worker, &child)
        .await
        .refused(409, "conflict", "finished");
    worker.succeed(&parent).await.expect(200);
    tell(&worker, &child).await.stale("finished");
}
