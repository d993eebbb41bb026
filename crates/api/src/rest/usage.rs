//! The routes for budgets, usage, statistics and queues.

use axum::Json;
use fencepost_engine::permission::{ReadStatus, ReadTasks, WriteConfig};
use fencepost_wire::{
    BudgetQuery, BudgetStatuses, Name, Page, Queue, QueueQuery, Stats, StatsQuery, TenantBudgets,
    UsageQuery, UsageReport,
};
use utoipa_axum::routes;

use super::Routes;
use crate::http::body::Body;
use crate::http::extract::{Auth, Params, Target};
use crate::http::reply::Reply;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(put_budgets, get_budgets))
        .routes(routes!(get_usage))
        .routes(routes!(get_stats))
        .routes(routes!(list_queues))
        .routes(routes!(get_queue))
}

/// Set the tenant's budgets
///
/// One whose window stays the same keeps its count. An agent's and a task's budgets are fields of their own.
#[utoipa::path(put, path = "/api/v1/budgets", tag = "usage", security(("bearer" = ["config:write"])), request_body = TenantBudgets,
    responses((status = 200, description = "The budgets, and what is used of them.", body = BudgetStatuses)))]
async fn put_budgets(
    Auth(engine, caller): Auth<WriteConfig>,
    Body(request): Body<TenantBudgets>,
) -> Reply<Json<BudgetStatuses>> {
    Ok(Json(engine.budgets.put(&caller, request).await?))
}

/// Read the budgets of the tenant, an agent or a task
#[utoipa::path(get, path = "/api/v1/budgets", tag = "usage", security(("bearer" = ["tasks:read"]), ("bearer" = ["config:read"])),
    params(BudgetQuery), responses(
    (status = 200, description = "The budgets, and what is used of them.", body = BudgetStatuses),
    (status = 404, description = "There is no such agent or task."),
))]
async fn get_budgets(
    Auth(engine, caller): Auth<ReadStatus>,
    Params(query): Params<BudgetQuery>,
) -> Reply<Json<BudgetStatuses>> {
    Ok(Json(engine.budgets.get(&caller, &query).await?))
}

/// Sum usage by day, agent and label
#[utoipa::path(get, path = "/api/v1/usage", tag = "usage", security(("bearer" = ["tasks:read"])), params(UsageQuery),
    responses((status = 200, description = "The sums.", body = UsageReport)))]
async fn get_usage(
    Auth(engine, caller): Auth<ReadTasks>,
    Params(query): Params<UsageQuery>,
) -> Reply<Json<UsageReport>> {
    Ok(Json(engine.reports.usage(&caller, &query).await?))
}

/// Counts, outcomes and waiting times over a period
#[utoipa::path(get, path = "/api/v1/stats", tag = "usage", security(("bearer" = ["tasks:read"])), params(StatsQuery),
    responses((status = 200, description = "The statistics.", body = Stats)))]
async fn get_stats(
    Auth(engine, caller): Auth<ReadTasks>,
    Params(query): Params<StatsQuery>,
) -> Reply<Json<Stats>> {
    Ok(Json(engine.reports.stats(&caller, &query).await?))
}

/// List the agents' queues
#[utoipa::path(get, path = "/api/v1/queues", tag = "usage", security(("bearer" = ["tasks:read"])), params(QueueQuery),
    responses((status = 200, description = "By the agent's name.", body = Page<Queue>)))]
async fn list_queues(
    Auth(engine, caller): Auth<ReadTasks>,
    Params(query): Params<QueueQuery>,
) -> Reply<Json<Page<Queue>>> {
    Ok(Json(engine.queues.list(&caller, &query).await?))
}

/// Read an agent's queue
#[utoipa::path(get, path = "/api/v1/queues/{agent}", tag = "usage", security(("bearer" = ["tasks:read"])), params(("agent" = Name, Path)),
    responses((status = 200, description = "The queue.", body = Queue)))]
async fn get_queue(
    Auth(engine, caller): Auth<ReadTasks>,
    Target(agent): Target<Name>,
) -> Reply<Json<Queue>> {
    Ok(Json(engine.queues.get(&caller, &agent).await?))
}
