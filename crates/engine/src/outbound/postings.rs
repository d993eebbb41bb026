//! What a subscription has written at each place, so that it writes there once, and never puts older over newer.

use std::time::Duration;

use fencepost_domain::digest::{self, Digest};
use fencepost_domain::report::Account;
use fencepost_wire::Json;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::turn::Turn;
use super::{Sent, Trouble};

/// What GitHub and Slack ask for between writes.
pub(super) const WRITE_PAUSE: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub(super) struct Posting {
    /// The task or the run that it tells of.
    work: Uuid,
    /// Of what is known to stand there.
    digest: Option<Digest>,
    /// Goes into a comment, by which it is found if the reply to its making is lost. Nobody can guess it beforehand.
    pub mark: Uuid,
    /// The service's own id for what was made.
    pub remote: Option<Value>,
    #[serde(skip)]
    pub is_new: bool,
}

impl Turn {
    /// Has `write` bring a place up to date, unless it is, or shows newer work.
    pub(super) async fn post(
        &self,
        place: &str,
        account: &Account,
        content: &Value,
        insist: bool,
        write: impl AsyncFnOnce(&mut Posting) -> Result<StatusCode, Trouble>,
    ) -> Result<Sent, Trouble> {
        let digest = Some(digest::of_parts(&[Json::of(content).as_str().as_bytes()]));
        let mut tx = self.transaction().await?;
        let mut posting = match tx.posting::<Posting>(&self.name, place).await? {
            Some(posting) if posting.work > account.id => {
                return Ok(Sent::Skipped("newer work has reported there"));
            }
            Some(posting) if posting.digest == digest && !insist => {
                return Ok(Sent::Skipped("it is up to date"));
            }
            Some(posting) => Posting { work: account.id, digest: None, ..posting },
            None => {
                Posting { work: account.id, digest: None, mark: Uuid::new_v4(), remote: None, is_new: true }
            }
        };
        // Before the call, since it may take effect without our hearing of it.
        tx.set_posting(&self.name, place, &posting).await?;
        tx.commit().await?;

        let written = write(&mut posting).await;
        let mut tx = self.transaction().await?;
        tx.set_posting(&self.name, place, &Posting { digest: digest.filter(|_| written.is_ok()), ..posting })
            .await?;
        tx.commit().await?;
        written.map(Sent::Delivered)
    }
}
