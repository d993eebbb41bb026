//! Reads the work that an event is about. The work is read at sending time, so the report is
//! current even if the event is late.

use std::collections::VecDeque;

use fencepost_domain::subscriptions::report::{
    CodingReport, RECEIPT_BYTES, ReportLinks, StatusReport,
};
use fencepost_domain::subscriptions::subscription;
use fencepost_domain::tasks::receipt;
use fencepost_store::approvals::ApprovalFilter;
use fencepost_store::leases::{ArtifactReader, Blob};
use fencepost_store::{self as store, Detail, Position, Tx};
use fencepost_wire::{
    ApprovalId, ApprovalState, Event, Receipt, Result, Run, StepState, SubscriptionSpec, limits,
};

use futures_util::TryStreamExt;

use super::worker::SubscriptionWorker;

const CODING_TASKS: u32 = 50;

impl SubscriptionWorker {
    /// Builds the report for an event, or returns `None` if the work has been deleted. A run is
    /// reported as a whole, except by a subscription to one agent.
    pub(super) async fn report(
        &self,
        spec: &SubscriptionSpec,
        event: &Event,
    ) -> Result<Option<StatusReport>> {
        let mut tx = self.sender.db.begin(self.tenant).await?;
        let mut run = event.run_id();
        if let Some(id) = event.task_id {
            let Some(task) = store::tasks::find(&mut tx, id, None, Detail::Summary).await? else {
                return Ok(None);
            };
            run = task
                .source
                .as_ref()
                .and_then(|source| source.run_id)
                .filter(|_| spec.agent.is_none());
            if run.is_none() {
                return Ok(Some(StatusReport::of_task(task)));
            }
        }
        let Some(run) = run else { return Ok(None) };
        let Some(run) = self.sender.run_reader.root(&mut tx, run).await? else {
            return Ok(None);
        };
        let running = run
            .steps_in_order()
            .into_iter()
            .filter(|(_, step)| step.state == StepState::Running);
        let mut tasks = Vec::new();
        for id in Vec::from_iter(running.filter_map(|(_, step)| step.task_id)) {
            tasks.extend(store::tasks::find(&mut tx, id, None, Detail::Summary).await?);
        }
        let coding = match subscription::forge_of(spec) {
            Some(_) => coding_report(&mut tx, &run).await?,
            None => None,
        };
        drop(tx);
        let mut report = StatusReport::of_run(run, &tasks);
        if let Some((mut coding, diff)) = coding {
            if let Some(diff) = diff {
                // A chunk is larger than what a comment shows.
                let first = self.sender.blobs.read(self.tenant, diff).try_next().await?;
                coding.diff_text = first.unwrap_or_default().into();
            }
            report.coding = Some(coding);
        }
        Ok(Some(report))
    }

    pub(super) fn links(&self, report: &StatusReport) -> ReportLinks {
        let list = if report.is_run { "runs" } else { "tasks" };
        ReportLinks {
            work: self
                .sender
                .links
                .page(format_args!("{list}/{}", report.public_id())),
            approval: report.approval.map(|id| self.approval_link(id)),
            keys: format!("{}/.well-known/jwks.json", self.sender.links.base()),
        }
    }

    pub(super) fn approval_link(&self, id: ApprovalId) -> String {
        self.sender.links.page(format_args!("approvals/{id}"))
    }

    /// Collects the work's receipt and the receipts that it commits to, until there are more than a
    /// comment can hold.
    pub(super) async fn receipts(&self, report: &StatusReport) -> Result<Vec<Receipt>> {
        let mut wanted = VecDeque::from([(report.public_id(), None)]);
        let mut all = Vec::new();
        let mut bytes = 0;
        while let Some((id, revision)) = wanted.pop_front().filter(|_| bytes <= RECEIPT_BYTES) {
            let signed = match (id.parse(), id.parse()) {
                (Ok(task), _) => {
                    self.sender
                        .receipts
                        .of_task(self.tenant, task, revision)
                        .await?
                }
                (_, Ok(run)) => {
                    self.sender
                        .run_receipts
                        .of_run(self.tenant, run, revision)
                        .await?
                }
                _ => continue,
            };
            wanted.extend(
                receipt::members(&signed)
                    .into_iter()
                    .map(|member| (member.id, Some(member.revision))),
            );
            bytes += signed.payload.len();
            all.push(signed);
        }
        Ok(all)
    }
}

/// Reads what a run has done to a repository, and finds its diff. A run with very many tasks is no
/// single change, and gets the plain report.
async fn coding_report(tx: &mut Tx, run: &Run) -> Result<Option<(CodingReport, Option<Blob>)>> {
    let tasks = store::tasks::list_children(tx, run.id.0, None, CODING_TASKS + 1, usize::MAX)
        .await?
        .items;
    if tasks.len() > CODING_TASKS as usize {
        return Ok(None);
    }
    let mut attempts = Vec::new();
    for task in &tasks {
        attempts.extend(
            store::leases::list_attempts(tx, task.id, 0, limits::BATCH_ITEMS as u32, usize::MAX)
                .await?
                .items,
        );
    }
    let filter = ApprovalFilter {
        states: ApprovalState::ALL,
        task: None,
        run: Some(run.id),
        agent_scope: None,
    };
    let approval = store::approvals::list(tx, &filter, Position::default(), 1)
        .await?
        .pop();
    let Some(coding) = CodingReport::of(run, &tasks, &attempts, approval) else {
        return Ok(None);
    };
    let anyone = ArtifactReader {
        agent_scope: None,
        worker: None,
    };
    let diff = match coding.diff {
        Some((digest, _)) => store::leases::readable_blob(tx, digest, anyone).await?,
        None => None,
    };
    Ok(Some((coding, diff)))
}
