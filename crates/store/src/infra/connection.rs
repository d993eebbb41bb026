//! A connection on loan from a pool. After a failover or a broken route it may fall silent instead
//! of closing, so nothing waits on it without a deadline, and one that stays silent is never given
//! back.

use std::time::Duration;

use fencepost_wire::TenantId;
use futures_util::TryStreamExt;
use sqlx::pool::PoolConnection;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, PgConnection, PgPool, Postgres, raw_sql};
use tokio::time::timeout;

use super::shares::Share;
use super::statement::Statement;
use crate::{Error, Result};

/// This is longer than Postgres lets a transaction's statement run.
const ANSWER_WITHIN: Duration = Duration::from_secs(25);
const RETURN_WITHIN: Duration = Duration::from_secs(5);

/// Makes set-based calls, each of which enters the tenants of its own items.
pub struct Connection {
    /// Only `drop` takes the connection out.
    connection: Option<PoolConnection<Postgres>>,
    in_transaction: bool,
    /// Behind a pooler, it takes a transaction to parse and run a statement on one backend.
    behind_pooler: bool,
    /// The tenant's share of the pool, if the pool is divided among tenants.
    pub(crate) share: Option<Share>,
}

impl Connection {
    pub(crate) async fn acquire(pool: &PgPool, behind_pooler: bool) -> Result<Self> {
        Ok(Self {
            connection: Some(pool.acquire().await?),
            in_transaction: false,
            behind_pooler,
            share: None,
        })
    }

    async fn begin(&mut self, statements: &str) -> Result<()> {
        self.in_transaction = true;
        let begin = raw_sql(AssertSqlSafe(format!("begin; {statements}")));
        answer(begin.execute(self.connection()?)).await.map(drop)
    }

    /// Opens a transaction that sees these tenants, or with `None` all.
    pub(crate) async fn enter(
        &mut self,
        tenants: Option<&[TenantId]>,
        settings: &str,
    ) -> Result<()> {
        // This is sent in one round trip, which rules out parameters. The literal is safe because
        // it holds only UUIDs.
        let literal = tenants.map_or("null".into(), |tenants| {
            format!(
                "'{{{}}}'",
                tenants
                    .iter()
                    .map(|tenant| tenant.0.to_string())
                    .collect::<Vec<_>>()
                    .join(",")
            )
        });
        let enter = routine!("enter");
        self.begin(&format!(
            "set local statement_timeout = '20s'; select {enter}({literal}); {settings}"
        ))
        .await
    }

    /// Opens a transaction that sees these tenants.
    pub async fn begin_for(&mut self, tenants: &[TenantId]) -> Result<()> {
        self.enter(Some(tenants), "").await
    }

    /// Commits the open transaction, if there is one.
    pub async fn commit(&mut self) -> Result<()> {
        if self.in_transaction {
            answer(raw_sql("commit").execute(self.connection()?)).await?;
            self.in_transaction = false;
        }
        Ok(())
    }

    pub(crate) async fn fetch(&mut self, statement: Statement<'_>) -> Result<Vec<PgRow>> {
        self.fetch_some(statement, |_| true).await
    }

    /// Reads all rows, and holds on to those that `keep` accepts.
    pub(crate) async fn fetch_some(
        &mut self,
        statement: Statement<'_>,
        mut keep: impl FnMut(&PgRow) -> bool + Send,
    ) -> Result<Vec<PgRow>> {
        let needs_transaction = self.behind_pooler && !self.in_transaction;
        if needs_transaction {
            self.begin("").await?;
        }
        let mut rows = Vec::new();
        let mut stream = statement.fetch(self.connection()?);
        answer(async {
            while let Some(row) = stream.try_next().await? {
                rows.extend(keep(&row).then_some(row));
            }
            Ok(())
        })
        .await?;
        drop(stream);
        if needs_transaction {
            self.commit().await?;
        }
        Ok(rows)
    }

    fn connection(&mut self) -> Result<&mut PgConnection> {
        self.connection
            .as_deref_mut()
            .ok_or_else(|| Error::Failed("the connection is gone".into()))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            tokio::spawn(give_back(
                connection,
                self.in_transaction,
                self.share.take(),
            ));
        }
    }
}

async fn give_back(
    mut connection: PoolConnection<Postgres>,
    in_transaction: bool,
    _share: Option<Share>,
) {
    // The connection is closed unless it gets back to the pool.
    connection.close_on_drop();
    let tidy = async {
        if !in_transaction || raw_sql("rollback").execute(&mut *connection).await.is_ok() {
            connection.return_to_pool().await;
        }
    };
    let _ = timeout(RETURN_WITHIN, tidy).await;
}

async fn answer<T>(call: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    let answered = timeout(ANSWER_WITHIN, call).await;
    Ok(answered.map_err(|_| Error::Unavailable("a call got no answer in time".into()))??)
}
