//! Logs and artifacts in a bucket of a real S3 service.

use nix::sys::signal::Signal;
use tokio::process::Command;

use super::seaweed::{BUCKET, Seaweed};
use crate::support::*;
use crate::transfer;

fn with_bucket(app: &App, seaweed: &Seaweed, line: &str) -> Command {
    let mut command = app.cli(&line.split(' ').collect::<Vec<_>>());
    command
        .envs(seaweed.variables())
        .env("DATABASE_URL", &app.database.url);
    command.env("FENCEPOST_BUCKET_URL", format!("s3://{BUCKET}/prefix"));
    command
}

async fn serve(app: &mut App, seaweed: &Seaweed) {
    app.server = Server::start(&mut with_bucket(app, seaweed, "serve")).await;
    app.admin = app.admin.at(&app.server.url);
}

/// An ended attempt's artifacts and log. One artifact takes several parts, and the log many segments.
struct Evidence {
    lease: Value,
    artifacts: Vec<String>,
    log: Value,
}

impl Evidence {
    async fn make(api: &Api, seed: u64, large_bytes: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut text = |bytes: usize| {
            String::from_iter((0..bytes.min(1_009)).map(|_| random.alphanumeric()))
                .repeat(bytes.div_ceil(1_009))
        };
        let lease = api.new_lease().await;
        let artifacts = vec![text(0), text(10), text(large_bytes)];
        for content in &artifacts {
            api.upload(&lease, "", content.clone()).await.expect(201);
        }
        for (count, bytes) in [(1_000, 3), (500, 3), (5, 200_000)] {
            let entries = Value::from_iter(
                (0..count).map(|n| json!({"text": text(bytes), "data": {"n": n}})),
            );
            api.fenced(&lease, "logs", json!({"entries": entries}))
                .await
                .expect(200);
        }
        let mut evidence = Self {
            lease,
            artifacts,
            log: Value::Null,
        };
        evidence.log = evidence.read_log(api).await;
        api.fenced(&evidence.lease, "abandon", json!({}))
            .await
            .expect(200);
        evidence
    }

    async fn read_log(&self, api: &Api) -> Value {
        api.all(&format!(
            "/attempts/{}/logs?limit=170",
            id(&self.lease["attempt"])
        ))
        .await
    }

    async fn assert_whole(&self, api: &Api) {
        for content in &self.artifacts {
            assert!(api.download(&json!(sha256(content))).await.text == *content);
        }
        assert!(self.read_log(api).await == self.log);
    }
}

async fn until_in_postgres(app: &App, rows: i64) {
    let content =
        "(select from fencepost.blob_chunks union all select from fencepost.log_entries) content";
    eventually("the content has moved", async || {
        (app.database.count(content).await == rows).then_some(())
    })
    .await;
}

#[tokio::test]
async fn evidence_moves_out_and_back_reads_the_same_and_goes_with_its_task() {
    let mut seaweed = Seaweed::start().await;
    let mut app = App::with_agent(json!({"on_expiry": "hold"})).await;
    let folder = format!(
        "prefix/{}",
        id(&app.operator().get("/tenants/default").await.json)
    );
    let mut earlier = Evidence::make(&app, 1, 11 << 20).await;
    app.server.process.stop(Signal::SIGTERM).await.ok();

    let mut misspelt = with_bucket(&app, &seaweed, "storage move --to bucket");
    run(misspelt.env("AWS_SECRET_ACCESS_KEY", "wrong"))
        .await
        .fails(1, &["the bucket cannot be used", "403"]);
    let moved = run(&mut with_bucket(
        &app,
        &seaweed,
        "storage move --to bucket --json",
    ))
    .await
    .json();
    until_in_postgres(&app, 0).await;
    assert_eq!(seaweed.count(&folder).await, moved["objects"]);
    let without = run(&mut app.cli(&["serve", "--database-url", &app.database.url])).await;
    without.fails(2, &["--bucket-url"]);

    // A server with the bucket moves new content by itself, and leaves a live attempt's log alone.
    serve(&mut app, &seaweed).await;
    earlier.assert_whole(&app).await;
    let live = app.new_lease().await;
    app.fenced(&live, "logs", json!({"entries": [{"text": "at work"}]}))
        .await
        .expect(200);
    let late = json!({"late": true, "sequence": 1_505, "entries": [{"text": "late"}]});
    app.fenced(&earlier.lease, "logs", late).await.expect(200);
    let log = earlier.read_log(&app).await;
    assert_eq!(
        [&log[1_505]["number"], &log[1_505]["text"]],
        [&json!(1_506), &json!("late")]
    );
    earlier.log = log;
    let later = Evidence::make(&app, 2, 300_000).await;
    until_in_postgres(&app, 1).await;
    later.assert_whole(&app).await;
    assert_says(
        run(&mut with_bucket(&app, &seaweed, "doctor")).await.stdout,
        &["written, read and deleted"],
    );

    app.server.process.stop(Signal::SIGTERM).await.ok();
    run(&mut with_bucket(
        &app,
        &seaweed,
        "storage move --to postgres",
    ))
    .await
    .ok();
    assert_eq!(seaweed.count(&folder).await, 0);
    app.revive().await;
    for evidence in [&earlier, &later] {
        evidence.assert_whole(&app).await;
    }
    app.server.process.stop(Signal::SIGTERM).await.ok();
    serve(&mut app, &seaweed).await;
    until_in_postgres(&app, 1).await;

    // Retention deletes the first task's objects. The empty artifact is the second task's too.
    let before = seaweed.count(&folder).await;
    let segments = app.database.count("fencepost.log_segments").await as usize;
    app.command(&earlier.lease["task"], "cancel", json!({}))
        .await
        .expect(200);
    app.run("tenant retention default --tasks 1s").await.ok();
    eventually("its objects are gone", async || {
        let blobs = app.database.count("fencepost.blobs").await as usize;
        (blobs == 3 + segments / 2 && seaweed.count(&folder).await == blobs).then_some(())
    })
    .await;
    assert!(seaweed.count(&folder).await < before);
    later.assert_whole(&app).await;

    // While the bucket is down, its content is refused with the cause, and uploads go on.
    seaweed.kill().await;
    app.download(&json!(sha256(&later.artifacts[1])))
        .await
        .refused(503, "unavailable", "bucket");
    let uploaded = app.upload(&live, "", "meanwhile").await.expect(201);
    assert_eq!(app.download(&uploaded["digest"]).await.text, "meanwhile");
}

#[tokio::test]
async fn a_moved_tenant_keeps_its_evidence_when_the_old_installation_deletes_it_from_the_same_bucket()
 {
    let seaweed = Seaweed::start().await;
    let mut installations = [App::start().await, App::start().await];
    for app in &mut installations {
        app.server.process.stop(Signal::SIGTERM).await.ok();
        serve(app, &seaweed).await;
    }
    let [old, new] = &installations;
    let team = old.tenant("team").await;
    team.agent("worker", json!({"on_expiry": "hold"})).await;
    let folder = format!(
        "prefix/{}",
        id(&old.operator().get("/tenants/team").await.json)
    );
    let evidence = Evidence::make(&team, 3, 600_000).await;
    until_in_postgres(old, 0).await;
    let objects = seaweed.count(&folder).await;

    old.run("tenant suspend team").await.ok();
    old.write("key", old.run("key generate").await.ok());
    run(&mut with_bucket(
        old,
        &seaweed,
        "export-tenant team file --key-file key",
    ))
    .await
    .ok();
    let arguments = format!(
        "{0}/file --key-file {0}/key",
        old.directory.path().display()
    );
    transfer::import(new, &arguments).await.ok();
    until_in_postgres(new, 0).await;
    assert_eq!(seaweed.count(&folder).await, 2 * objects);

    old.run("tenant delete team --yes").await.ok();
    eventually("the old objects are gone", async || {
        (old.database.count("fencepost.blobs").await == 0).then_some(())
    })
    .await;
    assert_eq!(seaweed.count(&folder).await, objects);
    evidence
        .assert_whole(&transfer::admit(new, "team").await)
        .await;
}
