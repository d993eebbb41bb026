use axum::Json;
use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::response::Redirect;
use axum::routing::get;
use fencepost_engine::permission::Administer;
use fencepost_wire::{
    FinishSignIn, Name, NoFields, Page, RedeemLink, Session, SignInIssuer, SignInLink, SignInQuery,
    StartSignIn, StartedSignIn,
};
use utoipa_axum::routes;

use super::Routes;
use crate::body::Body;
use crate::extract::{Auth, Params, Targets};
use crate::reply::Reply;
use crate::{App, requests};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(create_sign_in_link))
        .routes(routes!(redeem_sign_in_link))
        .routes(routes!(list_sign_in_issuers))
        .routes(routes!(start_sign_in))
        .routes(routes!(finish_sign_in))
        .route("/sign-in/{tenant}/{issuer}", get(come_back))
}

/// Make a link that signs a browser in
///
/// It works once, within ten minutes, and mints an admin's token of twelve hours with the caller's subject.
#[utoipa::path(post, path = "/api/v1/sign-in/links", tag = "access", security(("bearer" = ["admin"])),
    request_body = Option<NoFields>, responses((status = 201, description = "A new link, also for a repeated request.", body = SignInLink)))]
async fn create_sign_in_link(
    Auth(engine, caller): Auth<Administer>,
    Body(_): Body<NoFields>,
) -> Reply<(StatusCode, Json<SignInLink>)> {
    Ok((StatusCode::CREATED, Json(engine.create_sign_in_link(&caller).await?)))
}

/// Sign in with a link's code
#[utoipa::path(post, path = "/api/v1/sign-in/links/redeem", tag = "access", request_body = RedeemLink, responses(
    (status = 200, description = "The session.", body = Session),
    (status = 401, description = "The link has been used, or has expired."),
    (status = 409, description = "The chain of tokens that minted one another is too long."),
))]
async fn redeem_sign_in_link(
    State(app): State<App>,
    Body(request): Body<RedeemLink>,
) -> Reply<Json<Session>> {
    Ok(Json(app.engine.redeem_sign_in_link(&requests::visit(), request).await?))
}

/// List the issuers that a tenant's people can sign in with
#[utoipa::path(get, path = "/api/v1/sign-in/issuers", tag = "access", params(SignInQuery),
    responses((status = 200, description = "All of them. A tenant that does not exist has none.", body = Page<SignInIssuer>)))]
async fn list_sign_in_issuers(
    State(app): State<App>,
    Params(query): Params<SignInQuery>,
) -> Reply<Json<Page<SignInIssuer>>> {
    Ok(Json(app.engine.sign_in_issuers(&query.tenant).await?))
}

/// Begin to sign in with an issuer
#[utoipa::path(post, path = "/api/v1/sign-in/oidc/start", tag = "access", request_body = StartSignIn, responses(
    (status = 200, description = "The issuer's page.", body = StartedSignIn),
    (status = 404, description = "The tenant has no such issuer with `sign_in`."),
))]
async fn start_sign_in(
    State(app): State<App>,
    Body(request): Body<StartSignIn>,
) -> Reply<Json<StartedSignIn>> {
    Ok(Json(app.engine.start_sign_in(request).await?))
}

/// An issuer's redirect URI.
async fn come_back(
    State(app): State<App>,
    Targets(tenant, issuer): Targets<Name, Name>,
    RawQuery(query): RawQuery,
) -> Redirect {
    Redirect::to(&app.engine.after_sign_in(&tenant, &issuer, &query.unwrap_or_default()))
}

/// Trade an issuer's code for its token
#[utoipa::path(post, path = "/api/v1/sign-in/oidc/finish", tag = "access", request_body = FinishSignIn, responses(
    (status = 200, description = "The session.", body = Session),
    (status = 401, description = "The issuer refuses the code, or the tenant its token."),
    (status = 403, description = "No rule matches the token."),
    (status = 404, description = "The tenant has no such issuer with `sign_in`."),
))]
async fn finish_sign_in(State(app): State<App>, Body(request): Body<FinishSignIn>) -> Reply<Json<Session>> {
    Ok(Json(app.engine.finish_sign_in(&requests::visit(), request).await?))
}
