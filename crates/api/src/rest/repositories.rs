//! The routes for the work that was done in repositories.

use axum::Json;
use fencepost_engine::permission::ReadTasks;
use fencepost_wire::{
    Page, RepositoryReport, RepositorySumsQuery, RepositoryWork, RepositoryWorkQuery,
};
use utoipa_axum::routes;

use super::Routes;
use crate::http::extract::{Auth, Params};
use crate::http::reply::Reply;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_repository_work))
        .routes(routes!(sum_repository_work))
}

/// List the runs and tasks of a repository or a pull request
#[utoipa::path(get, path = "/api/v1/repositories/work", tag = "usage", security(("bearer" = ["tasks:read"])), params(RepositoryWorkQuery),
    responses((status = 200, description = "Newest first.", body = Page<RepositoryWork>)))]
async fn list_repository_work(
    Auth(engine, caller): Auth<ReadTasks>,
    Params(query): Params<RepositoryWorkQuery>,
) -> Reply<Json<Page<RepositoryWork>>> {
    Ok(Json(engine.repositories.list_work(&caller, &query).await?))
}

/// Sum outcomes and cost by repository, pull request, agent and day
#[utoipa::path(get, path = "/api/v1/repositories/sums", tag = "usage", security(("bearer" = ["tasks:read"])), params(RepositorySumsQuery),
    responses((status = 200, description = "The sums.", body = RepositoryReport)))]
async fn sum_repository_work(
    Auth(engine, caller): Auth<ReadTasks>,
    Params(query): Params<RepositorySumsQuery>,
) -> Reply<Json<RepositoryReport>> {
    Ok(Json(engine.repositories.sum_work(&caller, &query).await?))
}
