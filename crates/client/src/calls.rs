//! Calls the API for agents, hooks, tasks, attempts, budgets, usage and events.

use std::time::Duration;

use fencepost_wire::*;
use reqwest::Method;
use reqwest::header::HeaderMap;

use crate::{Client, Result, TIMEOUT};

impl Client {
    /// Creates or replaces an agent, and also returns whether the agent is new.
    pub async fn put_agent(&self, name: &Name, spec: &AgentSpec) -> Result<(Agent, bool)> {
        self.fetch_with_created(self.with_body(Method::PUT, &format!("/agents/{name}"), spec))
            .await
    }

    /// Creates or replaces a hook, and also returns whether the hook is new.
    pub async fn put_hook(&self, name: &Name, spec: &HookSpec) -> Result<(Hook, bool)> {
        self.fetch_with_created(self.with_body(Method::PUT, &format!("/hooks/{name}"), spec))
            .await
    }

    pub async fn agent(&self, name: &Name) -> Result<Agent> {
        self.fetch(self.request(Method::GET, &format!("/agents/{name}")))
            .await
    }

    pub async fn set_agent_paused(&self, name: &Name, paused: bool) -> Result<Agent> {
        self.amend(
            &format!("/agents/{name}"),
            "AgentSpec",
            [("paused", Json::of(&paused))],
        )
        .await
    }

    pub async fn delete_agent(&self, name: &Name) -> Result<()> {
        self.delete(&format!("/agents/{name}")).await
    }

    pub async fn agents(&self, query: &PageQuery) -> Result<Page<Agent>> {
        self.fetch(self.query("/agents", query)?).await
    }

    pub async fn queues(&self, query: &PageQuery) -> Result<Page<Queue>> {
        self.fetch(self.query("/queues", query)?).await
    }

    pub async fn check_forges(&self) -> Result<ForgeChecks> {
        self.fetch(self.post("/forges/check", &NoFields {}, None))
            .await
    }

    pub async fn steer_task(&self, id: TaskId, request: &Steer) -> Result<SteeringMessage> {
        self.fetch(self.post(&format!("/tasks/{id}/steering"), request, None))
            .await
    }

    pub async fn steering(&self, id: TaskId) -> Result<SteeringMessages> {
        self.fetch(self.request(Method::GET, &format!("/tasks/{id}/steering")))
            .await
    }

    pub async fn read_steering(
        &self,
        id: AttemptId,
        request: &ReadSteering,
    ) -> Result<SteeringMessages> {
        self.fetch(self.post(&format!("/attempts/{id}/steering"), request, None))
            .await
    }

    pub async fn delete_hook(&self, name: &Name) -> Result<()> {
        self.delete(&format!("/hooks/{name}")).await
    }

    pub async fn hook(&self, name: &Name) -> Result<Hook> {
        self.fetch(self.request(Method::GET, &format!("/hooks/{name}")))
            .await
    }

    pub async fn hooks(&self, query: &PageQuery) -> Result<Page<Hook>> {
        self.fetch(self.query("/hooks", query)?).await
    }

    pub async fn deliveries(&self, hook: &Name, query: &DeliveryQuery) -> Result<Page<Delivery>> {
        self.fetch(self.query(&format!("/hooks/{hook}/deliveries"), query)?)
            .await
    }

    pub async fn delivery(&self, id: DeliveryId) -> Result<Delivery> {
        self.fetch(self.request(Method::GET, &format!("/deliveries/{id}")))
            .await
    }

    pub async fn replay_delivery(&self, id: DeliveryId) -> Result<Accepted> {
        self.fetch(self.post(&format!("/deliveries/{id}/replay"), &NoFields {}, None))
            .await
    }

    pub async fn dry_run(&self, hook: &Name, request: &DryRun) -> Result<Forecast> {
        self.fetch(self.post(&format!("/hooks/{hook}/dry-run"), request, None))
            .await
    }

    pub async fn hook_refusals(&self, hook: &Name) -> Result<HookRefusals> {
        self.fetch(self.request(Method::GET, &format!("/hooks/{hook}/refusals")))
            .await
    }

    /// Posts a webhook. `address` is `tenant/hook`, followed by any further path.
    pub async fn deliver(
        &self,
        address: &str,
        headers: HeaderMap,
        body: Vec<u8>,
        with_token: bool,
    ) -> Result<Accepted> {
        self.fetch(self.webhook(address, headers, body, with_token))
            .await
    }

    /// Creates a task, and also returns whether the task is new. If not, the request was dropped,
    /// and the returned task is the one that already has the request's key.
    pub async fn create_task(
        &self,
        request: &CreateTask,
        idempotency_key: Option<&str>,
    ) -> Result<(Task, bool)> {
        self.fetch_with_created(self.post("/tasks", request, idempotency_key))
            .await
    }

    pub async fn task(&self, id: TaskId) -> Result<Task> {
        self.fetch(self.request(Method::GET, &format!("/tasks/{id}")))
            .await
    }

    pub async fn tasks(&self, query: &TaskQuery) -> Result<Page<Task>> {
        self.fetch(self.query("/tasks", query)?).await
    }

    pub async fn assign_task(&self, id: TaskId, request: &AssignTask) -> Result<Task> {
        self.fetch(self.post(&format!("/tasks/{id}/assign"), request, None))
            .await
    }

    pub async fn cancel_task(&self, id: TaskId, request: &CancelTask) -> Result<Task> {
        self.fetch(self.post(&format!("/tasks/{id}/cancel"), request, None))
            .await
    }

    pub async fn retry_task(&self, id: TaskId) -> Result<Task> {
        self.fetch(self.post(&format!("/tasks/{id}/retry"), &NoFields {}, None))
            .await
    }

    pub async fn cancel_tasks(&self, request: &BulkCancel) -> Result<BulkOutcome> {
        self.fetch(self.post("/bulk/cancel", request, None)).await
    }

    pub async fn retry_tasks(&self, request: &BulkRetry) -> Result<BulkOutcome> {
        self.fetch(self.post("/bulk/retry", request, None)).await
    }

    pub async fn resolve_task(&self, id: TaskId, request: &ResolveTask) -> Result<Task> {
        self.fetch(self.post(&format!("/tasks/{id}/resolve"), request, None))
            .await
    }

    pub async fn claim(
        &self,
        agent: &Name,
        request: &Claim,
        idempotency_key: Option<&str>,
    ) -> Result<Claimed> {
        let patience = TIMEOUT + Duration::from_secs(request.wait_seconds.unwrap_or(0).into());
        let request = self.post(&format!("/agents/{agent}/claim"), request, idempotency_key);
        self.fetch_within(request, patience).await
    }

    pub async fn heartbeat(&self, id: AttemptId, request: &Heartbeat) -> Result<Renewed> {
        self.fetch(self.post(&format!("/attempts/{id}/heartbeat"), request, None))
            .await
    }

    pub async fn announce_push(
        &self,
        id: AttemptId,
        request: &AnnouncePush,
    ) -> Result<AnnouncedPush> {
        self.fetch(self.post(&format!("/attempts/{id}/pushes"), request, None))
            .await
    }

    pub async fn complete(&self, id: AttemptId, request: &Complete) -> Result<Ended> {
        self.fetch(self.post(&format!("/attempts/{id}/complete"), request, None))
            .await
    }

    pub async fn abandon(&self, id: AttemptId, request: &Release) -> Result<Ended> {
        self.fetch(self.post(&format!("/attempts/{id}/abandon"), request, None))
            .await
    }

    pub async fn release(&self, id: AttemptId, request: &Release) -> Result<Ended> {
        self.fetch(self.post(&format!("/attempts/{id}/release"), request, None))
            .await
    }

    pub async fn attempts(&self, task: TaskId, query: &PageQuery) -> Result<Page<Attempt>> {
        self.fetch(self.query(&format!("/tasks/{task}/attempts"), query)?)
            .await
    }

    pub async fn append_log(&self, id: AttemptId, request: &AppendLog) -> Result<Appended> {
        self.fetch(self.post(&format!("/attempts/{id}/logs"), request, None))
            .await
    }

    pub async fn log(&self, id: AttemptId, query: &PageQuery) -> Result<Page<LogEntry>> {
        self.fetch(self.query(&format!("/attempts/{id}/logs"), query)?)
            .await
    }

    pub async fn budgets(&self, query: &BudgetQuery) -> Result<BudgetStatuses> {
        self.fetch(self.query("/budgets", query)?).await
    }

    pub async fn apply(&self, request: &Apply) -> Result<Applied> {
        self.fetch(self.with_body(Method::PUT, "/apply", request))
            .await
    }

    pub async fn put_budgets(&self, request: &TenantBudgets) -> Result<BudgetStatuses> {
        self.fetch(self.with_body(Method::PUT, "/budgets", request))
            .await
    }

    pub async fn usage(&self, query: &UsageQuery) -> Result<UsageReport> {
        self.fetch(self.query("/usage", query)?).await
    }

    pub async fn stats(&self, query: &StatsQuery) -> Result<Stats> {
        self.fetch(self.query("/stats", query)?).await
    }

    pub async fn events(&self, query: &EventQuery) -> Result<EventPage> {
        self.fetch(self.query("/events", query)?).await
    }
}
