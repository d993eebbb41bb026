//! Receipts. One is signed when it is first read, or before a retry overwrites what it tells, and then never again.

use fencepost_domain::digest;
use fencepost_domain::receipt::{self, TaskRecord};
use fencepost_store::{ApprovalFilter, Position, Tx};
use fencepost_wire::{ApprovalState, Digest, Error, Receipt, ReceiptQuery, Result, Source, TaskId, TenantId};

use crate::permission::ReadTasks;
use crate::{Can, Engine, approvals, compute, tasks};

/// Of attempts, and of approvals. Only endless releases and retries could make more.
pub(crate) const MAX_LISTED: u32 = 5_000;

/// `None` also once retention has taken the delivery.
pub(crate) async fn delivery_body(tx: &mut Tx, source: Option<&Source>) -> Result<Option<Digest>> {
    let Some(delivery) = source.and_then(|source| source.delivery_id) else { return Ok(None) };
    let request = tx.kept_request(delivery).await?;
    compute(|| request.map(|request| digest::of(request.body))).await
}

impl Engine {
    pub async fn task_receipt(
        &self,
        caller: &Can<ReadTasks>,
        id: TaskId,
        query: &ReceiptQuery,
    ) -> Result<Receipt> {
        let mut tx = self.begin(caller).await?;
        tx.task(id, caller.reach(), false).await?.ok_or_else(tasks::missing)?;
        tx.commit().await?;
        self.receipt_of_task(caller.tenant(), id, query.revision).await
    }

    pub(crate) async fn receipt_of_task(
        &self,
        tenant: TenantId,
        id: TaskId,
        revision: Option<u32>,
    ) -> Result<Receipt> {
        let mut tx = self.store.begin(tenant).await?;
        let latest = tx.review_notes(id).await?.revision;
        let revision = revision.unwrap_or(latest);
        if let Some(receipt) = tx.receipt(id.0, revision).await? {
            return Ok(receipt);
        } else if revision != latest {
            return Err(Error::not_found("revision"));
        }
        tx.lock_flow().await?;
        let state = tx.lock_task(id, None).await?.ok_or_else(tasks::missing)?.task.state;
        self.seal_receipt(&mut tx, id).await?;
        let receipt = tx.receipt(id.0, revision).await?;
        self.commit(tx).await?;
        receipt.ok_or_else(|| {
            Error::conflict(format!("the task is `{state}`, and has its receipt once it is finished"))
        })
    }

    /// Sees that a finished task has its receipt. The caller holds the flow lock and the task's.
    pub(crate) async fn seal_receipt(&self, tx: &mut Tx, id: TaskId) -> Result<()> {
        approvals::review_if_due(tx, id).await?;
        let revision = tx.review_notes(id).await?.revision;
        let Some(task) = tx.task(id, None, true).await?.filter(|task| task.state.is_finished()) else {
            return Ok(());
        };
        if tx.receipt(id.0, revision).await?.is_some() {
            return Ok(());
        }
        let delivery_body = delivery_body(tx, task.source.as_ref()).await?;
        let filter = ApprovalFilter { states: ApprovalState::ALL, task: Some(id), run: None, reach: None };
        let mut record = TaskRecord {
            tenant: (tx.tenant(), tx.slug().await?),
            revision,
            delivery_body,
            attempts: tx.last_attempts(id, MAX_LISTED).await?,
            artifacts: tx.artifacts_by_attempt(id).await?,
            approvals: tx.approvals(&filter, Position::default(), MAX_LISTED).await?,
            task,
        };
        record.approvals.reverse();
        let signers = self.keys.signers();
        let signed = compute(move || receipt::sign(&signers.evidence.current, &receipt::of_task(&record)));
        Ok(tx.add_receipt(id.0, revision, &signed.await?).await?)
    }
}
