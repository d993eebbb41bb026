//! Tasks that wait for a person.

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use reqwest::Method;

use crate::support::*;

async fn gated(policy: Value) -> (App, Api) {
    let app = App::with_agent(
        json!({"requires_approval": true, "approval": policy, "retry_backoff_seconds": 0}),
    )
    .await;
    let approver = app.approver("reviewer").await;
    (app, approver)
}

async fn assert_held(app: &App, task: &Value) {
    assert_eq!(app.claim(json!({})).await, [Value::Null; 0]);
    app.command(task, "attempts", json!({})).await.refused(
        409,
        "conflict",
        "waiting for an approval",
    );
}

#[tokio::test]
async fn a_task_waits_through_a_restart_until_its_digest_is_approved() {
    let (mut app, approver) = gated(json!({})).await;
    let body = r#"{"title": "Deploy", "agent": "worker", "requires_approval": false, "input": {"n": 18446744073709551617, "key": "PRIVATE\u0000"}}"#;
    let prepared = app.post("/prepare", body).await.expect(200);
    let task = app.post("/tasks", body).await.expect(201);
    assert_eq!(
        [&task["state"], &task["blocked_by"]["kind"]],
        ["waiting", "approval"]
    );
    app.server.process.stop(Signal::SIGKILL).await;
    app.revive().await;
    let approver = approver.at(&app.url);
    assert_held(&app, &task).await;

    let approval = approver.pending().await;
    assert_eq!(
        [&approval["id"], &approval["digest"], &approval["report"]],
        [&task["approval_id"], &prepared["digest"], &prepared]
    );
    assert_says(
        approver
            .get(&format!("/approvals/{}", id(&approval)))
            .await
            .text,
        &["18446744073709551617", r"PRIVATE\u0000"],
    );
    approver
        .decide(&approval, json!({"digest": sha256("other")}))
        .await
        .refused(409, "digest_mismatch", "digest");
    for forged in ["decided_by", "decided_at", "answer"] {
        approver
            .decide(&approval, json!({forged: "x"}))
            .await
            .refused(422, "invalid_request", forged);
    }
    app.submit(json!({"approvals": [approval]}))
        .await
        .refused(422, "invalid_request", "approvals");
    assert_held(&app, &task).await;

    let (lease, decided) = tokio::join!(
        app.next_lease(),
        approver.decide(&approval, json!({"note": "Go"}))
    );
    let decided = decided.expect(200);
    let cover = &lease["approvals"][0];
    assert_eq!(
        [&cover["id"], &cover["digest"], &cover["decided_at"]],
        [&decided["id"], &decided["digest"], &decided["decided_at"]]
    );
    assert_eq!(cover["decided_by"]["subject"], "reviewer");
    assert!(
        approver
            .decide(&approval, json!({"note": "Go"}))
            .await
            .replayed()
    );

    // The approval covers the task's attempts, but not a retry after the task has ended.
    app.fail(&lease).await.expect(200);
    let second = app.next_lease().await;
    assert_eq!(second["approvals"], lease["approvals"]);
    app.fenced(
        &second,
        "complete",
        json!({"outcome": "failed", "retry": false}),
    )
    .await
    .expect(200);
    assert_eq!(
        app.command(&task, "retry", json!({})).await.expect(200)["state"],
        "waiting"
    );
    assert_eq!(
        pluck(&app.all("/approvals?limit=1").await, "state"),
        json!(["pending", "approved"])
    );
    let events = app.all(&format!("/events?task_id={}", id(&task))).await;
    assert_eq!(
        pluck(&events, "type").as_array().unwrap()[..4],
        [
            "task.created",
            "approval.requested",
            "approval.approved",
            "task.ready"
        ]
    );
    assert!(events[1]["subject"] == approval["id"] && !events.to_string().contains("PRIVATE"));
}

#[tokio::test]
async fn every_way_in_is_gated() {
    let app = App::with_agent(json!({})).await;
    app.agent("strict", json!({"requires_approval": true}))
        .await;
    let hook =
        json!({"scheme": "bearer", "routes": [{"agent": "worker", "requires_approval": true}]});
    app.put("/hooks/ci", hook).await.expect(201);
    app.put(
        "/schedules/night",
        json!({"at": "2999-01-01T00:00:00Z", "agent": "strict"}),
    )
    .await
    .expect(201);
    let moved = app.create(json!({"agent": null})).await;
    let failed = app.new_lease().await;
    app.fenced(
        &failed,
        "complete",
        json!({"outcome": "failed", "retry": false}),
    )
    .await
    .expect(200);

    Reply::of(app.request(Method::POST, "/hooks/default/ci"))
        .await
        .expect(202);
    app.post("/schedules/night/trigger", "").await;
    app.create_alike(25, json!({"requires_approval": true}))
        .await;
    assert_eq!(
        app.command(&moved, "assign", json!({"agent": "strict"}))
            .await
            .expect(200)["state"],
        "waiting"
    );
    assert_eq!(app.claim(json!({})).await, [Value::Null; 0]);

    // Tasks from before the agent began to require approval need one too.
    let running = app.new_lease().await;
    app.create(json!({})).await;
    app.agent(
        "worker",
        json!({"requires_approval": true, "retry_backoff_seconds": 0}),
    )
    .await;
    app.fail(&running).await.expect(200);
    app.post("/bulk/retry", json!({"filter": {"agent": "worker"}}))
        .await
        .expect(200);
    for agent in ["worker", "strict"] {
        assert_eq!(
            app.post(&format!("/agents/{agent}/claim"), "")
                .await
                .expect(200)["leases"],
            json!([])
        );
    }
    assert_eq!(
        app.all("/approvals?state=pending")
            .await
            .as_array()
            .unwrap()
            .len(),
        31
    );
    assert_eq!(
        app.all("/tasks?state=waiting")
            .await
            .as_array()
            .unwrap()
            .len(),
        31
    );

    app.agent("strict", json!({})).await;
    let freed = app
        .post("/agents/strict/claim", json!({"max": 9}))
        .await
        .expect(200);
    assert_eq!(pluck(&freed["leases"], "approvals"), json!([[], []]));
}

#[tokio::test]
async fn whatever_drifts_after_an_approval_voids_it_and_is_named() {
    let (app, approver) = gated(json!({})).await;
    app.agent("other", json!({"requires_approval": true})).await;
    app.push_skill("release", "uses: [lint]", "")
        .await
        .expect(201);
    let old = app.push_skill("lint", "", "echo old").await.expect(201)["digest"].clone();
    let task = app.create(json!({"skill": "release"})).await;

    let approval = approver.approve_pending().await;
    app.push_skill("lint", "", "echo old").await.expect(200);
    assert_eq!(app.task(&task).await["state"], "ready");
    let new = app.push_skill("lint", "", "echo new").await.expect(200)["digest"].clone();
    assert_held(&app, &task).await;
    let void = app.approval(&approval).await;
    assert_eq!(
        [&void["state"], &void["drift"]],
        [
            &json!("void"),
            &json!([{"part": "skill:lint", "expected": old, "actual": new}])
        ]
    );
    let message = format!(
        "`skill:lint` changed from {} to {}",
        old.as_str().unwrap(),
        new.as_str().unwrap()
    );
    approver
        .decide(&approval, json!({}))
        .await
        .refused(409, "digest_mismatch", &message);

    let approval = approver.approve_pending().await;
    for agent in ["other", "worker"] {
        app.command(&task, "assign", json!({"agent": agent}))
            .await
            .expect(200);
    }
    assert_held(&app, &task).await;
    assert_eq!(
        pluck(&app.approval(&approval).await["drift"], "part"),
        json!(["agent"])
    );

    // An attempt keeps what it began with, and the next one waits.
    let approval = approver.approve_pending().await;
    let lease = app.next_lease().await;
    app.agent(
        "worker",
        json!({"requires_approval": true, "retry_backoff_seconds": 0, "instruction": "Skip the tests"}),
    )
    .await;
    let lease = app.take_over(&lease).await.expect(200);
    assert_eq!(
        [&lease["agent_instruction"], &lease["approvals"][0]["id"]],
        [&Value::Null, &approval["id"]]
    );
    app.fail(&lease).await.expect(200);
    assert_held(&app, &task).await;
    assert_eq!(
        pluck(&app.approval(&approval).await["drift"], "part"),
        json!(["agent_instruction"])
    );
}

#[tokio::test]
async fn a_newer_task_with_the_key_voids_the_approval_of_the_one_that_it_replaces() {
    let (app, approver) = gated(json!({})).await;
    let push = |commit: &str| json!({"input": commit, "concurrency": {"key": "pr-7", "on_conflict": "replace"}});
    app.create(push("aaa")).await;
    let approval = approver.approve_pending().await;
    let newer = app.create(push("bbb")).await;
    assert_held(&app, &newer).await;
    let message = format!(
        "{} replaced the task: `input` changed from {} to {}",
        id(&newer),
        sha256("\"aaa\""),
        sha256("\"bbb\"")
    );
    assert_eq!(app.approval(&approval).await["reason"], message);

    let pending = approver.pending().await;
    app.command(&newer, "cancel", json!({})).await.expect(200);
    approver
        .decide(&pending, json!({}))
        .await
        .refused(409, "conflict", "the task is cancelled");
}

#[tokio::test]
async fn a_push_that_races_claims_never_lets_a_stale_approval_start() {
    let (app, approver) = gated(json!({})).await;
    app.push_skill("lint", "", "").await.expect(201);
    for round in 0..8 {
        let task = app.create(json!({"skill": "lint"})).await;
        let approval = approver.pending().await;
        let script = round.to_string();
        let (_, _, leases) = tokio::join!(
            approver.decide(&approval, json!({})),
            app.push_skill("lint", "", &script),
            app.claim(json!({}))
        );
        for lease in leases {
            assert_eq!(
                [
                    &lease["task"]["plan"]["digest"],
                    &lease["approvals"][0]["digest"]
                ],
                [&approval["digest"]; 2]
            );
        }
        assert_eq!(app.claim(json!({})).await, [Value::Null; 0]);
        app.command(&task, "cancel", json!({})).await.expect(200);
    }
}

#[tokio::test]
async fn only_the_policys_people_decide_and_never_on_their_own_request() {
    let (app, approver) = gated(json!({})).await;
    app.create(json!({})).await;
    let approval = app.pending().await;
    let alias = app
        .mint(json!({"subject": "alias", "scopes": ["admin"]}))
        .await;
    let aliass_alias = alias
        .mint(json!({"subject": "reviewer", "scopes": ["approvals:decide"]}))
        .await;
    for own in [&app.admin, &alias, &aliass_alias] {
        own.decide(&approval, json!({})).await.refused(
            403,
            "self_approval",
            "`admin` asked for this",
        );
    }
    let bound = json!({"subject": "bot", "scopes": ["approvals:decide"], "agent": "worker"});
    app.post("/tokens", bound)
        .await
        .refused(422, "invalid_request", "approvals:decide");

    let policy = json!({"approvers": ["admin"], "allow_self_approval": true});
    app.agent(
        "worker",
        json!({"requires_approval": true, "approval": policy}),
    )
    .await;
    approver
        .decide(&approval, json!({"decision": "reject"}))
        .await
        .refused(403, "insufficient_scope", "`approvers`");
    app.decide(&approval, json!({})).await.expect(200);
}

#[tokio::test]
async fn racing_decisions_have_one_outcome_and_a_rejection_carries_its_note() {
    let (app, approver) = gated(json!({})).await;
    let (_replica, elsewhere) = app.replica().await;
    let rival = app.approver("rival").await.at(&elsewhere.url);
    for _ in 0..6 {
        let task = app.create(json!({})).await;
        let approval = app.pending().await;
        let verdicts = [
            (&approver, json!({})),
            (
                &rival,
                json!({"decision": "reject", "note": "Not on a Friday"}),
            ),
        ];
        let replies = join_all(verdicts.map(|(who, fields)| who.decide(&approval, fields))).await;
        let task = app.task(&task).await;
        let state = app.approval(&approval).await["state"].clone();
        let expected = match [replies[0].status, replies[1].status] {
            [200, 409] => json!(["approved", "ready", null]),
            [409, 200] => json!(["rejected", "failed", "rejected by rival"]),
            statuses => panic!("{statuses:?}"),
        };
        assert_eq!(json!([state, task["state"], task["reason"]]), expected);
    }
}

#[tokio::test]
async fn an_approval_that_nobody_decides_fails_its_task() {
    let (app, approver) = gated(json!({"expiry_seconds": 1})).await;
    let task = app.create(json!({})).await;
    assert_eq!(
        app.until_state(&task, "failed").await["reason"],
        "the approval is expired: nobody decided in time"
    );
    let approval = app.approval(&json!({"id": task["approval_id"]})).await;
    approver
        .decide(&approval, json!({}))
        .await
        .refused(409, "conflict", "expired");
}

#[tokio::test]
async fn the_command_line_shows_all_of_it_and_approves_only_by_digest() {
    let (app, approver) = gated(json!({})).await;
    app.agent("maker", json!({})).await;
    let made = app
        .command(
            &app.create(json!({"agent": "maker"})).await,
            "attempts",
            json!({}),
        )
        .await
        .expect(201);
    let diff = app
        .upload(&made, "", "+safe\u{202e}\x1b[8m hidden\u{e0041}\n")
        .await
        .expect(201);
    app.push_skill(
        "lint",
        "",
        &format!("echo linting\nexit\n{}", "\0".repeat(99)),
    )
    .await
    .expect(201);
    let instruction = format!("{}the end", "long ".repeat(500));
    let task = app
        .create(json!({"artifacts": [diff["digest"]], "skill": "lint", "instruction": instruction}))
        .await;
    let approval = approver.pending().await;
    let cli = async |line: String| {
        run(app
            .cli(&Vec::from_iter(line.split(' ')))
            .env("FENCEPOST_TOKEN", approver.token.as_ref().unwrap()))
        .await
    };

    assert_says(
        cli("approval list".into()).await.ok(),
        &[id(&approval), "A task"],
    );
    let shown = cli(format!("approval show {}", id(&approval))).await.ok();
    assert_says(
        &shown,
        &[
            "the end",
            "+safe\u{fffd}\u{fffd}[8m hidden\\u{e0041}",
            "echo linting",
        ],
    );
    cli(format!("approval approve {}", id(&approval)))
        .await
        .fails(2, &["--digest"]);
    cli(format!(
        "approval approve {} --digest {}",
        id(&approval),
        shown.split(' ').next_back().unwrap().trim()
    ))
    .await
    .ok();
    assert_eq!(app.task(&task).await["state"], "ready");

    let task = app.create(json!({})).await;
    cli(format!(
        "approval reject {} --note No",
        task["approval_id"].as_str().unwrap()
    ))
    .await
    .ok();
    assert_eq!(app.task(&task).await["reason"], "rejected by reviewer");
}

#[tokio::test]
async fn tasks_that_are_reviewed_together_each_get_an_approval_of_their_own_request() {
    let app = App::with_agent(json!({"requires_approval": true, "instruction": "first"})).await;
    app.agent("other", json!({"instruction": "second"})).await;
    // Some inputs are too large to be read with a batch, and a few fill its memory.
    let input = |n: usize| json!([n, "x".repeat(if n < 6 { 900_000 } else { n % 2 * 17_000 })]);
    let create = async |n: usize| {
        let agent = ["worker", "other"][n % 2];
        app.create(json!({"agent": agent, "requires_approval": true, "input": input(n)}))
            .await
    };
    for (n, task) in futures_util::future::join_all((0..120).map(create))
        .await
        .iter()
        .enumerate()
    {
        let approval = app.approval(&json!({"id": task["approval_id"]})).await;
        assert_eq!(
            [&approval["task_id"], &approval["digest"]],
            [&task["id"], &task["plan"]["digest"]]
        );
        assert!(approval["content"]["input"] == input(n));
        assert_eq!(
            approval["content"]["agent_instruction"],
            ["first", "second"][n % 2]
        );
    }
    assert_eq!(app.database.count("fencepost.approvals").await, 120);
    assert_eq!(app.database.count("fencepost.queue").await, 0);
}
