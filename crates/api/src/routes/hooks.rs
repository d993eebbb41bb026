use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::routing::post;
use fencepost_engine::Incoming;
use fencepost_engine::permission::{ReadConfig, ReadTasks, WriteConfig};
use fencepost_wire::{
    Accepted, Delivery, DeliveryId, DeliveryOutcome, Error, Hook, HookSpec, Name, Page, PageQuery, limits,
};
use serde::Deserialize;
use utoipa_axum::routes;

use super::Routes;
use crate::body::{self, Body};
use crate::extract::{Auth, IfMatch, Params, Target, credentials};
use crate::reply::{self, Reply};
use crate::{App, requests};

pub(crate) const INGRESS: &str = "/hooks/{tenant}/{hook}";

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_hooks))
        .routes(routes!(put_hook, get_hook, delete_hook))
        .routes(routes!(list_deliveries))
        .routes(routes!(get_delivery))
        .routes(routes!(deliver))
        .route(&format!("{INGRESS}/"), post(deliver))
        .route(&format!("{INGRESS}/{{*rest}}"), post(deliver))
}

/// Create or replace a hook
#[utoipa::path(put, path = "/api/v1/hooks/{name}", tag = "hooks", security(("bearer" = ["config:write"])),
    params(("name" = Name, Path)), request_body = HookSpec, responses(
    (status = 200, description = "It existed.", body = Hook),
    (status = 201, description = "It is new.", body = Hook),
))]
async fn put_hook(
    Auth(engine, caller): Auth<WriteConfig>,
    Target(name): Target<Name>,
    IfMatch(expected): IfMatch,
    Body(spec): Body<HookSpec>,
) -> Reply {
    let put = engine.put_hook(&caller, &name, spec, expected).await?;
    reply::put(put.value.version, put)
}

/// Read a hook
#[utoipa::path(get, path = "/api/v1/hooks/{name}", tag = "hooks", security(("bearer" = ["config:read"])),
    params(("name" = Name, Path)), responses((status = 200, description = "The hook, without its secrets.", body = Hook)))]
async fn get_hook(Auth(engine, caller): Auth<ReadConfig>, Target(name): Target<Name>) -> Reply {
    let hook = engine.hook(&caller, &name).await?;
    reply::versioned(hook.version, hook)
}

/// List hooks
#[utoipa::path(get, path = "/api/v1/hooks", tag = "hooks", security(("bearer" = ["config:read"])), params(PageQuery),
    responses((status = 200, description = "By name.", body = Page<Hook>)))]
async fn list_hooks(
    Auth(engine, caller): Auth<ReadConfig>,
    Params(query): Params<PageQuery>,
) -> Reply<Json<Page<Hook>>> {
    Ok(Json(engine.list_hooks(&caller, &query).await?))
}

/// Delete a hook
#[utoipa::path(delete, path = "/api/v1/hooks/{name}", tag = "hooks", security(("bearer" = ["config:write"])),
    params(("name" = Name, Path)), responses((status = 204, description = "It is gone. Its deliveries and tasks stay.")))]
async fn delete_hook(
    Auth(engine, caller): Auth<WriteConfig>,
    Target(name): Target<Name>,
    IfMatch(expected): IfMatch,
) -> Reply<StatusCode> {
    engine.delete_hook(&caller, &name, expected).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List a hook's deliveries
#[utoipa::path(get, path = "/api/v1/hooks/{name}/deliveries", tag = "hooks", security(("bearer" = ["tasks:read"])),
    params(("name" = Name, Path), PageQuery), responses((status = 200, description = "Newest first.", body = Page<Delivery>)))]
async fn list_deliveries(
    Auth(engine, caller): Auth<ReadTasks>,
    Target(name): Target<Name>,
    Params(query): Params<PageQuery>,
) -> Reply<Json<Page<Delivery>>> {
    Ok(Json(engine.list_deliveries(&caller, &name, &query).await?))
}

/// Read a delivery
#[utoipa::path(get, path = "/api/v1/deliveries/{id}", tag = "hooks", security(("bearer" = ["tasks:read"])),
    params(("id" = DeliveryId, Path)), responses((status = 200, description = "The delivery.", body = Delivery)))]
async fn get_delivery(
    Auth(engine, caller): Auth<ReadTasks>,
    Target(id): Target<DeliveryId>,
) -> Reply<Json<Delivery>> {
    Ok(Json(engine.delivery(&caller, id).await?))
}

#[derive(Deserialize)]
struct Address {
    tenant: Name,
    hook: Name,
    #[serde(default)]
    rest: String,
}

/// Send a webhook
///
/// The sender proves itself by the hook's scheme: a signature over the raw body, or for `bearer` a token with
/// `tasks:write`. The delivery and its task are committed before the reply.
#[utoipa::path(post, path = INGRESS, tag = "hooks", params(("tenant" = Name, Path), ("hook" = Name, Path)),
    request_body(description = "Up to 25 MiB.", content(
        (fencepost_wire::Json = "application/json", example = json!({"action": "completed", "workflow_run": {"conclusion": "failure"}})),
        (Object = "application/x-www-form-urlencoded"),
        (String = "text/plain"),
    )),
    responses(
        (status = 200, description = "A duplicate of an earlier delivery.", body = Accepted),
        (status = 202, description = "It is stored: `routed`, `unmatched`, `ignored` or `error`.", body = Accepted),
        (status = 401, description = "The signature or token is missing or wrong."),
        (status = 429, description = "The tenant is over its request rate, or its queue is full. Nothing is stored."),
        (status = 403, description = "The token lacks `tasks:write`, or is bound to another agent; or the tenant is suspended."),
    ),
)]
async fn deliver(
    State(app): State<App>,
    address: Result<Path<Address>, PathRejection>,
    request: Request,
) -> Reply<(StatusCode, Json<Accepted>)> {
    let Path(Address { tenant, hook, rest }) = address.map_err(|_| Error::not_found("hook"))?;
    let (parts, body) = request.into_parts();
    let visit = requests::visit();
    let inbox = app.engine.inbox(&tenant, &hook, credentials(&visit, &parts.headers)).await?;
    let incoming = Incoming {
        body: body::read(body, limits::WEBHOOK_BODY_BYTES, &app.webhook_bodies, app.client_timeout).await?,
        visit,
        path: rest,
        query: parts.uri.query().unwrap_or_default().into(),
        headers: parts.headers,
    };
    let accepted = app.engine.deliver(inbox, incoming).await?;
    let status =
        if accepted.outcome == DeliveryOutcome::Duplicate { StatusCode::OK } else { StatusCode::ACCEPTED };
    Ok((status, Json(accepted)))
}
