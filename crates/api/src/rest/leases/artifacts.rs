//! The routes for uploading, listing and downloading artifacts.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::IntoResponse;
use fencepost_engine::permission::{ReadOwnWork, ReadTasks, Work};
use fencepost_wire::{Artifact, AttemptId, Digest, Page, PageQuery, UploadQuery, limits};
use utoipa_axum::routes;

use crate::App;
use crate::http::body::{self, BodyReader};
use crate::http::extract::{self, Auth, Key, Params, Target};
use crate::http::reply::{self, Reply};
use crate::rest::Routes;

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(upload_artifact, list_artifacts))
        .routes(routes!(download_artifact))
}

/// Any bytes.
#[derive(utoipa::ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "it only describes bodies that are streamed")]
struct Content(Vec<u8>);

/// Upload an artifact
///
/// The body is the content, of up to 64 MiB. The same content under the same name again is a replay. The `Content-Type`
/// becomes the `media_type`.
#[utoipa::path(post, path = "/api/v1/attempts/{id}/artifacts", tag = "evidence", security(("bearer" = ["tasks:work"])),
    params(("id" = AttemptId, Path), UploadQuery, ("Fencepost-Fence" = String, Header, description = "The lease's fence.")),
    request_body(content = Content, content_type = "application/octet-stream"), responses(
    (status = 201, description = "The artifact.", body = Artifact),
    (status = 409, description = "The fence no longer holds, the body has another digest, or the name is taken."),
))]
async fn upload_artifact(
    Auth(engine, caller): Auth<Work>,
    State(app): State<App>,
    Target(id): Target<AttemptId>,
    Params(query): Params<UploadQuery>,
    Key(key): Key,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    let fence = extract::fence(&headers)?;
    let content_type = headers
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.to_str().ok());
    body::refuse_encoding(&headers)?;
    let mut upload = engine
        .artifacts
        .begin_upload(&caller, id, fence, query, content_type)
        .await?;
    let mut pieces = BodyReader::new(body, limits::ARTIFACT_BYTES, app.settings.client_timeout)?;
    while let Some(piece) = pieces.next().await? {
        upload.write(&piece).await?;
    }
    reply::created(upload.finish(key).await?)
}

/// List an attempt's artifacts
#[utoipa::path(get, path = "/api/v1/attempts/{id}/artifacts", tag = "evidence", security(("bearer" = ["tasks:read"])),
    params(("id" = AttemptId, Path), PageQuery),
    responses((status = 200, description = "Oldest first.", body = Page<Artifact>)))]
async fn list_artifacts(
    Auth(engine, caller): Auth<ReadTasks>,
    Target(id): Target<AttemptId>,
    Params(query): Params<PageQuery>,
) -> Reply<Json<Page<Artifact>>> {
    Ok(Json(engine.artifacts.list(&caller, id, &query).await?))
}

/// Download an artifact
///
/// With `tasks:work` alone, a caller reads those of the tasks that it is working on.
#[utoipa::path(get, path = "/api/v1/artifacts/{digest}", tag = "evidence",
    security(("bearer" = ["tasks:read"]), ("bearer" = ["tasks:work"])), params(("digest" = Digest, Path)),
    responses((status = 200, description = "The content.", content_type = "application/octet-stream", body = Content)))]
async fn download_artifact(
    Auth(engine, caller): Auth<ReadOwnWork>,
    Target(digest): Target<Digest>,
) -> Reply {
    let download = engine.artifacts.download(&caller, digest).await?;
    let headers = [
        // An agent wrote the content, so no browser may render it.
        (header::CONTENT_TYPE, "application/octet-stream".into()),
        (
            header::CONTENT_DISPOSITION,
            format!("attachment; filename=\"{}\"", digest.hex()),
        ),
        (header::CONTENT_LENGTH, download.bytes.to_string()),
        (header::ETAG, format!("\"{digest}\"")),
    ];
    Ok((headers, Body::from_stream(download.chunks)).into_response())
}
