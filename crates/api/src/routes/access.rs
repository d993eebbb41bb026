use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use fencepost_engine::permission::{ManageTokens, Operate};
use fencepost_wire::{
    CreateTenant, CreateToken, Jwks, Me, MintedToken, Name, Page, PageQuery, Tenant, TenantLimits, Token,
    TokenId,
};
use utoipa_axum::routes;

use super::Routes;
use crate::App;
use crate::body::Body;
use crate::extract::{Auth, Key, Known, Params, Target};
use crate::reply::{self, Reply};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(create_tenant, list_tenants))
        .routes(routes!(put_tenant_limits, get_tenant_limits))
        .routes(routes!(create_tenant_token))
        .routes(routes!(create_token, list_tokens))
        .routes(routes!(revoke_token))
        .routes(routes!(me))
        .routes(routes!(jwks))
}

/// Create a tenant
#[utoipa::path(post, path = "/api/v1/tenants", tag = "access", security(("bearer" = ["operator"])), request_body = CreateTenant, responses(
    (status = 201, description = "The tenant.", body = Tenant),
    (status = 409, description = "The slug is taken."),
))]
async fn create_tenant(
    Auth(engine, caller): Auth<Operate>,
    Key(key): Key,
    Body(request): Body<CreateTenant>,
) -> Reply {
    reply::created(engine.create_tenant(&caller, request, key).await?)
}

/// List tenants
#[utoipa::path(get, path = "/api/v1/tenants", tag = "access", security(("bearer" = ["operator"])), params(PageQuery),
    responses((status = 200, description = "By slug.", body = Page<Tenant>)))]
async fn list_tenants(
    Auth(engine, caller): Auth<Operate>,
    Params(query): Params<PageQuery>,
) -> Reply<Json<Page<Tenant>>> {
    Ok(Json(engine.list_tenants(&caller, &query).await?))
}

/// Set a tenant's limits
///
/// A limit that is left out is lifted. Every replica follows within three seconds.
#[utoipa::path(put, path = "/api/v1/tenants/{slug}/limits", tag = "access", security(("bearer" = ["operator"])),
    params(("slug" = Name, Path)), request_body = TenantLimits,
    responses((status = 200, description = "The limits.", body = TenantLimits)))]
async fn put_tenant_limits(
    Auth(engine, caller): Auth<Operate>,
    Target(slug): Target<Name>,
    Body(limits): Body<TenantLimits>,
) -> Reply<Json<TenantLimits>> {
    Ok(Json(engine.put_tenant_limits(&caller, &slug, limits).await?))
}

/// Read a tenant's limits
#[utoipa::path(get, path = "/api/v1/tenants/{slug}/limits", tag = "access", security(("bearer" = ["operator"])),
    params(("slug" = Name, Path)), responses((status = 200, description = "The limits.", body = TenantLimits)))]
async fn get_tenant_limits(
    Auth(engine, caller): Auth<Operate>,
    Target(slug): Target<Name>,
) -> Reply<Json<TenantLimits>> {
    Ok(Json(engine.tenant_limits(&caller, &slug).await?))
}

/// Mint a token for a tenant
#[utoipa::path(post, path = "/api/v1/tenants/{slug}/tokens", tag = "access", security(("bearer" = ["operator"])),
    params(("slug" = Name, Path)), request_body = CreateToken,
    responses((status = 201, description = "The token.", body = MintedToken)))]
async fn create_tenant_token(
    Auth(engine, caller): Auth<Operate>,
    Target(slug): Target<Name>,
    Key(key): Key,
    Body(request): Body<CreateToken>,
) -> Reply {
    reply::created(engine.create_tenant_token(&caller, &slug, request, key).await?)
}

/// Mint a token
///
/// An admin mints for its own tenant. An operator mints for the installation: `operator` or `metrics:read`.
#[utoipa::path(post, path = "/api/v1/tokens", tag = "access", security(("bearer" = ["admin"]), ("bearer" = ["operator"])),
    request_body = CreateToken, responses((status = 201, description = "The token.", body = MintedToken)))]
async fn create_token(
    Auth(engine, caller): Auth<ManageTokens>,
    Key(key): Key,
    Body(request): Body<CreateToken>,
) -> Reply {
    reply::created(engine.create_token(&caller, request, key).await?)
}

/// List tokens
#[utoipa::path(get, path = "/api/v1/tokens", tag = "access", security(("bearer" = ["admin"]), ("bearer" = ["operator"])),
    params(PageQuery), responses((status = 200, description = "Newest first.", body = Page<Token>)))]
async fn list_tokens(
    Auth(engine, caller): Auth<ManageTokens>,
    Params(query): Params<PageQuery>,
) -> Reply<Json<Page<Token>>> {
    Ok(Json(engine.list_tokens(&caller, &query).await?))
}

/// Revoke a token
///
/// Within five seconds every replica refuses it, and ends its streams and long polls.
#[utoipa::path(delete, path = "/api/v1/tokens/{id}", tag = "access", security(("bearer" = ["admin"]), ("bearer" = ["operator"])),
    params(("id" = TokenId, Path)), responses((status = 204, description = "It is revoked.")))]
async fn revoke_token(
    Auth(engine, caller): Auth<ManageTokens>,
    Target(id): Target<TokenId>,
) -> Reply<StatusCode> {
    engine.revoke_token(&caller, id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Who the token says you are
#[utoipa::path(get, path = "/api/v1/me", tag = "access", security(("bearer" = [])),
    responses((status = 200, description = "The caller.", body = Me)))]
async fn me(Known(caller): Known) -> Json<Me> {
    Json(caller.me())
}

/// The installation's public keys
#[utoipa::path(get, path = "/.well-known/jwks.json", tag = "access", responses((status = 200, description = "The keys.", body = Jwks)))]
async fn jwks(State(app): State<App>) -> Json<Jwks> {
    Json(app.engine.jwks())
}
