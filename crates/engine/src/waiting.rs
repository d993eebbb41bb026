//! `Prefer: wait`. A waiting caller holds no database connection.

use std::time::Duration;

use fencepost_wire::{Task, TaskId, TaskState, TenantId};
use tokio::time::{Instant, sleep, timeout_at};

use crate::permission::WriteTasks;
use crate::wakeups::Topic;
use crate::{Caller, Can, Engine, tasks};

/// A busy tenant's log grows all the time, so a task is read no more often than every tenth of the wait so far.
const MAX_PAUSE: Duration = Duration::from_millis(500);

impl Engine {
    /// The task once it has finished, or as it stands after `wait`. Nothing can fail here, since the task exists anyway.
    pub async fn await_task(&self, caller: &Can<WriteTasks>, task: Task, wait: Duration) -> Task {
        match self.watch_task(caller.tenant(), Some(caller), task.id, wait).await {
            Some(later) => {
                tasks::shown_to(caller, Task { instruction: task.instruction, input: task.input, ..later })
            }
            None => task,
        }
    }

    /// Without its input. `None` if it could never be read.
    pub(crate) async fn watch_task(
        &self,
        tenant: TenantId,
        caller: Option<&Caller>,
        id: TaskId,
        wait: Duration,
    ) -> Option<Task> {
        let read = || async move {
            self.store.begin(tenant).await?.task(id, caller.and_then(Caller::reach), false).await
        };
        // An uncertain task waits for a person.
        self.watch(tenant, caller, wait, read, |task| {
            task.state.is_finished() || task.state == TaskState::Uncertain
        })
        .await
    }

    /// Reads something again whenever the tenant's log has grown, until it is settled or `wait` is over.
    pub(crate) async fn watch<T, F: Future<Output = fencepost_store::Result<Option<T>>>>(
        &self,
        tenant: TenantId,
        caller: Option<&Caller>,
        wait: Duration,
        read: impl Fn() -> F,
        is_settled: impl Fn(&T) -> bool,
    ) -> Option<T> {
        let (signal, began, mut latest) =
            (self.wakeups.subscribe(Topic::Events(tenant)), Instant::now(), None);
        loop {
            if let Some(caller) = caller
                && self.reauthenticate(caller).await.is_err()
            {
                return latest;
            }
            let grown = signal.notify.notified();
            latest = read().await.ok().flatten().or(latest);
            let change = async { tokio::join!(grown, sleep((began.elapsed() / 10).min(MAX_PAUSE))) };
            if latest.as_ref().is_some_and(&is_settled)
                || began.elapsed() >= wait
                || self.draining.run_until_cancelled(timeout_at(began + wait, change)).await.is_none()
            {
                return latest;
            }
        }
    }

    pub fn task_url(&self, id: TaskId) -> String {
        format!("{}/api/v1/tasks/{id}", self.public_url)
    }
}
