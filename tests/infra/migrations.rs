//! Changing the schema under a server that is at work.

use fencepost_store::Store;
use fencepost_store::infra::migrate::{MIGRATIONS, Migration, SCHEMA_VERSION};

use crate::support::*;

const ADDITION: &str =
    "alter table fencepost.tasks add column later text; alter table fencepost.attempts add column later text;
    update fencepost.agents set description = 'migrated'";

/// Applies one more migration, as a later release would.
async fn migrate_with(
    app: &App,
    text: &'static str,
    needs: usize,
) -> fencepost_store::Result<usize> {
    Store::migrate(
        &app.database.url,
        &[
            MIGRATIONS,
            &[Migration {
                text,
                needs: needs as i32,
            }],
        ]
        .concat(),
    )
    .await
}

#[tokio::test]
async fn a_migration_gives_way_to_work_until_it_has_its_locks() {
    let app = App::start_on(Database::create_for_owner("").await, &[]).await;
    app.agent("worker", json!({})).await;
    // A backup holds this lock.
    let backup = app
        .database
        .hold("lock table fencepost.tasks in access share mode")
        .await;
    let working = async {
        let waiting = "pg_locks where not granted and mode = 'AccessExclusiveLock'
            and database = (select oid from pg_database where datname = current_database())";
        for _ in 0..2 {
            eventually("it waits for the table", async || {
                (app.database.count(waiting).await > 0).then_some(())
            })
            .await;
            app.succeed(&app.new_lease().await).await.expect(200);
        }
        assert_eq!(
            app.database.count("fencepost.migrations").await,
            SCHEMA_VERSION as i64
        );
        backup.commit_with("select").await;
        while app.database.count("fencepost.migrations").await == SCHEMA_VERSION as i64 {
            app.succeed(&app.new_lease().await).await.expect(200);
        }
    };
    let (applied, ()) = tokio::join!(migrate_with(&app, ADDITION, SCHEMA_VERSION), working);
    assert_eq!(applied.unwrap(), 1);
    assert_eq!(
        app.get("/agents/worker").await.expect(200)["description"],
        "migrated"
    );

    // The previous release keeps working, and can still start.
    let (_replica, elsewhere) = app.replica().await;
    for api in [&app.admin, &elsewhere] {
        api.succeed(&api.new_lease().await).await.expect(200);
    }
}

#[tokio::test]
async fn a_migration_that_fails_changes_nothing_and_one_too_new_is_refused() {
    let app = App::start().await;
    assert!(
        migrate_with(
            &app,
            "alter table fencepost.tasks add column later text; select 1 / 0",
            1
        )
        .await
        .is_err()
    );
    assert_eq!(
        app.database
            .count("pg_attribute where attname = 'later'")
            .await,
        0
    );

    migrate_with(&app, ADDITION, SCHEMA_VERSION + 1)
        .await
        .unwrap();
    for command in ["serve", "migrate"] {
        run(&mut app.cli(&[command, "--database-url", &app.database.url]))
            .await
            .fails(2, &["a newer release", "upgrade this server"]);
    }
}

#[tokio::test]
async fn migrate_needs_no_key_and_may_be_repeated() {
    let database = Database::create().await;
    let home = tempfile::tempdir().unwrap();
    for applied in [SCHEMA_VERSION, 0] {
        let mut migrate = fencepost(&["migrate", "--json", "--database-url", &database.url]);
        assert_eq!(
            run(migrate.env("HOME", home.path())).await.json()["applied"],
            applied
        );
    }
    assert_eq!(database.count("fencepost.keys").await, 0);
    run(fencepost(&["migrate"]).env("HOME", home.path()))
        .await
        .fails(2, &["--database-url"]);
}

/// Supabase's images from before July 2026 crash on such a grant, and cannot run here.
#[test]
fn no_role_is_granted_to_a_keyword() {
    let source = include_str!("../../crates/store/src/infra/migrate.rs");
    let texts = MIGRATIONS.iter().map(|migration| migration.text);
    for line in texts
        .chain([source])
        .flat_map(str::lines)
        .filter(|line| !line.trim_start().starts_with("--"))
    {
        let names_one = ["current_user", "current_role", "session_user"]
            .iter()
            .any(|word| line.contains(&format!(" to {word}")));
        assert!(!names_one, "{line}");
    }
}

#[tokio::test]
async fn packing_events_keeps_their_positions_and_gaps_and_shuts_out_earlier_releases() {
    let database = Database::create_for_owner("").await;
    let before_pages = MIGRATIONS[..8].iter().map(|migration| migration.text);
    let earlier = format!(
        "set role {}; create schema fencepost; {};
         create table fencepost.routine_schemas as select 'earlier' as name; create schema earlier;
         set fencepost.all_tenants = 'on';
         insert into fencepost.events (tenant_id, position, at, task_id, type, actor_issuer, actor_subject, data)
         select md5(tenant::text)::uuid, n, now(), md5((n % 7)::text)::uuid, 'task.created', 'a', 'b', n::text
         from generate_series(1, 2) tenant, generate_series(40, 350) n where n not in (100, 150, 201);
         insert into fencepost.rollup_heads values (md5('1')::uuid, 250);
         {}",
        database.name,
        Vec::from_iter(before_pages).join(";"),
        MIGRATIONS[8].text
    );
    database.execute(&earlier).await;
    let events = "fencepost.event_pages, unnest(events) with ordinality";
    assert_eq!(database.count(events).await, 2 * 308);
    let misplaced =
        format!("{events} where data::bigint <> position - size + ordinality or size > 100");
    assert_eq!(database.count(&misplaced).await, 0);
    assert_eq!(
        database.count("fencepost.task_events, unnest(pages)").await,
        208
    );
    assert_eq!(
        database
            .count("pg_namespace where nspname = 'earlier'")
            .await,
        0
    );
}
