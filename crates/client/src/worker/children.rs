//! Delegates tasks once across attempts, and waits for them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use fencepost_wire::{
    CreateTask, Delegate, Digest, Json, Page, PageQuery, Task, TaskState, limits,
};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::attempt::Attempt;
use super::errors::TaskError;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Children {
    left_by_earlier_attempts: Mutex<Option<Vec<Task>>>,
    /// One listing serves all who wait.
    latest: Mutex<Option<(Instant, Vec<Task>)>>,
    waits_on_own_agent: AtomicUsize,
}

impl Children {
    pub async fn delegate(
        &self,
        attempt: &Attempt,
        mut task: CreateTask,
        detached: bool,
    ) -> Result<Task, TaskError> {
        let own = &attempt.lease;
        let content = digest(&SHA256, Json::of(&(&task, detached)).as_str().as_bytes());
        task.reference
            .get_or_insert(format!("delegated:{}", Digest::from_hash(content).hex()));
        if *task.agent.get_or_insert(own.attempt.agent.clone()) == own.attempt.agent {
            // Otherwise a slot that a waiting parent lends would go to the next parent in the queue.
            task.priority
                .get_or_insert(own.task.priority.saturating_add(1));
        }
        if own.attempt.number > 1 {
            let mut earlier = self.left_by_earlier_attempts.lock().await;
            let earlier = match &mut *earlier {
                Some(earlier) => earlier,
                None => earlier.insert(list(attempt).await?),
            };
            let is_same = |child: &Task| {
                child.reference == task.reference
                    && child.agent == task.agent
                    && !matches!(child.state, TaskState::Failed | TaskState::Cancelled)
            };
            if let Some(place) = earlier.iter().position(is_same) {
                return Ok(earlier.remove(place));
            }
        }
        let request = Delegate {
            fence: own.fence.clone(),
            task,
            detached,
        };
        attempt.post("tasks", &request).await
    }

    pub async fn wait_for(&self, attempt: &Attempt, child: &Task) -> Result<Task, TaskError> {
        // The child may need the very slot that its parent has.
        let is_own = child.agent.as_ref() == Some(&attempt.lease.attempt.agent);
        let _lent = is_own.then(|| LentSlot::new(self, attempt));
        let mut pause = FIRST_PAUSE;
        let mut child = child.clone();
        while child.finished_at.is_none() {
            sleep(pause).await;
            let mut latest = self.latest.lock().await;
            let (_, children) = match &mut *latest {
                Some(listing) if listing.0.elapsed() < pause => listing,
                _ => {
                    let children = list(attempt).await?;
                    latest.insert((Instant::now(), children))
                }
            };
            if let Some(listed) = children.iter().find(|listed| listed.id == child.id) {
                child = listed.clone();
            }
            pause = (pause * 3 / 2).min(LONGEST_PAUSE);
        }
        match child.state {
            TaskState::Succeeded => Ok(child),
            _ => Err(TaskError::ChildFailed(child.into())),
        }
    }
}

async fn list(attempt: &Attempt) -> Result<Vec<Task>, TaskError> {
    let client = &attempt.server.client;
    let path = format!("/tasks/{}/children", attempt.lease.task.id);
    let mut children = Vec::new();
    let mut query = PageQuery {
        limit: Some(limits::PAGE_MAX),
        cursor: None,
    };
    loop {
        let fetch = || async { client.fetch(client.query(&path, &query)?).await };
        let page: Page<Task> = attempt.call("list the children", fetch).await?;
        children.extend(page.items);
        query.cursor = page.next_cursor;
        if query.cursor.is_none() {
            return Ok(children);
        }
    }
}

/// Lets the worker take another task, for as long as any of these exists for the attempt.
struct LentSlot<'a>(&'a Children, &'a Attempt);

impl<'a> LentSlot<'a> {
    fn new(children: &'a Children, attempt: &'a Attempt) -> Self {
        if children.waits_on_own_agent.fetch_add(1, Ordering::Relaxed) == 0 {
            attempt.slots.add(1);
        }
        Self(children, attempt)
    }
}

impl Drop for LentSlot<'_> {
    fn drop(&mut self) {
        if self.0.waits_on_own_agent.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.1.slots.add(-1);
        }
    }
}
