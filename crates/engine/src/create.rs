//! Making tasks.

use fencepost_domain::task;
use fencepost_store::{self as store, Calls, Created, NewTask};
use fencepost_wire::{CreateTask, Result, Task, TaskId, TaskState, TenantId, limits};
use serde::{Deserialize, Serialize};

use crate::group_commit::{Operation, Outcome, ROW_WEIGHT, only};
use crate::permission::WriteTasks;
use crate::wakeups::Wakeups;
use crate::{Caller, Can, Engine, IdempotencyKey, Replayable, plans, tasks};

/// The reply shows these with their plans and approvals. The rest of a batch gets them a moment later.
const REVIEWED_AT_ONCE: usize = 20;

pub struct Submitted {
    pub task: Task,
    /// False if the request was dropped, and this is the unfinished task that has its key.
    pub created: bool,
}

impl Engine {
    pub async fn create_task(
        &self,
        caller: &Can<WriteTasks>,
        request: CreateTask,
        key: IdempotencyKey,
    ) -> Result<Replayable<Submitted>> {
        let Replayable { value, replayed } =
            self.create(caller, vec![Ok(request)], key, "create_task").await?;
        Ok(Replayable { value: only(value)?, replayed })
    }

    /// An item may be an error already, so that one which did not parse keeps its place.
    pub async fn create_tasks(
        &self,
        caller: &Can<WriteTasks>,
        requests: Vec<Result<CreateTask>>,
        key: IdempotencyKey,
    ) -> Result<Replayable<Vec<Result<Submitted>>>> {
        self.create(caller, requests, key, "create_tasks").await
    }

    async fn create(
        &self,
        caller: &Caller,
        requests: Vec<Result<CreateTask>>,
        key: IdempotencyKey,
        operation: &str,
    ) -> Result<Replayable<Vec<Result<Submitted>>>> {
        let key = key.bind(caller, operation, &requests);
        let mut items: Vec<_> = requests.into_iter().map(|request| new_task(caller, request?)).collect();
        if items.iter().flatten().any(|task| task.fields.artifacts.iter().flatten().next().is_some()) {
            Box::pin(self.vet_artifacts(caller, &mut items)).await?;
        }
        if items.iter().flatten().any(|task| plans::is_named_in(&task.fields)) {
            Box::pin(self.vet_plans(caller, &mut items)).await?;
        }
        let mut outcomes = self.creates.submit(key, items).await?;
        let unreviewed = outcomes.iter_mut().flatten().filter_map(|outcome| match outcome {
            Outcome::Fresh(Done::Made { task, is_unreviewed: true }) => Some((task.id, outcome)),
            _ => None,
        });
        for (id, outcome) in Vec::from_iter(unreviewed.take(REVIEWED_AT_ONCE)) {
            // The task exists whatever comes of this, and the pass would review it too.
            let _ = Box::pin(self.review_task(caller.tenant(), id)).await;
            *outcome = Outcome::Fresh(Done::Found(Memo { id, created: true }));
        }
        let replayed = outcomes.iter().any(|outcome| matches!(outcome, Ok(Outcome::Recalled(_))));
        let (mut value, mut rereader) = (Vec::new(), self.rereader(caller));
        for outcome in outcomes {
            value.push(match outcome {
                Ok(Outcome::Fresh(Done::Made { task, .. })) => Ok(Submitted { task: *task, created: true }),
                Ok(
                    Outcome::Fresh(Done::Found(Memo { id, created }))
                    | Outcome::Recalled(Memo { id, created }),
                ) => rereader
                    .task(id, true)
                    .await?
                    .map(|task| Submitted { task: tasks::shown_to(caller, task), created }),
                Err(error) => Err(error),
            });
        }
        Ok(Replayable { value, replayed })
    }
}

pub(crate) fn new_task(caller: &Caller, mut fields: CreateTask) -> Result<NewTask> {
    fields.agent = caller.narrow(fields.agent.as_ref())?.cloned();
    task::check_new(&fields, limits::PAYLOAD_BYTES)?;
    Ok(NewTask {
        tenant: caller.tenant(),
        id: crate::new_id(),
        fields,
        source: None,
        creator: caller.author().clone(),
        ties: None,
    })
}

pub(crate) enum Create {}

pub(crate) enum Done {
    Made { task: Box<Task>, is_unreviewed: bool },
    Found(Memo),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Memo {
    id: TaskId,
    created: bool,
}

impl Operation for Create {
    type Item = NewTask;
    type Stored = Created;
    type Done = Done;
    type Memo = Memo;

    const NAME: &str = "create";

    fn tenant(task: &NewTask) -> TenantId {
        task.tenant
    }

    fn weight(task: &NewTask) -> usize {
        let CreateTask { input, instruction, .. } = &task.fields;
        ROW_WEIGHT
            + input.as_ref().map_or(0, |input| input.as_str().len())
            + instruction.as_ref().map_or(0, String::len)
    }

    async fn apply(calls: &mut Calls, tasks: &[&NewTask]) -> store::Result<Vec<Result<Created>>> {
        calls.create_tasks(tasks).await
    }

    fn memo(task: &NewTask, created: &Created) -> Option<Memo> {
        Some(match created {
            Created::Made { .. } => Memo { id: task.id, created: true },
            Created::Dropped(holder) => Memo { id: *holder, created: false },
        })
    }

    fn finish(wakeups: &Wakeups, task: NewTask, created: Created) -> Done {
        match created {
            Created::Made { at, blocked_by, state } => {
                wakeups.task_ready(task.tenant, task.fields.agent.as_ref());
                wakeups.events_staged();
                let is_unreviewed = state == TaskState::Waiting || plans::is_named_in(&task.fields);
                Done::Made { task: Box::new(task.into_task(at, blocked_by, state)), is_unreviewed }
            }
            Created::Dropped(holder) => Done::Found(Memo { id: holder, created: false }),
        }
    }
}
