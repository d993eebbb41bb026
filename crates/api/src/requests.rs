//! Gives each request an id and a line in the log.

use std::time::Instant;

use axum::extract::{MatchedPath, Request};
use axum::http::{HeaderName, HeaderValue, header};
use axum::middleware::Next;
use axum::response::Response;
use fencepost_wire::Code;
use tracing::Instrument;
use uuid::Uuid;

pub(crate) const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

tokio::task_local! {
    static CURRENT_ID: String;
}

pub(crate) fn current_id() -> String {
    CURRENT_ID.try_with(String::clone).unwrap_or_default()
}

pub(crate) async fn observe(request: Request, next: Next) -> Response {
    let id = given_id(&request).map_or_else(|| format!("req_{}", Uuid::now_v7().simple()), String::from);
    let (method, matched, started) =
        (request.method().clone(), request.extensions().get::<MatchedPath>().cloned(), Instant::now());
    let span = tracing::error_span!("request", request_id = id);
    let mut response = CURRENT_ID.scope(id.clone(), next.run(request)).instrument(span).await;

    // The route's pattern, not the path or query, which are the caller's text.
    let route = matched.as_ref().map_or("", MatchedPath::as_str);
    if !route.contains("/health") {
        tracing::info!(
            request_id = id,
            %method,
            route,
            status = response.status().as_u16(),
            code = response.extensions().get::<Code>().map(|code| code.as_str()),
            micros = started.elapsed().as_micros() as u64,
            "request"
        );
    }
    let headers = response.headers_mut();
    headers.extend(HeaderValue::try_from(id).map(|id| (REQUEST_ID, id)));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}

/// A proxy's id is kept if it is safe to log.
fn given_id(request: &Request) -> Option<&str> {
    let id = request.headers().get(REQUEST_ID)?.to_str().ok()?;
    let plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte));
    (plain && (1..=128).contains(&id.len())).then_some(id)
}
