//! Cancelling and retrying the tasks that fit a filter, a page in each call.

use std::collections::BTreeMap;

use fencepost_domain::catalog::agent;
use fencepost_domain::infra::check;
use fencepost_domain::tasks::lifecycle::{self, Command};
use fencepost_domain::tasks::task;
use fencepost_store::infra::idempotency::BoundKey;
use fencepost_store::tasks::{LockedTaskSummary, TaskFilter};
use fencepost_store::{self as store, Position, Tx};
use fencepost_wire::{
    BulkCancel, BulkFilter, BulkOutcome, BulkRetry, Error, Name, Page, Result, Skipped, TaskId,
    TaskState, limits,
};

use super::Tasks;
use super::edit::check_may_retry;
use crate::access::caller::Caller;
use crate::access::idempotency::{IdempotencyKey, Replayable};
use crate::access::permission::{Can, WriteTasks};
use crate::infra::paging::Paging;

enum BulkCommand {
    Cancel(Option<String>),
    Retry,
}

impl BulkCommand {
    fn command(&self) -> Command {
        match self {
            Self::Cancel(_) => Command::Cancel,
            Self::Retry => Command::Retry,
        }
    }

    /// Returns how many tasks one call handles. A retry handles fewer, because it signs each task's
    /// receipt first while it holds the tenant's lock.
    fn page_size(&self) -> u32 {
        match self {
            Self::Cancel(_) => limits::BATCH_ITEMS as u32,
            Self::Retry => 100,
        }
    }

    /// Returns the states that a filter may name, and how many of the first ones apply if it names
    /// none. Work that may have happened, or that someone stopped, is never touched by default.
    fn states(&self) -> (&'static [TaskState], usize) {
        use TaskState::*;
        match self {
            Self::Cancel(_) => (&[Waiting, Ready, Active, Uncertain], 3),
            Self::Retry => (&[Failed, Cancelled, Uncertain], 1),
        }
    }

    fn check<'a>(&self, filter: &'a BulkFilter) -> Result<&'a [TaskState]> {
        let (allowed, by_default) = self.states();
        task::check_labels(&filter.labels)
            .map_err(|error| Error::new(error.code, format!("filter.{error}")))?;
        if let Some(ids) = &filter.ids {
            check::count("filter.ids", ids.len(), limits::BULK_IDS)?;
            if ids.is_empty() {
                return Err(Error::invalid("filter.ids", "is empty"));
            }
            if !filter.labels.is_empty() {
                return Err(Error::invalid("filter.ids", "cannot go with `labels`"));
            }
        }
        let is_empty = filter.agent.is_none() && filter.labels.is_empty() && filter.ids.is_none();
        match &filter.state {
            None if is_empty => Err(Error::invalid(
                "filter",
                "needs one of `state`, `agent`, `labels` and `ids`",
            )),
            None => Ok(&allowed[..by_default]),
            Some(state) if allowed.contains(state) => Ok(std::slice::from_ref(state)),
            Some(_) => {
                let names: Vec<_> = allowed.iter().map(|state| state.as_str()).collect();
                Err(Error::invalid(
                    "filter.state",
                    format_args!("expected one of {}", names.join(", ")),
                ))
            }
        }
    }
}

struct Selection {
    filter: BulkFilter,
    cursor: Option<String>,
    dry_run: bool,
}

impl Tasks {
    pub async fn cancel_many(
        &self,
        caller: &Can<WriteTasks>,
        request: BulkCancel,
        key: IdempotencyKey,
    ) -> Result<Replayable<BulkOutcome>> {
        let key = key.bind(caller, "cancel_tasks", &request);
        let command = BulkCommand::Cancel(check::reason(request.reason.as_ref()));
        let selection = Selection {
            filter: request.filter,
            cursor: request.cursor,
            dry_run: request.dry_run,
        };
        self.bulk(caller, key, command, selection).await
    }

    pub async fn retry_many(
        &self,
        caller: &Can<WriteTasks>,
        request: BulkRetry,
        key: IdempotencyKey,
    ) -> Result<Replayable<BulkOutcome>> {
        let key = key.bind(caller, "retry_tasks", &request);
        let selection = Selection {
            filter: request.filter,
            cursor: request.cursor,
            dry_run: request.dry_run,
        };
        self.bulk(caller, key, BulkCommand::Retry, selection).await
    }

    async fn bulk(
        &self,
        caller: &Caller,
        key: Option<BoundKey>,
        command: BulkCommand,
        selection: Selection,
    ) -> Result<Replayable<BulkOutcome>> {
        let labels: Vec<_> = selection
            .filter
            .labels
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .collect();
        let filter = TaskFilter {
            states: command.check(&selection.filter)?,
            agent: caller.agent_to_read(selection.filter.agent.as_ref())?,
            labels: &labels,
        };
        let page_size = if selection.dry_run {
            limits::BATCH_ITEMS as u32
        } else {
            command.page_size()
        };
        let paging = Paging::<Position>::fixed(page_size, selection.cursor.as_deref())?;
        let mut tx = self.db.begin(caller.tenant()).await?;
        if let Some(outcome) = tx.replay(key).await? {
            return Ok(Replayable::replay(outcome));
        }
        let page = match selection.filter.ids.clone() {
            Some(_) if paging.after.is_some() => {
                return Err(Error::invalid("cursor", "cannot go with `filter.ids`"));
            }
            Some(items) => Page {
                items,
                next_cursor: None,
            },
            None => find_matching(&mut tx, &filter, &paging).await?,
        };

        let mut tasks =
            store::tasks::lock_all(&mut tx.lock_tenant().await?, &page.items, filter.agent).await?;
        // Some tasks may have changed state before they were locked.
        tasks.retain(|task| filter.states.contains(&task.facts.state));
        let outcome = BulkOutcome {
            next_cursor: page.next_cursor,
            ..partition_eligible(&mut tx, caller, &command, &tasks).await?
        };
        if selection.dry_run {
            return Ok(Replayable::fresh(outcome));
        }
        match &command {
            BulkCommand::Cancel(reason) => {
                store::tasks::stop(
                    &mut tx.lock_tenant().await?,
                    &outcome.task_ids,
                    TaskState::Cancelled,
                    reason.as_deref(),
                    caller.author(),
                )
                .await?
            }
            BulkCommand::Retry => {
                for id in &outcome.task_ids {
                    self.receipts.ensure_signed(&mut tx, *id).await?;
                }
                store::tasks::reopen(
                    &mut tx.lock_tenant().await?,
                    &outcome.task_ids,
                    caller.author(),
                )
                .await?
            }
        }
        for task in &tasks {
            tx.wake_workers(task.agent.as_ref());
        }
        tx.commit_with_outcome(&outcome).await?;
        Ok(Replayable::fresh(outcome))
    }
}

async fn find_matching(
    tx: &mut Tx,
    filter: &TaskFilter<'_>,
    paging: &Paging<Position>,
) -> Result<Page<TaskId>> {
    let before = paging.after.unwrap_or_default();
    let found = store::tasks::list_positions(tx, filter, before, paging.fetch()).await?;
    // A deleted agent may still have tasks, so its name is a mistake only if it has none.
    if let Some(agent) = filter
        .agent
        .filter(|_| found.is_empty() && paging.after.is_none())
    {
        store::catalog::find_agent(tx, agent)
            .await?
            .ok_or_else(|| agent::unknown("filter.agent", agent))?;
    }
    let page = paging.page(found, |position| *position);
    Ok(Page {
        items: page
            .items
            .iter()
            .map(|position| position.id.into())
            .collect(),
        next_cursor: page.next_cursor,
    })
}

/// Sorts locked tasks into those that the command applies to, and those that it must skip.
async fn partition_eligible(
    tx: &mut Tx,
    caller: &Caller,
    command: &BulkCommand,
    tasks: &[LockedTaskSummary],
) -> Result<BulkOutcome> {
    let mut outcome = BulkOutcome::default();
    let mut checked = BTreeMap::<&Name, Result<()>>::new();
    for task in tasks {
        let mut verdict = lifecycle::decide(command.command(), task.facts).map(drop);
        if let (BulkCommand::Retry, Some(agent)) = (command, &task.agent) {
            if !checked.contains_key(agent) {
                checked.insert(agent, check_may_retry(tx, caller, agent).await?);
            }
            verdict = verdict.and(checked[agent].clone());
        }
        match verdict {
            Ok(()) => outcome.task_ids.push(task.id),
            Err(Error { code, detail, .. }) => outcome.skipped.push(Skipped {
                task_id: task.id,
                code: code.to_string(),
                detail,
            }),
        }
    }
    Ok(outcome)
}
