//! Attempts' logs: fenced appends, pages and a feed.

use std::sync::Arc;

use fencepost_domain::leases::log;
use fencepost_store::{self as store, Rows};
use fencepost_wire::{
    AppendLog, Appended, AttemptId, AttemptState, LogEntry, Page, PageQuery, Result, limits,
};

use futures_util::TryStreamExt;

use super::blobs::Blobs;
use super::fences::Fences;
use crate::access::authenticator::Authenticator;
use crate::access::caller::Caller;
use crate::access::idempotency::{IdempotencyKey, Replayable};
use crate::access::permission::{Can, ReadTasks, Work};
use crate::access::visibility::read_attempt;
use crate::infra::Infra;
use crate::infra::background::Background;
use crate::infra::database::Database;
use crate::infra::paging::Paging;
use crate::infra::wakeups::{Signal, Topic, Wakeups};

/// A feed reads few entries at a time, since a slow reader keeps them in memory.
const FEED_ENTRIES: u32 = 50;

/// Keeps attempts' logs.
pub struct Logs {
    background: Background,
    db: Database,
    blobs: Blobs,
    wakeups: Arc<Wakeups>,
    fences: Arc<Fences>,
    auth: Arc<Authenticator>,
}

impl Logs {
    pub(crate) fn new(infra: &Infra, fences: &Arc<Fences>, auth: &Arc<Authenticator>) -> Arc<Self> {
        Arc::new(Self {
            background: infra.background.clone(),
            db: infra.db.clone(),
            blobs: Blobs::new(infra),
            wakeups: infra.wakeups.clone(),
            fences: fences.clone(),
            auth: auth.clone(),
        })
    }

    pub async fn append(
        &self,
        caller: &Can<Work>,
        id: AttemptId,
        request: AppendLog,
        key: IdempotencyKey,
    ) -> Result<Replayable<Appended>> {
        log::check_entries(&request.entries)?;
        let key = key.bind(caller, "append_log", &(id, &request));
        let mut tx = self.db.begin(caller.tenant()).await?;
        if let Some(appended) = tx.replay(key).await? {
            return Ok(Replayable::replay(appended));
        }
        let attempt = self
            .fences
            .lock_for_evidence(&mut tx, caller, id, &request.fence, request.late)
            .await?;
        let mut head = store::leases::log_head(&mut tx, id)
            .await?
            .for_generation(attempt.generation);
        let added = log::append(
            &mut head,
            request.sequence,
            request.entries,
            limits::LOG_BYTES,
        )?;
        store::leases::append_log(&mut tx, id, &added).await?;
        tx.after_commit(move |wakeups| wakeups.announce(Topic::Log(id)));
        tx.commit_with_outcome(&head.appended()).await?;
        Ok(Replayable::fresh(head.appended()))
    }

    pub async fn list(
        &self,
        caller: &Can<ReadTasks>,
        id: AttemptId,
        query: &PageQuery,
    ) -> Result<Page<LogEntry>> {
        let paging = Paging::of(query)?;
        let (entries, _) = self
            .read(caller, id, paging.after.unwrap_or(0), paging.fetch())
            .await?;
        Ok(paging.page_of_rows(entries, |entry| entry.number))
    }

    pub async fn follow(
        self: &Arc<Self>,
        caller: &Can<ReadTasks>,
        attempt: AttemptId,
        after: u32,
    ) -> Result<LogFeed> {
        // Once a stream has begun, it is too late to say that there is no such attempt.
        read_attempt(&mut self.db.read(caller.tenant()).await?, caller, attempt).await?;
        let signal = self.wakeups.subscribe(Topic::Log(attempt));
        Ok(LogFeed {
            service: self.clone(),
            caller: Caller::clone(caller),
            attempt,
            after,
            signal,
        })
    }

    /// Returns log entries, and whether the attempt had ended before they were read.
    async fn read(
        &self,
        caller: &Caller,
        id: AttemptId,
        after: u32,
        limit: u32,
    ) -> Result<(Rows<LogEntry>, bool)> {
        let mut tx = self.db.begin(caller.tenant()).await?;
        let attempt = read_attempt(&mut tx, caller, id).await?;
        let has_ended = attempt.state != AttemptState::Active;
        let entries = store::leases::list_log_entries(&mut tx, id, after, limit).await?;
        // Segments are looked for second, so that entries which are packed meanwhile are found.
        let is_next = |first: &LogEntry| first.number - 1 == after;
        let segment = match entries.items.first().is_some_and(is_next) {
            true => None,
            false => store::leases::find_log_segment(&mut tx, id, after).await?,
        };
        drop(tx);
        let Some(segment) = segment else {
            return Ok((entries, has_ended));
        };
        let chunks: Vec<_> = self
            .blobs
            .read(caller.tenant(), segment.blob)
            .try_collect()
            .await?;
        let mut items = store::leases::entries_of_segment(&chunks.concat())?;
        items.retain(|entry| entry.number > after);
        let is_cut = segment.has_more || items.len() > limit as usize;
        items.truncate(limit as usize);
        Ok((Rows { items, is_cut }, has_ended))
    }
}

pub struct LogFeed {
    service: Arc<Logs>,
    caller: Caller,
    attempt: AttemptId,
    after: u32,
    signal: Arc<Signal>,
}

impl LogFeed {
    /// Waits for entries. Returns an empty list once the attempt has ended and all entries are
    /// read. `None` breaks the feed off, for the same causes as in an event feed.
    pub async fn next(&mut self) -> Option<Vec<LogEntry>> {
        while !self.service.background.is_draining() {
            self.service.auth.reauthenticate(&self.caller).await.ok()?;
            let grown = self.signal.notify.notified();
            let (Rows { items: entries, .. }, ended) = self
                .service
                .read(&self.caller, self.attempt, self.after, FEED_ENTRIES)
                .await
                .ok()?;
            if ended || !entries.is_empty() {
                self.after = entries.last().map_or(self.after, |last| last.number);
                return Some(entries);
            }
            // The slow poll signals every second, which is how the attempt's end is noticed.
            self.service.background.unless_draining(grown).await;
        }
        None
    }
}
