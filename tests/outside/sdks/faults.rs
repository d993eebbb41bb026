//! What goes wrong around a handler, and what the worker makes of it.

use nix::sys::signal::Signal;

use super::scene::{ALL, Scene, Sdk, for_each_sdk, in_each};
use crate::support::*;

/// Heartbeats come every three seconds, and a stalled machine has six more to spare.
fn short_lease() -> Value {
    json!({"lease_seconds": 9, "retry_backoff_seconds": 0})
}

#[tokio::test]
async fn the_lease_holds_while_the_handler_blocks() {
    let app = App::start().await;
    let scenes = Scene::of_each(&app, &ALL, json!({"lease_seconds": 2})).await;
    let _workers = in_each(&scenes, async |scene| {
        scene.ready_worker(&[("CONCURRENCY", "2")]).await
    })
    .await;
    in_each(&scenes, async |scene| {
        let step = if scene.sdk == Sdk::TypeScript {
            "spin"
        } else {
            "sleep"
        };
        let blocking = scene.give(json!([[step, 5]])).await;
        scene.until_state(&blocking, "active").await;
        // This one is claimed while the first holds the event loop, where there is one.
        let behind = scene.give(json!([["spin", 1]])).await;
        scene.result(&blocking).await;
        scene.result(&behind).await;
    })
    .await;
}

#[tokio::test]
async fn a_cancel_reaches_the_handler_however_it_waits_and_frees_the_task() {
    for_each_sdk(short_lease(), async |_, scene| {
        let proxy = scene.behind_proxy().await;
        let mut worker = scene.worker();
        let waits = [
            json!(["wait_until_stopped", null]),
            json!(["spin_until_stopped", null]),
            json!(["ask", {"title": "Go on?"}]),
        ];
        for (round, wait) in waits.into_iter().enumerate() {
            let steps =
                json!([["usage", {"input_tokens": 7}], ["say", format!("round {round}")], wait]);
            let task = scene.give(steps).await;
            worker.until_printed(&format!("round {round}")).await;
            if wait[0] == "ask" {
                scene.pending().await;
            }
            scene.command(&task, "cancel", json!({})).await.expect(200);
            eventually("it is released", async || {
                proxy.bodies("/release").get(round).cloned()
            })
            .await;
            assert_eq!(proxy.bodies("/release")[round]["usage"]["input_tokens"], 7);
            assert_eq!(
                worker.stdout().matches("stopped: cancelled").count(),
                round + 1
            );
        }
        assert_eq!(proxy.bodies("/completions"), [] as [Value; 0]);
    })
    .await;
}

#[tokio::test]
async fn a_lost_lease_or_a_spent_budget_reaches_the_handler_and_nothing_is_sent() {
    let policy = json!({"lease_seconds": 9, "on_expiry": "hold"});
    for_each_sdk(policy, async |app, scene| {
        let proxy = scene.behind_proxy().await;
        let mut worker = scene.worker();
        let lapsing = scene
            .give(json!([["say", "begun"], ["wait_until_stopped", null]]))
            .await;
        worker.until_printed("begun").await;
        app.let_lapse(&json!({"attempt": scene.task(&lapsing).await["latest_attempt"]}))
            .await;
        worker.until_printed("stopped: expired").await;
        scene.until_state(&lapsing, "uncertain").await;

        let usage = json!(["usage", {"output_tokens": 60}]);
        let steps = json!([usage, usage, ["wait_until_stopped", null]]);
        let costly = scene
            .create(json!({"input": steps, "budgets": [{"tokens": 100}]}))
            .await;
        worker.until_printed("stopped: budget_spent").await;
        scene.fails_at_once(&costly, &["budget"]).await;

        // With one slot, this runs only when the worker is done with the others.
        scene.result(&scene.give(json!([])).await).await;
        assert_eq!(proxy.bodies("/completions").len(), 1);
    })
    .await;
}

#[tokio::test]
async fn a_worker_that_is_cut_off_stops_its_handler_when_the_lease_runs_out() {
    for_each_sdk(
        json!({"lease_seconds": 6, "max_attempts": 1}),
        async |_, scene| {
            let steps = json!([["say", "begun"], ["wait_until_stopped", null]]);
            let mut worker = scene.worker();
            scene.give(steps.clone()).await;
            worker.until_printed("begun").await;
            let mut carrying_on = scene.worker_with(&[("CARRY_ON", "1")]);
            let task = scene.give(steps).await;
            carrying_on.until_printed("begun").await;

            scene.relay.cut();
            worker.until_printed("stopped: unreachable").await;
            scene.until_state(&task, "failed").await;
            scene.relay.lead_to(&scene.url);
            assert_eq!(carrying_on.until_printed("stopped: ").await, "expired");
        },
    )
    .await;
}

#[tokio::test]
async fn an_exception_fails_the_attempt_with_its_trace_and_a_permanent_one_the_task() {
    for_each_sdk(short_lease(), async |_, scene| {
        let _worker = scene.worker();
        let task = scene.give(json!([["throw", "It broke"]])).await;
        let reason = scene.until_state(&task, "failed").await["reason"].clone();
        let frame = match scene.sdk {
            Sdk::Python | Sdk::AsyncPython => "in common_step",
            Sdk::TypeScript => "worker.js:",
            Sdk::Rust => "panicked",
        };
        assert_says(
            reason.as_str().unwrap().lines().next().unwrap(),
            &["It broke"],
        );
        assert_says(reason, &[frame]);
        assert_eq!(
            pluck(&scene.attempts(&task).await, "state"),
            json!(vec!["failed"; 3])
        );

        let long = format!("No use\0 {}", "é".repeat(5_000));
        let hopeless = scene.give(json!([["give_up", long]])).await;
        scene.fails_at_once(&hopeless, &["No use"]).await;
    })
    .await;
}

#[tokio::test]
async fn a_result_that_cannot_be_sent_fails_its_task_alone_with_the_cause() {
    for_each_sdk(json!({}), async |_, scene| {
        let proxy = scene.behind_proxy().await;
        let _worker = scene.worker_with(&[("CONCURRENCY", "8")]);
        // The result is a list of one string, which adds four bytes.
        let largest = scene.give(json!([["text", (1 << 20) - 4]])).await;
        for (step, cause) in [
            (json!(["text", (1 << 20) - 3]), "the limit is 1"),
            (json!(["text", 20 << 20]), "the limit is 1"),
            (json!(["not_json", null]), "not JSON"),
            (json!(["nest", 130]), "128"),
        ] {
            let task = scene.give(json!([step])).await;
            scene
                .fails_at_once(&task, &["the result cannot be sent", cause])
                .await;
        }
        scene.result(&largest).await;

        // While the completions find no route, they come to share a request.
        proxy.with(|habits| {
            habits.max_body_bytes = Some(10_000);
            habits.has_no_route_to = Some("/completions");
            habits.seen.clear();
        });
        let mut tasks = Vec::new();
        for length in [6_000, 20_000, 6_000, 6_000] {
            tasks.push(scene.give(json!([scene.gate(), ["text", length]])).await);
        }
        scene.until_state(&tasks[3], "active").await;
        scene.open_gate();
        let is_shared = |body: &Value| body["items"].get(1).is_some();
        eventually("two share a request", async || {
            proxy
                .bodies("/completions")
                .iter()
                .any(is_shared)
                .then_some(())
        })
        .await;
        proxy.with(|habits| habits.has_no_route_to = None);
        scene
            .fails_at_once(&tasks.remove(1), &["the result cannot be sent", "413"])
            .await;
        for task in &tasks {
            scene.result(task).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_completion_and_its_log_outlast_a_restart_that_is_longer_than_the_lease() {
    let mut app = App::start().await;
    let mut scenes = Scene::of_each(&app, &ALL, json!({"lease_seconds": 4})).await;
    let mut workers = in_each(&scenes, async |scene| scene.ready_worker(&[]).await).await;
    let tasks = in_each(&scenes, async |scene| {
        let log = json!(["log", {"times": 1, "text": "late"}]);
        scene
            .give(json!([
                ["say", "begun"],
                scene.gate(),
                log,
                ["echo", 1],
                ["say", "done"]
            ]))
            .await
    })
    .await;
    for worker in &mut workers {
        worker.until_printed("begun").await;
    }
    app.server.process.stop(Signal::SIGKILL).await;
    for scene in &scenes {
        scene.relay.cut();
        scene.open_gate();
    }
    for worker in &mut workers {
        worker.until_printed("done").await;
    }
    let live = "fencepost.attempts where leased and lease_expires_at > now()";
    eventually("the leases are past", async || {
        (app.database.count(live).await == 0).then_some(())
    })
    .await;

    app.revive().await;
    for scene in &mut scenes {
        scene.relay.lead_to(&app.url);
        scene.admin = scene.admin.at(&app.url);
    }
    for (scene, task) in scenes.iter().zip(&tasks) {
        assert_eq!(scene.result(task).await[3], 1, "{:?}", scene.sdk);
        assert_eq!(scene.transcript(task).await, "note: 0 late\n");
        scene.result(&scene.give(json!([])).await).await;
    }
}

#[tokio::test]
async fn nothing_is_lost_or_done_twice_when_replies_are_lost_or_a_proxy_has_no_route() {
    for_each_sdk(json!({}), async |_, scene| {
        let proxy = scene.behind_proxy().await;
        proxy.with(|habits| {
            habits.loses_replies = true;
            habits.has_no_route_to = Some("/completions");
        });
        let worker = scene.worker();
        let steps = json!([
            ["say", "running"],
            ["log", {"times": 2, "text": "once"}],
            ["usage", {"cost_micros": 5}],
            ["upload", "file"],
            ["checkpoint", ["plan", 1]],
            ["ask", {"title": "Go on?"}],
            ["delegate", [{"title": "Child"}]],
        ]);
        let task = scene.give(steps).await;
        let approval = scene.pending().await;
        scene
            .approver
            .decide(&approval, json!({"note": "Yes"}))
            .await
            .expect(200);
        eventually("it tries again", async || {
            proxy.bodies("/completions").get(1).map(drop)
        })
        .await;
        proxy.with(|habits| habits.has_no_route_to = None);

        assert_eq!(
            scene.result(&task).await,
            json!([null, null, null, "file", 1, "Yes", [[]]])
        );
        assert_eq!(worker.stdout().matches("running\n").count(), 1);
        assert_eq!(
            scene.transcript(&task).await,
            "note: 0 once\nnote: 1 once\n"
        );
        assert_eq!(scene.attempts(&task).await[0]["usage"]["cost_micros"], 5);
        assert_eq!(
            pluck(&scene.all("/tasks?limit=9").await, "title"),
            json!(["Child", "A task"])
        );
        assert_eq!(
            pluck(&scene.all("/approvals?limit=9").await, "state"),
            json!(["approved"])
        );
        assert!(proxy.replies_lost() >= 9);
    })
    .await;
}

#[tokio::test]
async fn sigterm_finishes_what_is_running_and_takes_no_more() {
    for_each_sdk(json!({}), async |_, scene| {
        let mut worker = scene.worker_with(&[("CONCURRENCY", "2")]);
        let running = scene
            .give(json!([["say", "begun"], ["ask", {"title": "Done?"}]]))
            .await;
        let approval = scene.pending().await;
        worker.signal(Signal::SIGTERM);
        worker.until_logged("stopping").await;
        // The claim that was waiting may get this task, and must then give it back untouched.
        let late = scene.give(json!([["say", "late"]])).await;
        scene
            .approver
            .decide(&approval, json!({}))
            .await
            .expect(200);

        assert!(!worker.finish().await.ok().contains("late"));
        scene.result(&running).await;
        assert_eq!(scene.task(&late).await["state"], "ready");
        let states = pluck(&scene.attempts(&late).await, "state");
        assert!(
            states == json!([]) || states == json!(["released"]),
            "{states}"
        );
    })
    .await;
}

#[tokio::test]
async fn a_parent_that_waits_keeps_its_slot_and_a_drain_still_runs_its_child() {
    for_each_sdk(json!({}), async |_, scene| {
        let steps = json!([["delegate", [{"title": "Child", "requires_approval": true}]]]);
        let parent = scene.give(steps.clone()).await;
        let next = scene.give(steps).await;
        let mut worker = scene.worker();
        let approval = scene.pending().await;
        worker.signal(Signal::SIGTERM);
        worker.until_logged("stopping").await;
        scene
            .approver
            .decide(&approval, json!({}))
            .await
            .expect(200);

        worker.finish().await.ok();
        assert_eq!(scene.result(&parent).await, json!([[[]]]));
        assert_eq!(scene.attempts(&next).await, json!([]));
    })
    .await;
}

#[tokio::test]
async fn a_second_signal_or_the_drains_deadline_stops_the_handlers() {
    for_each_sdk(
        json!({"lease_seconds": 3_600, "on_expiry": "hold"}),
        async |_, scene| {
            for variables in [&[][..], &[("DRAIN_SECONDS", "1")]] {
                let mut worker = scene.worker_with(variables);
                let task = scene
                    .give(json!([["say", "begun"], ["wait_until_stopped", null]]))
                    .await;
                worker.until_printed("begun").await;
                worker.signal(Signal::SIGTERM);
                if variables.is_empty() {
                    worker.until_logged("stopping").await;
                    worker.signal(Signal::SIGINT);
                }
                assert_says(worker.finish().await.ok(), &["stopped: shutdown"]);
                assert_eq!(scene.task(&task).await["state"], "uncertain");
            }
        },
    )
    .await;
}

#[tokio::test]
async fn a_worker_that_may_not_claim_exits_with_the_cause() {
    for_each_sdk(json!({}), async |_, scene| {
        run(&mut scene.program("worker", "not-a-token"))
            .await
            .fails(1, &["unauthenticated"]);
        scene.delete("/agents/typed").await.expect(204);
        scene
            .worker()
            .finish()
            .await
            .fails(1, &["`typed`", "fencepost apply"]);
    })
    .await;
}

#[tokio::test]
async fn a_newer_servers_fields_and_values_break_nothing() {
    for_each_sdk(short_lease(), async |app, scene| {
        scene
            .behind_proxy()
            .await
            .with(|habits| habits.is_newer = true);
        let mut worker = scene.worker();
        let steps = json!([["upload", "file"], ["delegate", [{"title": "Child"}]]]);
        assert_eq!(
            scene.result(&scene.give(steps).await).await,
            json!(["file", [[]]])
        );

        let lapsing = scene
            .give(json!([["say", "begun"], ["wait_until_stopped", null]]))
            .await;
        worker.until_printed("begun").await;
        app.let_lapse(&json!({"attempt": scene.task(&lapsing).await["latest_attempt"]}))
            .await;
        worker.until_printed("stopped: evicted").await;
    })
    .await;
}
