//! Reading the event log by pages and as a stream, without missing or repeating an event.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::join_all;
use reqwest::Method;

use crate::support::*;

#[tokio::test]
async fn a_reader_that_follows_its_cursor_misses_and_repeats_nothing_while_many_write() {
    const WRITERS: usize = 24;
    const ROUNDS: usize = 15;
    let app = App::with_agent(json!({})).await;
    let (_replica, there) = app.replica().await;
    let start = app.get("/events?cursor=now").await.expect(200)["next_cursor"]
        .as_str()
        .unwrap()
        .to_owned();
    let writing = AtomicBool::new(true);

    let write = async {
        join_all((0..WRITERS).map(async |number| {
            let api = if number % 2 == 0 { &app.admin } else { &there };
            for _ in 0..ROUNDS {
                api.create(json!({})).await;
                api.succeed(&api.next_lease().await).await.expect(200);
            }
        }))
        .await;
        writing.store(false, Ordering::SeqCst);
    };
    let page = async {
        let mut seen = Vec::new();
        let mut cursor = start.clone();
        loop {
            let was_writing = writing.load(Ordering::SeqCst);
            let page = there
                .get(&format!("/events?limit=37&cursor={cursor}"))
                .await
                .expect(200);
            seen.extend(page["items"].as_array().unwrap().iter().cloned());
            cursor = page["next_cursor"].as_str().unwrap().into();
            if !was_writing && page["has_more"] == false {
                return seen;
            }
        }
    };
    let follow = async {
        let mut seen = Vec::<Value>::new();
        let mut stream = Stream::open(&app, &format!("cursor={start}")).await;
        while seen.len() < WRITERS * ROUNDS * 3 {
            seen.push(stream.next().await.unwrap());
            if seen.len().is_multiple_of(250) {
                stream = Stream::open(
                    &there.with_header("Last-Event-ID", id(seen.last().unwrap())),
                    "cursor=now",
                )
                .await;
            }
        }
        seen
    };
    let ((), paged, streamed) = tokio::join!(write, page, follow);

    assert_eq!(paged, streamed);
    assert!(paged.is_sorted_by(|a, b| id(a) < id(b)));
    let tasks: HashSet<_> = paged.iter().map(|event| &event["task_id"]).collect();
    assert_eq!(tasks.len(), WRITERS * ROUNDS);
    for task in tasks {
        let story: Vec<_> = paged
            .iter()
            .filter(|event| event["task_id"] == *task)
            .map(|event| &event["type"])
            .collect();
        assert_eq!(story, ["task.created", "attempt.started", "task.succeeded"]);
    }
}

#[tokio::test]
async fn an_event_that_commits_late_is_not_skipped() {
    let app = App::with_agent(json!({})).await;
    let stage = "insert into fencepost.staged_events (tenant_id, events)
        select tenant_id, array[(tenant_id, now(), null, null, 'slow.writer', null, null, 'test', 'test', null, '{}')::fencepost.staged_event]
        from fencepost.tenants";
    let slow_writer = app.database.hold(stage).await;
    app.create(json!({})).await;
    let cursor = app.get("/events?cursor=now").await.expect(200)["next_cursor"].clone();
    slow_writer.commit_with("").await;

    let page = app
        .get(&format!("/events?cursor={}", cursor.as_str().unwrap()))
        .await
        .expect(200);
    assert_eq!(pluck(&page["items"], "type"), json!(["slow.writer"]));
}

#[tokio::test]
async fn filters_and_scopes_choose_what_a_reader_sees() {
    let app = App::with_agent(json!({})).await;
    app.agent("other", json!({})).await;
    let lease = app.new_lease().await;
    app.create(json!({"agent": "other"})).await;
    let reader = json!({"subject": "r", "scopes": ["tasks:read"]});
    let auditor = json!({"subject": "a", "scopes": ["audit:read"]});
    let reader = app.mint(reader).await;
    let auditor = app.mint(auditor).await;

    for (api, query, types) in [
        (
            &reader,
            "",
            json!(["task.created", "attempt.started", "task.created"]),
        ),
        (&reader, "agent=other", json!(["task.created"])),
        (&reader, "type=attempt.started", json!(["attempt.started"])),
        (&reader, "type=task.*&agent=worker", json!(["task.created"])),
        (&reader, "type=agent.*", json!([])),
        (&reader, "cursor=now&type=", json!([])),
        (
            &auditor,
            "type=agent.*",
            json!(["agent.created", "agent.created"]),
        ),
    ] {
        assert_eq!(
            pluck(
                &api.get(&format!("/events?{query}")).await.expect(200)["items"],
                "type"
            ),
            types,
            "{query}"
        );
    }
    let started = app.get("/events?type=attempt.started").await.expect(200)["items"][0].clone();
    assert_eq!(
        (&started["task_id"], &started["subject"]),
        (&lease["task"]["id"], &lease["attempt"]["id"])
    );
    assert_eq!(
        (&started["actor"], &started["at"]),
        (&lease["attempt"]["worker"], &lease["attempt"]["started_at"])
    );

    let stranger = app.tenant("stranger").await;
    stranger
        .get(&format!("/events?cursor={}", id(&started)))
        .await
        .refused(400, "malformed_request", "cursor");
    for query in ["cursor=nonsense", "task_id=7", "type=%00", "limit=201"] {
        app.get(&format!("/events?{query}")).await.refused(
            400,
            "malformed_request",
            query.split('=').next().unwrap(),
        );
    }
    app.with_header("Last-Event-ID", "nonsense")
        .get("/events/stream")
        .await
        .refused(400, "malformed_request", "cursor");
}

#[tokio::test]
async fn a_quiet_stream_says_where_it_stands_and_keeps_alive() {
    let app = App::start().await;
    let mut stream = Stream::open(&app, "cursor=now").await;
    let cursor = app.get("/events?cursor=now").await.expect(200)["next_cursor"].clone();
    assert_eq!(
        stream.message().await.unwrap(),
        format!(": cursor {}\n\n", cursor.as_str().unwrap())
    );
    assert_eq!(stream.message().await.unwrap(), ":\n\n");
}

#[tokio::test]
async fn private_text_stays_out_of_events_and_logs() {
    let app = App::start_with(&["--log-level", "debug"]).await;
    app.agent(
        "worker",
        json!({"instruction": "PRIVATE", "description": "PRIVATE", "max_attempts": 1}),
    )
    .await;
    app.put(
        "/hooks/h",
        json!({"scheme": "hmac", "secrets": ["PRIVATE"]}),
    )
    .await
    .expect(201);
    app.put(
        "/hooks/h",
        json!({"scheme": "bearer", "default_agent": "worker"}),
    )
    .await
    .expect(200);
    Reply::of(
        app.with_key("PRIVATE")
            .request(Method::POST, "/hooks/default/h/PRIVATE?PRIVATE=1")
            .body("PRIVATE"),
    )
    .await
    .expect(202);
    let fields = json!({"title": "PRIVATE", "instruction": "PRIVATE", "input": "PRIVATE", "labels": {"k": "PRIVATE"}, "reference": "PRIVATE"});
    let task = app.with_key("PRIVATE").create(fields).await;
    let lease = app.command(&task, "attempts", json!({})).await.expect(201);
    app.fenced(&lease, "heartbeat", json!({"progress": "PRIVATE"}))
        .await
        .expect(200);
    app.fenced(
        &lease,
        "complete",
        json!({"outcome": "failed", "result": "PRIVATE", "reason": "PRIVATE"}),
    )
    .await
    .expect(200);
    app.command(&task, "retry", json!({})).await.expect(200);
    app.command(&task, "cancel", json!({"reason": "PRIVATE"}))
        .await
        .expect(200);
    app.get("/tasks?label=k:PRIVATE").await.expect(200);

    let events = app.all("/events?").await.to_string();
    let log = app.server.process.log();
    assert!(events.contains("task.cancelled") && log.contains("/cancel"));
    for secret in [
        "PRIVATE",
        lease["fence"].as_str().unwrap(),
        app.token.as_ref().unwrap(),
        app.file("master.key").trim(),
    ] {
        assert!(
            !events.contains(secret) && !log.contains(secret),
            "{secret}"
        );
    }
}

#[tokio::test]
async fn a_log_reads_the_same_from_any_place_in_a_page_and_before_or_after_it_is_summed() {
    let app = App::with_agent(json!({})).await;
    // Until this is let go, no event is summed.
    let summing = app
        .database
        .hold("lock table fencepost.task_events in share mode")
        .await;
    app.create_many(130).await;
    let leases = app.claim(json!({"max": 130})).await;
    app.succeed(&leases[99]).await.expect(200);
    let all = app.all("/events?limit=200").await;
    let mut newest_first = all.as_array().unwrap().clone();
    newest_first.reverse();
    assert!(newest_first.len() > 261 && newest_first.is_sorted_by(|a, b| id(a) > id(b)));
    for limit in [7, 100, 101] {
        assert_eq!(app.all(&format!("/events?limit={limit}")).await, all);
        assert_eq!(
            app.all(&format!("/events?order=newest&limit={limit}"))
                .await,
            json!(newest_first)
        );
    }

    let check_task = async |expected: Value| {
        let path = format!("/events?limit=1&task_id={}", id(&leases[99]["task"]));
        assert_eq!(pluck(&app.all(&path).await, "type"), expected);
        let mut backwards = pluck(&app.all(&format!("{path}&order=newest")).await, "type");
        backwards.as_array_mut().unwrap().reverse();
        assert_eq!(backwards, expected);
    };
    let story = json!(["task.created", "attempt.started", "task.succeeded"]);
    check_task(story.clone()).await;
    summing.commit_with("").await;
    app.get("/stats").await.expect(200);
    assert!(app.database.count("fencepost.task_events").await >= 130);
    check_task(story).await;
}
