//! Carries out `approve`, `reject`, `retry` and `stop` from a comment, in the commenter's name.

use std::time::Duration;

use fencepost_domain::forges::{Command, Conversation, Post, Reaction, Request, Round};
use fencepost_domain::infra::{check, markdown};
use fencepost_domain::subscriptions::report::DIGEST_DIGITS;
use fencepost_domain::tasks::steering::Mailbox;
use fencepost_store::approvals::ApprovalFilter;
use fencepost_store::{self as store, Position, Tx};
use fencepost_wire::{
    Approval, ApprovalKind, ApprovalState, Code, Decide, ForgeTrigger, Run, RunId, Verdict, limits,
};

use super::threads::Reading;
use super::visit::{Outcome, Visit};
use crate::access::caller::Caller;
use crate::infra::database::UnitOfWork;

pub(super) async fn pending_approval(tx: &mut Tx, run: RunId) -> Outcome<Option<Approval>> {
    let filter = ApprovalFilter {
        states: &[ApprovalState::Pending],
        task: None,
        run: Some(run),
        agent_scope: None,
    };
    let pending = store::approvals::list(tx, &filter, Position::default(), 1).await?;
    Ok(pending
        .into_iter()
        .find(|approval| approval.kind == ApprovalKind::Step))
}

impl Visit<'_> {
    /// Decides an approval, and commits. The inner error says why the decision was refused.
    pub(super) async fn decide(
        &self,
        tx: UnitOfWork,
        login: &str,
        approval: &Approval,
        decision: Verdict,
        note: Option<String>,
    ) -> Outcome<Result<(), String>> {
        let caller = Caller::of_commenter(self.hook.tenant, self.person(login));
        let note = note.map(|note| check::truncate_for_storage(&note, limits::NOTE_CHARS));
        let request = Decide {
            decision,
            digest: approval.digest,
            note,
            answer: None,
        };
        match self
            .watcher
            .decisions
            .record(tx, &caller, approval.id, request)
            .await
        {
            Err(error) if matches!(error.code, Code::Unavailable | Code::Internal) => {
                Err(error.into())
            }
            decided => Ok(decided.map(drop).map_err(|error| error.detail)),
        }
    }
}

impl Reading<'_> {
    /// Returns whether the post was a command.
    pub(super) async fn obey(&self, post: &Post) -> Outcome<bool> {
        let visit = self.visit;
        let mut tx = visit.read().await?;
        let conversation = visit
            .conversation(&mut tx, &self.repository, Some(self.thread.id))
            .await?;
        let run = visit.last_run(&mut tx, &conversation).await?;
        let approval = match &run {
            Some(run) => pending_approval(&mut tx, run.id).await?,
            None => None,
        };
        drop(tx);
        let refusal = match visit.bot.command_in(post, approval.is_some()) {
            None => return Ok(false),
            Some(Command::Stop) => self.stop(post, conversation, run).await?,
            Some(Command::Retry) => match self.request_again(post, &conversation, run).await? {
                Ok(request) => return self.enqueue(post, request).await.map(|()| true),
                Err(why) => Err(why.into()),
            },
            Some(Command::Approve(digest)) => self.approve(post, approval, digest).await?,
            Some(Command::Reject(note)) => {
                self.decide(post, approval, Verdict::Reject, note).await?
            }
        };
        match refusal {
            Ok(()) => self.acknowledge(post, Reaction::Done).await,
            Err(why) => self.decline(post, &why).await?,
        }
        Ok(true)
    }

    async fn approve(
        &self,
        post: &Post,
        approval: Option<Approval>,
        digest: Option<String>,
    ) -> Outcome<Result<(), String>> {
        let digest = digest.filter(|digest| digest.len() >= DIGEST_DIGITS);
        let why = match (&approval, digest) {
            (Some(_), None) => format!(
                "Nothing was approved. Name the diff that you read, with the {DIGEST_DIGITS} digits after `approve` in my comment."
            ),
            (Some(approval), Some(digest)) if !approval.digest.hex().starts_with(&digest) => {
                "Nothing was approved: the diff that is waiting has other digits. Please read it, and copy the command from my newest comment.".into()
            }
            _ => return self.decide(post, approval, Verdict::Approve, None).await,
        };
        Ok(Err(why))
    }

    async fn decide(
        &self,
        post: &Post,
        approval: Option<Approval>,
        verdict: Verdict,
        note: Option<String>,
    ) -> Outcome<Result<(), String>> {
        let Some(approval) = approval else {
            return Ok(Err("Nothing is waiting for approval here.".into()));
        };
        let mut tx = self.visit.transaction().await?;
        self.visit.settle(&mut tx, &self.key_of(post)).await?;
        let decided = self
            .visit
            .decide(tx, &post.author, &approval, verdict, note)
            .await?;
        Ok(
            decided
                .map_err(|why| format!("Nothing was decided:\n\n{}", markdown::blockquote(&why))),
        )
    }

    async fn stop(
        &self,
        post: &Post,
        mut conversation: Conversation,
        run: Option<Run>,
    ) -> Outcome<Result<(), String>> {
        let visit = self.visit;
        let running = Vec::from_iter(run.filter(|run| !run.state.is_finished()).map(|run| run.id));
        if running.is_empty() && conversation.waiting.is_empty() {
            return Ok(Err("Nothing is running here.".into()));
        }
        let mut tx = visit.transaction().await?;
        let mut session = visit
            .watcher
            .executor
            .session(&mut tx)
            .on_behalf_of(&visit.person(&post.author).into());
        session
            .cancel(&[], &running, &format!("stopped by {}", post.author))
            .await?;
        session.finish().await?;
        conversation.waiting.clear();
        visit.save(&mut tx, conversation, Duration::ZERO).await?;
        visit.settle(&mut tx, &self.key_of(post)).await?;
        tx.commit().await?;
        Ok(Ok(()))
    }

    /// Makes a request of all that the last run was asked. Its round starts from the branch as it
    /// is then.
    async fn request_again(
        &self,
        post: &Post,
        conversation: &Conversation,
        run: Option<Run>,
    ) -> Outcome<Result<Request, &'static str>> {
        let Some(run) = run else {
            return Ok(Err("There is nothing to retry here. Tell me what to do."));
        };
        if !run.state.is_finished() || !conversation.waiting.is_empty() {
            return Ok(Err(
                "The last request has not ended: I am still at work, or waiting for approval. To start again, stop it first.",
            ));
        }
        let mut tx = self.visit.read().await?;
        let input = store::workflows::run_payloads(&mut tx, run.id).await?.input;
        let Ok(round) = serde_json::from_str::<Round>(input.as_str()) else {
            return Ok(Err(
                "This flow does not keep what it was asked. Please tell me again.",
            ));
        };
        let messages = store::tasks::list_steering(&mut tx, &Mailbox::of_all(run.id.0)).await?;
        let texts = Vec::from_iter(
            [round.request]
                .into_iter()
                .chain(messages.into_iter().map(|message| message.text)),
        );
        let text = texts.join("\n\n").trim().to_owned();
        Ok(Ok(Request {
            key: self.key_of(post),
            trigger: if text.is_empty() {
                ForgeTrigger::Failure
            } else {
                self.trigger()
            },
            requested_by: Some(post.author.clone()),
            text,
            title: round.title,
            background: round.background,
            failed_commit: None,
            steered: None,
        }))
    }
}
