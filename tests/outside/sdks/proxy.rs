//! A reverse proxy that notes each request, and misbehaves as real ones do.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use tokio::net::TcpListener;

use crate::support::*;

#[derive(Default)]
pub struct Habits {
    /// The server gets each distinct POST, but the first reply to it that says anything is lost.
    pub loses_replies: bool,
    /// Replies have fields and values that no SDK knows.
    pub is_newer: bool,
    pub max_body_bytes: Option<usize>,
    /// Every request that has this in its path gets a 404 in plain text.
    pub has_no_route_to: Option<&'static str>,
    /// The requests that have come, as their paths and bodies.
    pub seen: Vec<(String, Value)>,
    lost: BTreeSet<String>,
}

#[derive(Clone)]
pub struct Proxy {
    pub url: String,
    target: String,
    http: reqwest::Client,
    habits: Arc<Mutex<Habits>>,
}

impl Proxy {
    pub async fn to(target: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let proxy = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            target: target.into(),
            http: http.build().unwrap(),
            habits: Arc::default(),
        };
        let router = axum::Router::new()
            .fallback(forward)
            .with_state(proxy.clone());
        tokio::spawn(async { axum::serve(listener, router).await });
        proxy
    }

    pub fn with<T>(&self, change: impl FnOnce(&mut Habits) -> T) -> T {
        change(&mut self.habits.lock().unwrap())
    }

    /// Returns the bodies of the requests whose paths end so.
    pub fn bodies(&self, ending: &str) -> Vec<Value> {
        self.with(|habits| {
            let matching = habits
                .seen
                .iter()
                .filter(|(path, _)| path.ends_with(ending));
            matching.map(|(_, body)| body.clone()).collect()
        })
    }

    pub fn replies_lost(&self) -> usize {
        self.with(|habits| habits.lost.len())
    }
}

async fn forward(State(proxy): State<Proxy>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else {
        return StatusCode::BAD_REQUEST.into_response();
    };
    let path = head.uri.path();
    let refusal = proxy.with(|habits| {
        habits.seen.push((
            path.into(),
            serde_json::from_slice(&body).unwrap_or_default(),
        ));
        if habits.max_body_bytes.is_some_and(|most| body.len() > most) {
            return Some((StatusCode::PAYLOAD_TOO_LARGE, "<h1>Too large</h1>"));
        }
        let has_no_route = habits
            .has_no_route_to
            .is_some_and(|part| path.contains(part));
        has_no_route.then_some((StatusCode::NOT_FOUND, "404 page not found"))
    });
    if let Some(refusal) = refusal {
        return refusal.into_response();
    }
    // Claims have the same body each time, and so are told apart by their keys.
    let key = head
        .headers
        .get("idempotency-key")
        .filter(|_| path.ends_with("/claim"));
    let fingerprint = format!("{path} {key:?} {}", sha256(&body));
    let onward = proxy
        .http
        .request(head.method.clone(), format!("{}{}", proxy.target, head.uri));
    let Ok(reply) = onward.headers(head.headers).body(body).send().await else {
        return StatusCode::BAD_GATEWAY.into_response();
    };
    let status = reply.status();
    let mut headers = reply.headers().clone();
    headers.remove("content-length");
    let text = reply.text().await.unwrap_or_default();
    proxy.with(|habits| {
        let is_worth_losing = head.method == "POST" && text != r#"{"leases":[]}"#;
        if habits.loses_replies && is_worth_losing && habits.lost.insert(fingerprint) {
            return StatusCode::BAD_GATEWAY.into_response();
        }
        let text = if habits.is_newer {
            as_if_newer(&text)
        } else {
            text
        };
        (status, headers, text).into_response()
    })
}

/// This edits the text, so that numbers keep their digits.
fn as_if_newer(reply: &str) -> String {
    reply
        .replace(r#"{"id":"#, r#"{"colour":{"a":[1]},"id":"#)
        .replace(r#""usage":{"#, r#""usage":{"joules":1,"#)
        .replace(r#"{"leases":"#, r#"{"hint":true,"leases":"#)
        .replace(r#""state":"active""#, r#""state":"humming""#)
        .replace(r#""source":null"#, r#""source":{"kind":"pigeon"}"#)
        .replace(r#""reason":"expired""#, r#""reason":"evicted""#)
}
