//! The clients in Python and TypeScript.

use nix::sys::signal::Signal;

use super::scene::{Scene, Sdk, in_each};
use crate::support::*;

const GATED: &str = "
steps:
  go: {kind: signal}
  gate: {kind: approval, title: Go on, allow_self_approval: true, needs: [go]}
output: '{{ steps.go.output.word }}'
";

async fn scenes(app: &App) -> Vec<Scene> {
    Scene::of_each(app, &[Sdk::Python, Sdk::TypeScript], json!({})).await
}

fn client(scene: &Scene, arguments: &[&str]) -> Process {
    Process::start(
        scene
            .program("client", scene.token.as_ref().unwrap())
            .args(arguments),
    )
}

/// Each call must then be sent twice, and each reply is a newer server's.
async fn make_it_hard(scene: &Scene) {
    scene.behind_proxy().await.with(|habits| {
        habits.loses_replies = true;
        habits.is_newer = true;
    });
}

#[tokio::test]
async fn tasks_are_made_once_and_are_waited_for_and_listed_past_a_page() {
    let app = App::start().await;
    in_each(&scenes(&app).await, async |scene| {
        make_it_hard(scene).await;
        let _worker = scene.worker();
        let expected = json!({
            "ended": ["succeeded", "18446744073709551617"],
            "refused_items": [1_001],
            "listed": 1_001,
            "keyed": 1,
            "states": ["cancelled", "ready"],
            "refusal": [422, "invalid_request"],
        });
        assert_eq!(client(scene, &["tasks"]).finish().await.json(), expected);
        assert_eq!(
            scene.get("/stats").await.expect(200)["counts"]["created"],
            1_003
        );
        assert_eq!(
            pluck(&scene.all("/events?type=task.steered").await, "agent"),
            json!(["idle"])
        );
    })
    .await;
}

#[tokio::test]
async fn runs_are_started_and_decided_and_only_a_true_receipt_verifies() {
    let app = App::start().await;
    in_each(&scenes(&app).await, async |scene| {
        make_it_hard(scene).await;
        scene.workflow("gated", GATED).await;
        let seen = client(scene, &["runs"]).finish().await.json();
        assert_eq!(seen["states"], json!(["succeeded", "failed", "cancelled"]));
        assert_eq!(seen["output"], "now");
        assert_eq!(seen["listed"], 3);
        assert_eq!(seen["signed_state"], "succeeded");
        assert_says(&seen["forged"], &["has been changed"]);
        assert_says(&seen["other_keys"], &["another server's"]);
    })
    .await;
}

#[tokio::test]
async fn each_event_comes_once_across_a_broken_connection_and_a_restart() {
    let mut app = App::start().await;
    let scenes = scenes(&app).await;
    let mut followers = in_each(&scenes, async |scene| {
        scene.create(json!({"title": "Past"})).await;
        let follower = client(scene, &["events"]);
        // Nothing shows when the stream is open, but an event.
        eventually("it follows", async || {
            scene.create(json!({})).await;
            follower.stdout().contains("task_").then_some(())
        })
        .await;
        scene.relay.cut();
        scene.create_many(300).await;
        scene.relay.lead_to(&app.url);
        follower
    })
    .await;
    app.server.process.stop(Signal::SIGTERM).await;
    app.revive().await;
    for (scene, follower) in scenes.iter().zip(&mut followers) {
        let admin = scene.at(&app.url);
        let last = admin.create(json!({})).await;
        scene.relay.lead_to(&app.url);
        follower.until_printed(id(&last)).await;
        let printed = Vec::from_iter(follower.stdout().lines().map(Value::from));
        let logged = pluck(
            &admin.all("/events?type=task.created&limit=200").await,
            "task_id",
        );
        assert!(printed.len() > 301, "{:?}", scene.sdk);
        assert!(
            logged.as_array().unwrap()[1..].ends_with(&printed),
            "{:?}",
            scene.sdk
        );
    }
}

#[tokio::test]
async fn a_subscriptions_call_verifies_under_either_of_its_secrets_alone() {
    let app = App::calling_loopback().await;
    in_each(&scenes(&app).await, async |scene| {
        let peer = Peer::start().await;
        let [old, new, other] =
            ["A", "B", "C"].map(|letter| format!("whsec_{}", letter.repeat(32)));
        let url = format!("{}/out", peer.url);
        let subscription =
            json!({"kind": "webhook", "url": url, "secrets": [old, new], "include_task": true});
        scene
            .put("/subscriptions/out", subscription)
            .await
            .expect(201);
        scene.create(json!({"title": "Zoë’s task"})).await;

        let asked = peer.until_asked("/out", 1).await.remove(0);
        let headers = asked
            .headers
            .keys()
            .map(|name| (name.as_str().to_uppercase(), asked.header(name.as_str())));
        let headers = Value::from_iter(headers).to_string();
        let seen = client(
            scene,
            &["webhook", &asked.text, &headers, &old, &new, &other],
        )
        .finish()
        .await
        .json();
        assert_eq!(seen["titles"], json!(["Zoë’s task", "Zoë’s task"]));
        assert_says(&seen["other_secret"], &["no signature matches"]);
        assert_says(&seen["changed"], &["no signature matches"]);
    })
    .await;
}
