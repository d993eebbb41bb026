//! Checks that `fencepost bench` counts what happened. How fast it went is no concern of a test.

use crate::support::*;

async fn bench(app: &App, flags: &str) -> Finished {
    let line = format!("bench --json --seconds 1 --producers 4 --workers 4 {flags}");
    run(&mut app.cli(&line.split_whitespace().collect::<Vec<_>>())).await
}

#[tokio::test]
async fn the_lifecycles_that_it_reports_are_in_the_database() {
    for (flags, tenants) in [
        ("", 1),
        ("--separate-claims", 1),
        ("--batch 3 --tenants 2 --idempotency-keys", 2),
    ] {
        let app = App::start().await;
        let report = bench(&app, flags).await.json();
        let counted = report["lifecycles"].as_i64().unwrap();
        assert!(
            counted > 0 && report["lifecycles_per_second"].as_f64().unwrap() > 0.0,
            "{report}"
        );
        assert!(
            report["start_latency_ms"]["p50"].as_f64().unwrap()
                <= report["start_latency_ms"]["p99"].as_f64().unwrap()
        );

        let worked = "fencepost.tasks where agent = 'fencepost-bench' and state = 'succeeded'";
        assert_eq!(app.database.count(worked).await, counted);
        assert_eq!(
            app.database
                .number(&format!("select count(distinct tenant_id) from {worked}"))
                .await,
            tenants
        );
        assert_eq!(
            app.database.count("fencepost.idempotency_keys").await > 0,
            flags.contains("keys")
        );
    }
}

#[tokio::test]
async fn the_comparisons_filler_fits_the_tables_and_its_backlog_stays() {
    let app = App::start().await;
    let as_admin = async |flags: &str| {
        let line = format!("bench --json --seconds 1 --producers 4 --workers 4 {flags}");
        let mut command = app.cli(&line.split_whitespace().collect::<Vec<_>>());
        run(command.env("FENCEPOST_TOKEN", app.file("default.token")))
            .await
            .json()
    };
    let runs = as_admin("--scenario runs").await["runs"].as_i64().unwrap();
    assert!(
        runs > 0
            && app
                .database
                .count("fencepost.runs where state = 'succeeded'")
                .await
                == runs
    );
    as_admin("").await;
    app.create(json!({"agent": "fencepost-bench", "requires_approval": true}))
        .await;

    let fill = include_str!("../../bench/fill.sql").replace("$COUNT", "1000");
    app.database.execute(&fill).await;
    assert_eq!(app.database.count("fencepost.queue").await, 1_000);
    as_admin("--keep-queued").await;
    assert!(app.database.count("fencepost.queue").await > 0);
    assert_eq!(
        app.database
            .count("fencepost.tasks where state = 'cancelled'")
            .await,
        0
    );
}

#[tokio::test]
async fn the_other_scenarios_do_what_they_say() {
    let app = App::start().await;
    let report = bench(&app, "--scenario webhooks").await.json();
    assert_eq!(
        app.database
            .count("fencepost.deliveries where body_bytes >= 10000")
            .await,
        report["webhooks"]
    );
    assert_eq!(
        bench(&app, "--scenario idle-polls").await.json()["idle_polls"],
        4
    );
    assert!(bench(&app, "--scenario flood").await.json()["flooded_latency_ms"]["p99"].is_number());
    assert_eq!(
        app.database
            .count("fencepost.tenant_limits where request_limit > 0")
            .await,
        1
    );
    bench(&app, "--tenants 5")
        .await
        .fails(2, &["needs at least one"]);
}

#[tokio::test]
async fn what_an_earlier_run_left_is_not_counted() {
    let app = App::start().await;
    app.agent("fencepost-bench", json!({})).await;
    app.create_alike(50, json!({"agent": "fencepost-bench"}))
        .await;
    let mut command = app.cli(&[
        "bench",
        "--seconds",
        "1",
        "--producers",
        "2",
        "--workers",
        "2",
    ]);
    run(command.env("FENCEPOST_TOKEN", app.file("default.token")))
        .await
        .ok();
    assert_eq!(
        app.database
            .count("fencepost.tasks where state = 'cancelled'")
            .await,
        50
    );
    assert_eq!(
        app.database
            .count("fencepost.tasks where state = 'ready'")
            .await,
        0
    );
}
