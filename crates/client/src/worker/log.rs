//! Sends an attempt's log in order, with each entry stored once.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use fencepost_wire::{AppendLog, Code, Json, LogKind, LossyText, NewLogEntry, limits};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::attempt::{Attempt, lock};
use super::batches::take_batch;

const GATHER: Duration = Duration::from_millis(200);
/// Even if every character needs an escape, an entry of this size fits in a request.
const ENTRY_BYTES: usize = 64_000;

#[derive(Default)]
pub(super) struct Log {
    queue: Mutex<Queue>,
    added: Notify,
    closed: CancellationToken,
}

#[derive(Default)]
struct Queue {
    unsent: VecDeque<NewLogEntry>,
    weight: usize,
}

impl Log {
    pub fn add(&self, kind: LogKind, mut text: &str, mut data: Option<Json>) {
        let mut queue = lock(&self.queue);
        // The entry that passes the server's limit is still sent, so that the server marks the cut.
        while queue.weight <= limits::LOG_BYTES {
            let (piece, rest) = text.split_at(text.floor_char_boundary(ENTRY_BYTES));
            let entry = NewLogEntry {
                kind,
                text: LossyText(piece.into()),
                data: data.take(),
            };
            queue.weight += entry.weight();
            queue.unsent.push_back(entry);
            text = rest;
            if text.is_empty() {
                break;
            }
        }
        self.added.notify_one();
    }

    pub fn close(&self) {
        self.closed.cancel();
    }

    /// Returns once the log is closed and sent.
    pub async fn ship(&self, attempt: &Attempt) {
        let mut sequence = 0;
        loop {
            let is_last_round = self.closed.is_cancelled();
            let entries = take_batch(&mut lock(&self.queue).unsent, |entry| {
                Json::of(entry).as_str().len()
            });
            if !entries.is_empty() {
                sequence = append(attempt, sequence, entries).await;
            } else if is_last_round {
                return;
            } else if self
                .closed
                .run_until_cancelled(self.added.notified())
                .await
                .is_some()
            {
                let _ = timeout(GATHER, self.closed.cancelled()).await;
            }
        }
    }
}

/// Returns the next sequence number.
async fn append(attempt: &Attempt, sequence: u32, entries: Vec<NewLogEntry>) -> u32 {
    let lease = &attempt.lease;
    let request = AppendLog {
        fence: lease.fence.clone(),
        sequence: Some(sequence),
        entries,
        late: false,
    };
    loop {
        match attempt
            .server
            .client
            .append_log(lease.attempt.id, &request)
            .await
        {
            Ok(appended) => return appended.next_sequence,
            // An outage is waited out, but a log that the server cannot take must not hold back the
            // outcome.
            Err(error) if error.is_transient() && !error.is(Code::Internal) => {
                sleep(error.retry_pause()).await;
            }
            Err(error) => {
                if !error.is(Code::AttemptStale) {
                    tracing::warn!(task = %lease.task.id, %error, "some log entries are lost");
                }
                return sequence;
            }
        }
    }
}
