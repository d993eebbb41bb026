//! Moving a tenant to another installation.

use std::fs;

use reqwest::Method;

use crate::formats::assert_kept;
use crate::formats::furnish::furnish;
use crate::support::*;

async fn on_database(app: &App, line: &str) -> Finished {
    app.run(&format!("{line} --database-url {}", app.database.url))
        .await
}

async fn suspend(app: &App, slug: &str) {
    app.operator()
        .post(&format!("/tenants/{slug}/suspend"), "")
        .await
        .expect(200);
    // An export waits until the suspension has reached every replica.
    app.database
        .rewind("tenants", "suspended_at", "1 minute")
        .await;
    app.write("export.key", app.run("key generate").await.ok());
}

/// Suspends and exports a tenant, and returns the arguments that import it.
pub async fn export(app: &App, slug: &str) -> String {
    suspend(app, slug).await;
    on_database(
        app,
        &format!("export-tenant {slug} tenant.export --key-file export.key"),
    )
    .await
    .ok();
    format!(
        "{0}/tenant.export --key-file {0}/export.key",
        app.directory.path().display()
    )
}

pub async fn import(app: &App, arguments: &str) -> Finished {
    on_database(app, &format!("import-tenant {arguments}")).await
}

/// Ends a tenant's suspension, and returns the calls of a new admin.
pub async fn admit(app: &App, slug: &str) -> Api {
    let operator = app.operator();
    operator
        .post(&format!("/tenants/{slug}/unsuspend"), "")
        .await
        .expect(200);
    let minted = operator
        .post(
            &format!("/tenants/{slug}/tokens"),
            json!({"subject": "admin", "scopes": ["admin"]}),
        )
        .await;
    app.with_token(minted.expect(201)["token"].as_str().unwrap())
}

#[tokio::test]
async fn a_tenant_with_every_kind_of_record_is_whole_in_another_installation() {
    let (mut old, kept) = furnish().await;
    old.revive().await;
    old.succeed(&kept.lease).await.expect(200);
    old.database.execute("update fencepost.attempts set lease_expires_at = now() - interval '1 hour' where leased").await;
    eventually("no lease is out", async || {
        let busy = old.database.count("fencepost.attempts where leased").await
            + old.database.count("fencepost.tasks where review_due").await;
        (busy == 0).then_some(())
    })
    .await;
    let arguments = export(&old, "default").await;
    let file = fs::read(old.directory.path().join("tenant.export")).unwrap();
    assert!(!String::from_utf8_lossy(&file).contains("worker"));

    // Its owner is bound by row-level security, as on a managed service.
    let new = App::start_on(Database::create_for_owner("").await, &[]).await;
    import(&new, &arguments)
        .await
        .fails(2, &["another tenant here is called default", "--as"]);
    assert_says(
        import(&new, &format!("{arguments} --as moved")).await.ok(),
        &["unsuspend moved"],
    );
    import(&new, &format!("{arguments} --as again"))
        .await
        .fails(2, &["has the tenant already"]);
    assert_eq!(new.database.count("fencepost.tenants").await, 2);
    let api = admit(&new, "moved").await;
    api.with_token(&kept.token).get("/me").await.expect(401);
    for (path, before) in kept
        .replies
        .iter()
        .filter(|(path, _)| !path.starts_with("/budgets"))
    {
        assert_kept(path, before, &api.get(path).await.expect(200));
    }
    assert_eq!(api.download(&json!(sha256("a diff"))).await.text, "a diff");
    assert_eq!(
        api.all("/events?type=tenant.imported").await[0]["data"]["exported_as"],
        "default"
    );

    // The work goes on, and what was sealed opens.
    assert_eq!(api.work(json!(null)).await["id"], kept.queued["id"]);
    api.create(json!({"conversation": "own"})).await;
    let history = crate::leases::conversations::read(&api, &api.next_lease().await).await;
    assert_says(history.text, &["Hello"]);
    let slow = api.all("/tasks?agent=slow").await;
    let configs = crate::a2a::rpc_at(
        &api,
        "/a2a/moved/slow",
        "ListTaskPushNotificationConfigs",
        json!({"taskId": slow[0]["id"]}),
    )
    .await;
    assert_says(configs.text, &["/push"]);
    api.signal(&kept.waiting_run, "first", json!("late")).await;
    api.until_ended(&kept.waiting_run, "succeeded").await;
    let cli = async |line: &str| {
        let mut command = new.cli(&line.split(' ').collect::<Vec<_>>());
        run(command.env("FENCEPOST_TOKEN", api.token.as_ref().unwrap()))
            .await
            .ok()
    };
    new.write("body", "{}");
    cli("hook send fix-ci body --secret s --event ping").await;

    // What the old installation signed verifies against the new one's keys, and the chain goes on.
    new.write(
        "receipt",
        cli(&format!("receipt get {}", id(&kept.finished_run))).await,
    );
    cli("receipt verify receipt").await;
    new.write("earlier", &kept.audit_export);
    new.write("audit", cli("audit export").await);
    cli("audit verify audit --extends earlier").await;
    // Retention believes only signed checkpoints.
    let own = "tenant_id = (select tenant_id from fencepost.tenants where slug = 'moved')";
    let oldest = format!(
        "{own} and position = (select min(position) from fencepost.checkpoints where {own})"
    );
    new.database
        .execute(&format!(
            "update fencepost.checkpoints set at = 'epoch' where {oldest}"
        ))
        .await;
    new.run("tenant retention moved --events 1d").await.ok();
    eventually("the oldest events are gone", async || {
        (new.database
            .count("fencepost.audit_heads where pruned_position > 0")
            .await
            == 1)
            .then_some(())
    })
    .await;
}

#[tokio::test]
async fn only_a_tenant_at_rest_is_exported_and_only_a_whole_file_is_imported() {
    let old = App::start().await;
    let team = old.tenant("team").await;
    team.agent("worker", json!({})).await;
    // These fill several frames.
    team.create_alike(30, json!({"input": "x".repeat(100_000)}))
        .await;
    let lease = team.next_lease().await;
    team.workflow(
        "called",
        "steps: {a: {kind: set, value: 1}, b: {kind: callback, needs: [a]}}",
    )
    .await;
    let called = team.start_run("called", json!({})).await.expect(201);
    old.write("export.key", old.run("key generate").await.ok());
    let try_export = async |slug: &str| {
        on_database(
            &old,
            &format!("export-tenant {slug} tenant.export --key-file export.key"),
        )
        .await
    };
    try_export("nobody").await.fails(2, &["no tenant nobody"]);
    try_export("team").await.fails(2, &["tenant suspend team"]);
    suspend(&old, "team").await;
    try_export("team").await.fails(2, &["leases"]);
    old.let_lapse(&lease).await;
    eventually("the lease has ended", async || {
        (old.database.count("fencepost.attempts where leased").await == 0).then_some(())
    })
    .await;

    try_export("team")
        .await
        .fails(2, &[id(&called), "callback"]);
    old.operator()
        .post("/tenants/team/unsuspend", "")
        .await
        .expect(200);
    team.steer(&called, "cancel", json!({})).await.expect(200);
    suspend(&old, "team").await;

    // The export waits at its last table while the tenant changes.
    let held = old.database.hold("lock table fencepost.workers_seen").await;
    let change = async {
        let waiting = "pg_stat_activity where datname = current_database() and wait_event_type = 'Lock' and query like 'select to_json%'";
        eventually("the export waits", async || {
            (old.database.count(waiting).await > 0).then_some(())
        })
        .await;
        old.operator()
            .post("/tenants/team/unsuspend", "")
            .await
            .expect(200);
        held.commit_with("").await;
    };
    tokio::join!(try_export("team"), change)
        .0
        .fails(2, &["changed during the export"]);
    let path = old.directory.path().join("tenant.export");
    assert!(!path.exists());
    let arguments = export(&old, "team").await;
    try_export("team").await.fails(2, &["exists already"]);

    let new = App::start().await;
    let whole = fs::read(&path).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() - 20] ^= 1;
    for (content, phrase) in [
        (&whole[..whole.len() - 1], "ends too early"),
        (&flipped, "damaged"),
        (b"{}", "is not one that"),
    ] {
        fs::write(&path, content).unwrap();
        import(&new, &arguments).await.fails(2, &[phrase]);
    }
    fs::write(&path, &whole).unwrap();
    let key = old.file("export.key");
    old.write("export.key", old.run("key generate").await.ok());
    import(&new, &arguments)
        .await
        .fails(2, &["the key is not the one"]);
    assert_eq!(new.database.count("fencepost.tasks").await, 0);

    old.write("export.key", format!("\u{feff}{}\r\n", key.trim()));
    import(&new, &arguments).await.ok();
    assert_eq!(
        admit(&new, "team")
            .await
            .all("/tasks?")
            .await
            .as_array()
            .unwrap()
            .len(),
        30
    );
    let keys = async |app: &App| {
        Reply::of(app.request(Method::GET, "/.well-known/jwks.json"))
            .await
            .json["keys"]
            .clone()
    };
    let before = keys(&old).await;
    let after = keys(&new).await;
    // The key for evidence has come along, and the key for tokens has not.
    assert_eq!(
        after.as_array().unwrap()[2..],
        before.as_array().unwrap()[1..]
    );
}
