//! Sends requests over one kept-alive connection. The load generator often shares a machine with
//! the server, so it skips the typed client's pool and parses no more of a reply than it needs.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use fencepost_wire::Json;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{HeaderMap, HeaderValue, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::net::TcpStream;

pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    /// This path prefix comes before the server's own paths when the server is behind a proxy.
    prefix: String,
    /// These headers are sent with every request.
    pub headers: HeaderMap,
}

#[derive(Deserialize)]
struct Claimed {
    leases: Vec<Lease>,
}

#[derive(Deserialize)]
pub struct Lease {
    attempt: Attempt,
    fence: String,
}

#[derive(Deserialize)]
struct Attempt {
    id: String,
}

impl Connection {
    pub async fn open(base_url: &str, token: &str) -> Result<Self> {
        let url: Uri = base_url.parse()?;
        ensure!(
            url.scheme_str() == Some("http"),
            "the benchmark speaks plain HTTP; give it a replica's own address"
        );
        let authority = url.authority().context("the URL has no host")?;
        let stream = TcpStream::connect(format!(
            "{}:{}",
            authority.host(),
            authority.port_u16().unwrap_or(80)
        ))
        .await;
        let stream = stream.with_context(|| format!("cannot connect to {authority}"))?;
        stream.set_nodelay(true)?;
        let (sender, connection) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let headers = HeaderMap::from_iter([
            (HOST, authority.as_str().parse()?),
            (AUTHORIZATION, format!("Bearer {token}").parse()?),
            (CONTENT_TYPE, HeaderValue::from_static("application/json")),
        ]);
        Ok(Self {
            sender,
            prefix: url.path().trim_end_matches('/').into(),
            headers,
        })
    }

    pub async fn send(&mut self, path: &str, body: Bytes) -> Result<(StatusCode, Bytes)> {
        let mut request = Request::post(format!("{}{path}", self.prefix)).body(Full::new(body))?;
        request.headers_mut().clone_from(&self.headers);
        self.sender.ready().await?;
        let response = self.sender.send_request(request).await?;
        Ok((
            response.status(),
            response.into_body().collect().await?.to_bytes(),
        ))
    }

    /// Posts a body, and treats any status but a success as an error.
    pub async fn post(&mut self, path: &str, body: Bytes) -> Result<Bytes> {
        let (status, reply) = self.send(path, body).await?;
        ensure!(
            status.is_success(),
            "POST {path} got {status}: {}",
            String::from_utf8_lossy(&reply)
        );
        Ok(reply)
    }

    async fn fetch<T: DeserializeOwned>(&mut self, path: &str, body: Bytes) -> Result<T> {
        Ok(serde_json::from_slice(&self.post(path, body).await?)?)
    }

    pub async fn post_batch(&mut self, path: &str, body: Bytes) -> Result<()> {
        #[derive(Deserialize)]
        struct Outcomes {
            items: Vec<Outcome>,
        }
        #[derive(Deserialize)]
        struct Outcome {
            error: Option<Json>,
        }
        let outcomes: Outcomes = self.fetch(path, body).await?;
        let error = outcomes.items.into_iter().find_map(|outcome| outcome.error);
        error.map_or(Ok(()), |error| {
            Err(anyhow::anyhow!(
                "an item of POST {path} failed: {}",
                error.as_str()
            ))
        })
    }

    pub async fn claim(
        &mut self,
        agent: &str,
        max: usize,
        wait_seconds: u32,
    ) -> Result<Vec<Lease>> {
        let request = format!(r#"{{"max":{max},"wait_seconds":{wait_seconds}}}"#);
        Ok(self
            .fetch::<Claimed>(&format!("/api/v1/agents/{agent}/claim"), request.into())
            .await?
            .leases)
    }

    /// Completes a lease, and takes the next if one is ready.
    pub async fn complete_and_claim(
        &mut self,
        Lease { attempt, fence }: &Lease,
    ) -> Result<Vec<Lease>> {
        let request = json!({"complete": {"fence": fence, "outcome": "succeeded"}});
        let path = format!("/api/v1/attempts/{}/complete-and-claim", attempt.id);
        Ok(self
            .fetch::<Claimed>(&path, request.to_string().into())
            .await?
            .leases)
    }

    pub async fn complete(&mut self, leases: &[Lease]) -> Result<()> {
        if let [Lease { attempt, fence }] = leases {
            let request = json!({"fence": fence, "outcome": "succeeded"}).to_string();
            return self
                .post(
                    &format!("/api/v1/attempts/{}/complete", attempt.id),
                    request.into(),
                )
                .await
                .map(drop);
        }
        let item = |lease: &Lease| json!({"attempt_id": lease.attempt.id, "fence": lease.fence, "outcome": "succeeded"});
        let items: Vec<_> = leases.iter().map(item).collect();
        self.post_batch(
            "/api/v1/batch/completions",
            json!({"items": items}).to_string().into(),
        )
        .await
    }
}
