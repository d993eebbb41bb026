//! Delegates tasks once across attempts, and waits for them.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use fencepost_wire::{
    BlockKind, CreateTask, Delegate, Digest, Json, Lease, NoFields, Page, PageQuery, Task, TaskId,
    TaskState, limits,
};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::attempt::Attempt;
use super::errors::TaskError;
use crate::retry_transient;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const LABEL: &str = "delegation";

#[derive(Default)]
pub(super) struct Children {
    left_by_earlier_attempts: Mutex<Option<Vec<Task>>>,
    /// One listing serves all who wait.
    latest: Mutex<Option<(Instant, Vec<Task>)>>,
    parents_slot: Mutex<()>,
}

impl Children {
    pub async fn delegate(
        &self,
        attempt: &Attempt,
        mut task: CreateTask,
        detached: bool,
    ) -> Result<Task, TaskError> {
        let content = with_sorted_keys(Json::of(&(&task, detached)), limits::JSON_DEPTH);
        let digest = Digest::from_hash(digest(&SHA256, content.as_str().as_bytes())).hex();
        // Usage is summed for each value of a label, so a label is only the second choice.
        match task.reference {
            None => task.reference = Some(digest.clone()),
            Some(_) => drop(
                task.labels
                    .get_or_insert_default()
                    .insert(LABEL.into(), digest.clone()),
            ),
        }
        if attempt.lease.attempt.number > 1 {
            let mut earlier = self.left_by_earlier_attempts.lock().await;
            let earlier = match &mut *earlier {
                Some(earlier) => earlier,
                None => earlier.insert(list(attempt).await?),
            };
            let is_same = |child: &Task| {
                [child.reference.as_ref(), child.labels.get(LABEL)].contains(&Some(&digest))
                    && !matches!(child.state, TaskState::Failed | TaskState::Cancelled)
            };
            if let Some(place) = earlier.iter().position(is_same) {
                return Ok(earlier.remove(place));
            }
        }
        let request = Delegate {
            fence: attempt.lease.fence.clone(),
            task,
            detached,
        };
        attempt.post("tasks", &request).await
    }

    pub async fn wait_for(&self, attempt: &Attempt, child: &Task) -> Result<Task, TaskError> {
        let is_own = child.agent.as_ref() == Some(&attempt.lease.attempt.agent);
        let mut pause = FIRST_PAUSE;
        let mut child = child.clone();
        while child.finished_at.is_none() {
            sleep(pause).await;
            let _slot = match is_own {
                true => Some(self.parents_slot.lock().await),
                false => None,
            };
            let listed = self.find(attempt, child.id, pause).await?;
            if listed.is_none() && pause == LONGEST_PAUSE {
                return Err(TaskError::Invalid(format!(
                    "{} is not among this task's children",
                    child.id
                )));
            }
            pause = (pause * 3 / 2).min(LONGEST_PAUSE);
            // Every slot may be held by a parent that waits, so a child that nobody has claimed runs
            // in this one.
            if is_own && listed.as_ref().is_some_and(lacks_only_a_worker) {
                work_on(attempt, child.id).await;
                pause = FIRST_PAUSE;
            }
            child = listed.unwrap_or(child);
        }
        match child.state {
            TaskState::Succeeded => Ok(child),
            _ => Err(TaskError::ChildFailed(child.into())),
        }
    }

    async fn find(
        &self,
        attempt: &Attempt,
        id: TaskId,
        max_age: Duration,
    ) -> Result<Option<Task>, TaskError> {
        let mut latest = self.latest.lock().await;
        let (_, children) = match &mut *latest {
            Some(listing) if listing.0.elapsed() < max_age => listing,
            _ => {
                let children = list(attempt).await?;
                latest.insert((Instant::now(), children))
            }
        };
        Ok(children.iter().find(|child| child.id == id).cloned())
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

fn lacks_only_a_worker(child: &Task) -> bool {
    let blocked_by = child.blocked_by.as_ref();
    child.state == TaskState::Ready
        && blocked_by.is_none_or(|blocked_by| blocked_by.kind == BlockKind::NoRunner)
}

/// Runs one attempt of a child, which has a lease of its own and does not end with its parent's wait.
async fn work_on(parent: &Attempt, child: TaskId) {
    let server = parent.server.clone();
    let handler = parent.handler.clone();
    let agent = parent.lease.attempt.agent.clone();
    let working = parent.server.children.spawn(async move {
        let client = &server.client;
        let path = format!("/tasks/{child}/attempts");
        let key = Uuid::new_v4().to_string();
        let start = || client.fetch::<Lease>(client.post(&path, &NoFields {}, Some(&key)));
        // A refusal means that another worker was first. Any other cause shows when the parent looks
        // again.
        if let Ok(lease) = retry_transient("start a child", start).await {
            let attempt = Attempt::new(lease, &server, &handler);
            if attempt.lease.attempt.agent == agent {
                attempt.work(true).await;
            } else {
                attempt.decline().await;
            }
        }
    });
    let _ = working.await;
}

/// A `HashMap` gives its keys in another order on each attempt. Numbers keep their text.
fn with_sorted_keys(json: Json, depth_left: usize) -> Json {
    let Some(depth_left) = depth_left.checked_sub(1) else {
        return json;
    };
    let sorted = |inner| with_sorted_keys(inner, depth_left);
    if let Ok(fields) = serde_json::from_str::<BTreeMap<String, Json>>(json.as_str()) {
        let fields = fields.into_iter().map(|(key, inner)| (key, sorted(inner)));
        Json::of(&BTreeMap::from_iter(fields))
    } else if let Ok(items) = serde_json::from_str::<Vec<Json>>(json.as_str()) {
        Json::of(&Vec::from_iter(items.into_iter().map(sorted)))
    } else {
        json
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_sorted_at_any_depth_and_numbers_stay_whole() {
        let json =
            Json::parse(r#"{"b": [{"d": 18446744073709551617, "c": null}], "a": 1.0}"#.into());
        assert_eq!(
            with_sorted_keys(json.unwrap(), 9).as_str(),
            r#"{"a":1.0,"b":[{"c":null,"d":18446744073709551617}]}"#
        );
    }
}
