//! The calls of `http` steps. Each is written down before it is made, and made outside any transaction.

use std::time::Duration;

use chrono::TimeDelta;
use fencepost_domain::workflow::{Call, Fault, Wait};
use fencepost_wire::{Json, Result, RunId, SecretHeader, TenantId, limits};
use http::{HeaderName, HeaderValue, Method, StatusCode};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout_at};
use uuid::Uuid;

use super::Session;
use crate::Engine;
use crate::egress::{self, Failure};

pub(super) const AT_ONCE: usize = 256;
/// Beyond a call's timeout, for telling what came of it.
const LEEWAY: TimeDelta = TimeDelta::seconds(5);
/// For a call that is under way when the server stops.
const STOP_PATIENCE: Duration = Duration::from_secs(5);
const TELLING_TRIES: u32 = 60;

pub(super) struct Placed {
    pub run: RunId,
    pub id: Uuid,
    pub call: Call,
}

pub(super) fn lease(call: &Call) -> TimeDelta {
    TimeDelta::seconds(call.timeout_seconds.into()) + LEEWAY
}

/// No signal's name starts so.
pub(super) fn inbox_name(call: Uuid) -> String {
    format!("~call {call}")
}

/// A call's outcome, as it waits in the run's inbox.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Told {
    pub failure: Option<String>,
    pub is_final: bool,
    pub output: Option<Json>,
}

impl Told {
    fn failed(reason: impl ToString, is_final: bool) -> Self {
        Self { failure: Some(reason.to_string()), is_final, output: None }
    }

    pub fn read(json: &Json) -> Result<Json, Fault> {
        let Self { failure, is_final, output } =
            serde_json::from_str(json.as_str()).unwrap_or_else(|error| Self::failed(error, true));
        match failure {
            Some(reason) => Err(Fault { reason, output, is_final }),
            None => Ok(output.unwrap_or_else(Json::null)),
        }
    }
}

impl Engine {
    pub(super) fn place_call(&self, tenant: TenantId, Placed { run, id, call }: Placed) {
        let engine = self.clone();
        self.background.spawn(async move {
            let calling = async {
                // Only the database can have failed, before anything was sent.
                let told =
                    engine.make_call(tenant, call).await.unwrap_or_else(|error| Told::failed(error, false));
                for _ in 0..TELLING_TRIES {
                    if engine.tell_call(tenant, run, id, &told).await.is_ok() {
                        break;
                    }
                    sleep(Duration::from_secs(1)).await;
                }
            };
            tokio::select! {
                () = calling => {}
                () = async { engine.stopping.cancelled().await; sleep(STOP_PATIENCE).await } => {}
            }
        });
    }

    async fn make_call(&self, tenant: TenantId, call: Call) -> Result<Told> {
        let Call { method, url, mut headers, secret_headers, body, timeout_seconds } = call;
        let deadline = Instant::now() + Duration::from_secs(timeout_seconds.into());
        let Ok(_slot) = timeout_at(deadline, self.runs.call_slots.acquire()).await else {
            return Ok(Told::failed("the server had too many calls under way, and did not make it", false));
        };
        let mut secrets = Vec::new();
        for (name, SecretHeader { secret, prefix }) in secret_headers {
            let field = format!("secret_headers.{name}");
            let secret = self
                .secret_for(&mut self.store.begin(tenant).await?, &field, &secret, &url)
                .await?
                .0
                .trim()
                .to_owned();
            let Some((name, mut value)) =
                name.parse::<HeaderName>().ok().zip(HeaderValue::from_str(&(prefix + &secret)).ok())
            else {
                return Ok(Told::failed(
                    format!("{field}: the value has a character that a header cannot"),
                    true,
                ));
            };
            value.set_sensitive(true);
            headers.insert(name, value);
            secrets.push(secret);
        }
        let (method, left) = (
            Method::from_bytes(method.as_str().as_bytes()).unwrap_or_default(),
            deadline.saturating_duration_since(Instant::now()),
        );
        let reply = match self
            .egress
            .call(egress::Call {
                headers,
                body: body.into(),
                ..egress::Call::new(method, url, left, limits::PAYLOAD_BYTES)
            })
            .await
        {
            Ok(reply) => reply,
            Err(failure) => {
                return Ok(Told::failed(
                    format!("the call failed: {failure}"),
                    !matches!(failure, Failure::Unreachable(_)),
                ));
            }
        };
        // Some services quote what they were sent.
        let forms = secrets
            .into_iter()
            .flat_map(|secret| [Json::of(&secret).as_str().trim_matches('"').to_owned(), secret]);
        let text = forms.fold(String::from_utf8_lossy(&reply.body).into_owned(), |text, secret| {
            text.replace(&secret, "[masked]")
        });
        let body = serde_json::from_str::<Json>(&text)
            .ok()
            .filter(|json| json.depth() < limits::JSON_DEPTH)
            .unwrap_or_else(|| Json::of(&text));
        let status = reply.status;
        Ok(Told {
            failure: (!status.is_success()).then(|| format!("it answered {status}")),
            is_final: !(status.is_server_error()
                || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status)),
            output: Some(Json::of(&std::collections::BTreeMap::from([
                ("status", Json::of(&status.as_u16())),
                ("body", body),
            ]))),
        })
    }

    /// Even a late outcome counts, as long as the step still waits for this very call.
    async fn tell_call(&self, tenant: TenantId, run: RunId, call: Uuid, told: &Told) -> Result<()> {
        let mut tx = self.store.begin(tenant).await?;
        let mut session = Session::new(self, &mut tx);
        session.lock().await?;
        let stored = session.tx.run(run).await?;
        if stored.is_some_and(|stored| {
            stored.sheet.units().any(|unit| matches!(unit.wait, Wait::Call { id, .. } if id == call))
        }) {
            session.post(run, &inbox_name(call), &Json::of(told)).await?;
        }
        let aftermath = session.finish().await?;
        self.commit(tx).await?;
        aftermath.begin(self);
        Ok(())
    }
}
