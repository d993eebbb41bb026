//! Puts many attempts' heartbeats or completions in one request.

use std::collections::VecDeque;
use std::time::Duration;

use fencepost_wire::{AttemptId, Batch, BatchOutcomes, Json, limits};
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};

use crate::{Client, Error, Result};

/// The server takes far more, but nginx by default takes 1 MiB.
const BATCH_BYTES: usize = 512 * 1024;

/// Removes as many of the first items as go in one request. The first always does.
pub(super) fn take_batch<T>(items: &mut VecDeque<T>, bytes_of: impl Fn(&T) -> usize) -> Vec<T> {
    let mut bytes = 0;
    let fitting = items.iter().take(limits::BATCH_ITEMS).take_while(|item| {
        bytes += bytes_of(item);
        bytes <= BATCH_BYTES
    });
    let count = fitting.count().max(1).min(items.len());
    items.drain(..count).collect()
}

struct Waiting {
    item: Json,
    timeout: Duration,
    outcome: oneshot::Sender<Result<()>>,
}

/// Sends an item at once. The items that come meanwhile share the next request.
pub(super) struct Batcher(mpsc::UnboundedSender<Waiting>);

impl Batcher {
    pub fn spawn(client: Client, path: &'static str) -> Self {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut arrived = Vec::new();
            while receiver.recv_many(&mut arrived, limits::BATCH_ITEMS).await > 0 {
                let mut waiting: VecDeque<Waiting> = arrived.drain(..).collect();
                while !waiting.is_empty() {
                    let batch = take_batch(&mut waiting, |one| one.item.as_str().len());
                    send_batch(&client, path, batch).await;
                }
            }
        });
        Self(sender)
    }

    /// Tries once, and fails if this item is refused.
    pub async fn send<T: Serialize>(
        &self,
        attempt_id: AttemptId,
        request: &T,
        timeout: Duration,
    ) -> Result<()> {
        #[derive(Serialize)]
        struct Item<'a, T> {
            attempt_id: AttemptId,
            #[serde(flatten)]
            request: &'a T,
        }
        let (outcome, answered) = oneshot::channel();
        let item = Json::of(&Item {
            attempt_id,
            request,
        });
        let _ = self.0.send(Waiting {
            item,
            timeout,
            outcome,
        });
        let unanswered = |_| Err(Error::Transport("the reply lacks an outcome".into()));
        answered.await.unwrap_or_else(unanswered)
    }
}

async fn send_batch(client: &Client, path: &str, batch: Vec<Waiting>) {
    let items = batch.iter().map(|one| one.item.clone()).collect();
    let timeout = batch.iter().map(|one| one.timeout).min();
    let request = client.post(path, &Batch { items }, None);
    let reply = client.fetch_within(request, timeout.unwrap_or_default());
    match reply.await {
        Ok(BatchOutcomes { items }) => {
            for (one, outcome) in batch.into_iter().zip(items) {
                let refusal = outcome.error.map(|problem| Error::Problem(problem.into()));
                let _ = one.outcome.send(refusal.map_or(Ok(()), Err));
            }
        }
        // A proxy that refuses a request for one item's sake must not fail the others.
        Err(Error::Settings(_)) if batch.len() > 1 => {
            for one in batch {
                Box::pin(send_batch(client, path, vec![one])).await;
            }
        }
        Err(error) => {
            for one in batch {
                let _ = one.outcome.send(Err(error.clone()));
            }
        }
    }
}
