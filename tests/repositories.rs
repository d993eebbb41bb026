//! The work that was done in each repository, and its sums.

use crate::hooks::fix_ci::{self, claim, commit, deliver, failure};
use crate::support::*;

fn workspace(repository: &str) -> Value {
    json!({"repository": repository, "commit": commit('a')})
}

async fn spend(app: &App, lease: &Value, outcome: &str, cost_micros: u64) {
    let ending = json!({"outcome": outcome, "usage": {"cost_micros": cost_micros}});
    app.fenced(lease, "complete", ending).await.expect(200);
}

#[tokio::test]
async fn a_pull_request_has_its_rounds_cost_decisions_and_time_to_green() {
    let (app, _forge) = fix_ci::start().await;
    let reviewer = app.approver("reviewer").await;
    let run = deliver(&app, failure('a', 'a')).await;
    for decision in ["reject", "approve"] {
        let lease = claim(&app, "fixer").await;
        let diff = app.upload(&lease, "", decision).await.expect(201);
        let result =
            json!({"observed": {"diff": {"digest": diff["digest"]}, "check": {"passed": true}}});
        let ending =
            json!({"outcome": "succeeded", "result": result, "usage": {"cost_micros": 300}});
        app.fenced(&lease, "complete", ending).await.expect(200);
        let verdict = json!({"decision": decision, "note": "Again"});
        reviewer
            .decide(&app.pending().await, verdict)
            .await
            .expect(200);
    }
    let path = "/repositories/work?repository=Acme/Shop&pull_request=7";
    assert_eq!(app.all(path).await[0]["green_ms"], Value::Null);
    let push = claim(&app, "publisher").await;
    app.fenced(&push, "pushes", json!({"commit": commit('b')}))
        .await
        .expect(200);
    app.succeed(&push).await.expect(200);
    let run = app.until_ended(&run, "succeeded").await;

    let pushed_at = time(&app.task(&push["task"]).await["finished_at"]);
    let green_ms = (pushed_at - time(&run["created_at"])).num_milliseconds();
    let expected = json!([{
        "run_id": run["id"], "task_id": null, "title": run["title"], "state": "succeeded", "approval_id": null, "repository": "acme/shop",
        "pull_request": 7, "agent": "fixer", "rounds": 2, "cost_micros": 600, "approved": 1, "rejected": 1,
        "green_ms": green_ms, "created_at": run["created_at"],
    }]);
    assert_eq!(app.all(path).await, expected);
    assert_eq!(app.all(&path.replace('7', "8")).await, json!([]));
    let sums = app.all("/repositories/sums?group_by=pull_request").await;
    assert_eq!(
        [&sums[0]["pull_request"], &sums[0]["green_ms"]],
        [7, green_ms]
    );

    // An upgrade finds the work that was done before it.
    app.database
        .execute("delete from fencepost.repository_work; delete from fencepost.repository_heads")
        .await;
    assert_eq!(app.all(path).await, expected);
}

#[tokio::test]
async fn a_run_counts_in_each_repository_that_it_worked_in() {
    let app = App::with_agent(json!({"max_attempts": 1})).await;
    let step = json!({"kind": "task", "agent": "worker", "for_each": "{{ input }}", "workspace": workspace("{{ item }}")});
    let run = app
        .begin(
            &json!({"steps": {"each": step}}).to_string(),
            json!(["acme/api", "acme/web"]),
        )
        .await;
    spend(&app, &app.next_lease().await, "succeeded", 10).await;
    spend(&app, &app.next_lease().await, "succeeded", 20).await;
    app.until_ended(&run, "succeeded").await;
    let task = app
        .create(json!({"workspace": workspace("acme/WEB")}))
        .await;
    spend(&app, &app.next_lease().await, "failed", 3).await;
    spend(&app, &app.new_lease().await, "succeeded", 1_000).await;

    let sums = app.all("/repositories/sums?limit=1").await;
    assert_eq!(pluck(&sums, "repository"), json!(["acme/api", "acme/web"]));
    assert_eq!(pluck(&sums, "cost_micros"), json!([10, 23]));
    assert_eq!([&sums[1]["succeeded"], &sums[1]["failed"]], [1, 1]);
    let listed = app
        .all("/repositories/work?repository=acme/web&limit=1")
        .await;
    assert_eq!(pluck(&listed, "task_id"), json!([task["id"], null]));

    app.database
        .execute("update fencepost.repository_work set created_at = '2026-01-04T23:59:59Z' where repository = 'acme/api'")
        .await;
    for (period, day) in [("day", "2026-01-04"), ("week", "2025-12-29")] {
        let groups = app
            .all(&format!("/repositories/sums?group_by={period},agent"))
            .await;
        assert_eq!([&groups[0]["day"], &groups[0]["agent"]], [day, "worker"]);
    }
    let recent = app
        .get("/repositories/sums?from=2026-01-05")
        .await
        .expect(200);
    assert_eq!(recent["total"]["cost_micros"], 23);

    let bound = app
        .mint(json!({"subject": "s", "scopes": ["tasks:read"], "agent": "worker"}))
        .await;
    assert_eq!(bound.all("/repositories/sums?").await, json!([]));
    assert_eq!(
        bound.all("/repositories/work?repository=acme/web").await,
        json!([])
    );
    for (query, phrase) in [
        ("group_by=day,week", "group_by"),
        ("pull_request=1", "needs `repository`"),
        ("repository=%00", "repository"),
    ] {
        app.get(&format!("/repositories/sums?{query}"))
            .await
            .refused(400, "malformed_request", phrase);
    }
}

#[tokio::test]
async fn work_is_counted_past_a_batch_of_events_until_retention_deletes_it() {
    let app = App::with_agent(json!({})).await;
    app.create_many(2_000).await;
    let task = app
        .create(json!({"workspace": workspace("acme/shop")}))
        .await;
    app.command(&task, "cancel", json!({})).await.expect(200);
    eventually("it is counted", async || {
        (app.all("/repositories/sums?").await[0]["cancelled"] == 1).then_some(())
    })
    .await;

    app.operator()
        .put("/tenants/default/retention", json!({"tasks_seconds": 1}))
        .await
        .expect(200);
    eventually("it is forgotten", async || {
        (app.all("/repositories/sums?").await == json!([])).then_some(())
    })
    .await;
}
