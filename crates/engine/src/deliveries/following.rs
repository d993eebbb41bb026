//! Hooks that follow pull requests, and the pushes that they must tell from other people's.

use fencepost_domain::digest::{self, Digest};
use fencepost_domain::hook::{PullRequest, Sighting};
use fencepost_domain::{check, task};
use fencepost_store::{Definition, Tx};
use fencepost_wire::{AnnouncePush, AnnouncedPush, AttemptId, HookSpec, Json, Result, Source};

use super::Incoming;
use crate::idempotency::Change;
use crate::permission::Work;
use crate::runs::Session;
use crate::{Can, Engine, IdempotencyKey, Replayable, attempts};

const PUSHES_OF_A_TASK: usize = 1_000;

pub(super) struct Followed {
    /// It has the repository's lock, so no push comes between the routing and the work.
    pub tx: Tx,
    pub source: Source,
    pub news: Option<News>,
}

/// Of the pull request that a delivery is about.
pub(super) struct News {
    pub key: Digest,
    repository: Digest,
    before: Option<PullRequest>,
    now: PullRequest,
}

impl News {
    pub async fn record(&self, session: &mut Session<'_>) -> Result<()> {
        if self.before.as_ref() != Some(&self.now) {
            session.tx.set_pull_request(self.key, self.repository, &self.now).await?;
        }
        let Some(reason) = self.before.as_ref().and_then(|before| self.now.outdates(before)) else {
            return Ok(());
        };
        let (tasks, runs): (Vec<_>, Vec<_>) =
            session.tx.untie_deliveries(self.key).await?.into_iter().unzip();
        session
            .cancel(
                &Vec::from_iter(tasks.into_iter().flatten()),
                &Vec::from_iter(runs.into_iter().flatten()),
                &reason,
            )
            .await
    }
}

impl Engine {
    /// Writes nothing. `None` if the hook does not follow pull requests, or the delivery names no repository.
    pub(super) async fn follow(
        &self,
        hook: &Definition<HookSpec>,
        incoming: &Incoming,
    ) -> Result<Option<Followed>> {
        let scheme = hook.spec.scheme;
        if !hook.spec.follow_pull_requests {
            return Ok(None);
        }
        let sighting =
            incoming.clone().process(move |incoming| Ok(Sighting::of(scheme, incoming.request()))).await?;
        let Some(sighting @ Sighting { source: Source { repository: Some(name), .. }, .. }) = &sighting
        else {
            return Ok(None);
        };
        let repository =
            digest::of_parts(&[hook.tenant.0.as_bytes(), hook.name.as_str().as_bytes(), name.as_bytes()]);
        let key_of = |number: u64| digest::of_parts(&[&repository, &number.to_be_bytes()]);

        let (mut tx, mut source) = (self.store.begin(hook.tenant).await?, sighting.source.clone());
        tx.lock_repository(repository).await?;
        let before = match (source.pull_request, &source.commit) {
            (Some(number), _) => tx.pull_request(key_of(number)).await?,
            (None, Some(commit)) => (tx.pull_requests_at(repository, commit).await?.into_iter())
                .filter(|request| request.may_be_meant_by(&source))
                .min_by_key(|request| (request.fork != Some(false), request.number)),
            (None, None) => None,
        };
        let news = sighting.update(before.as_ref()).map(|now| News {
            key: key_of(now.number),
            repository,
            before,
            now,
        });
        news.iter().for_each(|news| news.now.complete(&mut source));
        if let Some(commit) = &source.commit {
            source.pushed_by = tx.pusher_of(commit).await?;
        }
        Ok(Some(Followed { tx, source, news }))
    }

    pub async fn announce_push(
        &self,
        caller: &Can<Work>,
        id: AttemptId,
        request: AnnouncePush,
        key: IdempotencyKey,
    ) -> Result<Replayable<AnnouncedPush>> {
        task::check_commit("commit", &request.commit)?;
        let key = key.bind(caller, "announce_push", &(id, &request));
        let (mut change, memo) = Change::begin(self.begin(caller).await?, key).await?;
        if let Some(announced) = memo {
            return Ok(Replayable::replay(announced));
        }
        let task_id = change.attempt(id, caller.reach()).await?.ok_or_else(attempts::missing)?.task_id;
        // Work that may have pushed is left to say so. The delivery's lock goes before the task's, as in a cancellation.
        if let Some(delivery) =
            change.task(task_id, None, false).await?.and_then(|task| task.source?.delivery_id)
        {
            change.tie_delivery(delivery, None).await?;
        }
        self.lock_for_evidence(&mut change, caller, id, &request.fence, false).await?;
        let announced = AnnouncedPush { task_id, commit: request.commit.to_ascii_lowercase() };
        let earlier = change.add_push(task_id, &announced.commit).await?;
        check::count("the pushes of one task", earlier as usize + 1, PUSHES_OF_A_TASK)?;
        change.commit(self, Json::of(&announced)).await?;
        Ok(Replayable::fresh(announced))
    }
}
