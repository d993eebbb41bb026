//! Brings a database up to date, in one transaction under one lock, so that servers may start
//! together.

use std::time::Duration;

use fencepost_domain::infra::digest;
use sqlx::{AssertSqlSafe, Connection as _, PgConnection, raw_sql};
use tokio::time::{Instant, sleep};

use crate::{Error, Result};

#[derive(Clone, Copy)]
pub struct Migration {
    pub text: &'static str,
    /// A server must know this many migrations to serve the database afterwards. A migration that
    /// only adds keeps the number of the one before it, so that the release before can go on beside
    /// the new one.
    pub needs: i32,
}

/// Applied in order. A released migration is never edited.
pub const MIGRATIONS: &[Migration] = &[
    Migration {
        text: include_str!("../../../../migrations/0001_core.sql"),
        needs: 1,
    },
    Migration {
        text: include_str!("../../../../migrations/0002_agent_costs.sql"),
        needs: 1,
    },
    Migration {
        text: include_str!("../../../../migrations/0003_sessions_receipts_limits.sql"),
        needs: 1,
    },
    Migration {
        text: include_str!("../../../../migrations/0004_runner_repositories.sql"),
        needs: 1,
    },
    Migration {
        text: include_str!("../../../../migrations/0005_forges_and_steering.sql"),
        needs: 1,
    },
    Migration {
        text: include_str!("../../../../migrations/0006_repository_work.sql"),
        needs: 1,
    },
    Migration {
        text: include_str!("../../../../migrations/0007_checkpoints.sql"),
        needs: 1,
    },
    Migration {
        text: include_str!("../../../../migrations/0008_agent_runtime.sql"),
        needs: 1,
    },
    Migration {
        text: include_str!("../../../../migrations/0009_event_pages_and_buckets.sql"),
        needs: 9,
    },
];
pub const SCHEMA_VERSION: usize = MIGRATIONS.len();

/// A migration gives up on a lock after 100 ms, because the requests that queue behind it wait only
/// 200 ms.
const MIGRATING: &str = "set local lock_timeout = '100ms'; set local fencepost.all_tenants = 'on'";
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const RETRY_FOR: Duration = Duration::from_secs(120);

const ROUTINES: &str = include_str!(concat!(env!("OUT_DIR"), "/routines.sql"));
const ROUTINES_SCHEMA: &str = env!("ROUTINES");
/// How many releases can share a database. The routines of the one that started longest ago are
/// dropped.
const RELEASES_KEPT: i64 = 3;

const UNCONFINED: &str = "and cannot switch to a role that does not; connect as a plain owner of the database, \
    or give this user CREATEROLE";

const BOOKKEEPING: &str = "
    create schema fencepost;
    create table fencepost.migrations (version integer primary key, checksum bytea not null, needs integer not null);
    create table fencepost.routine_schemas (name text primary key, last_started_at timestamptz not null);";

/// `enter` switches to this role whenever the login could bypass row-level security. Roles belong
/// to the whole cluster, so a server on another database may be making it at the same moment.
const CONFINED_ROLE: &str = "
    do $$ begin
        if to_regrole('fencepost_app') is null then
            create role fencepost_app nologin nobypassrls;
        end if;
    exception when duplicate_object or unique_violation then null;
    end $$;
    do $$ begin
        if (select rolsuper or rolbypassrls from pg_roles where rolname = 'fencepost_app') then
            raise 'the role fencepost_app must be NOSUPERUSER and NOBYPASSRLS';
        elsif not pg_has_role('fencepost_app', 'usage') then
            -- The user is named, because granting to `current_user` crashes some of Supabase's images.
            execute format('grant fencepost_app to %I', current_user);
        end if;
    end $$;
    grant usage on schema fencepost to fencepost_app;
    grant select, insert, update, delete on all tables in schema fencepost to fencepost_app;";

/// Applies the missing migrations, and returns how many there were.
pub(crate) async fn run(connection: &mut PgConnection, migrations: &[Migration]) -> Result<usize> {
    // Behind a pooler, even one statement needs a transaction.
    let mut tx = connection.begin().await?;
    let server = check_server(&mut tx).await?;
    tx.rollback().await?;
    if !server.fsync {
        tracing::warn!("Postgres runs with fsync off: a power loss can lose acknowledged work");
    }
    let deadline = Instant::now() + RETRY_FOR;
    loop {
        let mut tx = connection.begin().await?;
        match bring_up_to_date(&mut tx, migrations, server.bypasses_security).await {
            Ok(applied) => return Ok(tx.commit().await.map(|()| applied)?),
            Err(Error::Contended(_)) if Instant::now() < deadline => tx.rollback().await?,
            Err(Error::Contended(_)) => {
                return Err(Error::Unavailable(
                    "a migration could not lock its tables, and nothing was changed; try again once any backup or other \
                     long transaction has ended"
                        .into(),
                ));
            }
            Err(error) => return Err(error),
        }
        tracing::info!("a migration is waiting for tables that are in use");
        sleep(RETRY_PAUSE).await;
    }
}

async fn bring_up_to_date(
    tx: &mut PgConnection,
    migrations: &[Migration],
    bypasses_security: bool,
) -> Result<usize> {
    raw_sql("select pg_advisory_xact_lock(hashtext('fencepost'), hashtext('migrate'))")
        .execute(&mut *tx)
        .await?;
    raw_sql(MIGRATING).execute(&mut *tx).await?;
    let applied = apply_migrations(tx, migrations).await?;
    install_routines(tx).await?;
    if bypasses_security {
        confine(tx).await.map_err(|error| match error {
            Error::Contended(_) => error,
            _ => Error::Unsuitable(format!(
                "the database user can bypass row-level security, {UNCONFINED} ({error})"
            )),
        })?;
    }
    Ok(applied)
}

pub(crate) struct Server {
    pub fsync: bool,
    /// The login can bypass row-level security.
    bypasses_security: bool,
}

/// Refuses a server that would break an invariant.
pub(crate) async fn check_server(connection: &mut PgConnection) -> Result<Server> {
    let (version, encoding, isolation, fsync, bypasses): (i32, String, String, bool, bool) = sqlx::query_as(
        "select current_setting('server_version_num')::integer, current_setting('server_encoding'),
            current_setting('default_transaction_isolation'), current_setting('fsync')::boolean,
            (select rolsuper or rolbypassrls from pg_roles where rolname = current_user)",
    )
    .fetch_one(connection)
    .await?;
    let why = if version < 150_000 {
        format!(
            "Fencepost needs Postgres 15 or later, and this is {}",
            version / 10_000
        )
    } else if encoding != "UTF8" {
        format!("the database's encoding is {encoding}; create it with ENCODING 'UTF8'")
    } else if isolation != "read committed" {
        format!(
            "default_transaction_isolation is '{isolation}'; set it to 'read committed' for this database or user"
        )
    } else {
        return Ok(Server {
            fsync,
            bypasses_security: bypasses,
        });
    };
    Err(Error::Unsuitable(why))
}

/// Returns how many migrations the database has had, or `None` if it is empty. Refuses a schema
/// that these cannot serve.
pub(crate) async fn check_schema(
    connection: &mut PgConnection,
    migrations: &[Migration],
) -> Result<Option<usize>> {
    if !has_schema(connection, "fencepost").await? {
        return Ok(None);
    }
    let applied: Vec<(i32, Vec<u8>, i32)> = sqlx::query_as(
        "select version, checksum, needs from fencepost.migrations order by version",
    )
    .fetch_all(connection)
    .await?;
    for (place, (version, stored, needs)) in applied.iter().enumerate() {
        if migrations
            .get(place)
            .is_some_and(|known| *stored != checksum(known))
        {
            return Err(Error::Unsuitable(format!(
                "the database was made by a build whose migration {version} differs from this one's; \
                 run that build, or start from an empty database"
            )));
        }
        if *needs as usize > migrations.len() {
            return Err(Error::Unsuitable(format!(
                "a newer release has changed the database, which now needs a server that knows schema {needs}, and this one \
                 knows {}; upgrade this server, or restore a backup",
                migrations.len()
            )));
        }
    }
    Ok(Some(applied.len()))
}

fn checksum(migration: &Migration) -> [u8; 32] {
    digest::of_parts(&[migration.text.as_bytes()])
}

async fn apply_migrations(tx: &mut PgConnection, migrations: &[Migration]) -> Result<usize> {
    let had = check_schema(tx, migrations).await?;
    if had.is_none() {
        raw_sql(BOOKKEEPING).execute(&mut *tx).await?;
    }
    let pending = Vec::from_iter((1..).zip(migrations).skip(had.unwrap_or(0)));
    for &(version, migration) in &pending {
        raw_sql(migration.text).execute(&mut *tx).await?;
        sqlx::query("insert into fencepost.migrations values ($1, $2, $3)")
            .bind::<i32>(version)
            .bind(checksum(migration))
            .bind(migration.needs)
            .execute(&mut *tx)
            .await?;
        tracing::info!(version, "applied a migration");
    }
    Ok(pending.len())
}

async fn install_routines(tx: &mut PgConnection) -> Result<()> {
    if !has_schema(tx, ROUTINES_SCHEMA).await? {
        raw_sql(concat!("create schema ", env!("ROUTINES")))
            .execute(&mut *tx)
            .await?;
        raw_sql(ROUTINES).execute(&mut *tx).await?;
    }
    sqlx::query(
        "insert into fencepost.routine_schemas values ($1, clock_timestamp())
         on conflict (name) do update set last_started_at = excluded.last_started_at",
    )
    .bind(ROUTINES_SCHEMA)
    .execute(&mut *tx)
    .await?;
    let drops: Vec<String> = sqlx::query_scalar(
        "delete from fencepost.routine_schemas
         where name in (select name from fencepost.routine_schemas order by last_started_at desc offset $1)
         returning format('drop schema if exists %I cascade', name)",
    )
    .bind(RELEASES_KEPT)
    .fetch_all(&mut *tx)
    .await?;
    for statement in drops {
        raw_sql(AssertSqlSafe(statement)).execute(&mut *tx).await?;
    }
    Ok(())
}

async fn confine(tx: &mut PgConnection) -> Result<()> {
    // A grant rewrites catalog rows, which races with autovacuum, so it is made only when something
    // lacks it.
    let granted: bool = sqlx::query_scalar(
        "select coalesce(bool_and(
            has_table_privilege(role.oid, class.oid, 'delete') and has_schema_privilege(role.oid, $1, 'usage')
            and pg_has_role(role.oid, 'usage') and not (role.rolsuper or role.rolbypassrls)), false)
         from pg_roles role, pg_class class
         where role.rolname = 'fencepost_app' and class.relnamespace = 'fencepost'::regnamespace and class.relkind = 'r'",
    )
    .bind(ROUTINES_SCHEMA)
    .fetch_one(&mut *tx)
    .await?;
    if !granted {
        raw_sql(CONFINED_ROLE).execute(&mut *tx).await?;
        raw_sql(concat!(
            "grant usage on schema ",
            env!("ROUTINES"),
            " to fencepost_app"
        ))
        .execute(tx)
        .await?;
    }
    Ok(())
}

async fn has_schema(tx: &mut PgConnection, name: &str) -> Result<bool> {
    let exists = sqlx::query_scalar("select exists (select from pg_namespace where nspname = $1)");
    Ok(exists.bind(name).fetch_one(tx).await?)
}
