//! The S3-compatible bucket that logs and artifacts can be kept in.
//!
//! It has an HTTP client of its own. Its address is the operator's, as the database's is, and to
//! allow that address for calls out would open it to every tenant.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use fencepost_wire::{Code, Error, Result, TenantId};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use object_store::aws::AmazonS3Builder;
use object_store::buffered::BufWriter;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService,
};
use object_store::path::Path;
use object_store::{ClientOptions, GetOptions, GetRange, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, timeout_at};
use url::Url;
use uuid::Uuid;

/// S3 takes no smaller part of an upload.
const PART_BYTES: usize = 5 << 20;
const CONNECT_WITHIN: Duration = Duration::from_secs(5);
const ANSWER_WITHIN: Duration = Duration::from_secs(60);
const RETRY_FOR: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Bucket {
    store: Arc<dyn ObjectStore>,
    prefix: Path,
}

impl Bucket {
    /// Takes `s3://BUCKET/PREFIX`. The endpoint, the region and the credentials come from the `AWS_`
    /// variables. Nothing is called yet.
    pub fn open(url: &str) -> Result<Self, String> {
        let is_plain = |url: &Url| {
            url.query().is_none() && url.port().is_none() && !url.authority().contains('@')
        };
        let url = Url::parse(url.trim())
            .ok()
            .filter(|url| url.scheme() == "s3" && is_plain(url));
        // The error does not repeat the URL, which may hold a key.
        let expected = "expected s3://BUCKET or s3://BUCKET/PREFIX, with the address in AWS_ENDPOINT_URL and the \
            keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
        let url = url.ok_or(expected)?;
        let client = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            .connect_timeout(CONNECT_WITHIN)
            .read_timeout(ANSWER_WITHIN)
            .build();
        let store = AmazonS3Builder::from_env()
            .with_bucket_name(url.host_str().ok_or(expected)?)
            .with_http_connector(Transport(client.map_err(|error| error.to_string())?))
            // Not every service that speaks S3 can delete in bulk.
            .with_disable_bulk_delete(true)
            .with_retry(RetryConfig {
                max_retries: 3,
                retry_timeout: RETRY_FOR,
                ..RetryConfig::default()
            })
            .build();
        Ok(Self {
            store: Arc::new(store.map_err(|error| error.to_string())?),
            prefix: Path::from_url_path(url.path()).map_err(|error| error.to_string())?,
        })
    }

    /// Writes, reads and deletes an object. The error has the service's own words.
    pub async fn probe(&self) -> Result<(), String> {
        let path = self
            .prefix
            .clone()
            .join(format!("probe-{}", Uuid::new_v4()));
        let round_trip = async {
            self.store.put(&path, "probe".into()).await?;
            self.store.get(&path).await?.bytes().await?;
            self.store.delete(&path).await
        };
        round_trip.await.map_err(|error| error.to_string())
    }

    fn path(&self, tenant: TenantId, object: Uuid) -> Path {
        self.prefix
            .clone()
            .join(tenant.to_string())
            .join(object.to_string())
    }

    pub(crate) async fn write(
        &self,
        tenant: TenantId,
        object: Uuid,
        mut pieces: BoxStream<'_, Result<Bytes>>,
        within: Duration,
    ) -> Result<()> {
        let path = self.path(tenant, object);
        let mut writer =
            BufWriter::with_capacity(self.store.clone(), path, PART_BYTES).with_max_concurrency(1);
        let deadline = Instant::now() + within;
        let writing = async {
            while let Some(piece) = pieces.try_next().await? {
                writer.put(piece).await.map_err(unavailable)?;
            }
            Ok(())
        };
        if let Err(error) = timeout_at(deadline, writing)
            .await
            .map_err(unavailable)
            .flatten()
        {
            // The service keeps the parts until it is told, or until its own rules remove them.
            let _ = writer.abort().await;
            return Err(error);
        }
        timeout_at(deadline, writer.shutdown())
            .await
            .map_err(unavailable)?
            .map_err(unavailable)
    }

    pub(crate) async fn read(
        &self,
        tenant: TenantId,
        object: Uuid,
        from: u64,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        let options =
            GetOptions::default().with_range((from > 0).then_some(GetRange::Offset(from)));
        let found = self
            .store
            .get_opts(&self.path(tenant, object), options)
            .await;
        Ok(found
            .map_err(unavailable)?
            .into_stream()
            .map_err(unavailable)
            .boxed())
    }

    pub(crate) async fn delete(&self, tenant: TenantId, object: Uuid) -> Result<()> {
        match self.store.delete(&self.path(tenant, object)).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(unavailable(error)),
        }
    }
}

/// The cause goes to the log, since it names the operator's bucket.
pub(crate) fn unavailable(error: impl std::fmt::Display) -> Error {
    tracing::warn!(%error, "a call to the bucket failed");
    Error::new(
        Code::Unavailable,
        "the bucket that holds logs and artifacts cannot be used; the server's log has the cause",
    )
}

#[derive(Debug, Clone)]
struct Transport(reqwest::Client);

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let request =
            reqwest::Request::try_from(request.map(reqwest::Body::wrap)).map_err(failure)?;
        let response = http::Response::from(self.0.execute(request).await.map_err(failure)?);
        Ok(response.map(|body| HttpResponseBody::new(body.map_err(failure))))
    }
}

/// The kind decides whether the call is tried again.
fn failure(error: reqwest::Error) -> HttpError {
    let kind = if error.is_builder() {
        HttpErrorKind::InvalidRequest
    } else if error.is_connect() {
        HttpErrorKind::Connect
    } else {
        HttpErrorKind::Interrupted
    };
    HttpError::new(kind, error.without_url())
}
