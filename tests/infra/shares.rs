//! No tenant holds more than its share of the connections, the call slots or a background pass.

use futures_util::future::join_all;

use crate::support::*;

const WAITING_FOR_LOCKS: &str =
    "pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'";

async fn start() -> (App, Api) {
    let app = App::calling_loopback().await;
    let other = app.tenant("other").await;
    for api in [&app.admin, &other] {
        api.agent("worker", json!({})).await;
    }
    (app, other)
}

/// Does each thing that needs a background pass or its tenant's lock, and checks that it finishes.
async fn assert_all_goes_on(app: &App, other: &Api) {
    other.create(json!({"requires_approval": true})).await;
    other.pending().await;
    let flow =
        "steps: {nap: {kind: sleep, seconds: 1}, work: {kind: task, agent: worker, needs: [nap]}}";
    let run = other.begin(flow, json!(null)).await;
    app.let_lapse(&other.next_lease().await).await;
    other.work(json!(null)).await;
    other.until_ended(&run, "succeeded").await;
    let soon = chrono::Utc::now() + chrono::TimeDelta::seconds(1);
    other
        .put("/schedules/soon", json!({"at": soon, "agent": "worker"}))
        .await
        .expect(201);
    other.work(json!(null)).await;
}

#[tokio::test]
async fn while_one_tenant_is_stuck_on_its_lock_another_goes_on() {
    let (app, other) = start().await;
    // There are more of each than a pass takes at once, and all of them are older than the other
    // tenant's.
    app.workflow("flow", "steps: {nap: {kind: sleep, seconds: 3600}}")
        .await;
    app.create_alike(250, json!({"concurrency": {"key": "k"}}))
        .await;
    let lease = app.next_lease().await;
    for _ in 0..210 {
        for started in join_all((0..5).map(|_| app.start_run("flow", json!({})))).await {
            started.expect(201);
        }
    }
    let nightly = json!({"cron": "@daily", "workflow": "flow"});
    let schedules = Value::from_iter((0..150).map(|n| (format!("nightly-{n}"), nightly.clone())));
    app.put("/apply", json!({"schedules": schedules}))
        .await
        .expect(200);

    let _held = app.database.hold(FLOW_LOCK).await;
    app.let_lapse(&lease).await;
    app.database.rewind("run_alarms", "at", "1 day").await;
    app.database.rewind("clocks", "next_at", "1 day").await;
    app.database
        .execute("update fencepost.tasks set review_due = true")
        .await;
    for _ in 0..30 {
        let api = app.admin.clone();
        tokio::spawn(async move {
            loop {
                let replacing = json!({"concurrency": {"key": "other", "on_conflict": "replace"}});
                tokio::join!(
                    api.start_run("flow", replacing.clone()),
                    api.submit(replacing)
                );
            }
        });
    }
    eventually("the tenant's calls pile up", async || {
        (app.database.count(WAITING_FOR_LOCKS).await >= 7).then_some(())
    })
    .await;
    for reply in join_all((0..50).map(|_| other.get("/tasks"))).await {
        reply.expect(200);
    }
    assert_all_goes_on(&app, &other).await;
}

#[tokio::test]
async fn slow_calls_leave_slots_for_another_tenant_and_the_rest_wait_their_turn() {
    let (app, other) = start().await;
    let peer = Peer::start().await;
    peer.answer("/slow", 0, "");
    peer.answer("/quick", 200, "");
    let flow = |path: &str, count: u32| {
        format!(
            "steps: {{a: {{kind: http, url: '{}/{path}', timeout_seconds: 300, for_each: '{{{{ range({count}) }}}}', max_parallel: 1000}}}}",
            peer.url
        )
    };
    let slow = app.begin(&flow("slow", 3_000), json!(null)).await;
    peer.until_asked("/slow", 256).await;
    other
        .until_ended(
            &other.begin(&flow("quick", 300), json!(null)).await,
            "succeeded",
        )
        .await;
    assert_eq!(
        [peer.asked("/slow").len(), peer.asked("/quick").len()],
        [256, 300]
    );
    assert_eq!(app.reread(&slow).await["state"], "running");
}

#[tokio::test]
async fn a_backlog_of_approvals_to_open_holds_up_no_other_tenants() {
    let (app, other) = start().await;
    let gated = json!({"requires_approval": true});
    app.create_alike(3_000, gated.clone()).await;
    other.create_alike(3, gated).await;
    eventually("the other tenant's are open", async || {
        (other
            .all("/approvals?state=pending")
            .await
            .as_array()
            .unwrap()
            .len()
            == 3)
            .then_some(())
    })
    .await;
    // This compares order, so that the machine's speed does not matter.
    let opened_later = "fencepost.tasks t where t.requires_approval and not exists (
        select from fencepost.approvals a where a.task_id = t.id and a.id <= (
            select id from fencepost.approvals join fencepost.tenants using (tenant_id) where slug = 'other' order by id desc limit 1
        ))";
    assert!(
        app.database.count(opened_later).await > 0,
        "they waited for the whole backlog"
    );
}
