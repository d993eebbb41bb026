//! Calls a user's handler, and turns whatever happens into an outcome.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use fencepost_wire::{Json, decode_with, limits};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::attempt::Attempt;
use super::errors::Failure;
use super::task::{Task, encode};

type Outcome = Result<Json, Failure>;
type Blocking = dyn Fn(&Arc<Attempt>, Handle) -> Outcome + Send + Sync;

#[derive(Clone)]
pub(super) struct Handler(Arc<Blocking>);

impl Handler {
    pub fn new<Input, Output, F>(handler: impl Fn(Task<Input>) -> F + Send + Sync + 'static) -> Self
    where
        Input: DeserializeOwned,
        Output: Serialize,
        F: Future<Output = Result<Output, Failure>>,
    {
        Self(Arc::new(move |attempt, runtime| {
            let text = attempt
                .lease
                .task
                .input
                .as_ref()
                .map_or("null", Json::as_str);
            let input = decode_with(&mut serde_json::Deserializer::from_str(text))
                .map_err(|why| Failure::permanent(format!("the input does not fit: {why}")))?;
            let output = runtime.block_on(async {
                tokio::select! {
                    biased;
                    () = attempt.stopped.cancelled() => {
                        let _ = attempt.tell();
                        Err(Failure::from("the handler was stopped"))
                    }
                    output = handler(Task::new(attempt.clone(), input)) => output,
                }
            })?;
            encode(&output, "it", limits::PAYLOAD_BYTES).map_err(Failure::unsendable)
        }))
    }

    /// Runs the handler on a thread of its own, where it cannot hold up a heartbeat.
    pub async fn run(self, attempt: Arc<Attempt>) -> Outcome {
        let runtime = Handle::current();
        let (sender, ended) = oneshot::channel();
        let thread = std::thread::Builder::new().name("fencepost-handler".into());
        thread.spawn(move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| self.0(&attempt, runtime)));
            let _ = sender.send(outcome.unwrap_or_else(|panic| {
                let message = panic.downcast_ref::<String>().map(String::as_str);
                let message = message.or(panic.downcast_ref::<&str>().copied());
                Err(format!("the handler panicked: {}", message.unwrap_or_default()).into())
            }));
        })?;
        ended.await?
    }
}
