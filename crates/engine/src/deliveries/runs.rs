//! A delivery that starts a run. It has a transaction of its own, in which the run also takes its first steps.

use fencepost_store::{Key, NewDelivery};
use fencepost_wire::{Accepted, DeliveryOutcome, Json, Name, Result, Source, StartRun};

use crate::group_commit::only;
use crate::idempotency::Change;
use crate::runs::{Origin, Session, vet_start};
use crate::{Engine, Replayable};

impl Engine {
    pub(super) async fn accept_for_run(
        &self,
        key: Option<Key>,
        mut delivery: NewDelivery,
        start: Box<(Name, StartRun, Source)>,
    ) -> Result<Replayable<Accepted>> {
        let (mut change, memo) = Change::begin(self.store.begin(delivery.tenant).await?, key).await?;
        if let Some(accepted) = memo {
            return Ok(Replayable::replay(accepted));
        }
        let (workflow, request, source) = *start;
        let vetted = vet_start(&mut change, &workflow, request, Some(source), &delivery.author).await?;
        if let Err(refusal) = &vetted {
            (delivery.outcome, delivery.dedupe_key) = (DeliveryOutcome::Error, None);
            delivery.detail = Some(format!("the workflow `{workflow}`: {refusal}"));
            // A replay that fails must not use up the one that may succeed.
            delivery.id_key.take_if(|_| delivery.replay_of.is_some());
        }
        let mut accepted = only(change.accept_deliveries(&[&delivery]).await?)?;
        let mut session = Session::new(self, &mut change).on_behalf_of(&delivery.author);
        if let (Ok(vetted), DeliveryOutcome::Routed) = (vetted, accepted.outcome) {
            let (run, _) = session.start(vetted, Origin::default()).await?;
            session.tx.set_delivery_run(delivery.id, *accepted.run_id.insert(run)).await?;
        }
        let aftermath = session.finish().await?;
        change.commit(self, Json::of(&accepted)).await?;
        aftermath.begin(self);
        Ok(Replayable::fresh(accepted))
    }
}
