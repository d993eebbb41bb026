use std::time::Duration;

use fencepost_wire::{Event, EventQuery};
use reqwest::Response;

use crate::{Client, Error, Result};

/// The server sends a keep-alive far more often than this.
const SILENCE: Duration = Duration::from_secs(45);

/// One connection to the event stream.
pub struct EventStream {
    client: Client,
    response: Response,
    unread: Vec<u8>,
}

impl Client {
    pub async fn follow_events(&self, query: &EventQuery) -> Result<EventStream> {
        let response = patiently(self.send(self.query("/events/stream", query)?)).await??;
        Ok(EventStream { client: self.clone(), response, unread: Vec::new() })
    }
}

impl EventStream {
    /// `None` when the server ends the stream. Follow again with the last event's id as the cursor.
    pub async fn next(&mut self) -> Result<Option<Event>> {
        loop {
            while let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let line: Vec<_> = self.unread.drain(..=end).collect();
                // The server writes each event on one line.
                if let Some(data) = line.strip_prefix(b"data:") {
                    return serde_json::from_slice(data)
                        .map_err(|error| Error::Settings(format!("an event is unreadable: {error}")));
                }
            }
            match patiently(self.response.chunk()).await?.map_err(|error| self.client.transport(&error))? {
                Some(chunk) => self.unread.extend_from_slice(&chunk),
                None => return Ok(None),
            }
        }
    }
}

async fn patiently<T>(future: impl Future<Output = T>) -> Result<T> {
    tokio::time::timeout(SILENCE, future)
        .await
        .map_err(|_| Error::Transport("the event stream fell silent".into()))
}
