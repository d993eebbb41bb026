//! Finds what an event's report is about. It is read now, so that however late the event is, the report is not.

use std::collections::VecDeque;

use fencepost_domain::receipt;
use fencepost_domain::report::{Account, Links, RECEIPT_BYTES};
use fencepost_wire::{ApprovalId, Event, Receipt, Result, StepState, SubscriptionSpec};

use super::turn::Turn;

impl Turn {
    /// A run is told of as a whole, except by a subscription to one agent. `None` if the work has been deleted.
    pub(super) async fn account(&self, spec: &SubscriptionSpec, event: &Event) -> Result<Option<Account>> {
        let (mut tx, mut run) = (self.engine.store.begin(self.tenant).await?, event.run_id());
        if let Some(id) = event.task_id {
            let Some(task) = tx.task(id, None, false).await? else { return Ok(None) };
            run = task.source.as_ref().and_then(|source| source.run_id).filter(|_| spec.agent.is_none());
            if run.is_none() {
                return Ok(Some(Account::of_task(task)));
            }
        }
        let Some(run) = run else { return Ok(None) };
        let Some(run) = self.engine.root_run(&mut tx, run).await? else { return Ok(None) };
        let (running, mut tasks) = (
            run.steps_in_order().into_iter().filter(|(_, step)| step.state == StepState::Running),
            Vec::new(),
        );
        for id in Vec::from_iter(running.filter_map(|(_, step)| step.task_id)) {
            tasks.extend(tx.task(id, None, false).await?);
        }
        Ok(Some(Account::of_run(run, &tasks)))
    }

    pub(super) fn links(&self, account: &Account) -> Links {
        let list = if account.is_run { "runs" } else { "tasks" };
        Links {
            work: self.engine.page_url(format_args!("{list}/{}", account.public_id())),
            approval: account.approval.map(|id| self.approval_link(id)),
            keys: format!("{}/.well-known/jwks.json", self.engine.public_url),
        }
    }

    pub(super) fn approval_link(&self, id: ApprovalId) -> String {
        self.engine.page_url(format_args!("approvals/{id}"))
    }

    /// The work's own and those that it commits to, until there are more than a comment can hold.
    pub(super) async fn receipts(&self, account: &Account) -> Result<Vec<Receipt>> {
        let (mut wanted, mut all, mut bytes) = (VecDeque::from([(account.public_id(), None)]), Vec::new(), 0);
        while let Some((id, revision)) = wanted.pop_front().filter(|_| bytes <= RECEIPT_BYTES) {
            let signed = match (id.parse(), id.parse()) {
                (Ok(task), _) => self.engine.receipt_of_task(self.tenant, task, revision).await?,
                (_, Ok(run)) => self.engine.receipt_of_run(self.tenant, run, revision).await?,
                _ => continue,
            };
            wanted.extend(
                receipt::members(&signed).into_iter().map(|member| (member.id, Some(member.revision))),
            );
            bytes += signed.payload.len();
            all.push(signed);
        }
        Ok(all)
    }
}
