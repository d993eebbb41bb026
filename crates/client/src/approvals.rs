//! Calls the API for approvals, task previews and task receipts.

use std::time::Duration;

use fencepost_wire::*;

use crate::{Client, Result, TIMEOUT};

impl Client {
    pub async fn prepare(&self, request: &CreateTask) -> Result<Prepared> {
        self.fetch(self.post("/prepare", request, None)).await
    }

    pub async fn approvals(&self, query: &ApprovalQuery) -> Result<Page<Approval>> {
        self.fetch(self.query("/approvals", query)?).await
    }

    pub async fn approval(&self, id: ApprovalId, query: &WaitQuery) -> Result<Approval> {
        let patience = TIMEOUT + Duration::from_secs(query.wait_seconds.unwrap_or(0).into());
        self.fetch_within(self.query(&format!("/approvals/{id}"), query)?, patience)
            .await
    }

    pub async fn decide(&self, id: ApprovalId, request: &Decide) -> Result<Approval> {
        self.fetch(self.post(&format!("/approvals/{id}/decision"), request, None))
            .await
    }

    pub async fn ask(
        &self,
        id: AttemptId,
        question: &AskQuestion,
        idempotency_key: Option<&str>,
    ) -> Result<Approval> {
        self.fetch(self.post(
            &format!("/attempts/{id}/approvals"),
            question,
            idempotency_key,
        ))
        .await
    }

    pub async fn task_receipt(&self, id: TaskId, query: &ReceiptQuery) -> Result<Receipt> {
        self.fetch(self.query(&format!("/tasks/{id}/receipt"), query)?)
            .await
    }
}
