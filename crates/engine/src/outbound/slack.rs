//! One message for each task, run and approval, in the thread that it came from, kept up to date.

use fencepost_domain::report::{self, Account};
use fencepost_wire::{ApprovalId, SubscriptionSpec};
use http::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::postings::{Posting, WRITE_PAUSE};
use super::turn::Turn;
use super::{Sent, Target, Trouble, accepted};

/// These are about one message. Any other error may be about all, and is tried again.
const FINAL_ERRORS: [&str; 5] =
    ["channel_not_found", "not_in_channel", "is_archived", "message_not_found", "invalid_blocks"];

impl Turn {
    /// Without an account it is a test.
    pub(super) async fn tell_slack(
        &self,
        spec: &SubscriptionSpec,
        target: &Target,
        account: Option<&Account>,
        approval: Option<ApprovalId>,
        insist: bool,
    ) -> Result<Sent, Trouble> {
        let origin =
            account.and_then(|account| account.source.as_ref()).filter(|source| source.channel.is_some());
        let Some(channel) = origin.map_or(&spec.channel, |source| &source.channel) else {
            return Ok(Sent::Skipped(
                "the work did not come from Slack, and the subscription has no `channel`",
            ));
        };
        let mut destination = json!({"channel": channel, "unfurl_links": false, "unfurl_media": false});
        if let Some(thread) = origin.and_then(|source| source.thread.as_ref()) {
            destination["thread_ts"] = json!(thread);
        }
        let link = account.map_or(self.engine.public_url.clone(), |account| self.links(account).work);
        let (mut about, mut message) =
            (account.map(Account::public_id), report::slack_message(account, &link));
        // An edit notifies nobody, so an approval has a message of its own.
        if let Some(id) = approval {
            let Some(approval) = self.transaction().await?.approval(id, None, false).await? else {
                return Ok(Sent::Skipped("the approval has been deleted"));
            };
            (about, message) =
                (Some(id.to_string()), report::slack_approval(&approval, &self.approval_link(id)));
        }
        let Some((account, about)) = account.zip(about) else {
            return self
                .call_slack(target, "chat.postMessage", &destination, &message)
                .await
                .map(|_| Sent::Delivered(StatusCode::OK));
        };
        let write = async |posting: &mut Posting| {
            match &posting.remote {
                Some(posted) => drop(self.call_slack(target, "chat.update", posted, &message).await?),
                None => {
                    let posted = self.call_slack(target, "chat.postMessage", &destination, &message).await?;
                    posting.remote =
                        Some(json!({"channel": posted["channel"].as_str(), "ts": posted["ts"].as_str()}));
                }
            }
            Ok(StatusCode::OK)
        };
        self.post(&format!("slack {channel} {about}"), account, &message, insist, write).await
    }

    async fn call_slack(
        &self,
        target: &Target,
        method: &str,
        place: &Value,
        message: &Value,
    ) -> Result<Value, Trouble> {
        let fields = [place, message].into_iter().filter_map(Value::as_object).flatten();
        let body = fields.map(|(name, value)| (name.clone(), value.clone())).collect();
        sleep(WRITE_PAUSE).await;
        let reply = accepted(
            &self.engine.call_api(Method::POST, target.at([method]), target.token(), Some(&body)).await?,
        )?;
        if reply["ok"] == true {
            return Ok(reply);
        }
        // Slack tells of an error with a 200, and a word for it.
        let is_word = |error: &&str| error.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
        let error = reply["error"].as_str().filter(is_word).unwrap_or("no reason");
        Err(Trouble {
            is_final: FINAL_ERRORS.contains(&error),
            ..Trouble::new(format!("Slack refused it: {error}"))
        })
    }
}
