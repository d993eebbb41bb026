//! Wakes long polls and streams: at once in this process, by a notice on other replicas, and by a slow poll
//! when a notice is lost. A wake-up carries no data, so a spurious one costs a query and nothing else.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fencepost_store::Store;
use fencepost_wire::{AttemptId, Name, RunId, Task, TenantId};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

const SLOW_POLL: Duration = Duration::from_secs(1);
/// Notices to other replicas are gathered for this long after each batch of them.
const NOTICE_PAUSE: Duration = Duration::from_millis(20);

/// A connection that is silent for this long may be dead.
const RENEW_LISTENER_AFTER: Duration = Duration::from_secs(300);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Topic {
    /// An agent may have a task to give.
    Queue(TenantId, Name),
    /// A tenant's log has grown.
    Events(TenantId),
    /// An attempt's log has grown.
    Log(AttemptId),
}

#[derive(Default)]
pub(crate) struct Signal {
    pub notify: Notify,
    alarm: Mutex<Option<Instant>>,
}

impl Signal {
    /// Wakes one waiter after `delay`, unless the slow poll or an earlier alarm will have by then.
    pub fn wake_in(self: &Arc<Self>, delay: Duration) {
        let (now, mut alarm) = (Instant::now(), lock(&self.alarm));
        if delay > 2 * SLOW_POLL || alarm.is_some_and(|set| now < set && set <= now + delay) {
            return;
        }
        *alarm = Some(now + delay);
        let signal = self.clone();
        tokio::spawn(async move {
            sleep(delay).await;
            signal.notify.notify_one();
        });
    }
}

pub(crate) struct Wakeups {
    /// Tells this replica's notices from others'.
    replica: String,
    signals: Mutex<HashMap<Topic, Arc<Signal>>>,
    unsent: Mutex<HashSet<Topic>>,
    has_unsent: Notify,
    pub has_staged_events: Notify,
    /// The runs that may have something to do. Their alarms say so too, but are looked at less often.
    roused: Mutex<Vec<(TenantId, RunId)>>,
    has_roused: Notify,
}

impl Wakeups {
    pub fn new() -> Self {
        Self {
            replica: Uuid::now_v7().simple().to_string(),
            signals: Mutex::default(),
            unsent: Mutex::default(),
            has_unsent: Notify::new(),
            has_staged_events: Notify::new(),
            roused: Mutex::default(),
            has_roused: Notify::new(),
        }
    }

    /// Subscribe before looking for work, or a wake-up in between is missed.
    pub fn subscribe(&self, topic: Topic) -> Arc<Signal> {
        lock(&self.signals).entry(topic).or_default().clone()
    }

    pub fn signal(&self, topic: &Topic) -> Option<Arc<Signal>> {
        lock(&self.signals).get(topic).cloned()
    }

    pub fn events_staged(&self) {
        self.has_staged_events.notify_one();
    }

    pub fn rouse(&self, runs: impl IntoIterator<Item = (TenantId, RunId)>) {
        for run in runs {
            lock(&self.roused).push(run);
            self.has_roused.notify_one();
        }
    }

    /// After a task has ended.
    pub fn rouse_run_of(&self, tenant: TenantId, task: &Task) {
        self.rouse(
            task.source
                .as_ref()
                .filter(|source| source.step.is_some())
                .and_then(|source| Some((tenant, source.run_id?))),
        );
    }

    pub async fn roused(&self) -> Vec<(TenantId, RunId)> {
        self.has_roused.notified().await;
        std::mem::take(&mut *lock(&self.roused))
    }

    pub fn task_ready(&self, tenant: TenantId, agent: Option<&Name>) {
        if let Some(agent) = agent {
            self.announce(Topic::Queue(tenant, agent.clone()));
        }
    }

    pub fn announce(&self, topic: Topic) {
        self.wake_here(&topic);
        if lock(&self.unsent).insert(topic) {
            self.has_unsent.notify_one();
        }
    }

    fn wake_here(&self, topic: &Topic) {
        if let Some(signal) = self.signal(topic) {
            wake(topic, &signal);
        }
    }

    pub async fn poll_slowly(&self) {
        loop {
            sleep(SLOW_POLL).await;
            let mut signals = lock(&self.signals);
            signals.retain(|_, signal| Arc::strong_count(signal) > 1);
            signals.iter().for_each(|(topic, signal)| wake(topic, signal));
        }
    }

    pub async fn send_notices(&self, store: &Store) {
        loop {
            self.has_unsent.notified().await;
            let topics = std::mem::take(&mut *lock(&self.unsent));
            let notices: Vec<_> = topics.iter().map(|topic| self.write_notice(topic)).collect();
            if let Err(error) = store.notify(&notices).await {
                tracing::debug!(%error, "could not notify other replicas");
            }
            sleep(NOTICE_PAUSE).await;
        }
    }

    pub async fn receive_notices(&self, store: &Store) {
        loop {
            if let Ok(mut listener) = store.listen().await {
                while let Ok(Ok(Some(notice))) = timeout(RENEW_LISTENER_AFTER, listener.next()).await {
                    if let Some(topic) = self.read_notice(&notice) {
                        self.wake_here(&topic);
                    }
                }
            }
            sleep(SLOW_POLL).await;
        }
    }

    fn write_notice(&self, topic: &Topic) -> String {
        match topic {
            Topic::Queue(tenant, agent) => format!("{} queue {tenant} {agent}", self.replica),
            Topic::Events(tenant) => format!("{} events {tenant}", self.replica),
            Topic::Log(attempt) => format!("{} log {attempt}", self.replica),
        }
    }

    fn read_notice(&self, notice: &str) -> Option<Topic> {
        match notice.split(' ').collect::<Vec<_>>()[..] {
            [replica, ..] if replica == self.replica => None,
            [_, "queue", tenant, agent] => Some(Topic::Queue(tenant.parse().ok()?, agent.parse().ok()?)),
            [_, "events", tenant] => Some(Topic::Events(tenant.parse().ok()?)),
            [_, "log", attempt] => Some(Topic::Log(attempt.parse().ok()?)),
            _ => None,
        }
    }
}

/// One worker is enough: if it finds more than it takes, it wakes the next.
fn wake(topic: &Topic, signal: &Signal) {
    match topic {
        Topic::Queue(..) => signal.notify.notify_one(),
        Topic::Events(_) | Topic::Log(_) => signal.notify.notify_waiters(),
    }
}

/// The values behind these locks are valid between any two statements, so a panic cannot spoil them.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notice_wakes_every_replica_but_its_sender() {
        let (sender, other, tenant) = (Wakeups::new(), Wakeups::new(), TenantId(Uuid::max()));
        for topic in [
            Topic::Queue(tenant, "fixer".parse().unwrap()),
            Topic::Events(tenant),
            Topic::Log(AttemptId(Uuid::max())),
        ] {
            let notice = sender.write_notice(&topic);
            assert!(other.read_notice(&notice) == Some(topic));
            assert!(sender.read_notice(&notice).is_none());
        }
    }
}
