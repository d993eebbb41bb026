//! A run's receipt, which commits to those of its tasks and child runs.

use std::sync::Arc;
use std::time::Duration;

use fencepost_domain::tasks::receipt::{self, ReceiptRef, RunRecord};
use fencepost_domain::tasks::steering::Mailbox;
use fencepost_domain::workflows::Node;
use fencepost_store::approvals::ApprovalFilter;
use fencepost_store::tasks::{DueReceipt, MemberReceipt};
use fencepost_store::{self as store, Due, Position, Tx};
use fencepost_wire::{
    Approval, ApprovalState, Code, Error, Receipt, ReceiptQuery, Result, RunId, StepKind, TaskId,
    TenantId,
};
use uuid::Uuid;

use super::executor::Executor;
use super::reading::{CallbackUrls, PartlyRead, RunReader, run_not_found};
use crate::access::keys::Keys;
use crate::access::permission::{Can, ReadTasks};
use crate::infra::Infra;
use crate::infra::background::{BackgroundTask, Pass};
use crate::infra::database::Database;
use crate::infra::support::compute;
use crate::infra::tenant_turns::{self, Turn};
use crate::tasks::receipts::{MAX_LISTED, Receipts, delivery_body, receipt_of_deleted_work};

/// This many receipts share a commit, and one hold of the tenant's lock.
const BATCH: u32 = 20;

/// The most receipts of one tenant's that a pass takes, and the most bytes of their inputs and
/// results.
const DUE_BATCH: u32 = 500;
const DUE_BATCH_BYTES: u32 = 8 << 20;
/// This many runs are signed together, if each has at most this many tasks and child runs.
const RUNS_IN_A_BATCH: usize = 50;
const MEMBERS_IN_A_BATCH: u32 = 100;
/// A turn signs few other runs, because each of those takes transactions of its own.
const RUNS_IN_A_TURN: usize = 50;

/// Signs and reads the receipts of runs.
pub struct RunReceipts {
    db: Database,
    keys: Arc<Keys>,
    receipts: Arc<Receipts>,
    run_reader: Arc<RunReader>,
    executor: Arc<Executor>,
}

impl RunReceipts {
    pub(crate) fn new(
        infra: &Infra,
        keys: &Arc<Keys>,
        receipts: &Arc<Receipts>,
        run_reader: &Arc<RunReader>,
        executor: &Arc<Executor>,
    ) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            keys: keys.clone(),
            receipts: receipts.clone(),
            run_reader: run_reader.clone(),
            executor: executor.clone(),
        })
    }

    pub async fn get(
        &self,
        caller: &Can<ReadTasks>,
        id: RunId,
        query: &ReceiptQuery,
    ) -> Result<Receipt> {
        let mut tx = self.db.begin(caller.tenant()).await?;
        if store::workflows::find_run(&mut tx, id).await?.is_none()
            || caller.agent_scope().is_some()
        {
            return receipt_of_deleted_work(&mut tx, caller, id.0, query)
                .await?
                .ok_or_else(run_not_found);
        }
        tx.commit().await?;
        self.of_run(caller.tenant(), id, query.revision).await
    }

    /// Signs a tenant's due receipts, and returns whether the tenant is behind. If it is not, its
    /// next batch waits for the next pass, so that a burst of work is not slowed by its own
    /// receipts.
    async fn sign_due(&self, Turn { tenant, items, .. }: Turn<DueReceipt>) -> Result<bool> {
        let is_behind = items.iter().any(|due| due.is_late);
        let (runs, tasks): (Vec<_>, Vec<_>) = items.into_iter().partition(|due| due.is_run);
        if !tasks.is_empty() {
            let mut tx = self.db.begin_in_background(tenant).await?;
            let due = Vec::from_iter(tasks.iter().map(|due| due.subject));
            let taken = store::tasks::take_unsigned_tasks(&mut tx, &due, DUE_BATCH_BYTES).await?;
            self.receipts.sign_tasks(&mut tx, &taken).await?;
            tx.commit().await?;
        }
        let mut items = Vec::new();
        for due in runs.chunks(RUNS_IN_A_BATCH) {
            let due = Vec::from_iter(due.iter().map(|due| RunId(due.subject)));
            let mut tx = self.db.begin_in_background(tenant).await?;
            let taken = store::tasks::take_unsigned_runs(&mut tx, &due, MEMBERS_IN_A_BATCH).await?;
            // If the batch fails, its runs are signed one by one, so that one run holds up no other.
            let is_signed =
                self.sign_runs(&mut tx, &taken).await.is_ok() && tx.commit().await.is_ok();
            items.extend(
                due.into_iter()
                    .filter(|run| !(is_signed && taken.contains(run))),
            );
        }
        items.truncate(RUNS_IN_A_TURN);
        Turn {
            tenant,
            items,
            may_have_more: is_behind,
        }
        .each(|tenant, run| self.sign_due_run(tenant, run))
        .await
    }

    /// Signs a run's receipt once its tasks and child runs have theirs. Signing those early could
    /// leave out what a cancelled worker has yet to report.
    async fn sign_due_run(&self, tenant: TenantId, id: RunId) -> Result<bool> {
        let mut tx = self.db.begin_in_background(tenant).await?;
        // Signing waits long for the lock, so a tenant that is stuck is found out here, where the
        // wait is short.
        tx.lock_tenant().await?;
        let must_wait = store::tasks::has_unsigned_members(&mut tx, id.0).await?;
        tx.commit().await?;
        let is_settled = !must_wait
            && match self.ensure_signed(tenant, id).await {
                Ok(()) => true,
                Err(error) if error.code == Code::Unavailable => return Err(error),
                // Any other cause is in the log, and a child may be in the middle of its
                // cancellation.
                Err(error) => error.code == Code::NotFound,
            };
        let mut tx = self.db.begin_in_background(tenant).await?;
        if is_settled {
            store::tasks::forget_due_receipt(&mut tx, id.0).await?
        } else {
            store::tasks::postpone_receipt(&mut tx, id.0).await?
        }
        Ok(tx.commit().await.map(|()| false)?)
    }

    pub(crate) async fn of_run(
        &self,
        tenant: TenantId,
        id: RunId,
        revision: Option<u32>,
    ) -> Result<Receipt> {
        self.ensure_signed(tenant, id).await?;
        let mut tx = self.db.begin(tenant).await?;
        let record = store::workflows::find_run(&mut tx, id)
            .await?
            .ok_or_else(run_not_found)?
            .record;
        let revision = revision.unwrap_or(record.revision);
        store::tasks::find_receipt(&mut tx, id.0, revision)
            .await?
            .ok_or_else(|| match revision == record.revision {
                true => Error::conflict(format!(
                    "the run is `{}`, and has its receipt once it is finished",
                    record.run.state
                )),
                false => Error::not_found("revision"),
            })
    }

    /// Sees that a finished run has its receipt. A large one takes many transactions, and what each
    /// has done is kept.
    pub(super) async fn ensure_signed(&self, tenant: TenantId, id: RunId) -> Result<()> {
        let mut tx = self.db.begin(tenant).await?;
        let record = store::workflows::find_run(&mut tx, id)
            .await?
            .ok_or_else(run_not_found)?
            .record;
        if !record.run.state.is_finished()
            || store::tasks::find_receipt(&mut tx, id.0, record.revision)
                .await?
                .is_some()
        {
            return Ok(());
        }
        tx.commit().await?;
        self.sign_tasks_of(tenant, id).await?;
        let mut after = None;
        loop {
            let children = store::workflows::list_child_runs(
                &mut self.db.read(tenant).await?,
                id,
                after,
                BATCH,
            )
            .await?;
            for child in &children {
                if !child.state.is_finished() {
                    self.finish_cancelling(tenant, child.id).await?;
                }
                Box::pin(self.ensure_signed(tenant, child.id)).await?;
            }
            after = children.last().map(|last| last.id);
            if after.is_none() {
                return self.sign_run(tenant, id, record.revision).await;
            }
        }
    }

    /// Advances a child so that it finishes cancelling. A finished run's children have been told to
    /// cancel, but may not have done so yet.
    async fn finish_cancelling(&self, tenant: TenantId, child: RunId) -> Result<()> {
        let mut tx = self.db.begin(tenant).await?;
        let mut session = self.executor.session(&mut tx);
        session.advance(child).await?;
        session.finish().await?;
        let stored = store::workflows::find_run(&mut tx, child)
            .await?
            .ok_or_else(run_not_found)?;
        tx.commit().await?;
        if !stored.record.run.state.is_finished() {
            return Err(Error::conflict(format!(
                "{child} is still being cancelled; try again"
            )));
        }
        Ok(())
    }

    async fn sign_tasks_of(&self, tenant: TenantId, id: RunId) -> Result<()> {
        let mut after = Uuid::nil();
        loop {
            let mut tx = self.db.begin(tenant).await?;
            let tasks = store::tasks::unsigned_tasks(&mut tx, id.0, after, BATCH).await?;
            let Some(last) = tasks.last() else {
                return Ok(());
            };
            after = last.0;
            store::tasks::lock_all(&mut tx.lock_tenant().await?, &tasks, None).await?;
            for task in tasks {
                self.receipts.ensure_signed(&mut tx, task).await?;
            }
            tx.commit().await?;
        }
    }

    async fn sign_run(&self, tenant: TenantId, id: RunId, revision: u32) -> Result<()> {
        let mut tx = self.db.begin(tenant).await?;
        store::workflows::lock_runs(&mut tx, &[id]).await?;
        // Another request may have been first, and may have retried it since.
        if store::tasks::find_receipt(&mut tx, id.0, revision)
            .await?
            .is_some()
        {
            return Ok(());
        }
        self.sign_runs(&mut tx, &[id]).await?;
        Ok(tx.commit().await?)
    }

    /// Signs the receipts of finished runs that have none. The caller holds the runs' locks, and
    /// their tasks and child runs have their receipts.
    async fn sign_runs(&self, tx: &mut Tx, ids: &[RunId]) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let tenant = (tx.tenant(), store::access::tenant_slug(tx).await?);
        let loaded = store::workflows::load_runs(tx, ids).await?;
        let runs = self.run_reader.with_outputs(tx, loaded).await?;
        let steps = Vec::from_iter(runs.iter().flat_map(PartlyRead::steps));
        let outputs = store::workflows::step_output_digests(tx, &steps).await?;
        let work = Vec::from_iter(ids.iter().map(|id| id.0));
        let members = store::tasks::receipts_under(tx, &work).await?;
        let steering = store::tasks::steering_of(tx, &work).await?;
        let mut signed = Vec::new();
        for run in runs {
            let stored = &run.stored.record;
            let id = stored.run.id;
            let revision = stored.revision;
            let own_outputs = outputs.iter().filter(|output| output.run_id == id);
            let record = RunRecord {
                tenant: tenant.clone(),
                revision,
                outputs: own_outputs
                    .map(|output| (output.step.clone(), output.value))
                    .collect(),
                delivery_body: delivery_body(tx, stored.run.source.as_ref()).await?,
                approvals: approvals_of(tx, &run).await?,
                members: members
                    .iter()
                    .filter(|member| member.run == id.0)
                    .map(reference_to)
                    .collect(),
                cancelled_by: stored.cancelled_by.clone(),
                steering: Mailbox::of_all(id.0).own(&steering),
                run: self
                    .run_reader
                    .with_steps(tx, run, CallbackUrls::Hidden)
                    .await?,
            };
            let signers = self.keys.signers();
            let sign = move || receipt::sign(&signers.evidence.current, &receipt::of_run(&record));
            signed.push((id.0, revision, compute(sign).await?));
        }
        Ok(store::tasks::add_receipts(tx, &signed).await?)
    }
}

/// Lists a run's own approvals, oldest first.
async fn approvals_of(tx: &mut Tx, run: &PartlyRead) -> Result<Vec<Approval>> {
    let asks = |node: &Node| matches!(node.kind, StepKind::Approval | StepKind::Ask);
    if !run.graph.nodes.iter().any(asks) {
        return Ok(Vec::new());
    }
    let filter = ApprovalFilter {
        states: ApprovalState::ALL,
        task: None,
        run: Some(run.stored.record.run.id),
        agent_scope: None,
    };
    let mut approvals =
        store::approvals::list(tx, &filter, Position::default(), MAX_LISTED).await?;
    approvals.reverse();
    Ok(approvals)
}

fn reference_to(member: &MemberReceipt) -> ReceiptRef {
    ReceiptRef {
        id: match member.is_run {
            true => RunId(member.id).to_string(),
            false => TaskId(member.id).to_string(),
        },
        revision: member.revision,
        digest: member.payload_digest,
    }
}

/// Tasks and runs wait for their receipts in one queue, so this signs both.
impl BackgroundTask for RunReceipts {
    const NAME: &str = "receipts";
    const PERIOD: Duration = Duration::from_secs(1);

    async fn run_once(self: &Arc<Self>) -> Result<Pass> {
        let read = |except: Vec<TenantId>| async move {
            let mut tx = self.db.begin_across_tenants().await?;
            let due = store::tasks::due_receipts(&mut tx, &except, DUE_BATCH).await?;
            Ok(Vec::from_iter(due.into_iter().map(|item| Due {
                tenant: item.tenant_id,
                item,
            })))
        };
        tenant_turns::serve(tenant_turns::gather(DUE_BATCH, read).await?, |turn| {
            self.sign_due(turn)
        })
        .await
    }
}
