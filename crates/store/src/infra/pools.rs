//! Pools, and the ways to use their connections.

use std::time::Duration;

use fencepost_wire::TenantId;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{ConnectOptions, Connection as _, PgConnection, PgPool};
use tokio::time::timeout;

use super::migrate::{self, MIGRATIONS, Migration};
use super::pooler;
use super::shares::Shares;
use crate::{Connection, Error, Result, Tx};

/// These are enough for every batcher, its retries, and every background pass at once.
const RESERVED_CONNECTIONS: u32 = 20;
const TOKEN_CONNECTIONS: u32 = 2;
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(2);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Store {
    pub(crate) requests: PgPool,
    /// Divides `requests` among tenants, so that a tenant whose transactions all wait for its lock
    /// leaves connections for the others.
    shares: Shares,
    /// This pool is separate from `requests`, so that a flood of reads cannot starve heartbeats.
    pub(crate) reserved: PgPool,
    /// Token look-ups have their own pool too, because a heartbeat needs its token looked up.
    pub(crate) tokens: PgPool,
    /// Behind a pooler only a transaction keeps its backend, so nothing can be prepared or listened
    /// to.
    pub(crate) behind_pooler: bool,
}

impl Store {
    /// Connects, and brings the schema up to date.
    pub async fn open(url: &str, pool_size: u32) -> Result<Self> {
        let direct = parse(url)?;
        let mut options = unprepared(url)?;
        let mut connection = connect(&options).await?;
        let behind_pooler =
            pooler::shares_backends(&mut connection, connect(&options).await?).await?;
        if behind_pooler {
            tracing::info!("the database is behind a pooler in transaction mode");
        } else {
            options = direct;
        }
        migrate::run(&mut connection, MIGRATIONS).await?;
        connection.close().await?;
        Ok(Self {
            requests: pool(&options, pool_size),
            shares: Shares::new(pool_size as usize),
            reserved: pool(&options, RESERVED_CONNECTIONS),
            tokens: pool(&options, TOKEN_CONNECTIONS),
            behind_pooler,
        })
    }

    pub fn check_url(url: &str) -> Result<()> {
        parse(url).map(drop)
    }

    /// Only brings the schema up to date. Returns how many migrations were applied.
    pub async fn migrate(url: &str, migrations: &[Migration]) -> Result<usize> {
        let mut connection = connect(&unprepared(url)?).await?;
        let applied = migrate::run(&mut connection, migrations).await?;
        Ok(connection.close().await.map(|()| applied)?)
    }

    /// Returns the most connections that a replica opens, including the one that listens for
    /// notices.
    pub const fn max_connections(pool_size: u32) -> u32 {
        pool_size + RESERVED_CONNECTIONS + TOKEN_CONNECTIONS
    }

    pub async fn close(&self) {
        tokio::join!(
            self.requests.close(),
            self.reserved.close(),
            self.tokens.close()
        );
    }

    /// Lends a reserved connection on which each call commits by itself.
    pub async fn reserved_connection(&self) -> Result<Connection> {
        self.autocommit(&self.reserved).await
    }

    /// Begins a transaction that sees one tenant.
    pub async fn begin(&self, tenant: TenantId) -> Result<Tx> {
        self.begin_as(tenant, Some(&[tenant]), LONG_LOCK_TIMEOUT)
            .await
    }

    /// Begins a tenant's transaction that waits only briefly for locks. It suits a background pass,
    /// which has other tenants to serve and will come back.
    pub async fn begin_in_background(&self, tenant: TenantId) -> Result<Tx> {
        self.begin_as(tenant, Some(&[tenant]), SHORT_LOCK_TIMEOUT)
            .await
    }

    /// Begins a transaction for finding out whose a token is.
    pub async fn begin_token_lookup(&self) -> Result<Tx> {
        Ok(Tx::new(
            self.transaction(&self.tokens, None).await?,
            crate::INSTALLATION,
        ))
    }

    /// Begins a transaction that sees every tenant, for operators and background passes.
    pub async fn begin_across_tenants(&self) -> Result<Tx> {
        self.begin_as(crate::INSTALLATION, None, LONG_LOCK_TIMEOUT)
            .await
    }

    /// Lends a connection from the tenant's share. It is for calls that any request can cause,
    /// which must not crowd the reserved connections.
    pub(crate) async fn request_connection(&self, tenant: TenantId) -> Result<Connection> {
        let share = timeout(ACQUIRE_TIMEOUT, self.shares.take(tenant)).await;
        let share = share.map_err(|_| {
            Error::Unavailable("the tenant's share of connections is in use".into())
        })?;
        let mut connection = self.autocommit(&self.requests).await?;
        connection.share = Some(share);
        Ok(connection)
    }

    async fn begin_as(
        &self,
        tenant: TenantId,
        seen: Option<&[TenantId]>,
        settings: &str,
    ) -> Result<Tx> {
        let mut connection = self.request_connection(tenant).await?;
        connection.enter(seen, settings).await?;
        Ok(Tx::new(connection, tenant))
    }

    async fn autocommit(&self, pool: &PgPool) -> Result<Connection> {
        Connection::acquire(pool, self.behind_pooler).await
    }

    async fn transaction(&self, pool: &PgPool, tenants: Option<&[TenantId]>) -> Result<Connection> {
        let mut connection = self.autocommit(pool).await?;
        connection.enter(tenants, "").await?;
        Ok(connection)
    }
}

/// A request with a transaction of its own holds up nobody else by waiting for a lock.
const LONG_LOCK_TIMEOUT: &str = "set local lock_timeout = '10s'";
const SHORT_LOCK_TIMEOUT: &str = "set local lock_timeout = '1s'";

pub(crate) async fn connect(options: &PgConnectOptions) -> Result<PgConnection> {
    let connecting = timeout(CONNECT_TIMEOUT, options.connect()).await;
    connecting
        .unwrap_or_else(|_| Err(sqlx::Error::Io(std::io::ErrorKind::TimedOut.into())))
        .map_err(|error| {
            Error::Unavailable(format!("cannot connect to {}: {error}", describe(options)))
        })
}

/// Returns options that cache no statements. Until a pooler is ruled out, nothing may be left on a
/// backend.
pub(crate) fn unprepared(url: &str) -> Result<PgConnectOptions> {
    Ok(parse(url)?.statement_cache_capacity(0))
}

fn parse(url: &str) -> Result<PgConnectOptions> {
    // The error does not repeat the URL, which may hold a password.
    let options: PgConnectOptions = url
        .parse()
        .map_err(|error| Error::Unsuitable(format!("the database URL is malformed: {error}")))?;
    let options = super::system_roots::trust_if_asked(url, options)?;
    let name = options
        .get_application_name()
        .unwrap_or("fencepost")
        .to_owned();
    // PgBouncer refuses a connection that sets `extra_float_digits`.
    Ok(options
        .application_name(&name)
        .extra_float_digits(None)
        .disable_statement_logging())
}

fn describe(options: &PgConnectOptions) -> String {
    let host = options
        .get_socket()
        .map_or(options.get_host().into(), |socket| socket.to_string_lossy());
    format!(
        "Postgres at {host}:{} as {}",
        options.get_port(),
        options.get_username()
    )
}

fn pool(options: &PgConnectOptions, size: u32) -> PgPool {
    PgPoolOptions::new()
        .max_connections(size)
        .acquire_timeout(ACQUIRE_TIMEOUT)
        .test_before_acquire(false)
        // A connection in constant use has just been tested by that use.
        .before_acquire(|connection, meta| {
            Box::pin(async move {
                Ok(meta.idle_for < Duration::from_millis(100) || connection.ping().await.is_ok())
            })
        })
        // Otherwise each connection would keep the memory of the largest batch that it ever
        // carried.
        .after_release(|connection, _| {
            connection.shrink_buffers();
            Box::pin(async { Ok(true) })
        })
        .connect_lazy_with(options.clone())
}
