//! Keeps the documents in step with the product.

use reqwest::Method;

use crate::support::*;

#[tokio::test]
async fn the_committed_openapi_document_is_the_one_served() {
    let app = App::start().await;
    let served = Reply::of(app.request(Method::GET, "/openapi.json")).await;
    let is_current = served.text == include_str!("../openapi/openapi.json");
    assert!(is_current, "it is stale; run `cargo run -- openapi > openapi/openapi.json`");

    for reference in served.text.split(r##""$ref": "#"##).skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(served.json.pointer(pointer).is_some(), "{pointer} is missing");
    }
}

#[tokio::test]
async fn the_references_name_every_setting_and_error_code() {
    let help = run(&mut fencepost(&["serve", "--help"])).await.ok();
    let variables: Vec<_> = help
        .split(|c: char| !c.is_ascii_uppercase() && c != '_')
        .filter(|word| word.starts_with("FENCEPOST_"))
        .collect();
    assert!(variables.len() > 10);
    for variable in variables {
        let key = variable.trim_start_matches("FENCEPOST_").to_lowercase();
        let reference = include_str!("../docs/configuration.md");
        assert!(reference.contains(&format!("| `{key}` |")) || reference.contains(variable), "{variable}");
    }
    for code in fencepost_wire::Code::ALL {
        assert!(include_str!("../docs/api.md").contains(&format!("`{code}`")), "{code}");
    }
}

#[tokio::test]
async fn the_example_routes_a_failed_run() {
    let app = App::start().await;
    app.write("setup.yaml", include_str!("../examples/github-ci.yaml"));
    run(app.cli(&["apply", "-f", "setup.yaml"]).env("CI_SECRET", "s")).await.ok();
    app.write("run.json", json!({"repository": {"full_name": "a/b"}, "workflow_run": {"name": "CI", "conclusion": "timed_out"}}).to_string());
    run(&mut app.cli(&["hook", "send", "ci", "run.json", "--event", "workflow_run", "--secret", "s"]))
        .await
        .ok();
    assert_eq!(
        pluck(&app.all("/tasks?agent=fixer&label=repository:a/b").await, "title"),
        json!(["Fix CI in a/b"])
    );
}

#[test]
fn the_document_spells_enums_as_the_api_does() {
    let document: Value = serde_json::from_str(include_str!("../openapi/openapi.json")).unwrap();
    assert_eq!(document["components"]["schemas"]["Outcome"]["enum"], json!(["succeeded", "failed"]));
}
