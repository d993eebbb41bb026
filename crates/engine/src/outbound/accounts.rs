//! Finds what an event's report is about. It is read now, so that however late the event is, the report is not.

use std::collections::VecDeque;

use fencepost_domain::receipt;
use fencepost_domain::report::{Account, Links, RECEIPT_BYTES};
use fencepost_wire::{Event, Receipt, Result, RunId, SubscriptionSpec, TaskId};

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
        Ok(self.engine.root_run(&mut tx, run).await?.map(Account::of_run))
    }

    pub(super) fn links(&self, account: &Account) -> Links {
        let engine = &self.engine;
        Links {
            work: if account.is_run {
                engine.run_url(RunId(account.id))
            } else {
                engine.task_url(TaskId(account.id))
            },
            approval: account.approval.map(|id| engine.approval_url(id)),
            keys: format!("{}/.well-known/jwks.json", engine.public_url),
        }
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
