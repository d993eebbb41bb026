//! Advances the runs that have something to do: at once where this replica knows of it, and
//! otherwise by their stored timers.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use fencepost_store as store;
use fencepost_store::workflows::Take;
use fencepost_wire::{Code, Result, RunId, TenantId};
use tokio::task::JoinSet;
use tracing::Instrument;

use super::executor::Executor;
use super::session::BATCH;
use crate::infra::background::{BackgroundTask, Pass};
use crate::infra::database::{Database, UnitOfWork};
use crate::infra::wakeups::Wakeups;
use crate::infra::{Infra, tenant_turns};

/// This many batches are under way at once, and each takes a database connection.
const BATCHES_AT_ONCE: usize = 5;
/// A tenant that has a batch under way gets another only while more places than this are free.
const KEPT_FOR_OTHERS: usize = 2;
const DUE_BATCH: u32 = 1_000;

/// Decides which runs advance next.
pub struct Dispatcher {
    db: Database,
    wakeups: Arc<Wakeups>,
    executor: Arc<Executor>,
}

impl Dispatcher {
    pub(crate) fn new(infra: &Infra, executor: &Arc<Executor>) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            wakeups: infra.wakeups.clone(),
            executor: executor.clone(),
        })
    }

    /// Advances runs as they are woken. Tenants take turns, a batch each.
    pub(crate) async fn run(self: Arc<Self>) {
        let mut line = Line::default();
        let mut working = JoinSet::new();
        let mut under_way = HashMap::new();
        loop {
            tokio::select! {
                woken_runs = self.wakeups.woken_runs() => for (tenant, run) in woken_runs {
                    line.add(tenant, run);
                },
                Some(done) = working.join_next_with_id() => drop(under_way.remove(&done.map_or_else(|panic| panic.id(), |(id, ())| id))),
            }
            while let Some((tenant, runs)) = line.next_batch(&Vec::from_iter(under_way.values())) {
                let dispatcher = self.clone();
                let batch = runs.clone();
                let turn = async move { dispatcher.advance_each(tenant, batch).await };
                let task = working.spawn(turn.instrument(tracing::error_span!("turn", %tenant)));
                under_way.insert(task.id(), (tenant, runs));
            }
        }
    }

    /// Advances a batch of runs, one by one if the batch fails, so that a failing run holds up no
    /// other. The errors have been logged already.
    async fn advance_each(&self, tenant: TenantId, runs: Vec<RunId>) {
        if !self
            .advance_together(tenant, &runs)
            .await
            .is_err_and(|error| error.code != Code::Unavailable)
        {
            return;
        }
        for run in runs {
            if self.advance_together(tenant, &[run]).await.is_err()
                && let Ok(mut tx) = self.db.begin(tenant).await
                && store::workflows::postpone_run(&mut tx, run).await.is_ok()
            {
                let _ = tx.commit().await;
            }
        }
    }

    /// Most advances need only their runs' locks. If one needs the tenant's while that is taken, the
    /// batch starts again and waits for the tenant's first.
    async fn advance_together(&self, tenant: TenantId, runs: &[RunId]) -> Result<()> {
        match self
            .commit_advances(self.db.begin_in_background(tenant).await?, runs)
            .await
        {
            Err(error) if error.code == Code::Unavailable => {
                let mut tx = self.db.begin_in_background(tenant).await?;
                tx.lock_tenant().await?;
                self.commit_advances(tx, runs).await
            }
            outcome => outcome,
        }
    }

    async fn commit_advances(&self, mut tx: UnitOfWork, runs: &[RunId]) -> Result<()> {
        let mut session = self.executor.session(&mut tx);
        session.take_and_advance(runs, Take::IfDue).await?;
        session.finish().await?;
        tx.commit().await?;
        Ok(())
    }
}

type Batch = (TenantId, Vec<RunId>);

/// The runs that have been woken, by tenant.
#[derive(Default)]
struct Line {
    turns: VecDeque<(TenantId, VecDeque<RunId>)>,
    known: HashSet<RunId>,
}

impl Line {
    fn add(&mut self, tenant: TenantId, run: RunId) {
        if !self.known.insert(run) {
            return;
        }
        match self.turns.iter_mut().find(|(other, _)| *other == tenant) {
            Some((_, runs)) => runs.push_back(run),
            None => self.turns.push_back((tenant, [run].into())),
        }
    }

    /// Takes the next batch that may start beside those under way. A tenant that has one gets
    /// another only if that is full, since small batches cost more for each run.
    fn next_batch(&mut self, under_way: &[&Batch]) -> Option<Batch> {
        let free = BATCHES_AT_ONCE.saturating_sub(under_way.len());
        let is_idle = |run: &RunId| under_way.iter().all(|(_, runs)| !runs.contains(run));
        let place = self.turns.iter().position(|(tenant, runs)| {
            match under_way.iter().any(|(busy, _)| busy == tenant) {
                true => {
                    free > KEPT_FOR_OTHERS
                        && runs
                            .iter()
                            .filter(|run| is_idle(run))
                            .nth(BATCH - 1)
                            .is_some()
                }
                false => free > 0,
            }
        })?;
        let (tenant, mut runs) = self.turns.remove(place)?;
        let mut batch = Vec::new();
        let mut place = 0;
        while batch.len() < BATCH && place < runs.len() {
            if is_idle(&runs[place]) {
                batch.extend(runs.remove(place));
            } else {
                place += 1;
            }
        }
        for run in &batch {
            self.known.remove(run);
        }
        if !runs.is_empty() {
            self.turns.push_back((tenant, runs));
        }
        batch.sort_unstable();
        Some((tenant, batch))
    }
}

impl BackgroundTask for Dispatcher {
    const NAME: &str = "runs";
    const PERIOD: Duration = Duration::from_millis(250);

    async fn run_once(self: &Arc<Self>) -> Result<Pass> {
        let read = |except: Vec<TenantId>| async move {
            store::workflows::due_runs(
                &mut self.db.read_across_tenants().await?,
                &except,
                DUE_BATCH,
            )
            .await
        };
        for turn in tenant_turns::gather(DUE_BATCH, read).await? {
            self.wakeups
                .wake_runs(turn.items.into_iter().map(|run| (turn.tenant, run)));
        }
        Ok(Pass::CaughtUp)
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    #[test]
    fn a_busy_tenant_gets_full_batches_side_by_side_and_leaves_room_for_others() {
        let [busy, quiet] = [1, 2].map(|n| TenantId(Uuid::from_u128(n)));
        let run = |n: usize| RunId(Uuid::from_u128(n as u128));
        let mut line = Line::default();
        let mut under_way = Vec::new();
        let mut start_all = |line: &mut Line| {
            while let Some(batch) = line.next_batch(&Vec::from_iter(&under_way)) {
                under_way.push(batch);
            }
            Vec::from_iter(
                under_way
                    .iter()
                    .map(|(tenant, runs)| (*tenant, runs.len(), runs[0])),
            )
        };
        line.add(busy, run(0));
        assert_eq!(start_all(&mut line), [(busy, 1, run(0))]);
        // The run that is under way waits for its batch to end, and does not help to fill another.
        (0..BATCH).for_each(|n| line.add(busy, run(n)));
        assert_eq!(start_all(&mut line).len(), 1);
        (0..10 * BATCH).for_each(|n| line.add(busy, run(n)));
        line.add(quiet, run(10_000));
        assert_eq!(
            start_all(&mut line)[1..],
            [(busy, BATCH, run(1)), (quiet, 1, run(10_000))]
        );
    }
}
