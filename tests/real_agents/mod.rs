//! The real coding agents, each through one edit. `.ci/agents` installs them and runs these.

mod model;

use std::os::unix::fs::symlink;
use std::path::PathBuf;

use model::Model;

use crate::support::*;

/// The model first only claims to have fixed it, and makes the edit when it is told that the check failed.
async fn drive(command: &str, settings: impl Fn(&str) -> String) -> (App, Model, Value, Value) {
    let installed = PathBuf::from(std::env::var_os("FENCEPOST_TEST_AGENTS").expect("run .ci/agents"));
    let interfaces = std::fs::read_to_string("/proc/net/dev").unwrap();
    let routes = std::fs::read_to_string("/proc/net/route").unwrap();
    assert!(interfaces.contains(" lo:") && routes.lines().count() <= 1, "there is more than loopback here");

    let app = App::with_agent(json!({"max_attempts": 2, "retry_backoff_seconds": 0})).await;
    let (machine, model) = (Machine::new(&app).await, Model::start().await);
    ["bash", "node"].into_iter().for_each(|tool| machine.install(tool));
    symlink(installed.join(command), machine.path("bin").join(command)).unwrap();
    machine.configure("sandbox = 'required'", &format!("repositories = ['shop']\n{}", settings(&model.url)));
    let _runner = machine.start();

    let task = app.until_finished(&app.create(machine.workspace()).await).await;
    let transcript = app.transcript(&task).await;
    assert_eq!(task["state"], "succeeded", "{task}\n{transcript}");
    assert_says(
        &transcript,
        &["tool_call: ", "tool_result: ", "file_change: update answer", "message: Mended"],
    );
    let observed = &task["result"]["observed"];
    assert_eq!(
        (&observed["diff"]["files"], &observed["check"]["passed"]),
        (&json!(["answer"]), &json!(true))
    );
    assert_eq!(task["result"]["reported"]["message"], "Mended");
    assert_eq!(machine.children(), 0);
    println!("{command} {}", observed["runtime"]["version"].as_str().unwrap());
    let attempts = app.all(&format!("/tasks/{}/attempts?", id(&task))).await;
    (app, model, task, attempts)
}

/// Each attempt has reported what the model served to it, and no more.
fn assert_counted_once(model: &Model, attempts: &Value) {
    assert_eq!(pluck(attempts, "usage/input_tokens"), json!(model.input_tokens()));
}

fn anthropic(url: &str) -> String {
    format!(
        "env = {{ ANTHROPIC_BASE_URL = '{url}', ANTHROPIC_API_KEY = 'stand-in', CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC = '1' }}"
    )
}

#[tokio::test]
async fn claude_code() {
    let (_app, model, _, attempts) =
        drive("claude", |url| format!("driver = 'claude'\nresume = true\n{}", anthropic(url))).await;
    assert_counted_once(&model, &attempts);
    assert!(attempts[1]["usage"]["cost_micros"].as_u64() > Some(0));
}

#[tokio::test]
async fn codex() {
    let (_app, model, task, attempts) = drive("codex", |url| {
        let provider = format!(r#"model_providers.own={{name="own",base_url="{url}/v1",wire_api="responses"}}"#);
        format!("driver = 'codex'\nresume = true\ncommand = ['codex', '-c', 'model_provider=own', '-c', '{provider}']")
    })
    .await;
    assert_counted_once(&model, &attempts);
    assert!(task["result"]["observed"]["runtime"]["launches"]["bytes"].as_u64() > Some(1 << 20));
}

#[tokio::test]
async fn claude_code_over_acp() {
    let settings = |url: &str| {
        format!(
            "driver = 'acp'\ncommand = ['claude-agent-acp']\ncheck = 'before_and_after'\n{}",
            anthropic(url)
        )
    };
    let (app, _, task, _) = drive("claude-agent-acp", settings).await;
    assert_says(app.transcript(&task).await, &["Allowed by the runner's policy", r#""new_string":"42""#]);
}
