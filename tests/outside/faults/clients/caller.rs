//! Sends a request until it gets a verdict, and now and then hangs up on one.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use fastrand::Rng;
use reqwest::{Method, RequestBuilder};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::outside::faults::history::History;
use crate::outside::rig::MARK;
use crate::support::*;

pub struct Caller {
    pub api: Api,
    pub random: Rng,
    history: Arc<Mutex<History>>,
}

impl Caller {
    pub fn new(api: &Api, history: &Arc<Mutex<History>>, random: Rng) -> Self {
        Self {
            api: api.clone(),
            random,
            history: history.clone(),
        }
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }

    pub fn new_key(&mut self) -> String {
        format!("{MARK}-{:032x}", self.random.u128(..))
    }

    pub fn one_in(&mut self, many: u32) -> bool {
        self.random.u32(..many) == 0
    }

    pub async fn pause(&mut self, at_most_ms: u64) {
        sleep(Duration::from_millis(self.random.u64(..=at_most_ms))).await;
    }

    pub async fn get(&mut self, path: &str) -> Value {
        let (status, body) = self
            .insist(self.api.request(Method::GET, &format!("/api/v1{path}")))
            .await;
        assert_eq!(status, 200, "{body}");
        body
    }

    pub async fn post(&mut self, path: &str, key: Option<&str>, body: &Value) -> (u16, Value) {
        let api = key
            .iter()
            .fold(self.api.clone(), |api, key| api.with_key(key));
        self.insist(
            api.request(Method::POST, &format!("/api/v1{path}"))
                .body(body.to_string()),
        )
        .await
    }

    pub async fn insist(&mut self, request: RequestBuilder) -> (u16, Value) {
        let (status, text) = self.insist_for_text(request).await;
        let body: Value = serde_json::from_str(&text).unwrap_or_default();
        assert!(
            status < 300 || body["code"] == "attempt_stale",
            "{status}: {body}"
        );
        self.history().replays += u64::from(body["outcome"] == "duplicate");
        (status, body)
    }

    pub async fn insist_for_text(&mut self, request: RequestBuilder) -> (u16, String) {
        let began = Instant::now();
        if self.one_in(40) {
            self.hang_up_in_the_body(&request).await;
        }
        loop {
            let patience = if self.one_in(15) {
                Duration::from_micros(self.random.u64(..15_000))
            } else {
                PATIENCE
            };
            let exchange = async {
                let reply = request.try_clone().unwrap().send().await?;
                let replayed = reply.headers().contains_key("idempotent-replayed");
                reqwest::Result::Ok((reply.status().as_u16(), replayed, reply.text().await?))
            };
            match timeout(patience, exchange).await {
                // HAProxy answers 502 for a replica that died in mid-request.
                Ok(Ok((status, replayed, body))) if !matches!(status, 502 | 503) => {
                    self.history().replays += u64::from(replayed);
                    return (status, body);
                }
                Ok(Ok(_)) => self.history().failures += 1,
                _ => {}
            }
            assert!(began.elapsed() < 2 * PATIENCE, "no answer to {request:?}");
            self.pause(100).await;
        }
    }

    async fn hang_up_in_the_body(&mut self, request: &RequestBuilder) {
        let request = request.try_clone().unwrap().build().unwrap();
        let Some(body) = request.body().and_then(|body| body.as_bytes()) else {
            return;
        };
        let mut head = format!("POST {} HTTP/1.1\r\nHost: test\r\n", request.url().path());
        for (name, value) in request.headers() {
            head += &format!("{name}: {}\r\n", value.to_str().unwrap());
        }
        head += &format!("Content-Length: {}\r\n\r\n", body.len());
        let mut socket = TcpStream::connect(request.url().authority()).await.unwrap();
        socket
            .write_all(&[head.as_bytes(), &body[..self.random.usize(..body.len())]].concat())
            .await
            .unwrap();
        self.pause(10).await;
    }
}
