//! What can go wrong in one language alone.

use nix::sys::signal::Signal;

use super::scene::{Scene, Sdk, clean};
use crate::support::*;

async fn scene(app: &App, sdk: Sdk, policy: Value) -> Scene {
    Scene::of_each(app, &[sdk], policy).await.remove(0)
}

fn python(scene: &Scene, script: &str) -> Process {
    Process::start(clean("python3", &scene.url, &scene.worker_token).args(["-c", script]))
}

#[tokio::test]
async fn a_python_handlers_forked_child_can_be_terminated() {
    const SCRIPT: &str = "
import fencepost, multiprocessing, time
worker = fencepost.Worker()

@worker.agent('worker')
def handle(task):
    forking = multiprocessing.get_context('fork')
    begun = forking.Event()
    child = forking.Process(target=lambda: (begun.set(), time.sleep(30)))
    child.start()
    begun.wait()
    child.terminate()
    child.join()
    return child.exitcode

worker.run()";
    let app = App::start().await;
    let scene = scene(&app, Sdk::Python, json!({})).await;
    let _worker = python(&scene, SCRIPT);
    assert_eq!(scene.result(&scene.give(json!([])).await).await, -15);
}

#[tokio::test]
async fn a_python_handler_whose_event_loop_closes_is_not_taken_for_a_failure() {
    const SCRIPT: &str = "
import asyncio, fencepost
worker = fencepost.Worker()
begun = asyncio.Event()

@worker.agent('worker')
async def handle(task):
    begun.set()
    await asyncio.Event().wait()

async def main():
    serving = asyncio.create_task(worker.serve())
    await begun.wait()

asyncio.run(main())";
    let app = App::start().await;
    let scene = scene(
        &app,
        Sdk::Python,
        json!({"on_expiry": "hold", "lease_seconds": 3_600}),
    )
    .await;
    let task = scene.give(json!([])).await;
    python(&scene, SCRIPT).finish().await.ok();
    scene.until_state(&task, "uncertain").await;
}

#[tokio::test]
async fn a_stop_in_node_ends_no_other_task_through_a_callback_or_a_loose_promise() {
    let app = App::start().await;
    let scene = scene(&app, Sdk::TypeScript, json!({"lease_seconds": 9})).await;
    let mut worker = scene.worker();
    let careless = scene
        .give(json!([["careless", null], ["wait_until_stopped", null]]))
        .await;
    scene.pending().await;
    scene
        .command(&careless, "cancel", json!({}))
        .await
        .expect(200);
    worker.until_printed("stopped: cancelled").await;
    scene.result(&scene.give(json!([])).await).await;

    scene
        .give(json!([["reject_loosely", "The program's own"]]))
        .await;
    worker.finish().await.fails(1, &["The program's own"]);
}

#[tokio::test]
async fn a_node_worker_gives_back_what_it_claimed_before_it_could_see_the_signal() {
    let app = App::start().await;
    let scene = scene(&app, Sdk::TypeScript, json!({})).await;
    let mut worker = scene.worker_with(&[("CONCURRENCY", "2")]);
    let blocking = scene.give(json!([["say", "begun"], scene.gate()])).await;
    worker.until_printed("begun").await;
    worker.signal(Signal::SIGTERM);
    let late = scene.give(json!([])).await;
    scene.until_state(&late, "active").await;
    scene.open_gate();

    worker.finish().await.ok();
    scene.result(&blocking).await;
    assert_eq!(scene.task(&late).await["state"], "ready");
}
