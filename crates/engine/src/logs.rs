//! Attempts' logs: fenced appends, pages and a feed.

use std::sync::Arc;

use fencepost_domain::log;
use fencepost_wire::{
    AppendLog, Appended, AttemptId, AttemptState, Json, LogEntry, Page, PageQuery, Result, limits,
};

use crate::idempotency::Change;
use crate::paging::Paging;
use crate::permission::{ReadTasks, Work};
use crate::wakeups::{Signal, Topic};
use crate::{Caller, Can, Engine, IdempotencyKey, Replayable, attempts};

/// Few, since a slow reader keeps them in memory.
const FEED_ENTRIES: u32 = 50;

impl Engine {
    pub async fn append_log(
        &self,
        caller: &Can<Work>,
        id: AttemptId,
        request: AppendLog,
        key: IdempotencyKey,
    ) -> Result<Replayable<Appended>> {
        log::check_entries(&request.entries)?;
        let key = key.bind(caller, "append_log", &(id, &request));
        let (mut change, memo) = Change::begin(self.begin(caller).await?, key).await?;
        if let Some(appended) = memo {
            return Ok(Replayable::replay(appended));
        }
        let attempt = self.lock_for_evidence(&mut change, caller, id, &request.fence, request.late).await?;
        let mut head = change.log_head(id).await?.for_generation(attempt.generation);
        let added = log::append(&mut head, request.sequence, request.entries, limits::LOG_BYTES)?;
        change.append_log(id, &added).await?;
        change.commit(self, Json::of(&head.appended())).await?;
        self.wakeups.announce(Topic::Log(id));
        Ok(Replayable::fresh(head.appended()))
    }

    pub async fn list_log(
        &self,
        caller: &Can<ReadTasks>,
        id: AttemptId,
        query: &PageQuery,
    ) -> Result<Page<LogEntry>> {
        let paging = Paging::of(query)?;
        let (entries, _) = self.read_log(caller, id, paging.after.unwrap_or(0), paging.fetch()).await?;
        Ok(paging.page(entries, |entry| entry.number))
    }

    pub async fn follow_log(
        &self,
        caller: &Can<ReadTasks>,
        attempt: AttemptId,
        after: u32,
    ) -> Result<LogFeed> {
        // Once a stream has begun, it is too late to say that there is no such attempt.
        self.read_log(caller, attempt, after, 0).await?;
        let signal = self.wakeups.subscribe(Topic::Log(attempt));
        Ok(LogFeed { engine: self.clone(), caller: Caller::clone(caller), attempt, after, signal })
    }

    /// Also returns whether the attempt had ended before the entries were read.
    async fn read_log(
        &self,
        caller: &Caller,
        id: AttemptId,
        after: u32,
        limit: u32,
    ) -> Result<(Vec<LogEntry>, bool)> {
        let mut tx = self.begin(caller).await?;
        let attempt = tx.attempt(id, caller.reach()).await?.ok_or_else(attempts::missing)?;
        Ok((tx.log_entries(id, after, limit).await?, attempt.state != AttemptState::Active))
    }
}

pub struct LogFeed {
    engine: Engine,
    caller: Caller,
    attempt: AttemptId,
    after: u32,
    signal: Arc<Signal>,
}

impl LogFeed {
    /// Waits for entries. It gives none once the attempt has ended and all are read. `None` breaks the feed off, for
    /// the same causes as an event feed.
    pub async fn next(&mut self) -> Option<Vec<LogEntry>> {
        while !self.engine.draining.is_cancelled() {
            self.engine.reauthenticate(&self.caller).await.ok()?;
            let grown = self.signal.notify.notified();
            let (entries, ended) =
                self.engine.read_log(&self.caller, self.attempt, self.after, FEED_ENTRIES).await.ok()?;
            if ended || !entries.is_empty() {
                self.after = entries.last().map_or(self.after, |last| last.number);
                return Some(entries);
            }
            // The slow poll signals every second, which is how the attempt's end is noticed.
            self.engine.draining.run_until_cancelled(grown).await;
        }
        None
    }
}
