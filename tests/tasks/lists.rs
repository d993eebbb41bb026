//! Lists by several filters, and pages of large items.

use fencepost_wire::limits;

use crate::support::*;

#[tokio::test]
async fn any_filters_together_give_what_a_plain_filter_of_all_tasks_gives() {
    let app = App::with_agent(json!({})).await;
    app.agent("other", json!({})).await;
    let mut random = fastrand::Rng::with_seed(1);
    // The stretches differ, so that now one filter and now another is the rarest.
    for [red, big, other, doomed] in [
        [90, 5, 50, 2],
        [2, 95, 1, 60],
        [50, 50, 97, 0],
        [99, 0, 0, 9],
    ] {
        let mut chance = |percent: u8, yes, no| if random.u8(..100) < percent { yes } else { no };
        let task = |_| {
            json!({
                "title": "t",
                "agent": chance(other, "other", "worker"),
                "labels": {"colour": chance(red, "red", "blue"), "size": chance(big, "big", "small"), "fate": chance(doomed, "cancel", "stay")},
            })
        };
        let items = Value::from_iter((0..120).map(task));
        app.post("/batch/tasks", json!({"items": items}))
            .await
            .expect(200);
    }
    let request = json!({"filter": {"labels": {"fate": "cancel"}}});
    app.post("/bulk/cancel", request).await.expect(200);
    let all = app.all("/tasks?limit=200").await;

    let filters = [
        ("label=colour:red", "/labels/colour", "red"),
        ("label=size:big", "/labels/size", "big"),
        ("agent=other", "/agent", "other"),
        ("state=cancelled", "/state", "cancelled"),
    ];
    for choice in 1..16 {
        let chosen = Vec::from_iter(
            filters
                .iter()
                .enumerate()
                .filter(|(place, _)| choice >> place & 1 == 1)
                .map(|(_, filter)| filter),
        );
        let fits = |task: &&Value| {
            chosen
                .iter()
                .all(|(_, field, value)| task.pointer(field).unwrap() == value)
        };
        let expected = Value::from_iter(all.as_array().unwrap().iter().filter(fits).map(id));
        let query = Vec::from_iter(chosen.iter().map(|(query, ..)| *query)).join("&");
        for limit in [if chosen.len() > 1 { 3 } else { 30 }, 200] {
            let listed = app.all(&format!("/tasks?{query}&limit={limit}")).await;
            assert_eq!(pluck(&listed, "id"), expected, "{query}");
        }
    }
}

#[tokio::test]
async fn a_page_of_large_items_ends_early_and_its_cursor_leads_to_the_rest() {
    let app = App::with_agent(json!({"max_attempts": 10, "retry_backoff_seconds": 0})).await;
    let large = |n: usize| n.to_string().repeat(400_000);
    let run = app
        .begin(
            "steps: {a: {kind: task, agent: worker, for_each: 'range(7)', max_parallel: 7}}",
            json!(null),
        )
        .await;
    for (n, lease) in app.claim(json!({"max": 7})).await.iter().enumerate() {
        app.complete(lease, json!(large(n))).await;
    }
    let task = app.create(json!({})).await;
    let lease = app.next_lease().await;
    for n in 0..7 {
        app.fenced(&lease, "logs", json!({"entries": [{"text": large(n)}]}))
            .await
            .expect(200);
    }
    let mut next = lease.clone();
    for n in 0..7 {
        app.fenced(
            &next,
            "complete",
            json!({"outcome": "failed", "result": large(n)}),
        )
        .await
        .expect(200);
        if n < 6 {
            next = app.next_lease().await;
        }
    }

    for (path, field) in [
        (format!("/runs/{}/tasks?", id(&run)), "result"),
        (format!("/tasks/{}/attempts?", id(&task)), "result"),
        (format!("/attempts/{}/logs?", id(&lease["attempt"])), "text"),
    ] {
        let page = app.get(&path).await;
        assert_eq!(page.json["items"].as_array().unwrap().len(), 3, "{path}");
        assert!(page.text.len() < 2 * limits::PAGE_BYTES);
        assert!(
            pluck(&app.all(&path).await, field) == Value::from_iter((0..7).map(large)),
            "{path}"
        );
    }

    for n in 0..20 {
        app.put(
            &format!("/memory/_tenant/k{n:02}"),
            json!({"value": "x".repeat(60_000)}),
        )
        .await
        .expect(201);
    }
    assert_eq!(
        app.get("/memory/_tenant").await.json["items"]
            .as_array()
            .unwrap()
            .len(),
        18
    );
    assert_eq!(
        app.all("/memory/_tenant?").await.as_array().unwrap().len(),
        20
    );
}
