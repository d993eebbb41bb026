//! Sends a log to the server. The server skips a repeated batch by its sequence number.

use std::fs;
use std::path::Path;
use std::time::Duration;

use fencepost_client::{Client, Result, retry_transient};
use fencepost_wire::{AppendLog, Appended, AttemptId};
use tokio::time::sleep;

use super::queue::{Batch, Queue};
use super::{Log, file_in};
use crate::journal::Entry;

const GATHER_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LogStart {
    New,
    /// An earlier instance may have sent part of the log.
    Resumed,
}

/// Sends the run's log until the future is dropped.
pub(crate) async fn ship(log: &Log, client: &Client, entry: &Entry, start: LogStart) {
    let queue = &log.queue;
    let send_current = async || {
        let batch = queue.borrow().in_flight.clone();
        let sent = retry_transient("send the log", || {
            send(client, entry.attempt, &entry.fence, batch.clone())
        })
        .await;
        queue.send_modify(|queue| queue.in_flight = None);
        sent
    };
    let mut sent = if start == LogStart::New {
        Ok(Appended {
            next_sequence: 0,
            truncated: false,
        })
    } else {
        send_current().await
    };
    while let Ok(Appended {
        next_sequence,
        truncated: false,
    }) = sent
    {
        let _ = queue.subscribe().wait_for(Queue::has_unsent).await;
        queue.send_modify(|queue| queue.take(next_sequence));
        sent = send_current().await;
        if !queue.borrow().has_whole_batch() {
            sleep(GATHER_PAUSE).await;
        }
    }
    if let Err(error) = sent
        && error.stale_reason().is_none()
    {
        tracing::warn!(task = %entry.task, %error, "the rest of the log is lost");
    }
    queue.send_modify(Queue::close);
}

/// Sends the rest of the log of a run that will not be resumed. A person needs the last lines in
/// order to resolve the task.
pub(crate) async fn ship_leftovers(client: &Client, folder: &Path, entry: &Entry) {
    let path = file_in(folder);
    if !path.exists() {
        return;
    }
    let mut queue = Queue::read(&path);
    // Sequence numbers come from the file alone, so two concurrent calls send the same batches.
    queue.in_flight.get_or_insert(Batch {
        sequence: 0,
        entries: Vec::new(),
    });
    while let Some(batch) = queue.in_flight.take() {
        let next_sequence = batch.sequence + batch.entries.len() as u32;
        match send(client, entry.attempt, &entry.fence, Some(batch)).await {
            Ok(Appended {
                truncated: false, ..
            }) if queue.has_unsent() => queue.take(next_sequence),
            Ok(_) => drop(fs::remove_file(&path)),
            // The task may yet become `uncertain`, so the next report to the server tries again.
            Err(_) => {}
        }
    }
}

/// Sends one batch. With no batch, the call only asks for the next sequence number.
async fn send(
    client: &Client,
    attempt: AttemptId,
    fence: &str,
    batch: Option<Batch>,
) -> Result<Appended> {
    let (sequence, entries) = batch
        .map(|batch| (Some(batch.sequence), batch.entries))
        .unwrap_or_default();
    client
        .append_log(
            attempt,
            &AppendLog {
                fence: fence.into(),
                sequence,
                entries,
                late: true,
            },
        )
        .await
}
