//! Finds out whether a pooler in transaction mode, such as PgBouncer, stands between us and Postgres.

use sqlx::{Connection, PgConnection, Row, raw_sql};

use crate::Result;

const ROUNDS: usize = 4;

/// A real session keeps one backend to itself. Behind a pooler that is idle two connections get the same backend,
/// and behind one that is busy a connection gets several.
pub(crate) async fn shares_backends(first: &mut PgConnection, mut second: PgConnection) -> Result<bool> {
    let mut seen = Vec::new();
    for _ in 0..ROUNDS {
        seen.push((backend(first).await?, backend(&mut second).await?));
    }
    second.close().await?;
    Ok(seen.iter().any(|&(one, other)| one == other || (one, other) != seen[0]))
}

async fn backend(connection: &mut PgConnection) -> Result<i32> {
    Ok(raw_sql("select pg_backend_pid()").fetch_one(connection).await?.try_get(0)?)
}
