//! The routes for preparing tasks, asking questions, and reading and deciding approvals.

use axum::Json;
use fencepost_engine::permission::{DecideApprovals, ReadOwnWork, ReadTasks, Work, WriteTasks};
use fencepost_wire::{
    Approval, ApprovalContext, ApprovalId, ApprovalQuery, AskQuestion, AttemptId, CreateTask,
    Decide, Page, Prepared, WaitQuery,
};
use utoipa_axum::routes;

use super::Routes;
use crate::http::body::Body;
use crate::http::extract::{Auth, Key, Params, Target};
use crate::http::reply::{self, Reply};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(prepare_task))
        .routes(routes!(list_approvals))
        .routes(routes!(get_approval))
        .routes(routes!(get_approval_context))
        .routes(routes!(decide_approval))
        .routes(routes!(ask_question))
}

/// See what a task would run
///
/// It expands the request and all the skills that it reaches, and makes nothing. The report holds no input's value.
#[utoipa::path(post, path = "/api/v1/prepare", tag = "approvals", security(("bearer" = ["tasks:write"])),
    request_body = CreateTask, responses((status = 200, description = "Ready or blocked.", body = Prepared)))]
async fn prepare_task(
    Auth(engine, caller): Auth<WriteTasks>,
    Body(request): Body<CreateTask>,
) -> Reply<Json<Prepared>> {
    Ok(Json(engine.tasks.prepare(&caller, request).await?))
}

/// List approvals
#[utoipa::path(get, path = "/api/v1/approvals", tag = "approvals", security(("bearer" = ["tasks:read"])), params(ApprovalQuery),
    responses((status = 200, description = "Newest first, without `content` and `report`.", body = Page<Approval>)))]
async fn list_approvals(
    Auth(engine, caller): Auth<ReadTasks>,
    Params(query): Params<ApprovalQuery>,
) -> Reply<Json<Page<Approval>>> {
    Ok(Json(engine.approvals.list(&caller, &query).await?))
}

/// Read an approval, or wait for its decision
///
/// With `tasks:work` alone, a caller reads the questions that it asked.
#[utoipa::path(get, path = "/api/v1/approvals/{id}", tag = "approvals",
    security(("bearer" = ["tasks:read"]), ("bearer" = ["tasks:work"])), params(("id" = ApprovalId, Path), WaitQuery),
    responses((status = 200, description = "The approval.", body = Approval)))]
async fn get_approval(
    Auth(engine, caller): Auth<ReadOwnWork>,
    Target(id): Target<ApprovalId>,
    Params(query): Params<WaitQuery>,
) -> Reply<Json<Approval>> {
    Ok(Json(engine.approvals.get(&caller, id, &query).await?))
}

/// Read what helps to decide an approval
///
/// It says whether the caller may decide, which worker recorded the evidence, and what the work has cost.
#[utoipa::path(get, path = "/api/v1/approvals/{id}/context", tag = "approvals", security(("bearer" = ["tasks:read"])),
    params(("id" = ApprovalId, Path)), responses((status = 200, description = "The context.", body = ApprovalContext)))]
async fn get_approval_context(
    Auth(engine, caller): Auth<ReadTasks>,
    Target(id): Target<ApprovalId>,
) -> Reply<Json<ApprovalContext>> {
    Ok(Json(engine.decisions.context(&caller, id).await?))
}

/// Approve or reject
///
/// The same decision by the same caller again is a replay.
#[utoipa::path(post, path = "/api/v1/approvals/{id}/decision", tag = "approvals", security(("bearer" = ["approvals:decide"])),
    params(("id" = ApprovalId, Path)), request_body = Decide, responses(
    (status = 200, description = "The approval.", body = Approval),
    (status = 409, description = "The digest is wrong, or the approval is no longer pending."),
))]
async fn decide_approval(
    Auth(engine, caller): Auth<DecideApprovals>,
    Target(id): Target<ApprovalId>,
    Key(key): Key,
    Body(request): Body<Decide>,
) -> Reply {
    reply::ok(engine.decisions.decide(&caller, id, request, key).await?)
}

/// Ask a person
///
/// Keep heartbeating while it waits. It is void once the attempt has ended.
#[utoipa::path(post, path = "/api/v1/attempts/{id}/approvals", tag = "approvals", security(("bearer" = ["tasks:work"])),
    params(("id" = AttemptId, Path)), request_body = AskQuestion, responses(
    (status = 201, description = "The approval, which is pending.", body = Approval),
    (status = 409, description = "The fence no longer holds."),
))]
async fn ask_question(
    Auth(engine, caller): Auth<Work>,
    Target(id): Target<AttemptId>,
    Key(key): Key,
    Body(question): Body<AskQuestion>,
) -> Reply {
    reply::created(engine.questions.ask(&caller, id, question, key).await?)
}
