//! The calls that the server makes for subscriptions and sleeping workers.
//!
//! A new kind of subscription gets a file here, and an arm in `SubscriptionWorker::send`.

mod a2a;
pub(crate) mod forge;

pub(crate) mod posted;
pub(crate) mod reports;
pub(crate) mod slack;
pub(crate) mod wake;
pub(crate) mod webhook;
pub(crate) mod worker;

use std::sync::Arc;
use std::time::Duration;

use chrono::{TimeDelta, Utc};
use fencepost_domain::hooks::signature;

use fencepost_domain::subscriptions::subscription;
use fencepost_store::{self as store, Tx};
use fencepost_wire::{Error, Json, Result, Secret, SubscriptionKind, SubscriptionSpec};

use http::{HeaderValue, Method, StatusCode, header};
use serde_json::Value;
use tokio_util::task::TaskTracker;
use url::Url;

use crate::access::keys::Keys;
use crate::catalog::definitions::Definitions;
use crate::catalog::forge_access::{ForgeAccess, check_credential};
use crate::catalog::secrets::Secrets;
use crate::infra::Infra;
use crate::infra::background::Background;
use crate::infra::database::Database;
use crate::infra::egress::{Call, Egress, Failure, Reply};
use crate::infra::links::Links;
use crate::leases::blobs::Blobs;
use crate::tasks::receipts::Receipts;
use crate::workflows::reading::RunReader;
use crate::workflows::receipts::RunReceipts;

pub(crate) const TEST_EVENT: &str = "subscription.test";
const CALL_WITHIN: Duration = Duration::from_secs(10);
const REPLY_BYTES: usize = 1 << 20;
/// The pause after a rate-limit reply that names no time.
const DEFAULT_PAUSE: Duration = Duration::from_secs(60);

/// Where calls go, with the secrets that may go there.
pub(crate) struct Target {
    url: Url,
    secrets: Vec<Secret>,
}

/// The outcome of a try that need not be repeated.
enum Sent {
    Delivered(StatusCode),
    Skipped(&'static str),
}

/// A try that failed. Its detail quotes only a forge, with the token masked. Any other receiver may
/// have echoed a secret.
#[derive(Clone)]
struct SendError {
    status: Option<StatusCode>,
    detail: String,
    /// The receiver is to get no call at all for this long.
    pause: Option<Duration>,
    /// Trying again would not help.
    is_final: bool,
    of_forge: Option<Box<fencepost_forge::Error>>,
}

impl SendError {
    fn new(detail: impl ToString) -> Self {
        Self {
            status: None,
            detail: detail.to_string(),
            pause: None,
            is_final: false,
            of_forge: None,
        }
    }

    /// A forge asks for pauses that grow with each try.
    fn after_tries(self, tries: u32) -> Self {
        Self {
            pause: self.of_forge.as_ref().and_then(|error| error.pause(tries)),
            ..self
        }
    }

    fn of(reply: &Reply) -> Self {
        let status = reply.status;
        let pause = subscription::asked_pause(&reply.headers, Utc::now());
        let note = if status.is_redirection() {
            ", and redirects are not followed"
        } else {
            ""
        };
        Self {
            status: Some(status),
            pause,
            ..Self::new(format!("it answered {status}{note}"))
        }
    }

    /// Returns why the subscription should switch off, if it should. A final refusal does not
    /// count, because it concerns one place, such as a deleted repository. Nor does one A2A caller's receiver.
    fn reason_to_stop(
        &self,
        spec: &SubscriptionSpec,
        failing_for: TimeDelta,
        event_age: TimeDelta,
    ) -> Option<String> {
        let limit = i64::from(subscription::disable_after_seconds(spec));
        // The event must be old too, or one old refusal would make the next brief failure look
        // sustained.
        let is_sustained =
            failing_for.num_seconds() >= limit && event_age.num_seconds() >= limit.min(86_400);
        match self.status {
            _ if self.is_final || spec.kind == SubscriptionKind::A2a => None,
            Some(StatusCode::GONE) => Some(self.detail.clone()),
            _ => is_sustained.then(|| {
                format!(
                    "every call has failed for {limit} seconds; last, {}",
                    self.detail
                )
            }),
        }
    }
}

macro_rules! send_error_from {
    ($($error:ty),+) => {$(
        impl From<$error> for SendError {
            fn from(error: $error) -> Self {
                Self::new(error)
            }
        }
    )+};
}

send_error_from!(Failure, Error);

impl From<fencepost_forge::Error> for SendError {
    fn from(error: fencepost_forge::Error) -> Self {
        Self {
            status: error.status,
            is_final: error.is_final,
            of_forge: Some(error.clone().into()),
            ..Self::new(error)
        }
    }
}

impl From<store::Error> for SendError {
    fn from(error: store::Error) -> Self {
        Error::from(error).into()
    }
}

/// Sends events to their subscriptions.
pub struct Sender {
    links: Links,
    keys: Arc<Keys>,
    db: Database,
    blobs: Blobs,
    background: Background,
    egress: Arc<Egress>,
    secrets: Arc<Secrets>,
    forge_access: Arc<ForgeAccess>,
    workers: TaskTracker,
    definitions: Arc<Definitions>,
    receipts: Arc<Receipts>,
    run_reader: Arc<RunReader>,
    run_receipts: Arc<RunReceipts>,
}

impl Sender {
    #[expect(clippy::too_many_arguments, reason = "each is a service that it calls")]
    pub(crate) fn new(
        infra: &Infra,
        keys: &Arc<Keys>,
        secrets: &Arc<Secrets>,
        forge_access: &Arc<ForgeAccess>,
        definitions: &Arc<Definitions>,
        receipts: &Arc<Receipts>,
        run_reader: &Arc<RunReader>,
        run_receipts: &Arc<RunReceipts>,
    ) -> Arc<Self> {
        Arc::new(Self {
            links: infra.links.clone(),
            keys: keys.clone(),
            db: infra.db.clone(),
            blobs: Blobs::new(infra),
            background: infra.background.clone(),
            egress: infra.egress.clone(),
            secrets: secrets.clone(),
            forge_access: forge_access.clone(),
            workers: TaskTracker::new(),
            definitions: definitions.clone(),
            receipts: receipts.clone(),
            run_reader: run_reader.clone(),
            run_receipts: run_receipts.clone(),
        })
    }

    /// Checks that a subscription may call its address with its secrets: when it is put, and before
    /// every call.
    pub(crate) async fn target(
        &self,
        tx: &mut Tx,
        spec: &SubscriptionSpec,
        mut secrets: Vec<Secret>,
    ) -> Result<Target> {
        let url = subscription::address(spec)?;
        self.egress
            .check_url(&url)
            .map_err(|why| Error::invalid("url", why))?;
        for (position, name) in spec.secret_names.iter().enumerate() {
            let field = format!("secret_names[{position}]");
            let secret = self.secrets.for_url(tx, &field, name, &url).await?;
            signature::check_signing_secret(&field, &secret)?;
            secrets.push(secret);
        }
        if let Some(name) = &spec.secret_name {
            let secret = self.secrets.for_url(tx, "secret_name", name, &url).await?;
            check_credential(name, &secret.0, spec.app_id)?;
            secrets.push(secret);
        }
        Ok(Target { url, secrets })
    }

    /// Makes one call to a chat's API.
    async fn call_api(
        &self,
        method: Method,
        url: Url,
        token: &str,
        body: Option<&Value>,
    ) -> Result<Reply, SendError> {
        let mut call = Call::new(method, url, CALL_WITHIN, REPLY_BYTES);
        call.headers.insert(header::AUTHORIZATION, bearer(token)?);
        call.headers
            .insert(header::ACCEPT, HeaderValue::from_static("application/json"));
        if let Some(body) = body {
            call.headers.insert(
                header::CONTENT_TYPE,
                HeaderValue::from_static("application/json; charset=utf-8"),
            );
            call.body = Json::of(body).as_str().to_owned().into();
        }
        Ok(self.egress.call(call).await?)
    }
}

impl Target {
    fn token(&self) -> &str {
        self.secrets.first().map_or("", |secret| secret.0.trim())
    }

    /// Appends path segments to the URL. Each is escaped, so none can change the rest of the path.
    fn at<'a>(&self, segments: impl IntoIterator<Item = &'a str>) -> Url {
        let mut url = self.url.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        url
    }
}

fn bearer(token: &str) -> Result<HeaderValue, SendError> {
    let mut value = HeaderValue::try_from(format!("Bearer {}", token.trim()))
        .map_err(|_| SendError::new("the token is malformed"))?;
    value.set_sensitive(true);
    Ok(value)
}

/// Returns the JSON of a successful reply, and turns any other reply into an error.
fn accepted(reply: &Reply) -> Result<Value, SendError> {
    let error = SendError::of(reply);
    let status = reply.status.as_u16();

    match status {
        200..300 => Ok(serde_json::from_slice(&reply.body).unwrap_or_default()),
        429 => Err(SendError {
            pause: error.pause.or(Some(DEFAULT_PAUSE)),
            ..error
        }),
        _ => Err(SendError {
            is_final: matches!(status, 400 | 404 | 410 | 413 | 422),
            ..error
        }),
    }
}
