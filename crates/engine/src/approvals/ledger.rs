//! Stores changes to approvals, each with its event.

use chrono::{DateTime, TimeDelta, Utc};
use fencepost_domain::events::EventType;
use fencepost_store as store;
use fencepost_store::events::{Author, EventSubject, NewEvent};
use fencepost_wire::{
    Actor, Approval, ApprovalKind, ApprovalPolicy, ApprovalState, AttemptId, Digest, Drift, Json,
    Name, Result, RunId, TaskId, Workspace,
};
use serde_json::json;

use crate::infra::database::UnitOfWork;
use crate::infra::support::new_id;

/// What is asked, and by whom.
pub(crate) struct NewApproval {
    pub kind: ApprovalKind,
    pub digest: Digest,
    pub title: String,
    pub content: Json,
    pub report: Json,
    pub workspace: Option<Workspace>,
    pub artifacts: Vec<Digest>,
    pub answer_schema: Option<Json>,
    pub task_id: Option<TaskId>,
    pub attempt_id: Option<AttemptId>,
    pub step: Option<(RunId, String)>,
    pub agent: Option<Name>,
    pub requested_by: Actor,
}

pub(crate) async fn open(
    tx: &mut UnitOfWork,
    request: NewApproval,
    policy: &ApprovalPolicy,
    by: &Author,
) -> Result<Approval> {
    let approval = draft(request, policy, tx.now().await?);
    open_drafts(tx, std::slice::from_ref(&approval), by).await?;
    Ok(approval)
}

/// Makes a pending approval, for [`open_drafts`] to store.
pub(crate) fn draft(request: NewApproval, policy: &ApprovalPolicy, now: DateTime<Utc>) -> Approval {
    Approval {
        id: new_id(),
        kind: request.kind,
        state: ApprovalState::Pending,
        digest: request.digest,
        title: request.title,
        content: Some(request.content),
        report: Some(request.report),
        workspace: request.workspace,
        artifacts: request.artifacts,
        answer_schema: request.answer_schema,
        task_id: request.task_id,
        attempt_id: request.attempt_id,
        run_id: request.step.as_ref().map(|(run, _)| *run),
        step: request.step.map(|(_, step)| step),
        agent: request.agent,
        requested_by: request.requested_by,
        created_at: now,
        expires_at: now + TimeDelta::seconds(policy.expiry_seconds.into()),
        deadline: None,
        decided_by: None,
        decided_at: None,
        note: None,
        answer: None,
        reason: None,
        drift: Vec::new(),
    }
}

pub(crate) async fn open_drafts(
    tx: &mut UnitOfWork,
    drafts: &[Approval],
    by: &Author,
) -> Result<()> {
    store::approvals::insert(tx, drafts).await?;
    let events = Vec::from_iter(
        drafts
            .iter()
            .map(|draft| (tx.tenant(), event_of(draft, by))),
    );
    Ok(store::events::stage_all(tx, &events).await?)
}

pub(crate) async fn record(tx: &mut UnitOfWork, approval: &Approval, by: &Author) -> Result<()> {
    store::approvals::update(tx, approval).await?;
    Ok(store::events::stage(tx, event_of(approval, by)).await?)
}

pub(crate) async fn expire(tx: &mut UnitOfWork, approval: &mut Approval) -> Result<()> {
    approval.state = ApprovalState::Expired;
    approval.reason = Some("nobody decided in time".into());
    record(tx, approval, &Author::system("review")).await
}

/// Voids an approval. Its reason is `cause`, followed by a description of the drift.
pub(crate) async fn void(
    tx: &mut UnitOfWork,
    approval: &mut Approval,
    cause: &str,
    drift: Vec<Drift>,
) -> Result<()> {
    let reason = if drift.is_empty() {
        cause.into()
    } else {
        format!(
            "{cause}: {}",
            fencepost_domain::approvals::approval::describe(&drift)
        )
    };
    approval.state = ApprovalState::Void;
    approval.reason = Some(reason);
    approval.drift = drift;
    record(tx, approval, &Author::system("review")).await
}

fn event_of<'a>(approval: &'a Approval, author: &'a Author) -> NewEvent<'a> {
    let kind = match approval.state {
        ApprovalState::Pending => EventType::ApprovalRequested,
        ApprovalState::Approved => EventType::ApprovalApproved,
        ApprovalState::Rejected => EventType::ApprovalRejected,
        ApprovalState::Expired => EventType::ApprovalExpired,
        ApprovalState::Void | ApprovalState::Newer(_) => EventType::ApprovalVoided,
    };
    let data = json!({"kind": approval.kind, "digest": approval.digest, "run_id": approval.run_id, "drift": approval.drift});
    NewEvent {
        kind,
        subject: EventSubject::Approval(approval),
        author,
        data,
    }
}
