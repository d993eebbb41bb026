//! What callers ask of runs: starting, pausing, resuming, cancelling and retrying.

use std::sync::Arc;

use fencepost_domain::events::EventType;
use fencepost_domain::infra::check;
use fencepost_domain::usage::flow;
use fencepost_domain::workflows;
use fencepost_domain::workflows::interpreter::RunOrder;
use fencepost_store::workflows::StoredRun;
use fencepost_store::{self as store, Tx};
use fencepost_wire::{
    CancelTask, Code, Error, Name, Result, RetryRun, Run, RunId, RunState, StartRun, WorkflowSpec,
};
use serde::Serialize;

use super::executor::Executor;
use super::graphs::Graphs;
use super::reading::{RunReader, read_run};
use super::receipts::RunReceipts;
use super::start_requests::{StartRequest, StartRuns, Started};
use crate::access::caller::Caller;
use crate::access::idempotency::{IdempotencyKey, Replayable};
use crate::access::permission::{Can, WriteTasks};
use crate::infra::Infra;
use crate::infra::database::Database;
use crate::infra::tenant_batcher::TenantBatcher;

#[derive(Serialize)]
pub enum RunCommand {
    Pause,
    Resume,
    Cancel(CancelTask),
    Retry(RetryRun),
}

pub(super) fn finished(run: &Run) -> Error {
    Error::conflict(format!("the run is finished: its state is `{}`", run.state))
}

/// Starts runs, and carries out what callers ask of them.
pub struct Runs {
    pub(super) db: Database,
    pub(super) graphs: Arc<Graphs>,
    pub(super) executor: Arc<Executor>,
    pub(super) run_reader: Arc<RunReader>,
    pub(super) run_receipts: Arc<RunReceipts>,
    starts: Arc<TenantBatcher<StartRuns>>,
}

impl Runs {
    pub(crate) fn new(
        infra: &Infra,
        graphs: &Arc<Graphs>,
        executor: &Arc<Executor>,
        run_reader: &Arc<RunReader>,
        run_receipts: &Arc<RunReceipts>,
    ) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            graphs: graphs.clone(),
            executor: executor.clone(),
            run_reader: run_reader.clone(),
            run_receipts: run_receipts.clone(),
            starts: TenantBatcher::new(StartRuns {
                db: infra.db.clone(),
                executor: executor.clone(),
                run_reader: run_reader.clone(),
            }),
        })
    }

    pub async fn start(
        &self,
        caller: &Can<WriteTasks>,
        name: &Name,
        request: StartRun,
        key: IdempotencyKey,
    ) -> Result<Replayable<Started>> {
        caller.check_unbound()?;
        workflows::check_start(name, &request)?;
        let key = key.bind(caller, "start_run", &(name, &request));
        let start = StartRequest {
            caller: Caller::clone(caller),
            workflow: name.clone(),
            request,
            key,
        };
        self.starts.submit(caller.tenant(), start).await
    }

    pub async fn command(
        &self,
        caller: &Can<WriteTasks>,
        id: RunId,
        command: RunCommand,
        key: IdempotencyKey,
    ) -> Result<Replayable<Run>> {
        if let RunCommand::Retry(_) = command {
            read_run(&mut self.db.read(caller.tenant()).await?, caller, id).await?;
            self.run_receipts.ensure_signed(caller.tenant(), id).await?;
        }
        let key = key.bind(caller, "command_run", &(id, &command));
        let mut tx = self.db.begin(caller.tenant()).await?;
        if tx.replay::<()>(key).await?.is_some() {
            return Ok(Replayable::replay(
                self.run_reader.show(&mut tx, caller, id).await?,
            ));
        }
        let mut session = self.executor.session(&mut tx).on_behalf_of(caller.author());
        let stored = session.lock_for(caller, id).await?;
        let run = &stored.record.run;
        match (command, run.state) {
            (RunCommand::Pause, RunState::Running) => {
                session
                    .set_state(stored, RunState::Paused, EventType::RunPaused)
                    .await?
            }
            (RunCommand::Resume, RunState::Paused) => {
                session
                    .set_state(stored, RunState::Running, EventType::RunResumed)
                    .await?
            }
            (RunCommand::Pause, RunState::Paused)
            | (RunCommand::Resume, RunState::Running)
            | (RunCommand::Cancel(_), RunState::Cancelled) => {}
            (RunCommand::Retry(RetryRun { from: None }), RunState::Succeeded) => {
                return Err(Error::conflict(
                    "the run has `succeeded`; name a step to retry it `from`",
                ));
            }
            (RunCommand::Retry(RetryRun { from }), state) if state.is_finished() => {
                self.check_retry(session.tx, caller, &stored, from.as_deref())
                    .await?;
                session.order(&[id], RunOrder::Retry { from }).await?
            }
            (_, state) if state.is_finished() => return Err(finished(run)),
            (RunCommand::Cancel(request), _) => {
                session
                    .order(
                        &[id],
                        RunOrder::Cancel {
                            by: Some(caller.actor().clone()),
                            reason: check::reason(request.reason.as_ref()),
                            drift: Vec::new(),
                        },
                    )
                    .await?
            }
            (RunCommand::Retry(_), state) => {
                return Err(Error::conflict(format!(
                    "the run is `{state}`; only a run that has ended can be retried"
                )));
            }
            (RunCommand::Pause | RunCommand::Resume, _) => {
                return Err(Error::conflict("the run is `queued`, and has not begun"));
            }
        }
        session.finish().await?;
        let run = self.run_reader.show(&mut tx, caller, id).await?;
        tx.commit_with_outcome(&()).await?;
        Ok(Replayable::fresh(run))
    }

    async fn check_retry(
        &self,
        tx: &mut Tx,
        caller: &Caller,
        StoredRun {
            record, progress, ..
        }: &StoredRun,
        from: Option<&str>,
    ) -> Result<()> {
        let run = &record.run;
        if run.parent_run_id.is_some() {
            return Err(Error::conflict(format!(
                "the run is a step of another; retry {}",
                record.lineage.root
            )));
        } else if store::tasks::find_receipt(tx, run.id.0, record.revision)
            .await?
            .is_none()
        {
            return Err(Error::conflict("the run has only just ended; try again"));
        }
        if let Some(from) = from {
            let graph = self.graphs.of_run(tx, run).await?;
            let first = graph
                .node(from)
                .ok_or_else(|| Error::invalid("from", "the run has no such step"))?;
            progress.redone_from(&graph, first).map_err(|gate| {
                Error::conflict(format!(
                    "the approval of the step `{0}` has been used; retry from `{0}`, to ask again",
                    gate.id
                ))
            })?;
        }
        let submitters = store::catalog::find_definition::<WorkflowSpec>(tx, &run.workflow)
            .await?
            .and_then(|now| now.spec.submitters);
        let refusal = || {
            format!(
                "`{}` is not among the `submitters` of the workflow `{}`",
                caller.actor().subject,
                run.workflow
            )
        };
        flow::admits(submitters.as_deref(), caller.actor())
            .then_some(())
            .ok_or_else(|| Error::new(Code::InsufficientScope, refusal()))
    }
}
