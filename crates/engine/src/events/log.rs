//! Reading a tenant's event log, as pages or as a feed.

use std::sync::Arc;
use std::time::Duration;

use fencepost_domain::infra::check;
use fencepost_store::events::{EventFilter, Published, event_id, event_position};
use fencepost_store::{self as store, Connection, INSTALLATION};
use fencepost_wire::{
    Code, Error, Event, EventId, EventOrder, EventPage, EventQuery, Result, Scope, TenantId,
    limits, parse_any_id,
};
use tokio::time::{sleep, timeout};

use crate::access::authenticator::Authenticator;
use crate::access::caller::Caller;
use crate::access::permission::{Can, ReadEvents};
use crate::infra::Infra;
use crate::infra::background::{Background, BackgroundTask, Pass};
use crate::infra::batcher::{BatchOperation, Batcher};
use crate::infra::database::Database;
use crate::infra::paging::{bad_cursor, bad_query, in_query, page_limit};
use crate::infra::wakeups::{Signal, Topic, Wakeups};

/// Lets a burst of commits share one publication.
const PUBLISH_DELAY: Duration = Duration::from_millis(40);

const PUBLISH_BATCH: u32 = 5_000;
const PUBLISH_ROUNDS: usize = 20;
/// The most positions that one read passes over in search of events that fit its filter.
const SCAN_WINDOW: i64 = 100_000;

/// Gives events their positions in a tenant's log, and reads them.
pub struct Events {
    db: Database,
    wakeups: Arc<Wakeups>,
    background: Background,
    auth: Arc<Authenticator>,
    publishing: Batcher<Publish>,
}

impl Events {
    pub(crate) fn new(infra: &Infra, auth: &Arc<Authenticator>) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            wakeups: infra.wakeups.clone(),
            background: infra.background.clone(),
            auth: auth.clone(),
            publishing: Batcher::spawn(&infra.batchers),
        })
    }

    pub async fn list(
        self: &Arc<Self>,
        caller: &Can<ReadEvents>,
        query: &EventQuery,
    ) -> Result<EventPage> {
        let mut reader = self.reader(caller, query).await?;
        let limit = page_limit(query.limit)?;
        let (items, has_more) = if reader.filter.newest_first {
            reader.read_back(limit).await?
        } else {
            reader.read(limit).await?
        };
        Ok(EventPage {
            items,
            next_cursor: reader.cursor().to_string(),
            has_more,
        })
    }

    pub async fn follow(
        self: &Arc<Self>,
        caller: &Can<ReadEvents>,
        query: &EventQuery,
    ) -> Result<EventFeed> {
        if query.order == Some(EventOrder::Newest) {
            return Err(bad_query(
                "order",
                "a stream goes from the oldest to the newest",
            ));
        }
        let signal = self.wakeups.subscribe(Topic::Events(caller.tenant()));
        let mut reader = self.reader(caller, query).await?;
        // Once a stream has begun, it is too late to refuse its cursor.
        let pruned = store::events::audit_head(&mut self.db.read(caller.tenant()).await?)
            .await?
            .pruned_position;
        if reader.position < pruned && !reader.from_start {
            return Err(cursor_expired());
        }
        reader.position = reader.position.max(pruned);
        Ok(EventFeed { reader, signal })
    }

    /// Gives staged events their positions. Readers call it too, so that they see their own writes.
    pub(crate) async fn publish(&self) -> Result<()> {
        for _ in 0..PUBLISH_ROUNDS {
            if !self.publishing.submit_unkeyed(()).await? {
                return Ok(());
            }
        }
        self.wakeups.events_staged();
        Ok(())
    }

    async fn reader(self: &Arc<Self>, caller: &Caller, query: &EventQuery) -> Result<LogReader> {
        let filter = filter(caller, query)?;
        self.publish().await?;
        let position = match query
            .cursor
            .as_deref()
            .or(filter.newest_first.then_some("now"))
        {
            None => 0,
            Some(cursor) => {
                let head =
                    store::events::last_position(&mut self.db.read(caller.tenant()).await?).await?;
                let given = cursor
                    .parse()
                    .ok()
                    .and_then(|id| event_position(caller.tenant(), id));
                // A cursor past the end would silently skip what is written until the log reaches
                // it.
                if cursor == "now" {
                    head + i64::from(filter.newest_first)
                } else {
                    given
                        .filter(|position| *position <= head)
                        .ok_or_else(bad_cursor)?
                }
            }
        };
        Ok(LogReader {
            service: self.clone(),
            caller: caller.clone(),
            filter,
            position,
            from_start: query.cursor.is_none(),
        })
    }
}

pub(crate) fn cursor_expired() -> Error {
    Error::new(
        Code::CursorExpired,
        "cursor: retention has removed events that came after it; start again without one",
    )
}

fn filter(caller: &Caller, query: &EventQuery) -> Result<EventFilter> {
    if query
        .kind
        .as_deref()
        .is_some_and(|kind| check::line("", kind, limits::KEY_CHARS).is_err())
    {
        return Err(bad_query(
            "type",
            "expected a type such as `task.failed`, or a family such as `task.*`",
        ));
    }
    for (name, text) in [("actor", &query.actor), ("search", &query.search)] {
        if let Some(text) = text {
            check::line(name, text, limits::KEY_CHARS).map_err(in_query)?;
        }
    }
    let kind_prefix = query
        .kind
        .as_deref()
        .and_then(|kind| kind.strip_suffix('*'))
        .map(String::from);
    Ok(EventFilter {
        task: query.task_id,
        agent: caller.agent_to_read(query.agent.as_ref())?.cloned(),
        kind: query.kind.clone().filter(|_| kind_prefix.is_none()),
        kind_prefix,
        actor: query.actor.clone(),
        search: query.search.clone(),
        search_id: query.search.as_deref().and_then(parse_any_id),
        before: query.before,
        newest_first: query.order == Some(EventOrder::Newest),
        work_only: !caller.has(Scope::AuditRead),
    })
}

struct LogReader {
    service: Arc<Events>,
    caller: Caller,
    filter: EventFilter,
    position: i64,
    /// True while the reader has no cursor, and so cannot have missed events that retention
    /// removed.
    from_start: bool,
}

impl LogReader {
    fn cursor(&self) -> EventId {
        event_id(self.caller.tenant(), self.position)
    }

    /// Returns the next events, and whether more follow.
    async fn read(&mut self, limit: u32) -> Result<(Vec<Event>, bool)> {
        let mut tx = self.service.db.begin(self.caller.tenant()).await?;
        let (head, events, until) = loop {
            let head = store::events::last_position(&mut tx).await?;
            // One task's events are found without a scan.
            let until = if self.filter.task.is_some() {
                head
            } else {
                head.min(self.position + SCAN_WINDOW)
            };
            let events =
                store::events::list(&mut tx, &self.filter, self.position, until, limit).await?;
            // This check follows the read, so that it also notices events that were pruned during
            // the read.
            match store::events::audit_head(&mut tx).await?.pruned_position {
                pruned if pruned <= self.position => break (head, events, until),
                pruned if self.from_start => self.position = pruned,
                _ => return Err(cursor_expired()),
            }
        };
        self.from_start = false;
        let page_end = events
            .get(limit as usize - 1)
            .and_then(|last| event_position(self.caller.tenant(), last.id));
        self.position = page_end.unwrap_or(until).max(self.position);
        Ok((events, self.position < head))
    }

    /// Returns the events before the cursor, and whether older ones are kept.
    async fn read_back(&mut self, limit: u32) -> Result<(Vec<Event>, bool)> {
        let mut tx = self.service.db.begin(self.caller.tenant()).await?;
        let pruned = store::events::audit_head(&mut tx).await?.pruned_position;
        let until = (self.position - 1).max(pruned);
        let after = if self.filter.task.is_some() {
            pruned
        } else {
            pruned.max(until - SCAN_WINDOW)
        };
        let events = store::events::list(&mut tx, &self.filter, after, until, limit).await?;
        let page_end = events
            .get(limit as usize - 1)
            .and_then(|last| event_position(self.caller.tenant(), last.id));
        self.position = page_end.unwrap_or(until.min(after + 1));
        Ok((events, self.position > pruned + 1))
    }
}

pub struct EventFeed {
    reader: LogReader,
    signal: Arc<Signal>,
}

impl EventFeed {
    /// Returns the feed's current position.
    pub fn cursor(&self) -> EventId {
        self.reader.cursor()
    }

    /// Waits for events. `None` ends the feed: the server drains, the token is no longer good, or
    /// the database is away. The client resumes from its last event, and learns the cause from that
    /// request.
    pub async fn next(&mut self) -> Option<Vec<Event>> {
        let service = self.reader.service.clone();
        while !service.background.is_draining() {
            service
                .auth
                .reauthenticate(&self.reader.caller)
                .await
                .ok()?;
            let grown = self.signal.notify.notified();
            let (events, has_more) = self.reader.read(limits::PAGE_MAX).await.ok()?;
            if !events.is_empty() {
                return Some(events);
            }
            if !has_more {
                // The slow poll signals every second, which is also how often the token is checked.
                service.background.unless_draining(grown).await;
            }
        }
        None
    }
}

pub(crate) enum Publish {}

impl BatchOperation for Publish {
    type Item = ();
    type Stored = Published;
    /// Whether more may be staged.
    type Done = bool;
    type Saved = ();

    const NAME: &str = "publish_events";

    fn tenant((): &()) -> TenantId {
        INSTALLATION
    }

    fn weight((): &()) -> usize {
        0
    }

    async fn apply(
        connection: &mut Connection,
        waiters: &[&()],
    ) -> store::Result<Vec<Result<Self::Stored>>> {
        Ok(vec![
            Ok(
                store::events::publish(connection, PUBLISH_BATCH).await?
            );
            waiters.len()
        ])
    }

    fn to_save((): &(), _: &Self::Stored) -> Option<()> {
        None
    }

    fn finish(wakeups: &Wakeups, (): (), published: Published) -> bool {
        published
            .tenants
            .into_iter()
            .for_each(|tenant| wakeups.announce(Topic::Events(tenant)));
        published.more
    }
}

impl BackgroundTask for Events {
    const NAME: &str = "event_log";
    const PERIOD: Duration = Duration::from_secs(1);

    async fn run_once(self: &Arc<Self>) -> Result<Pass> {
        self.publish().await?;
        Ok(Pass::CaughtUp)
    }

    async fn pause(&self, duration: Duration) {
        if timeout(duration, self.wakeups.has_staged_events.notified())
            .await
            .is_ok()
        {
            sleep(PUBLISH_DELAY).await;
        }
    }
}
