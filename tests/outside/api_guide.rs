//! Runs the API guide's shell blocks as they are printed, with `curl` and `jq`.

use tokio::process::Command;

use crate::support::*;

#[tokio::test]
async fn the_guides_curl_worker_works_the_guides_task() {
    let app = App::start_with(&["--log-level", "debug"]).await;
    let blocks = include_str!("../../docs/api.md").split("```sh\n").skip(1);
    let script: String = blocks.map(|block| block.split("```").next().unwrap()).collect();
    let mut shell = Command::new("sh");
    shell
        .args(["-euc", &script])
        .env("FENCEPOST_URL", &app.url)
        .env("FENCEPOST_TOKEN", app.token.as_ref().unwrap())
        .env("NO_PROXY", "*");

    let printed = run(shell.kill_on_drop(true)).await.ok();
    assert!(printed.ends_with("{\"state\":\"succeeded\",\"result\":{\"words\":4}}\n"), "{printed}");
    assert!(app.server.process.log().contains("/heartbeat"));
}
