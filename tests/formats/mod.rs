//! Everything that was stored must still be readable: from a backup in a new cluster, and from each
//! schema's dump in `fixtures/`.
//!
//! A released fixture is never changed. For a new schema, run these tests once with
//! `FENCEPOST_WRITE_FIXTURE=1`.

pub mod furnish;
mod growth;

use std::fs;
use std::path::{Path, PathBuf};

use fencepost_localdb::LocalPostgres;
use fencepost_store::infra::migrate::SCHEMA_VERSION;
use furnish::{INPUT, Kept, furnish};
use sqlx::{Connection, PgConnection, raw_sql};
use tempfile::TempDir;
use tokio::process::Command;

use crate::support::*;

fn fixture(version: usize) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../tests/formats/fixtures/{version}"))
}

async fn postgres_tool(name: &str, url: &str) -> Command {
    let mut command = Command::new(Path::new(&Database::bin_directory().await).join(name));
    command.env_clear().args(["--dbname", url]);
    command
}

/// Makes a backup with the flags in `docs/operate/upgrade-and-back-up.md`.
async fn back_up(url: &str, format: &str, file: &Path) {
    let mut dump = postgres_tool("pg_dump", url).await;
    dump.env("PGOPTIONS", "-c fencepost.all_tenants=on").args([
        "--enable-row-security",
        "--schema",
        "fencepost",
    ]);
    run(dump
        .args([
            "--no-owner",
            "--no-privileges",
            "--format",
            format,
            "--file",
        ])
        .arg(file))
    .await
    .ok();
}

#[tokio::test]
async fn a_backup_restored_into_a_new_cluster_is_whole() {
    let (app, kept) = furnish().await;
    let folder = TempDir::new().unwrap();
    let tables = "select relname::text from pg_class where relnamespace = 'fencepost'::regnamespace and relkind = 'r'";
    for table in sqlx::query_scalar::<_, String>(tables)
        .fetch_all(&mut app.database.connect().await)
        .await
        .unwrap()
    {
        assert!(
            app.database.count(&format!("fencepost.{table}")).await > 0,
            "`furnish` leaves {table} empty"
        );
    }
    if std::env::var_os("FENCEPOST_WRITE_FIXTURE").is_some() {
        write_fixture(&app, &kept).await;
    }
    let backup = folder.path().join("backup");
    back_up(&app.database.url, "custom", &backup).await;

    let mut options = postgres_options(folder.path().join("cluster"));
    options.settings.push("fsync=off".into());
    let cluster = LocalPostgres::start(options).await.unwrap();
    let mut superuser = PgConnection::connect(&cluster.url("postgres"))
        .await
        .unwrap();
    for statement in [
        "create role plain login",
        "create database first owner plain",
        "create database second owner plain",
    ] {
        raw_sql(statement).execute(&mut superuser).await.unwrap();
    }
    // The database is restored twice, so that a plain owner, whom row-level security binds, makes a
    // backup too.
    let [first, second] =
        ["first", "second"].map(|name| cluster.url(name).replacen("fencepost@", "plain@", 1));
    for url in [&first, &second] {
        run(postgres_tool("pg_restore", url)
            .await
            .args(["--no-owner", "--single-transaction"])
            .arg(&backup))
        .await
        .ok();
        back_up(url, "custom", &backup).await;
    }
    check(&second, &kept).await;
    cluster.stop().await;
}

async fn write_fixture(app: &App, kept: &Kept) {
    let folder = fixture(SCHEMA_VERSION);
    let dump = fixture(SCHEMA_VERSION).join("dump.sql");
    fs::create_dir_all(&folder).unwrap();
    back_up(&app.database.url, "plain", &dump).await;
    // Not every Postgres version knows these lines.
    let text = fs::read_to_string(&dump).unwrap();
    let is_portable = |line: &&str| {
        !["\\restrict ", "\\unrestrict ", " SET COMPRESSION "]
            .iter()
            .any(|part| line.contains(part))
    };
    let portable = text.split_inclusive('\n').filter(is_portable);
    fs::write(&dump, String::from_iter(portable)).unwrap();
    fs::write(folder.join("kept.json"), format!("{}\n", json!(kept))).unwrap();
}

#[tokio::test]
async fn the_dump_of_every_schema_opens() {
    for folder in (1..=SCHEMA_VERSION).map(fixture) {
        let database = Database::create().await;
        let mut psql = postgres_tool("psql", &database.url).await;
        run(psql
            .args(["--no-psqlrc", "--set", "ON_ERROR_STOP=1", "--file"])
            .arg(folder.join("dump.sql")))
        .await
        .ok();
        check(
            &database.url,
            &serde_json::from_slice(&fs::read(folder.join("kept.json")).unwrap()).unwrap(),
        )
        .await;
        growth::assert_definitions_are_written_as_before(&database).await;
    }
}

async fn check(database_url: &str, kept: &Kept) {
    let folder = TempDir::new().unwrap();
    let cli = |line: &str| {
        let mut command = fencepost(&line.split(' ').collect::<Vec<_>>());
        command
            .env("FENCEPOST_DATA_DIR", folder.path())
            .env("FENCEPOST_MASTER_KEY", &kept.master_key)
            .current_dir(&folder);
        command
    };
    // This server may call nothing, so the subscriptions reach no port that is someone else's by
    // now.
    let server = Server::start(cli("serve").env("DATABASE_URL", database_url)).await;
    let api = Api::new(
        &server.url,
        &fs::read_to_string(folder.path().join("default.token")).unwrap(),
    );

    let holder = api.with_token(&kept.token).get("/me").await;
    match time(&kept.token_expires_at) > chrono::Utc::now() {
        true => assert_eq!(holder.expect(200)["subject"], "kept"),
        false => holder.refused(401, "unauthenticated", "expired"),
    }
    api.with_token(&kept.revoked_token)
        .get("/me")
        .await
        .expect(401);
    for (path, before) in &kept.replies {
        assert_kept(path, before, &api.get(path).await.expect(200));
    }
    assert_says(api.get("/memory/_tenant/own").await.text, &[INPUT]);
    assert_eq!(api.download(&json!(sha256("a diff"))).await.text, "a diff");

    api.succeed(&kept.lease).await.expect(200);
    let claimed = api.post("/agents/worker/claim", "").await;
    assert_says(&claimed.text, &[id(&kept.queued), INPUT]);
    let since = api
        .get(&format!(
            "/events?type=task.succeeded&cursor={}",
            kept.cursor
        ))
        .await
        .expect(200);
    assert_eq!(
        pluck(&since["items"], "task_id"),
        json!([kept.lease["task"]["id"]])
    );
    api.signal(&kept.waiting_run, "first", json!("late")).await;
    assert_eq!(
        api.until_ended(&kept.waiting_run, "succeeded").await["output"],
        json!([[1, 2], "late", "early"])
    );

    let save = async |name: &str, line: &str| {
        fs::write(folder.path().join(name), run(&mut cli(line)).await.ok()).unwrap()
    };
    fs::write(folder.path().join("body"), "{}").unwrap();
    run(&mut cli("hook send fix-ci body --secret s --event ping"))
        .await
        .ok();
    save(
        "receipt",
        &format!("receipt get {}", id(&kept.finished_run)),
    )
    .await;
    run(&mut cli("receipt verify receipt")).await.ok();
    fs::write(folder.path().join("earlier"), &kept.audit_export).unwrap();
    save("export", "audit export").await;
    run(&mut cli("audit verify export --extends earlier"))
        .await
        .ok();
}

/// An object may have gained fields, and a list items at its end. Links have the new server's
/// address.
pub fn assert_kept(place: &str, before: &Value, now: &Value) {
    match before {
        Value::Object(fields) => {
            for (name, value) in fields.iter().filter(|(name, _)| {
                !["url", "redirect_uri", "next_cursor", "has_more"].contains(&name.as_str())
            }) {
                assert_kept(&format!("{place} {name}"), value, &now[name]);
            }
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(n, item)| assert_kept(&format!("{place} {n}"), item, &now[n])),
        _ => assert_eq!(before, now, "{place}"),
    }
}
