//! Cancelling and retrying the tasks that fit a filter, a page in each call.

use std::collections::BTreeMap;

use fencepost_domain::lifecycle::{self, Command};
use fencepost_domain::{agent, check, task};
use fencepost_store::{Key, Position, TaskFilter, TaskStanding, Tx};
use fencepost_wire::{
    BulkCancel, BulkFilter, BulkOutcome, BulkRetry, Error, Json, Name, Result, Skipped, TaskState, limits,
};

use crate::idempotency::Change;
use crate::open_task::check_may_retry;
use crate::paging::Paging;
use crate::permission::WriteTasks;
use crate::{Caller, Can, Engine, IdempotencyKey, Replayable};

enum Order {
    Cancel(Option<String>),
    Retry,
}

impl Order {
    fn command(&self) -> Command {
        match self {
            Self::Cancel(_) => Command::Cancel,
            Self::Retry => Command::Retry,
        }
    }

    /// A retry signs each task's receipt first, and holds the tenant's flow lock meanwhile.
    fn page_size(&self) -> u32 {
        match self {
            Self::Cancel(_) => limits::BATCH_ITEMS as u32,
            Self::Retry => 100,
        }
    }

    /// The states that a filter may name, and how many of them apply if it names none. Work that may have
    /// happened, or that someone stopped, is never touched by default.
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
        match &filter.state {
            None if filter.agent.is_none() && filter.labels.is_empty() => {
                Err(Error::invalid("filter", "needs one of `state`, `agent` and `labels`"))
            }
            None => Ok(&allowed[..by_default]),
            Some(state) if allowed.contains(state) => Ok(std::slice::from_ref(state)),
            Some(_) => {
                let names: Vec<_> = allowed.iter().map(|state| state.as_str()).collect();
                Err(Error::invalid("filter.state", format_args!("expected one of {}", names.join(", "))))
            }
        }
    }
}

impl Engine {
    pub async fn cancel_tasks(
        &self,
        caller: &Can<WriteTasks>,
        request: BulkCancel,
        key: IdempotencyKey,
    ) -> Result<Replayable<BulkOutcome>> {
        let (key, order) = (
            key.bind(caller, "cancel_tasks", &request),
            Order::Cancel(check::reason(request.reason.as_ref())),
        );
        self.bulk(caller, key, order, &request.filter, request.cursor.as_deref()).await
    }

    pub async fn retry_tasks(
        &self,
        caller: &Can<WriteTasks>,
        request: BulkRetry,
        key: IdempotencyKey,
    ) -> Result<Replayable<BulkOutcome>> {
        let key = key.bind(caller, "retry_tasks", &request);
        self.bulk(caller, key, Order::Retry, &request.filter, request.cursor.as_deref()).await
    }

    async fn bulk(
        &self,
        caller: &Caller,
        key: Option<Key>,
        order: Order,
        filter: &BulkFilter,
        cursor: Option<&str>,
    ) -> Result<Replayable<BulkOutcome>> {
        let labels: Vec<_> =
            filter.labels.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        let filter = TaskFilter {
            states: order.check(filter)?,
            agent: caller.narrow(filter.agent.as_ref())?,
            labels: &labels,
        };
        let paging = Paging::<Position>::fixed(order.page_size(), cursor)?;
        let (mut change, memo) = Change::begin(self.begin(caller).await?, key).await?;
        if let Some(outcome) = memo {
            return Ok(Replayable::replay(outcome));
        }
        let found = change.find_tasks(&filter, paging.after.unwrap_or_default(), paging.fetch()).await?;
        // A deleted agent may still have tasks, so its name is a mistake only if it has none.
        if let Some(agent) = filter.agent.filter(|_| found.is_empty() && cursor.is_none()) {
            change.agent(agent).await?.ok_or_else(|| agent::unknown("filter.agent", agent))?;
        }
        let page = paging.page(found, |position| *position);
        let ids: Vec<_> = page.items.iter().map(|position| position.id.into()).collect();

        change.lock_flow().await?;
        let mut tasks = change.lock_tasks(&ids, filter.agent).await?;
        // Some may have moved on before they were locked.
        tasks.retain(|task| filter.states.contains(&task.standing.state));
        let outcome = BulkOutcome {
            next_cursor: page.next_cursor,
            ..judge(&mut change, caller, &order, &tasks).await?
        };
        match &order {
            Order::Cancel(reason) => {
                change
                    .stop_tasks(&outcome.task_ids, TaskState::Cancelled, reason.as_deref(), caller.author())
                    .await?
            }
            Order::Retry => {
                for id in &outcome.task_ids {
                    self.seal_receipt(&mut change, *id).await?;
                }
                change.reopen_tasks(&outcome.task_ids, caller.author()).await?
            }
        }
        change.commit(self, Json::of(&outcome)).await?;
        tasks.iter().for_each(|task| self.wakeups.task_ready(caller.tenant(), task.agent.as_ref()));
        Ok(Replayable::fresh(outcome))
    }
}

/// Sorts locked tasks into those that the order applies to, and those that it must skip.
async fn judge(tx: &mut Tx, caller: &Caller, order: &Order, tasks: &[TaskStanding]) -> Result<BulkOutcome> {
    let (mut outcome, mut vetted) = (BulkOutcome::default(), BTreeMap::<&Name, Result<()>>::new());
    for task in tasks {
        let mut verdict = lifecycle::decide(order.command(), task.standing).map(drop);
        if let (Order::Retry, Some(agent)) = (order, &task.agent) {
            if !vetted.contains_key(agent) {
                vetted.insert(agent, check_may_retry(tx, caller, agent).await?);
            }
            verdict = verdict.and(vetted[agent].clone());
        }
        match verdict {
            Ok(()) => outcome.task_ids.push(task.id),
            Err(Error { code, detail, .. }) => {
                outcome.skipped.push(Skipped { task_id: task.id, code: code.to_string(), detail })
            }
        }
    }
    Ok(outcome)
}
