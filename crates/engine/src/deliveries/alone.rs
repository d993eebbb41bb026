//! A delivery that needs a transaction of its own: it starts a run, which also takes its first steps there, or it is
//! about a pull request that its hook follows.

use fencepost_store::Key;
use fencepost_wire::{Accepted, DeliveryOutcome, Json, Result};

use super::Routed;
use super::following::Followed;
use crate::group_commit::only;
use crate::idempotency::Change;
use crate::runs::{Origin, Session, vet_start};
use crate::{Engine, Replayable};

impl Engine {
    pub(super) async fn accept_alone(
        &self,
        key: Option<Key>,
        Routed { mut delivery, start, .. }: Routed,
        followed: Option<Followed>,
    ) -> Result<Replayable<Accepted>> {
        let (tx, news) = match followed {
            Some(Followed { tx, news, .. }) => (tx, news),
            None => (self.store.begin(delivery.tenant).await?, None),
        };
        let (mut change, memo) = Change::begin(tx, key).await?;
        if let Some(accepted) = memo {
            return Ok(Replayable::replay(accepted));
        }
        let mut session = Session::new(self, &mut change).on_behalf_of(&delivery.author);
        if let Some(news) = &news {
            news.record(&mut session).await?;
        }
        let mut vetted = None;
        if let Some((workflow, request, source)) = start.map(|start| *start) {
            match vet_start(session.tx, &workflow, request, Some(source), &delivery.author).await? {
                Ok(fit) => vetted = Some(fit),
                Err(refusal) => {
                    (delivery.outcome, delivery.dedupe_key) = (DeliveryOutcome::Error, None);
                    delivery.detail = Some(format!("the workflow `{workflow}`: {refusal}"));
                    // A replay that fails must not use up the one that may succeed.
                    delivery.id_key.take_if(|_| delivery.replay_of.is_some());
                }
            }
        }
        let mut accepted = only(session.tx.accept_deliveries(&[&delivery]).await?)?;
        let is_routed = accepted.outcome == DeliveryOutcome::Routed;
        // Work that was dropped for other work has none of its own.
        let mut has_work =
            is_routed && delivery.task.as_ref().is_some_and(|own| accepted.task_id == Some(own.id));
        if let Some(vetted) = vetted.filter(|_| is_routed) {
            let (run, is_new) = session.start(vetted, Origin::default()).await?;
            session.tx.set_delivery_run(delivery.id, *accepted.run_id.insert(run)).await?;
            has_work = is_new;
        }
        if let Some(news) = news.filter(|_| has_work) {
            session.tx.tie_delivery(delivery.id, Some(news.key)).await?;
        }
        let aftermath = session.finish().await?;
        change.commit(self, Json::of(&accepted)).await?;
        aftermath.begin(self);
        if has_work && delivery.task.is_some() {
            self.wakeups.task_ready(delivery.tenant, delivery.agent());
        }
        Ok(Replayable::fresh(accepted))
    }
}
