//! Reads a request's body within limits on its size and on its sender's pace.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::header;
use fencepost_wire::{Code, Error, Result, decode, limits};
use futures_util::StreamExt;
use hyper::body::Body as _;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use crate::App;
use crate::memory::{Budget, LARGE_BYTES};
use crate::reply::{Refusal, Reply};

/// A body may take the client timeout, and a second more for each this many bytes that have arrived.
const MIN_BYTES_PER_SECOND: f64 = 16_384.0;
/// One that holds a share of a [`Budget`] may take this much more at most.
const MAX_SECONDS_EARNED: f64 = 60.0;

pub(crate) async fn read(
    body: axum::body::Body,
    limit: usize,
    budget: &Budget,
    client_timeout: Duration,
) -> Result<Bytes> {
    let too_large = || Error::too_large("the body", limit);
    let declared = body.size_hint().exact().map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
    if declared.is_some_and(|bytes| bytes > limit) {
        return Err(too_large());
    }
    let (mut started, mut chunks, mut bytes, mut reserved) =
        (Instant::now(), body.into_data_stream(), Vec::new(), false);
    loop {
        // Not for a length that is merely declared, which costs a sender nothing.
        if !reserved && bytes.len() > LARGE_BYTES {
            budget.reserve(declared.unwrap_or(limit), client_timeout).await?;
            (started, reserved) = (Instant::now(), true);
            bytes.reserve_exact(declared.unwrap_or(0).saturating_sub(bytes.len()));
        }
        let earned =
            Duration::from_secs_f64((bytes.len() as f64 / MIN_BYTES_PER_SECOND).min(MAX_SECONDS_EARNED));
        let deadline = (started + earned).min(Instant::now()) + client_timeout;
        match timeout_at(deadline, chunks.next()).await {
            Ok(None) => return Ok(bytes.into()),
            Ok(Some(Ok(chunk))) if bytes.len() + chunk.len() > limit => return Err(too_large()),
            Ok(Some(Ok(chunk))) => bytes.extend_from_slice(&chunk),
            Ok(Some(Err(_))) => return Err(Error::new(Code::MalformedRequest, "the body was cut short")),
            Err(_) => return Err(Error::new(Code::RequestTimeout, "the body arrived too slowly")),
        }
    }
}

/// A JSON object. No body at all counts as `{}`.
pub(crate) struct Body<T, const LIMIT: usize = { limits::BODY_BYTES }>(pub T);

impl<T: DeserializeOwned, const LIMIT: usize> FromRequest<App> for Body<T, LIMIT> {
    type Rejection = Refusal;

    async fn from_request(request: Request, app: &App) -> Reply<Self> {
        let (parts, body) = request.into_parts();
        // Ignoring `?wait_seconds=30` or `?agent=fixer` would quietly do something else than was meant.
        if parts.uri.query().is_some_and(|query| !query.is_empty()) {
            return Err(Error::new(
                Code::MalformedRequest,
                "this route takes its fields in a JSON body, not in the query",
            )
            .into());
        }
        let bytes = read(body, LIMIT, &app.api_bodies, app.client_timeout).await?;
        if bytes.is_empty() {
            return Ok(Self(decode(b"{}")?));
        }
        let header = |name| Some(parts.headers.get(name)?.to_str().unwrap_or("?").to_ascii_lowercase());
        let is_json = |value: String| {
            let media_type = value.split(';').next().unwrap_or_default().trim();
            media_type == "application/json" || media_type.ends_with("+json")
        };
        if !header(header::CONTENT_TYPE).is_none_or(is_json) {
            return Err(Error::new(
                Code::UnsupportedMediaType,
                "send the body as `Content-Type: application/json`",
            )
            .into());
        }
        if header(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
            return Err(
                Error::new(Code::UnsupportedMediaType, "send the body without a Content-Encoding").into()
            );
        }
        Ok(Self(decode(&bytes)?))
    }
}
