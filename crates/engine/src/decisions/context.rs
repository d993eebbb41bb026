//! What a person needs to know before deciding: whether they may, and whose word the evidence is.

use fencepost_domain::access::scopes;
use fencepost_domain::approvals::{approval, evidence};
use fencepost_store::{self as store, Detail, Tx};
use fencepost_wire::{
    ApprovalContext, ApprovalId, Json, QuotedEvidence, Result, RunId, Scope, Verdict,
};
use uuid::Uuid;

use super::deciding::{Decisions, decider, policy_of};
use crate::access::permission::{Can, ReadTasks};
use crate::approvals::reading::read_approval;
use crate::infra::support::compute;

/// Bounds the memory that a search of a large run takes.
const ATTEMPTS_AT_ONCE: usize = 100;

impl Decisions {
    pub async fn context(
        &self,
        caller: &Can<ReadTasks>,
        id: ApprovalId,
    ) -> Result<ApprovalContext> {
        let mut tx = self.db.begin(caller.tenant()).await?;
        let mut asked = read_approval(&mut tx, caller, id, Detail::Full).await?;
        let content = asked.content.take();
        let policy = policy_of(&mut self.executor.session(&mut tx), &asked).await?;
        let refusal = |verdict| {
            let refused = if caller.has(Scope::ApprovalsDecide) {
                approval::check_decider(&asked, &policy, &decider(caller), verdict).err()
            } else {
                Some(scopes::missing(&[Scope::ApprovalsDecide]))
            };
            refused.map(|error| error.detail)
        };
        let evidence = match asked.run_id.zip(content) {
            Some((run, content)) => look_up_evidence(&mut tx, run, content).await?,
            None => Vec::new(),
        };
        // A token that is bound to an agent may not learn what other agents have spent.
        let work = asked
            .run_id
            .map(Uuid::from)
            .or(asked.task_id.map(Uuid::from));
        let cost_micros = match work.filter(|_| caller.agent_scope().is_none()) {
            Some(work) => Some(store::approvals::cost_around(&mut tx, work).await?),
            None => None,
        };
        Ok(ApprovalContext {
            cannot_approve: refusal(Verdict::Approve),
            cannot_reject: refusal(Verdict::Reject),
            evidence,
            cost_micros,
        })
    }
}

/// Searches every round, item and child run of the topmost run for each result in the content.
async fn look_up_evidence(tx: &mut Tx, run: RunId, content: Json) -> Result<Vec<QuotedEvidence>> {
    let quotes = compute(move || evidence::quotes(&content)).await?;
    let mut found = Vec::from_iter(quotes.iter().map(|quote| QuotedEvidence {
        path: quote.path.clone(),
        task_id: None,
        attempt_id: None,
    }));
    if quotes.is_empty() {
        return Ok(found);
    }
    let attempts = store::approvals::step_attempts_around(tx, run).await?;
    for batch in attempts.chunks(ATTEMPTS_AT_ONCE) {
        for seen in store::approvals::observations(tx, batch).await? {
            let Ok(recorded) = serde_json::from_str(seen.observed.as_str()) else {
                continue;
            };
            for (quote, entry) in quotes.iter().zip(&mut found) {
                if entry.task_id.is_none() && quote.is_recorded_as(&recorded) {
                    entry.task_id = Some(seen.task_id);
                    entry.attempt_id = Some(seen.attempt_id);
                }
            }
        }
        if found.iter().all(|entry| entry.task_id.is_some()) {
            break;
        }
    }
    Ok(found)
}
