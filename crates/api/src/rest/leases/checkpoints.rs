//! The routes for the values that a worker saves for its task's later attempts.

use axum::Json;
use fencepost_engine::permission::{ReadOwnWork, Work};
use fencepost_wire::{AttemptId, Checkpoints, SaveCheckpoint, SavedCheckpoint};
use utoipa_axum::routes;

use crate::http::body::Body;
use crate::http::extract::{Auth, Key, Target};
use crate::http::reply::{self, Reply};
use crate::rest::Routes;

pub(crate) fn routes() -> Routes {
    Routes::new().routes(routes!(save_checkpoint, list_checkpoints))
}

/// Save a checkpoint
///
/// The task's later attempts by the same agent can read it.
#[utoipa::path(post, path = "/api/v1/attempts/{id}/checkpoints", tag = "work", security(("bearer" = ["tasks:work"])),
    params(("id" = AttemptId, Path)), request_body = SaveCheckpoint, responses(
    (status = 200, description = "It is saved.", body = SavedCheckpoint),
    (status = 409, description = "The fence no longer holds."),
))]
async fn save_checkpoint(
    Auth(engine, caller): Auth<Work>,
    Target(id): Target<AttemptId>,
    Key(key): Key,
    Body(request): Body<SaveCheckpoint>,
) -> Reply {
    reply::ok(engine.checkpoints.save(&caller, id, request, key).await?)
}

/// List the checkpoints that an attempt can go on from
///
/// With `tasks:work` alone, a caller can read only those of a task that it is working on.
#[utoipa::path(get, path = "/api/v1/attempts/{id}/checkpoints", tag = "work",
    security(("bearer" = ["tasks:read"]), ("bearer" = ["tasks:work"])), params(("id" = AttemptId, Path)),
    responses((status = 200, description = "All that the attempt's agent has saved for the task.", body = Checkpoints)))]
async fn list_checkpoints(
    Auth(engine, caller): Auth<ReadOwnWork>,
    Target(id): Target<AttemptId>,
) -> Reply<Json<Checkpoints>> {
    Ok(Json(engine.checkpoints.list(&caller, id).await?))
}
