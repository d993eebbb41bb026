//! What is told to someone who is about to decide.

use crate::support::*;

async fn context(api: &Api, approval: &Value) -> Value {
    let path = format!("/approvals/{}/context", id(approval));
    api.get(&path).await.expect(200)
}

/// Completes the next task with a runner's result. The attempt records `recorded`.
async fn work(app: &App, observed: &Value, recorded: &Value) -> Value {
    let lease = app.next_lease().await;
    let result = json!({"reported": "Fixed", "observed": observed});
    let outcome = json!({"outcome": "succeeded", "result": result, "observed": recorded, "usage": {"cost_micros": 5}});
    app.fenced(&lease, "complete", outcome).await.expect(200);
    lease["task"]["id"].clone()
}

#[tokio::test]
async fn a_caller_learns_why_it_may_not_decide() {
    let app = App::with_agent(
        json!({"requires_approval": true, "approval": {"approvers": ["admin", "lead"]}}),
    )
    .await;
    let asker = app
        .mint(json!({"subject": "lead", "scopes": ["admin"]}))
        .await;
    asker.create(json!({})).await;
    let approval = app.pending().await;
    let own = context(&asker, &approval).await;
    assert_says(&own["cannot_approve"], &["`lead` asked for this"]);
    assert_eq!(own["cannot_reject"], Value::Null);

    let reader = app
        .mint(json!({"subject": "reader", "scopes": ["tasks:read"]}))
        .await;
    for (api, phrase) in [
        (app.approver("other").await, "`approvers`"),
        (reader, "approvals:decide"),
    ] {
        let told = context(&api, &approval).await;
        assert_says(&told["cannot_approve"], &[phrase]);
        assert_says(&told["cannot_reject"], &[phrase]);
    }
    let approver = app.approver("admin").await;
    assert_eq!(
        context(&approver, &approval).await["cannot_approve"],
        Value::Null
    );
    approver
        .decide(&approval, json!({"note": "é".repeat(32_001)}))
        .await
        .refused(422, "invalid_request", "note");
    approver
        .decide(&approval, json!({"note": "é".repeat(32_000)}))
        .await
        .expect(200);
}

#[tokio::test]
async fn evidence_is_found_in_every_item_and_child_run() {
    let app = App::with_agent(json!({})).await;
    app.workflow(
        "child",
        "{steps: {fix: {kind: task, agent: worker}}, output: '{{ steps.fix.output }}'}",
    )
    .await;
    let yaml = "steps:
      child: {kind: workflow, workflow: child}
      each: {kind: task, agent: worker, needs: [child], for_each: '{{ input }}', max_parallel: 102}
      review: {kind: approval, needs: [child, each], content: {a: '{{ steps.child.output }}', b: ['{{ steps.each.output[0] }}', '{{ steps.each.output[1] }}']}}";
    app.begin(yaml, json!(vec![0; 102])).await;
    let listed = json!({"driver": "claude", "diff": {"digest": "d", "files": ["a"]}});
    let of_child = work(
        &app,
        &listed,
        &json!({"diff": {"files": null, "digest": "d"}, "driver": "claude"}),
    )
    .await;
    let of_item = work(&app, &json!({"item": 0}), &json!({"item": 0})).await;
    work(&app, &json!({"passed": true}), &json!({"passed": false})).await;
    for _ in 0..100 {
        work(&app, &json!({}), &json!({})).await;
    }

    let told = context(&app, &app.pending().await).await;
    let paths = json!([
        ["content", "a"],
        ["content", "b", "0"],
        ["content", "b", "1"]
    ]);
    assert_eq!(pluck(&told["evidence"], "path"), paths);
    assert_eq!(
        pluck(&told["evidence"], "task_id"),
        json!([of_child, of_item, null])
    );
    assert_eq!(told["cost_micros"], 103 * 5);
}

#[tokio::test]
async fn the_deadline_is_the_first_timeout_that_would_end_the_wait() {
    let app = App::with_agent(json!({"timeout_seconds": 600})).await;
    let lease = app.new_lease().await;
    app.fenced(&lease, "approvals", json!({"title": "Which?"}))
        .await
        .expect(201);
    let question = app.pending().await;
    assert_eq!(question["deadline"], lease["attempt"]["timeout_at"]);
    assert_eq!(
        app.all("/approvals?").await[0]["deadline"],
        question["deadline"]
    );
    let approver = app.approver("reviewer").await;
    approver.decide(&question, json!({})).await.expect(200);
    assert_eq!(app.approval(&question).await["deadline"], Value::Null);

    app.workflow("child", "steps: {review: {kind: approval}}")
        .await;
    let run = app
        .begin(
            "{timeout_seconds: 900, steps: {child: {kind: workflow, workflow: child}}}",
            json!({}),
        )
        .await;
    assert_eq!(
        app.pending().await["deadline"],
        app.reread(&run).await["timeout_at"]
    );
    approver.approve_pending().await;

    app.create(json!({"requires_approval": true})).await;
    let of_task = app.pending().await;
    assert_eq!(of_task["deadline"], of_task["expires_at"]);
}
