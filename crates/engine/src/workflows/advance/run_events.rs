//! What follows when a run starts, ends or is retried: its events, the next run in line, and a
//! repeat.

use chrono::TimeDelta;
use fencepost_domain::events::EventType;
use fencepost_domain::workflows;
use fencepost_domain::workflows::interpreter::Announcement;
use fencepost_store as store;
use fencepost_store::events::Author;
use fencepost_store::usage::BudgetOwner;
use fencepost_store::workflows::RunRecord;
use fencepost_wire::{
    Concurrency, Result, RunId, RunState, Source, SourceKind, StartRun, WorkflowSpec,
};
use serde_json::json;

use super::Advance;
use crate::workflows::session::Cause;
use crate::workflows::start::{Origin, start_or_log_refusal};

impl Advance<'_, '_> {
    pub(super) async fn announce(&mut self, announcement: Announcement<'_>) -> Result<()> {
        let run = &self.record.run;
        match announcement {
            Announcement::RunStarted => {
                self.session
                    .announce(EventType::RunStarted, run, json!({}), Cause::Run)
            }
            Announcement::RunRetried { from } => {
                store::usage::refill_budgets(self.session.tx, BudgetOwner::Run(run.id)).await?;
                self.session.announce(
                    EventType::RunRetried,
                    run,
                    json!({"from": from}),
                    Cause::Caller,
                );
            }
            Announcement::RunEnded(state) => {
                let cause = if state == RunState::Cancelled {
                    Cause::Caller
                } else {
                    Cause::Run
                };
                self.session.announce(
                    EventType::RunEnded(state),
                    run,
                    json!({"parent_run_id": run.parent_run_id}),
                    cause,
                );
                self.hand_over(state).await?;
            }
            Announcement::StepEnded {
                node,
                state,
                output_bytes,
            } => {
                let data = json!({"step": node.id, "output_bytes": output_bytes});
                self.session
                    .announce(EventType::StepEnded(state), run, data, Cause::Run);
            }
            Announcement::StepRepeated(node) => self.session.announce(
                EventType::RunStepRepeated,
                run,
                json!({"step": node.id}),
                Cause::Run,
            ),
            Announcement::StepUncertain(node) => self.session.announce(
                EventType::RunStepUncertain,
                run,
                json!({"step": node.id}),
                Cause::Run,
            ),
        }
        Ok(())
    }

    pub(super) async fn is_key_free(&mut self) -> Result<bool> {
        let run = &self.record.run;
        let id = run.id;
        // Keys are taken and handed on under the tenant's lock.
        self.session.tx.lock_tenant().await?;
        if let Some(concurrency) = &run.concurrency
            && store::workflows::is_key_held(self.session.tx, &run.workflow, &concurrency.key)
                .await?
        {
            return Ok(false);
        }
        Ok(self.next_in_line().await?.is_none_or(|next| next >= id))
    }

    async fn next_in_line(&mut self) -> Result<Option<RunId>> {
        let run = &self.record.run;
        let Some(concurrency) = &run.concurrency else {
            return Ok(None);
        };
        self.session.tx.lock_tenant().await?;
        Ok(store::workflows::next_in_line(self.session.tx, run, &concurrency.key).await?)
    }

    /// Wakes whatever waited for this run to end, and starts the repeat if there is one.
    async fn hand_over(&mut self, state: RunState) -> Result<()> {
        let parent = self.record.run.parent_run_id;
        for other in parent.into_iter().chain(self.next_in_line().await?) {
            self.session.schedule_advance(other);
        }
        if parent.is_none() && state != RunState::Cancelled && self.graph.spec.repeat.is_some() {
            self.repeat().await?;
        }
        Ok(())
    }

    /// Starts the next run of a series. It uses the workflow's current spec, so that removing
    /// `repeat` ends the series.
    async fn repeat(&mut self) -> Result<()> {
        let RunRecord {
            run,
            lineage,
            asked: (budgets, timeout_seconds),
            ..
        } = self.record.clone();
        // A repeat begins a trace of its own, or one trace would never end.
        let author = Author::from(self.author().actor);
        let tx = &mut *self.session.tx;
        tx.lock_tenant().await?;
        let current = store::catalog::find_definition::<WorkflowSpec>(tx, &run.workflow)
            .await?
            .map(|current| current.spec);
        let Some(WorkflowSpec {
            repeat: Some(repeat),
            budgets: own_budgets,
            ..
        }) = current
        else {
            return Ok(());
        };
        let key = run
            .concurrency
            .as_ref()
            .map(|concurrency| &*concurrency.key);
        let unfinished = store::workflows::runs_with_key(tx, &run.workflow, key, 2).await?;
        if unfinished.iter().any(|other| other.run.id != run.id) {
            return Ok(());
        }
        let input = store::workflows::run_payloads(tx, run.id).await?.input;
        let request = |input| StartRun {
            input: Some(input),
            title: Some(run.title),
            labels: Some(run.labels),
            budgets: budgets.filter(|_| own_budgets.is_none_or(|own| own.is_empty())),
            timeout_seconds,
            run_at: Some(self.now + TimeDelta::seconds(repeat.after_seconds.into())),
            // This run is still stored as unfinished, so the repeat must neither replace it nor be
            // dropped for it.
            concurrency: run.concurrency.map(|own| Concurrency {
                key: own.key,
                on_conflict: Default::default(),
                debounce_seconds: None,
            }),
            ..StartRun::default()
        };
        let request = workflows::for_repeat(&repeat, run.state, input, self.held.output.as_ref())
            .map(|input| input.map(request));
        let source = Source {
            kind: SourceKind::Run,
            run_id: Some(run.id),
            ..Source::default()
        };
        let origin = Origin {
            parent: None,
            chain: lineage.chain,
            requester: Some(lineage.requester),
        };
        start_or_log_refusal(
            self.session,
            &run.workflow,
            request,
            source,
            &author,
            origin,
        )
        .await
    }
}
