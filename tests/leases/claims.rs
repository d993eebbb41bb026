//! Who gets which task, and when.

use std::collections::HashSet;
use std::time::Duration;

use chrono::{TimeDelta, Utc};
use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::support::*;

#[tokio::test]
async fn fifty_racing_workers_never_share_a_task() {
    const TASKS: usize = 1_000;
    let app = App::with_agent(json!({})).await;
    let (_replica, there) = app.replica().await;
    app.create_many(TASKS).await;

    let workers = (0..50).map(|number| {
        let api = if number % 2 == 0 {
            app.admin.clone()
        } else {
            there.clone()
        };
        tokio::spawn(async move {
            let mut worked = Vec::new();
            loop {
                let leases = api.claim(json!({"max": 1 + number % 3})).await;
                if leases.is_empty() {
                    return worked;
                }
                for lease in leases {
                    api.succeed(&lease).await.expect(200);
                    worked.push(id(&lease["task"]).to_owned());
                }
            }
        })
    });
    let worked: Vec<_> = join_all(workers)
        .await
        .into_iter()
        .flat_map(Result::unwrap)
        .collect();

    assert_eq!(worked.len(), TASKS);
    assert_eq!(worked.iter().collect::<HashSet<_>>().len(), TASKS);
    assert_eq!(
        pluck(
            &app.all("/tasks?limit=200&state=succeeded").await,
            "latest_attempt/number"
        ),
        json!(vec![1; TASKS])
    );
}

#[tokio::test]
async fn fifty_racing_for_one_task_start_it_once() {
    let app = App::with_agent(json!({})).await;
    let task = app.create(json!({})).await;
    let starts = join_all((0..25).map(|_| app.command(&task, "attempts", json!({}))));
    let (starts, claims) = tokio::join!(starts, join_all((0..25).map(|_| app.claim(json!({})))));

    let (won, lost): (Vec<_>, Vec<_>) = starts.iter().partition(|reply| reply.status == 201);
    assert_eq!(won.len() + claims.concat().len(), 1);
    lost.iter()
        .for_each(|reply| reply.refused(409, "attempt_active", "live"));
}

#[tokio::test]
async fn the_database_itself_refuses_a_second_live_attempt() {
    let app = App::with_agent(json!({})).await;
    app.new_lease().await;
    let copy = "create temporary table twin as select * from fencepost.attempts; update twin set id = gen_random_uuid(), number = 2;
        insert into fencepost.attempts select * from twin";
    let error = sqlx::raw_sql(copy)
        .execute(&mut app.database.connect().await)
        .await
        .unwrap_err();
    assert!(
        error.to_string().contains("attempts_one_lease_per_task"),
        "{error}"
    );
}

#[tokio::test]
async fn higher_priority_goes_first_and_then_the_oldest() {
    let app = App::with_agent(json!({"instruction": "Be brief", "lease_seconds": 30})).await;
    for (title, priority) in [("d", 0), ("b", 5), ("f", -1), ("c", 5), ("e", 0), ("a", 9)] {
        app.create(json!({"title": title, "priority": priority}))
            .await;
    }
    app.create(
        json!({"title": "later", "priority": 99, "run_at": Utc::now() + TimeDelta::hours(1)}),
    )
    .await;

    let lease = app.next_lease().await;
    assert_eq!(
        [
            &lease["task"]["title"],
            &lease["agent_instruction"],
            &lease["lease_seconds"]
        ],
        [&json!("a"), &json!("Be brief"), &json!(30)]
    );
    assert_eq!(lease["task"]["latest_attempt"], lease["attempt"]);
    assert_eq!(
        time(&lease["attempt"]["lease_expires_at"]) - time(&lease["attempt"]["started_at"]),
        TimeDelta::seconds(30)
    );
    assert_eq!(
        pluck(&app.claim(json!({"max": 3})).await.into(), "task/title"),
        json!(["b", "c", "d"])
    );
    assert_eq!(
        pluck(&app.claim(json!({"max": 1000})).await.into(), "task/title"),
        json!(["e", "f"])
    );

    for (field, value) in [("max", -1), ("max", 1001), ("wait_seconds", 61)] {
        app.post("/agents/worker/claim", json!({field: value}))
            .await
            .refused(422, "invalid_request", field);
    }
}

#[tokio::test]
async fn a_claim_returns_fewer_leases_rather_than_a_huge_reply() {
    let app = App::with_agent(json!({})).await;
    for _ in 0..12 {
        app.create(json!({"input": "x".repeat(1_000_000)})).await;
    }
    assert_eq!(app.claim(json!({"max": 100})).await.len(), 9);
    assert_eq!(app.claim(json!({"max": 100})).await.len(), 3);
}

#[tokio::test]
async fn long_polls_are_woken_by_tasks_from_any_replica_and_end_empty_otherwise() {
    let app = App::with_agent(json!({})).await;
    let (_replica, there) = app.replica().await;
    let polls = join_all((0..20).map(|_| there.next_lease()));
    let produce = async {
        // By the time that this one gives up, the others are waiting.
        assert!(there.claim(json!({"wait_seconds": 1})).await.is_empty());
        app.create_many(20).await;
    };
    let (leases, ()) = tokio::join!(polls, produce);
    assert_eq!(
        leases
            .iter()
            .map(|lease| id(&lease["task"]))
            .collect::<HashSet<_>>()
            .len(),
        20
    );
}

#[tokio::test]
async fn a_delayed_or_retried_task_wakes_a_worker_when_it_is_due() {
    let app = App::with_agent(json!({"retry_backoff_seconds": 1})).await;
    let run_at = Utc::now() + TimeDelta::seconds(1);
    let (first, _) = tokio::join!(app.next_lease(), app.create(json!({"run_at": run_at})));
    assert!(time(&first["attempt"]["started_at"]) >= run_at);

    let mut lease = first;
    for backoff_seconds in [1, 2] {
        let (next, failed) = tokio::join!(app.next_lease(), app.fail(&lease));
        let waited = time(&next["attempt"]["started_at"])
            - time(&failed.expect(200)["attempt"]["finished_at"]);
        assert!(waited >= TimeDelta::seconds(backoff_seconds), "{waited}");
        lease = next;
    }
}

#[tokio::test]
async fn backoff_doubles_with_jitter_up_to_an_hour() {
    let app = App::with_agent(json!({"retry_backoff_seconds": 1000, "max_attempts": 9})).await;
    let task = app.create(json!({})).await;
    for base in [1000, 2000, 3600, 3600] {
        // Starting a task by its id skips the backoff.
        app.fail(&app.command(&task, "attempts", json!({})).await.expect(201))
            .await
            .expect(200);
        let wait = app
            .database
            .number("select extract(epoch from ready_at - updated_at)::bigint from fencepost.tasks")
            .await;
        assert!((base..=base * 5 / 4).contains(&wait), "{wait}");
        assert!(app.claim(json!({})).await.is_empty());
    }
}

#[tokio::test]
async fn max_concurrency_holds_across_replicas() {
    let app = App::with_agent(json!({"max_concurrency": 3})).await;
    let (_replica, there) = app.replica().await;
    app.create_many(30).await;
    for _ in 0..5 {
        let leases = join_all(
            (0..20).map(|n| if n % 2 == 0 { &app.admin } else { &there }.claim(json!({"max": 2}))),
        )
        .await
        .concat();
        assert_eq!(leases.len(), 3);
        join_all(
            leases
                .iter()
                .map(async |lease| app.succeed(lease).await.expect(200)),
        )
        .await;
    }

    let held = app.claim(json!({"max": 5})).await;
    app.command(&app.create(json!({})).await, "attempts", json!({}))
        .await
        .refused(409, "conflict", "max_concurrency");
    let (next, freed) = tokio::join!(there.next_lease(), app.succeed(&held[0]));
    assert!(
        time(&next["attempt"]["started_at"]) >= time(&freed.expect(200)["attempt"]["finished_at"])
    );
}

#[tokio::test]
async fn a_paused_agent_takes_tasks_and_starts_none() {
    let app = App::with_agent(json!({"paused": true})).await;
    let task = app.create(json!({})).await;
    let later = app.create(json!({"run_at": "2999-01-01T00:00:00Z"})).await;
    assert!(app.claim(json!({})).await.is_empty());
    app.command(&task, "attempts", json!({}))
        .await
        .refused(409, "conflict", "paused");

    let (lease, ()) = tokio::join!(app.next_lease(), app.agent("worker", json!({})));
    assert_eq!(lease["task"]["id"], task["id"]);
    app.command(&later, "attempts", json!({})).await.refused(
        409,
        "conflict",
        "its run_at; try again at 2999",
    );
}

async fn open_long_poll(app: &App, more_headers: &str) -> TcpStream {
    let mut socket = TcpStream::connect(app.url.trim_start_matches("http://"))
        .await
        .unwrap();
    let token = app.token.as_ref().unwrap();
    let body = r#"{"wait_seconds": 60}"#;
    let head = format!(
        "POST /api/v1/agents/worker/claim HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {token}\r\n{more_headers}Content-Length: {}",
        body.len()
    );
    socket
        .write_all(format!("{head}\r\n\r\n{body}").as_bytes())
        .await
        .unwrap();
    socket
}

/// Closes our side, and waits until the server has noticed and closed its own.
async fn hang_up(mut socket: TcpStream) {
    socket.shutdown().await.unwrap();
    let reply_bytes = tokio::time::timeout(
        PATIENCE,
        tokio::io::copy(&mut socket, &mut tokio::io::sink()),
    )
    .await;
    assert_eq!(reply_bytes.unwrap().unwrap(), 0);
}

#[tokio::test]
async fn a_worker_that_hangs_up_while_waiting_takes_no_task() {
    let app = App::with_agent(json!({"lease_seconds": 3600})).await;
    let socket = open_long_poll(&app, "").await;
    tokio::time::sleep(Duration::from_millis(200)).await;
    hang_up(socket).await;

    let task = app.create(json!({})).await;
    assert_eq!(app.next_lease().await["task"]["id"], task["id"]);
}

#[tokio::test]
async fn a_lease_committed_after_its_worker_hung_up_is_given_back() {
    let app = App::with_agent(json!({"lease_seconds": 3600, "max_attempts": 1})).await;
    app.database.stall_writes_to("attempts").await;
    for key in ["", "Idempotency-Key: k\r\n"] {
        let task = app.create(json!({})).await;
        let stall = app.database.hold(STALL).await;
        let socket = open_long_poll(&app, key).await;
        app.database.until_stalled().await;
        hang_up(socket).await;
        drop(stall);

        let attempts = async || {
            pluck(
                &app.all(&format!("/tasks/{}/attempts?", id(&task))).await,
                "state",
            )
        };
        eventually("it is released", async || {
            (attempts().await == json!(["released"])).then_some(())
        })
        .await;
        let next = if key.is_empty() {
            app.admin.clone()
        } else {
            app.with_key("k")
        }
        .claim(json!({"wait_seconds": 60}))
        .await;
        assert_eq!(
            (&next[0]["task"]["id"], &next[0]["attempt"]["number"]),
            (&task["id"], &json!(2))
        );
    }
}

#[tokio::test]
async fn a_completion_can_claim_the_next_task() {
    let app = App::with_agent(json!({})).await;
    let first = app.new_lease().await;
    let tasks = [app.create(json!({})).await, app.create(json!({})).await];
    let send = async |api: &Api, lease: &Value, result: u32, claim: Value| {
        let complete = json!({"fence": lease["fence"], "outcome": "succeeded", "result": result});
        let path = format!("/attempts/{}/complete-and-claim", id(&lease["attempt"]));
        api.post(&path, json!({"complete": complete, "claim": claim}))
            .await
    };
    send(&app, &first, 1, json!({"max": 5_000}))
        .await
        .refused(422, "invalid_request", "max");
    assert_eq!(app.task(&first["task"]).await["state"], "active");

    let keyed = app.with_key("k");
    let claimed = send(&keyed, &first, 1, json!({})).await.expect(200);
    assert_eq!(
        pluck(&claimed["leases"], "task/id"),
        json!([tasks[0]["id"]])
    );
    assert_eq!(app.task(&first["task"]).await["result"], 1);
    let again = send(&keyed, &first, 1, json!({})).await;
    assert!(again.replayed() && again.json == claimed);
    let second = &claimed["leases"][0];
    send(&keyed, second, 2, json!({}))
        .await
        .refused(422, "idempotency_conflict", "");
    send(&app, &first, 9, json!({})).await.stale("finished");
    assert_eq!(app.task(&tasks[1]).await["state"], "ready");

    // A tenant that is over its request rate gets no task, and keeps its outcome.
    let rate = json!({"request_rate": {"limit": 1, "per_seconds": 3_600}});
    app.operator()
        .put("/tenants/default/limits", rate)
        .await
        .expect(200);
    eventually("the rate holds", async || {
        (app.get("/tasks").await.status == 429).then_some(())
    })
    .await;
    send(&app, second, 2, json!({})).await.expect(429);
    assert_eq!(
        app.database
            .count("fencepost.tasks where state = 'succeeded'")
            .await,
        2
    );
    assert_eq!(app.database.count("fencepost.queue").await, 1);
}
