//! The HTTP edge. Handlers translate requests into `engine` operations, and decide nothing themselves.

#[macro_use]
mod rpc;

mod a2a;
mod body;
mod cors;
mod dashboard;
mod docs;
mod extract;
mod mcp;
mod memory;
mod openapi;
mod reply;
mod requests;
mod routes;
mod server;

use std::sync::Arc;
use std::time::Duration;

use axum::{Router, middleware};
pub use cors::Origin;
use fencepost_engine::Engine;
use fencepost_wire::{Code, Error};
pub use openapi::{document, workflow_schema};
use reply::Refusal;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tower_http::catch_panic::CatchPanicLayer;

pub struct Settings {
    pub cors_origins: Vec<Origin>,
    /// How long a client may take over a request's head, stall in a body or a reply, or sit idle.
    pub client_timeout: Duration,
    pub max_connections: usize,
}

type App = Arc<Shared>;

struct Shared {
    engine: Engine,
    cors_origins: Vec<Origin>,
    client_timeout: Duration,
    api_bodies: memory::Budget,
    /// Apart, since a webhook's sender is unknown until its body has been read.
    webhook_bodies: memory::Budget,
    /// Apart, or requests that hold a share for their compressed bodies could wait on each other.
    inflated_bodies: memory::Budget,
}

/// Serves until `closing` is cancelled, and then until the requests in flight are answered.
pub async fn serve(listener: TcpListener, engine: Engine, settings: Settings, closing: CancellationToken) {
    let router = router(engine, &settings);
    server::run(listener, router, &settings, closing).await;
}

fn router(engine: Engine, settings: &Settings) -> Router {
    let mut router = Router::from(routes::all())
        .merge(dashboard::routes())
        .merge(docs::routes())
        .merge(mcp::routes())
        .merge(a2a::routes())
        .fallback(async || Refusal(Error::new(Code::NotFound, "no such route; /docs lists them")))
        .method_not_allowed_fallback(async || {
            Refusal(Error::new(
                Code::MethodNotAllowed,
                "this route does not take that method; see the Allow header",
            ))
        })
        .layer(CatchPanicLayer::custom(reply::panicked));
    // Outside the handlers, so that preflights need no token and errors carry the headers too.
    if let Some(cors) = cors::layer(&settings.cors_origins) {
        router = router.layer(cors);
    }
    let app = Arc::new(Shared {
        engine,
        cors_origins: settings.cors_origins.clone(),
        client_timeout: settings.client_timeout,
        api_bodies: memory::Budget::new(),
        webhook_bodies: memory::Budget::new(),
        inflated_bodies: memory::Budget::new(),
    });
    router.layer(middleware::from_fn_with_state(app.clone(), requests::observe)).with_state(app)
}
