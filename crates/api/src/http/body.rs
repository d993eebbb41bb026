//! Reads a request's body within limits on its size and on its sender's pace.

use std::time::Duration;

use axum::body::{BodyDataStream, Bytes};
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderMap, header};
use fencepost_wire::{Code, Error, Result, decode, limits};
use futures_util::StreamExt;
use hyper::body::Body as _;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use crate::App;
use crate::http::memory::{Budget, LARGE_BYTES};
use crate::http::reply::{ApiError, Reply};

/// The slowest allowed pace. A body may take the client timeout, plus the time that its bytes so
/// far would take at this pace.
const MIN_BYTES_PER_SECOND: f64 = 16_384.0;
/// The most extra time for a body that is read into memory, because it may hold a share of a
/// [`Budget`].
const MAX_EARNED: Duration = Duration::from_secs(60);

/// Reads a body piece by piece.
pub(crate) struct BodyReader {
    stream: BodyDataStream,
    declared: Option<usize>,
    limit: usize,
    client_timeout: Duration,
    started: Instant,
    arrived: usize,
    /// How much longer than the client timeout the body may take.
    max_earned: Duration,
}

impl BodyReader {
    pub fn new(body: axum::body::Body, limit: usize, client_timeout: Duration) -> Result<Self> {
        let declared = body
            .size_hint()
            .exact()
            .map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
        if declared.is_some_and(|bytes| bytes > limit) {
            return Err(Error::too_large("the body", limit));
        }
        let stream = body.into_data_stream();
        let started = Instant::now();
        Ok(Self {
            stream,
            declared,
            limit,
            client_timeout,
            started,
            arrived: 0,
            max_earned: Duration::MAX,
        })
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        let earned = Duration::from_secs_f64(self.arrived as f64 / MIN_BYTES_PER_SECOND)
            .min(self.max_earned);
        let deadline = (self.started + earned).min(Instant::now()) + self.client_timeout;
        match timeout_at(deadline, self.stream.next()).await {
            Ok(None) => Ok(None),
            Ok(Some(Ok(piece))) if self.arrived + piece.len() > self.limit => {
                Err(Error::too_large("the body", self.limit))
            }
            Ok(Some(Ok(piece))) => {
                self.arrived += piece.len();
                Ok(Some(piece))
            }
            Ok(Some(Err(_))) => Err(Error::new(Code::MalformedRequest, "the body was cut short")),
            Err(_) => Err(Error::new(
                Code::RequestTimeout,
                "the body arrived too slowly",
            )),
        }
    }
}

pub(crate) async fn read(
    body: axum::body::Body,
    limit: usize,
    budget: &Budget,
    client_timeout: Duration,
) -> Result<Bytes> {
    let mut pieces = BodyReader {
        max_earned: MAX_EARNED,
        ..BodyReader::new(body, limit, client_timeout)?
    };
    let mut bytes = Vec::new();
    let mut reserved = false;
    loop {
        // Memory is reserved only after the bytes arrive, because declaring a length costs a sender
        // nothing.
        if !reserved && bytes.len() > LARGE_BYTES {
            budget
                .reserve(pieces.declared.unwrap_or(limit), client_timeout)
                .await?;
            pieces.started = Instant::now();
            reserved = true;
            bytes.reserve_exact(pieces.declared.unwrap_or(0).saturating_sub(bytes.len()));
        }
        match pieces.next().await? {
            Some(piece) => bytes.extend_from_slice(&piece),
            None => return Ok(bytes.into()),
        }
    }
}

pub(crate) fn refuse_encoding(headers: &HeaderMap) -> Result<()> {
    if headers
        .get(header::CONTENT_ENCODING)
        .is_some_and(|given| !given.as_bytes().eq_ignore_ascii_case(b"identity"))
    {
        return Err(Error::new(
            Code::UnsupportedMediaType,
            "send the body without a Content-Encoding",
        ));
    }
    Ok(())
}

/// Extracts a JSON object from the body. An empty body counts as `{}`.
pub(crate) struct Body<T, const LIMIT: usize = { limits::BODY_BYTES }>(pub T);

impl<T: DeserializeOwned, const LIMIT: usize> FromRequest<App> for Body<T, LIMIT> {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &App) -> Reply<Self> {
        let (parts, body) = request.into_parts();
        // Ignoring `?wait_seconds=30` or `?agent=fixer` would quietly do something that was not
        // meant.
        if parts.uri.query().is_some_and(|query| !query.is_empty()) {
            return Err(Error::new(
                Code::MalformedRequest,
                "this route takes its fields in a JSON body, not in the query",
            )
            .into());
        }
        let bytes = read(body, LIMIT, &app.bodies.api, app.settings.client_timeout).await?;
        if bytes.is_empty() {
            return Ok(Self(decode(b"{}")?));
        }
        let header = |name| {
            Some(
                parts
                    .headers
                    .get(name)?
                    .to_str()
                    .unwrap_or("?")
                    .to_ascii_lowercase(),
            )
        };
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
        refuse_encoding(&parts.headers)?;
        app.bodies
            .work
            .reserve(bytes.len(), app.settings.client_timeout)
            .await?;
        Ok(Self(decode(&bytes)?))
    }
}
