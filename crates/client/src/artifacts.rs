//! Uploads, lists and downloads artifacts.

use std::path::Path;
use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};
use fencepost_wire::{Artifact, AttemptId, Digest, Page, PageQuery, UploadQuery};
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Body, Method};
use tokio::fs::File;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::stream::with_idle_timeout;
use crate::{Client, Error, Result, TIMEOUT};

/// The server tolerates no slower upload than this.
const MIN_BYTES_PER_SECOND: u64 = 16_384;

impl Client {
    pub async fn upload(
        &self,
        id: AttemptId,
        fence: &str,
        query: &UploadQuery,
        path: &Path,
    ) -> Result<Artifact> {
        let unreadable =
            |error| Error::Settings(format!("cannot read {}: {error}", path.display()));
        let file = File::open(path).await.map_err(unreadable)?;
        let bytes = file.metadata().await.map_err(unreadable)?.len();
        self.upload_body(id, fence, query, file.into(), bytes).await
    }

    pub(crate) async fn upload_body(
        &self,
        id: AttemptId,
        fence: &str,
        query: &UploadQuery,
        body: Body,
        bytes: u64,
    ) -> Result<Artifact> {
        let request =
            (self.with_query(Method::POST, &format!("/attempts/{id}/artifacts"), query)?)
                .header("fencepost-fence", fence)
                .header(CONTENT_TYPE, "application/octet-stream")
                .header(CONTENT_LENGTH, bytes)
                .timeout(TIMEOUT + Duration::from_secs(bytes / MIN_BYTES_PER_SECOND));
        self.read(self.send(request.body(body)).await?).await
    }

    pub async fn artifacts(&self, id: AttemptId, query: &PageQuery) -> Result<Page<Artifact>> {
        self.fetch(self.query(&format!("/attempts/{id}/artifacts"), query)?)
            .await
    }

    /// Streams an artifact to `to`. The digest is checked last, so discard the output after an
    /// error.
    pub async fn download(&self, digest: Digest, to: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
        let unwritable = |error| Error::Settings(format!("cannot write the artifact: {error}"));
        let mut response = with_idle_timeout(
            self.send(self.request(Method::GET, &format!("/artifacts/{digest}"))),
        )
        .await??;
        let mut hash = Context::new(&SHA256);
        while let Some(chunk) = with_idle_timeout(response.chunk())
            .await?
            .map_err(|error| self.transport(&error))?
        {
            hash.update(&chunk);
            to.write_all(&chunk).await.map_err(unwritable)?;
        }
        to.flush().await.map_err(unwritable)?;
        match Digest::from_hash(hash.finish()) {
            actual if actual == digest => Ok(()),
            actual => Err(Error::Unexpected(format!(
                "expected the digest {digest}, but the server sent {actual}"
            ))),
        }
    }
}
