//! Calls the API for what agents say to each other, and for what they remember.

use std::time::Duration;

use fencepost_wire::*;
use reqwest::Method;

use crate::{Client, Result, TIMEOUT};

impl Client {
    pub async fn send_message(
        &self,
        request: &SendMessage,
        idempotency_key: Option<&str>,
    ) -> Result<SentMessage> {
        self.fetch(self.post("/messages", request, idempotency_key))
            .await
    }

    pub async fn message(&self, id: MessageId, wait_seconds: u32) -> Result<SentMessage> {
        let request = self.query(
            &format!("/messages/{id}"),
            &MessageQuery {
                wait_seconds: Some(wait_seconds),
            },
        )?;
        self.fetch_within(request, TIMEOUT + Duration::from_secs(wait_seconds.into()))
            .await
    }

    pub async fn reply_to_message(&self, id: AttemptId, request: &SendReply) -> Result<Message> {
        self.fetch(self.post(&format!("/attempts/{id}/reply"), request, None))
            .await
    }

    pub async fn conversation(&self, id: AttemptId, fence: &str) -> Result<Conversation> {
        let request = self.request(Method::GET, &format!("/attempts/{id}/conversation"));
        self.fetch(request.header("fencepost-fence", fence)).await
    }

    pub async fn save_conversation(&self, id: AttemptId, request: &SaveConversation) -> Result<()> {
        let request = self.with_body(
            Method::PUT,
            &format!("/attempts/{id}/conversation"),
            request,
        );
        self.send(request.timeout(TIMEOUT)).await.map(drop)
    }
}
