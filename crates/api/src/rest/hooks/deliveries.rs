//! The routes for receiving webhooks, and for reading and replaying their deliveries.

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::post;
use fencepost_engine::Incoming;
use fencepost_engine::permission::{ReadConfig, ReadTasks, WriteTasks};
use fencepost_wire::{
    Accepted, Delivery, DeliveryId, DeliveryOutcome, DeliveryQuery, DryRun, Error, Forecast,
    HookFailure, HookRefusals, Name, NoFields, Page, PageQuery, limits,
};
use serde::Deserialize;
use utoipa_axum::routes;

use crate::App;
use crate::http::body::{self, Body};
use crate::http::extract::{Auth, Key, Params, Target, Wait, bearer};
use crate::http::reply::{self, Reply};
use crate::http::requests;
use crate::rest::Routes;

pub(crate) const INGRESS: &str = "/hooks/{tenant}/{hook}";

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_deliveries))
        .routes(routes!(get_delivery))
        .routes(routes!(replay_delivery))
        .routes(routes!(dry_run_hook))
        .routes(routes!(get_hook_refusals))
        .routes(routes!(list_hook_failures))
        .routes(routes!(deliver))
        .route(&format!("{INGRESS}/"), post(deliver))
        .route(&format!("{INGRESS}/{{*rest}}"), post(deliver))
}

/// List a hook's deliveries
#[utoipa::path(get, path = "/api/v1/hooks/{name}/deliveries", tag = "hooks", security(("bearer" = ["tasks:read"])),
    params(("name" = Name, Path), DeliveryQuery), responses((status = 200, description = "Newest first.", body = Page<Delivery>)))]
async fn list_deliveries(
    Auth(engine, caller): Auth<ReadTasks>,
    Target(name): Target<Name>,
    Params(query): Params<DeliveryQuery>,
) -> Reply<Json<Page<Delivery>>> {
    Ok(Json(engine.deliveries.list(&caller, &name, &query).await?))
}

/// Read a delivery
#[utoipa::path(get, path = "/api/v1/deliveries/{id}", tag = "hooks", security(("bearer" = ["tasks:read"])),
    params(("id" = DeliveryId, Path)), responses((status = 200, description = "The delivery.", body = Delivery)))]
async fn get_delivery(
    Auth(engine, caller): Auth<ReadTasks>,
    Target(id): Target<DeliveryId>,
) -> Reply<Json<Delivery>> {
    Ok(Json(engine.deliveries.get(&caller, id).await?))
}

/// Replay a delivery
///
/// It is routed by its hook as that is now. One that has made no task makes at most one, however often it is replayed.
#[utoipa::path(post, path = "/api/v1/deliveries/{id}/replay", tag = "hooks", security(("bearer" = ["tasks:write"])),
    params(("id" = DeliveryId, Path)), request_body = Option<NoFields>, responses(
    (status = 200, description = "A duplicate of an earlier delivery or replay.", body = Accepted),
    (status = 202, description = "The new delivery.", body = Accepted),
    (status = 409, description = "Its hook has been deleted."),
))]
async fn replay_delivery(
    Auth(engine, caller): Auth<WriteTasks>,
    Target(id): Target<DeliveryId>,
    Key(key): Key,
    _: Body<NoFields>,
) -> Reply {
    let replayed = engine.deliveries.replay(&caller, id, key).await?;
    reply::replayable(status(&replayed.value), replayed)
}

/// Show what a payload would do
#[utoipa::path(post, path = "/api/v1/hooks/{name}/dry-run", tag = "hooks", security(("bearer" = ["config:read"])),
    params(("name" = Name, Path)), request_body = DryRun,
    responses((status = 200, description = "Its route and its task. Nothing is stored.", body = Forecast)))]
async fn dry_run_hook(
    Auth(engine, caller): Auth<ReadConfig>,
    Target(name): Target<Name>,
    Body(request): Body<DryRun>,
) -> Reply<Json<Forecast>> {
    Ok(Json(
        engine.deliveries.dry_run(&caller, &name, request).await?,
    ))
}

/// Count what a hook has refused
#[utoipa::path(get, path = "/api/v1/hooks/{name}/refusals", tag = "hooks", security(("bearer" = ["tasks:read"])),
    params(("name" = Name, Path)), responses((status = 200, description = "The count, and the last reasons.", body = HookRefusals)))]
async fn get_hook_refusals(
    Auth(engine, caller): Auth<ReadTasks>,
    Target(name): Target<Name>,
) -> Reply<Json<HookRefusals>> {
    Ok(Json(engine.deliveries.refusals(&caller, &name).await?))
}

/// List the hooks that have failed within the last day
///
/// A page can be empty while there is a `next_cursor`.
#[utoipa::path(get, path = "/api/v1/hook-failures", tag = "hooks", security(("bearer" = ["tasks:read"])), params(PageQuery),
    responses((status = 200, description = "Each hook's latest failure, by the hook's name.", body = Page<HookFailure>)))]
async fn list_hook_failures(
    Auth(engine, caller): Auth<ReadTasks>,
    Params(query): Params<PageQuery>,
) -> Reply<Json<Page<HookFailure>>> {
    Ok(Json(engine.deliveries.failures(&caller, &query).await?))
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
#[utoipa::path(post, path = INGRESS, tag = "hooks", params(("tenant" = Name, Path), ("hook" = Name, Path),
    ("Prefer" = Option<String>, Header, nullable = false, description = "`wait=N` waits up to N seconds, and at most 60, for the task to finish.", example = "wait=1")),
    request_body(description = "Up to 25 MiB. A form or plain text is taken too.", content = fencepost_wire::Json,
        example = json!({"action": "completed", "workflow_run": {"conclusion": "failure"}})),
    responses(
        (status = 200, description = "A duplicate, the answer to Slack's challenge, nothing for a Slack command or interaction, or with `Prefer: wait` a task that has finished.", body = Accepted),
        (status = 202, description = "It is stored: `routed`, `unmatched`, `ignored` or `error`.", body = Accepted),
        (status = 401, description = "The signature or token is missing or wrong."),
        (status = 429, description = "The tenant is over its request rate, or its queue is full. Nothing is stored."),
        (status = 403, description = "The token lacks `tasks:write`, or is bound to another agent; or the tenant is suspended."),
    ),
)]
async fn deliver(
    State(app): State<App>,
    address: Result<Path<Address>, PathRejection>,
    Wait(wait): Wait,
    request: Request,
) -> Reply {
    let Path(Address { tenant, hook, rest }) = address.map_err(|_| Error::not_found("hook"))?;
    let (parts, body) = request.into_parts();
    let inbox = app
        .engine
        .deliveries
        .inbox(&tenant, &hook, requests::context(), bearer(&parts.headers))
        .await?;
    let body = body::read(
        body,
        limits::WEBHOOK_BODY_BYTES,
        &app.bodies.webhooks,
        app.settings.client_timeout,
    )
    .await?;
    let incoming = Incoming::new(
        &rest,
        parts.uri.query().unwrap_or_default(),
        parts.headers,
        body,
    );
    app.bodies
        .work
        .reserve(incoming.max_bytes(), app.settings.client_timeout)
        .await?;
    let is_from_person = inbox.is_shown_to_a_person(&incoming);
    let mut accepted = app.engine.deliveries.deliver(&inbox, incoming).await?;
    if is_from_person && accepted.challenge.is_none() {
        return Ok(StatusCode::OK.into_response());
    }
    let Some((wait, task)) = wait.zip(accepted.task_id) else {
        return Ok((status(&accepted), Json(accepted)).into_response());
    };

    requests::hold_memory(None);
    accepted.task = Box::pin(app.engine.deliveries.wait_for(&inbox, &accepted, wait)).await;
    reply::waited(
        &app.engine.tasks.url(task),
        wait,
        (status(&accepted), Json(accepted)).into_response(),
    )
}

fn status(accepted: &Accepted) -> StatusCode {
    let is_over =
        accepted.challenge.is_some() || accepted.task.as_ref().is_some_and(|task| task.finished);
    if is_over || accepted.outcome == DeliveryOutcome::Duplicate {
        StatusCode::OK
    } else {
        StatusCode::ACCEPTED
    }
}
