//! How large webhook bodies are held and stored.

use data_encoding::HEXLOWER;
use futures_util::future::join_all;
use reqwest::Method;

use super::requests::{app_with_hook, github};
use crate::support::*;

#[tokio::test]
async fn a_body_of_25_mib_becomes_the_input_whole() {
    let app = app_with_hook(json!({"default_agent": "worker"})).await;
    let body = |bytes: usize| {
        format!(
            r#"{{"n":18446744073709551617,"pad":"{}"}}"#,
            "x".repeat(bytes - 35)
        )
    };
    github("push")
        .send(&app, body((25 << 20) + 1))
        .await
        .refused(413, "too_large", "25 MiB");
    github("push").send(&app, body(25 << 20)).await.expect(202);
    assert!(
        app.post("/agents/worker/claim", "")
            .await
            .text
            .contains(&body(25 << 20))
    );
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn fifty_bodies_of_25_mib_at_once_are_not_all_held_in_memory() {
    let app = app_with_hook(json!({"default_agent": "worker"})).await;
    let body = bytes::Bytes::from(format!(r#"{{"pad":"{}"}}"#, "x".repeat((25 << 20) - 10)));
    let signature = format!(
        "sha256={}",
        HEXLOWER.encode(&mac(b"secret", str::from_utf8(&body).unwrap()))
    );
    let replies = join_all((0..50).map(|n| {
        let request = app.request(Method::POST, &format!("/hooks/default/ci/{n}"));
        let request = request.header("content-type", "application/json");
        request
            .header("x-hub-signature-256", &signature)
            .body(body.clone())
            .send()
    }))
    .await;

    // A sender that is turned away in mid-upload may see its connection close before it reads the
    // 503.
    let statuses: Vec<_> = replies
        .iter()
        .flatten()
        .map(|reply| reply.status().as_u16())
        .collect();
    assert!(
        statuses.iter().all(|status| [202, 503].contains(status)),
        "{statuses:?}"
    );
    let accepted = statuses.iter().filter(|status| **status == 202).count();
    assert!(accepted > 0 && app.database.count("fencepost.tasks").await == accepted as i64);
    let peak = app.server.process.peak_mebibytes();
    assert!(peak < 500, "{peak} MiB, where the bodies alone are 1,250");
}

#[tokio::test]
async fn a_body_is_stored_once_and_never_lost() {
    let route = json!({"agent": "worker", "concurrency": {"key": "k", "on_conflict": "drop"}});
    let app = app_with_hook(json!({"routes": [route]})).await;
    for body in [r#"{"n":1}"#, r#"{"n":2}"#] {
        github("push").send(&app, body).await.expect(202);
    }
    assert_eq!(
        app.database
            .count(r#"fencepost.task_inputs where input = '{"n":1}'"#)
            .await,
        1
    );
    assert_eq!(
        app.database
            .count("fencepost.deliveries where body is null")
            .await,
        1
    );
    assert_eq!(
        app.database
            .count(r#"fencepost.deliveries where body = '{"n":2}'"#)
            .await,
        1
    );
}
