//! Brings a database up to date, in one transaction under one lock, so that servers may start together.

use fencepost_domain::digest;
use sqlx::{AssertSqlSafe, Connection, PgConnection, raw_sql};

use crate::{Error, Result};

/// Applied in order. A released migration is never edited.
const MIGRATIONS: &[&str] = &[include_str!("../../../migrations/0001_core.sql")];
const ROUTINES: &str = include_str!(concat!(env!("OUT_DIR"), "/routines.sql"));
const ROUTINES_SCHEMA: &str = env!("ROUTINES");
/// How many releases can share a database. The routines of the one that started longest ago are dropped.
const RELEASES_KEPT: i64 = 3;

const BOOKKEEPING: &str = "
    create schema fencepost;
    create table fencepost.migrations (version integer primary key, checksum bytea not null);
    create table fencepost.routine_schemas (name text primary key, last_started_at timestamptz not null);";

/// `enter` switches to this role whenever the login could bypass row-level security. Roles belong to the whole
/// cluster, so a server on another database may be making it at the same moment.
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
            grant fencepost_app to current_user;
        end if;
    end $$;
    grant usage on schema fencepost to fencepost_app;
    grant select, insert, update, delete on all tables in schema fencepost to fencepost_app;";

pub(crate) async fn run(connection: &mut PgConnection) -> Result<()> {
    let mut tx = connection.begin().await?;
    let bypasses_security = check_server(&mut tx).await?;
    raw_sql("select pg_advisory_xact_lock(hashtext('fencepost'), hashtext('migrate'))")
        .execute(&mut *tx)
        .await?;
    apply_migrations(&mut tx).await?;
    install_routines(&mut tx).await?;
    if bypasses_security {
        confine(&mut tx).await.map_err(|error| {
            Error::Unsuitable(format!(
                "the database user can bypass row-level security, and cannot switch to a role that does not ({error}); \
                 connect as a plain owner of the database, or give this user CREATEROLE"
            ))
        })?;
    }
    Ok(tx.commit().await?)
}

/// Refuses a server that would break an invariant. Returns whether the login can bypass row-level security.
async fn check_server(connection: &mut PgConnection) -> Result<bool> {
    let (version, encoding, isolation, fsync, bypasses): (i32, String, String, bool, bool) = sqlx::query_as(
        "select current_setting('server_version_num')::integer, current_setting('server_encoding'),
            current_setting('default_transaction_isolation'), current_setting('fsync')::boolean,
            (select rolsuper or rolbypassrls from pg_roles where rolname = current_user)",
    )
    .fetch_one(connection)
    .await?;
    if !fsync {
        tracing::warn!("Postgres runs with fsync off: a power loss can lose acknowledged work");
    }
    let objection = if version < 150_000 {
        format!("Fencepost needs Postgres 15 or later, and this is {}", version / 10_000)
    } else if encoding != "UTF8" {
        format!("the database's encoding is {encoding}; create it with ENCODING 'UTF8'")
    } else if isolation != "read committed" {
        format!(
            "default_transaction_isolation is '{isolation}'; set it to 'read committed' for this database or user"
        )
    } else {
        return Ok(bypasses);
    };
    Err(Error::Unsuitable(objection))
}

async fn apply_migrations(tx: &mut PgConnection) -> Result<()> {
    if !has_schema(tx, "fencepost").await? {
        raw_sql(BOOKKEEPING).execute(&mut *tx).await?;
    }
    let applied: Vec<Vec<u8>> =
        sqlx::query_scalar("select checksum from fencepost.migrations order by version")
            .fetch_all(&mut *tx)
            .await?;
    for (version, text) in (1..).zip(MIGRATIONS) {
        let checksum = digest::of_parts(&[text.as_bytes()]);
        match applied.get(version as usize - 1) {
            Some(stored) if *stored == checksum => {}
            Some(_) => {
                return Err(Error::Unsuitable(format!(
                    "the database was made by a build whose migration {version} differs from this one's; \
                     run that build, or start from an empty database"
                )));
            }
            None => {
                raw_sql(*text).execute(&mut *tx).await?;
                sqlx::query("insert into fencepost.migrations values ($1, $2)")
                    .bind::<i32>(version)
                    .bind(checksum)
                    .execute(&mut *tx)
                    .await?;
                tracing::info!(version, "applied a migration");
            }
        }
    }
    Ok(())
}

async fn install_routines(tx: &mut PgConnection) -> Result<()> {
    if !has_schema(tx, ROUTINES_SCHEMA).await? {
        raw_sql(concat!("create schema ", env!("ROUTINES"))).execute(&mut *tx).await?;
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
    // A grant rewrites catalog rows, which races with autovacuum, so it is made only when something lacks it.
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
        raw_sql(concat!("grant usage on schema ", env!("ROUTINES"), " to fencepost_app")).execute(tx).await?;
    }
    Ok(())
}

async fn has_schema(tx: &mut PgConnection, name: &str) -> Result<bool> {
    let exists = sqlx::query_scalar("select exists (select from pg_namespace where nspname = $1)");
    Ok(exists.bind(name).fetch_one(tx).await?)
}
