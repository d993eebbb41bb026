//! Making tasks.

use fencepost_domain::tasks::task;
use fencepost_store::tasks::{CreateResult, NewTask};
use fencepost_store::{self as store, Connection, Detail};
use fencepost_wire::{CreateTask, Result, Task, TaskId, TaskState, TenantId, limits};
use serde::{Deserialize, Serialize};

use super::Tasks;
use super::reread::Rereader;
use crate::access::caller::Caller;
use crate::access::idempotency::{IdempotencyKey, Replayable};
use crate::access::permission::{Can, WriteTasks};
use crate::access::visibility::shown_to;
use crate::approvals::plans;
use crate::infra::batcher::{BatchOperation, BatchOutcome, ROW_WEIGHT, only};
use crate::infra::support::new_id;
use crate::infra::wakeups::Wakeups;

/// This many tasks of a batch are reviewed before the reply, which shows their plans and approvals.
/// The rest are reviewed a moment later.
const REVIEWED_AT_ONCE: usize = 20;

pub struct Submitted {
    pub task: Task,
    /// False if the request was dropped, and this is the unfinished task that has its key.
    pub created: bool,
}

impl Tasks {
    pub async fn create(
        &self,
        caller: &Can<WriteTasks>,
        request: CreateTask,
        key: IdempotencyKey,
    ) -> Result<Replayable<Submitted>> {
        let Replayable { value, replayed } = self
            .create_batch(caller, vec![Ok(request)], key, "create_task")
            .await?;
        Ok(Replayable {
            value: only(value)?,
            replayed,
        })
    }

    /// Makes a batch of tasks. A request that did not parse is passed as an error, so that it keeps
    /// its place.
    pub async fn create_many(
        &self,
        caller: &Can<WriteTasks>,
        requests: Vec<Result<CreateTask>>,
        key: IdempotencyKey,
    ) -> Result<Replayable<Vec<Result<Submitted>>>> {
        self.create_batch(caller, requests, key, "create_tasks")
            .await
    }

    async fn create_batch(
        &self,
        caller: &Caller,
        requests: Vec<Result<CreateTask>>,
        key: IdempotencyKey,
        operation: &str,
    ) -> Result<Replayable<Vec<Result<Submitted>>>> {
        let key = key.bind(caller, operation, &requests);
        let mut items: Vec<_> = requests
            .into_iter()
            .map(|request| new_task(caller, request?))
            .collect();
        if items
            .iter()
            .flatten()
            .any(|task| task.fields.artifacts.iter().flatten().next().is_some())
        {
            Box::pin(self.check_artifacts(caller, &mut items)).await?;
        }
        if items
            .iter()
            .flatten()
            .any(|task| plans::needs_plan(&task.fields))
        {
            Box::pin(self.check_plans(caller, &mut items)).await?;
        }
        let mut outcomes = self.creates.submit(key, items).await?;
        let unreviewed = outcomes
            .iter_mut()
            .flatten()
            .filter_map(|outcome| match outcome {
                BatchOutcome::Fresh(CreateDone::Made {
                    task,
                    is_unreviewed: true,
                }) => Some((task.id, outcome)),
                _ => None,
            });
        let mut to_review = Vec::new();
        for (id, outcome) in unreviewed.take(REVIEWED_AT_ONCE) {
            to_review.push(id);
            *outcome = BatchOutcome::Fresh(CreateDone::Existing(SavedTask { id, created: true }));
        }
        if !to_review.is_empty() {
            // The tasks exist whatever comes of this, and the background pass would review them too.
            let _ = Box::pin(self.reviews.review_tasks(caller.tenant(), to_review)).await;
        }
        let replayed = outcomes
            .iter()
            .any(|outcome| matches!(outcome, Ok(BatchOutcome::Replayed(_))));
        let mut value = Vec::new();
        let mut rereader = Rereader::new(&self.db, caller);
        for outcome in outcomes {
            value.push(match outcome {
                Ok(BatchOutcome::Fresh(CreateDone::Made { task, .. })) => Ok(Submitted {
                    task: *task,
                    created: true,
                }),
                Ok(
                    BatchOutcome::Fresh(CreateDone::Existing(SavedTask { id, created }))
                    | BatchOutcome::Replayed(SavedTask { id, created }),
                ) => rereader
                    .task(id, Detail::Full)
                    .await?
                    .map(|task| Submitted {
                        task: shown_to(caller, task),
                        created,
                    }),
                Err(error) => Err(error),
            });
        }
        Ok(Replayable { value, replayed })
    }
}

pub(crate) fn new_task(caller: &Caller, mut fields: CreateTask) -> Result<NewTask> {
    fields.agent = caller.agent_to_read(fields.agent.as_ref())?.cloned();
    task::check_new(&fields, limits::PAYLOAD_BYTES)?;
    Ok(NewTask {
        tenant: caller.tenant(),
        id: new_id(),
        fields,
        source: None,
        creator: caller.author().clone(),
        parent: None,
    })
}

pub(crate) enum CreateTasks {}

pub(crate) enum CreateDone {
    Made {
        task: Box<Task>,
        is_unreviewed: bool,
    },
    Existing(SavedTask),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedTask {
    id: TaskId,
    created: bool,
}

impl BatchOperation for CreateTasks {
    type Item = NewTask;
    type Stored = CreateResult;
    type Done = CreateDone;
    type Saved = SavedTask;

    const NAME: &str = "create";

    fn tenant(task: &NewTask) -> TenantId {
        task.tenant
    }

    fn weight(task: &NewTask) -> usize {
        ROW_WEIGHT + task.payload_bytes()
    }

    async fn apply(
        connection: &mut Connection,
        tasks: &[&NewTask],
    ) -> store::Result<Vec<Result<CreateResult>>> {
        store::tasks::create(connection, tasks).await
    }

    fn to_save(task: &NewTask, created: &CreateResult) -> Option<SavedTask> {
        Some(match created {
            CreateResult::Made { .. } => SavedTask {
                id: task.id,
                created: true,
            },
            CreateResult::Dropped(holder) => SavedTask {
                id: *holder,
                created: false,
            },
        })
    }

    fn finish(wakeups: &Wakeups, task: NewTask, created: CreateResult) -> CreateDone {
        match created {
            CreateResult::Made {
                at,
                blocked_by,
                state,
            } => {
                wakeups.task_ready(task.tenant, task.fields.agent.as_ref());
                wakeups.events_staged();
                let is_unreviewed = state == TaskState::Waiting || plans::needs_plan(&task.fields);
                CreateDone::Made {
                    task: Box::new(task.into_task(at, blocked_by, state)),
                    is_unreviewed,
                }
            }
            CreateResult::Dropped(holder) => CreateDone::Existing(SavedTask {
                id: holder,
                created: false,
            }),
        }
    }
}
