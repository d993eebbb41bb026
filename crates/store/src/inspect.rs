//! A look at a database that changes nothing in it.

use chrono::{DateTime, Utc};
use sqlx::{Connection, PgConnection, raw_sql};

use crate::connect::{connect, unprepared};
use crate::rows::Columns;
use crate::{MIGRATIONS, Result, SealedKey, Store, gauges, installation, migrate};

pub struct Inspection {
    pub version: String,
    pub fsync: bool,
    /// For ordinary users, in all.
    pub max_connections: u32,
    pub connections: u32,
    pub now: DateTime<Utc>,
    pub oldest_snapshot_seconds: f64,
    /// How many migrations it has had.
    pub schema_version: usize,
    pub keys: Vec<SealedKey>,
    pub is_paused: bool,
}

impl Store {
    /// Fails where a server would refuse to start.
    pub async fn inspect(url: &str) -> Result<Inspection> {
        let mut connection = connect(&unprepared(url)?).await?;
        let mut tx = connection.begin().await?;
        raw_sql("set transaction read only; set local statement_timeout = '10s'").execute(&mut *tx).await?;
        let inspection = inspect(&mut tx).await?;
        tx.rollback().await?;
        Ok(connection.close().await.map(|()| inspection)?)
    }
}

async fn inspect(tx: &mut PgConnection) -> Result<Inspection> {
    let fsync = migrate::check_server(tx).await?.fsync;
    let schema_version = migrate::check_schema(tx, MIGRATIONS).await?.unwrap_or(0);
    let (mut keys, mut is_paused) = (Vec::new(), false);
    if schema_version > 0 {
        for row in sqlx::query(installation::KEYS).fetch_all(&mut *tx).await? {
            keys.push(installation::sealed_key(&mut Columns::of(&row))?);
        }
        let paused = sqlx::query_scalar("select exists (select from fencepost.pauses where tenant_id = $1)");
        is_paused = paused.bind(crate::INSTALLATION.0).fetch_one(&mut *tx).await?;
    }
    let oldest_snapshot_seconds = sqlx::query_scalar(gauges::OLDEST_SNAPSHOT).fetch_one(&mut *tx).await?;
    let server = sqlx::query(
        "select current_setting('server_version'),
            current_setting('max_connections')::integer - current_setting('superuser_reserved_connections')::integer,
            (select count(*)::integer from pg_stat_activity where datid is not null), clock_timestamp()",
    );
    let row = server.fetch_one(tx).await?;
    let row = &mut Columns::of(&row);
    Ok(Inspection {
        version: row.next()?,
        max_connections: row.next()?,
        connections: row.next()?,
        now: row.next()?,
        fsync,
        oldest_snapshot_seconds,
        schema_version,
        keys,
        is_paused,
    })
}
