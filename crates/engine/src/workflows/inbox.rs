//! What reaches a run from outside: signals, callbacks, and a person's word on a call. Each waits
//! for its step.

use fencepost_domain::events::EventType;
use fencepost_domain::infra::check;
use fencepost_domain::workflows::Wait;
use fencepost_domain::workflows::interpreter::{CallOutcome, call_inbox_name, step_inbox_name};
use fencepost_store as store;
use fencepost_store::workflows::{RunOwner, StoredRun};
use fencepost_wire::{
    Code, Error, Json, Name, Outcome, ResolveStep, Result, Run, RunId, RunState, SendSignal,
    Signalled, StepKind, StepState, limits,
};
use serde_json::json;

use super::callbacks::{Callback, no_callback};
use super::commands::{Runs, finished};

use super::session::{Cause, RunSession};
use crate::access::authenticator::suspension;
use crate::access::idempotency::{IdempotencyKey, Replayable};
use crate::access::permission::{Administer, Can, WriteTasks};

impl RunSession<'_> {
    pub(super) async fn post(&mut self, run: RunId, name: &str, payload: &Json) -> Result<()> {
        self.schedule_advance(run);
        Ok(store::workflows::add_to_inbox(self.tx, run, name, payload).await?)
    }
}

impl Runs {
    pub async fn signal(
        &self,
        caller: &Can<WriteTasks>,
        id: RunId,
        name: &Name,
        signal: SendSignal,
        key: IdempotencyKey,
    ) -> Result<Replayable<Signalled>> {
        check::json("payload", signal.payload.as_ref(), limits::PAYLOAD_BYTES)?;
        let key = key.bind(caller, "signal_run", &(id, name, &signal));
        let mut tx = self.db.begin(caller.tenant()).await?;
        if let Some(signalled) = tx.replay(key).await? {
            return Ok(Replayable::replay(signalled));
        }
        let mut session = self.executor.session(&mut tx).on_behalf_of(caller.author());

        let run = session.lock_for(caller, id).await?.record.run;
        if run.state.is_finished() {
            return Err(finished(&run));
        } else if store::workflows::inbox_names(session.tx, id)
            .await?
            .iter()
            .filter(|name| !name.starts_with('~'))
            .count()
            >= limits::SIGNALS
        {
            return Err(Error::conflict(format!(
                "the run has {} signals that no step has taken, which is the limit",
                limits::SIGNALS
            )));
        }
        let expected = self
            .graphs
            .of_run(session.tx, &run)
            .await?
            .nodes
            .iter()
            .any(|node| node.signal() == Some(name.as_str()));
        session.announce(
            EventType::RunSignalled,
            &run,
            json!({"name": name}),
            Cause::Caller,
        );
        session
            .post(
                id,
                name.as_str(),
                &signal.payload.unwrap_or_else(Json::null),
            )
            .await?;
        session.finish().await?;
        let signalled = Signalled {
            run_id: id,
            expected,
        };
        tx.commit_with_outcome(&signalled).await?;
        Ok(Replayable::fresh(signalled))
    }

    pub async fn call_back(
        &self,
        Callback {
            run: id,
            place,
            cycle,
        }: Callback,
        payload: Json,
    ) -> Result<()> {
        check::json("the body", Some(&payload), limits::PAYLOAD_BYTES)?;
        let RunOwner {
            tenant_id: tenant,
            is_suspended,
        } = store::workflows::tenant_of_run(&mut self.db.read_token_lookup().await?, id)
            .await?
            .ok_or_else(no_callback)?;
        if is_suspended {
            return Err(suspension());
        }
        let mut tx = self.db.begin(tenant).await?;
        let mut session = self.executor.session(&mut tx);

        let StoredRun {
            record, progress, ..
        } = session.lock(id).await?.ok_or_else(no_callback)?;
        let graph = self.graphs.of_run(session.tx, &record.run).await?;
        let node = graph
            .spec
            .steps
            .keys()
            .nth(place as usize)
            .and_then(|step| graph.node(step));
        let node = node
            .filter(|node| node.kind == StepKind::Callback)
            .ok_or_else(no_callback)?;
        let progress = progress.of(node);
        let name = step_inbox_name(node, progress);
        // A retry takes up a step that was cancelled for another's failure, and the caller may
        // never call again.
        let may_wait_again =
            progress.state == StepState::Cancelled && record.run.state != RunState::Cancelled;
        if progress.cycle != cycle
            || (progress.state.is_finished() && !may_wait_again)
            || store::workflows::was_received(session.tx, id, &name).await?
        {
            return Err(Error::conflict(
                "this callback has been used, or its step no longer waits",
            ));
        }
        node.check_output("body", &payload)
            .map_err(|why| Error::new(Code::InvalidRequest, why))?;
        session.announce(
            EventType::RunCalledBack,
            &record.run,
            json!({"step": node.id}),
            Cause::Run,
        );
        session.post(id, &name, &payload).await?;
        session.finish().await?;
        tx.commit().await?;
        Ok(())
    }

    /// Resolves a step whose call has an unknown outcome. An uncertain task is resolved as a task
    /// instead.
    pub async fn resolve_step(
        &self,
        caller: &Can<Administer>,
        id: RunId,
        request: ResolveStep,
        key: IdempotencyKey,
    ) -> Result<Replayable<Run>> {
        check::json("output", request.output.as_ref(), limits::PAYLOAD_BYTES)?;
        let key = key.bind(caller, "resolve_step", &(id, &request));
        let mut tx = self.db.begin(caller.tenant()).await?;
        if tx.replay::<()>(key).await?.is_some() {
            return Ok(Replayable::replay(
                self.run_reader.show(&mut tx, caller, id).await?,
            ));
        }
        let mut session = self.executor.session(&mut tx).on_behalf_of(caller.author());

        let StoredRun {
            record, progress, ..
        } = session.lock_for(caller, id).await?;
        let graph = self.graphs.of_run(session.tx, &record.run).await?;
        let node = graph
            .node(&request.step)
            .ok_or_else(|| Error::invalid("step", "the run has no such step"))?;
        let held = progress
            .of(node)
            .items
            .iter()
            .filter(|item| request.item.is_none_or(|index| index == item.index));
        let held = Vec::from_iter(held.filter_map(|item| match item.wait {
            Wait::Call { id, until: None } => Some(id),
            _ => None,
        }));
        if held.is_empty() {
            return Err(Error::conflict(
                "the step has no call that is `uncertain`; if it is a task's, resolve that task",
            ));
        }
        let reason =
            || check::reason(request.reason.as_ref()).unwrap_or("it was resolved as failed".into());
        let outcome = CallOutcome {
            failure: (request.outcome == Outcome::Failed).then(reason),
            is_final: false,
            output: request.output.clone(),
            ..CallOutcome::default()
        };
        for call in held {
            session
                .post(id, &call_inbox_name(call), &Json::of(&outcome))
                .await?;
        }
        session.announce(
            EventType::RunStepResolved,
            &record.run,
            json!({"step": node.id, "outcome": request.outcome}),
            Cause::Caller,
        );
        session.finish().await?;
        let run = self.run_reader.show(&mut tx, caller, id).await?;
        tx.commit_with_outcome(&()).await?;
        Ok(Replayable::fresh(run))
    }
}
