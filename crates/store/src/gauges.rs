//! What the metrics say of the database.

use sqlx::query;

use crate::{Result, Store};

/// Its age in seconds, and in transactions.
pub(crate) const OLDEST_SNAPSHOT: &str = "
    select coalesce(date_part('epoch', clock_timestamp() - min(xact_start)), 0),
        coalesce(max(greatest(age(backend_xmin), age(backend_xid))), 0)
    from pg_stat_activity
    where datname = current_database() and pid <> pg_backend_pid() and usesysid is not null
        and (backend_xmin is not null or backend_xid is not null)";

pub struct Gauges {
    pub due: i64,
    pub delayed: i64,
    pub parked: i64,
    pub oldest_due_seconds: f64,
    pub leases: i64,
    pub is_paused: bool,
    /// Postgres hides other users' times from a user without `pg_read_all_stats`, but not the next figure.
    pub oldest_snapshot_seconds: f64,
    pub oldest_snapshot_transactions: i32,
}

pub struct PoolUse {
    pub name: &'static str,
    pub busy: usize,
    pub idle: usize,
    pub max: usize,
}

impl Store {
    pub async fn gauges(&self) -> Result<Gauges> {
        let mut calls = self.calls().await?;
        let (oldest_snapshot_seconds, oldest_snapshot_transactions) =
            calls.one(query(OLDEST_SNAPSHOT), |row| Ok((row.next()?, row.next()?))).await?;
        let queue = query(concat!(
            "select due, delayed, parked, oldest_due_seconds, leases, is_paused from ",
            routine!("queue_gauges()")
        ));
        let gauges = calls.one(queue, |row| {
            Ok(Gauges {
                due: row.next()?,
                delayed: row.next()?,
                parked: row.next()?,
                oldest_due_seconds: row.next()?,
                leases: row.next()?,
                is_paused: row.next()?,
                oldest_snapshot_seconds,
                oldest_snapshot_transactions,
            })
        });
        gauges.await
    }

    pub fn pool_use(&self) -> [PoolUse; 3] {
        [("requests", &self.requests), ("reserved", &self.reserved), ("tokens", &self.tokens)].map(
            |(name, pool)| {
                let (open, idle) = (pool.size() as usize, pool.num_idle());
                PoolUse {
                    name,
                    busy: open.saturating_sub(idle),
                    idle,
                    max: pool.options().get_max_connections() as usize,
                }
            },
        )
    }
}
