//! Making a run, whichever way it was asked for.

use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use fencepost_domain::events::EventType;
use fencepost_domain::infra::canonical;
use fencepost_domain::usage::budget::{self, Owner};
use fencepost_domain::usage::flow::{self, ConflictAction};
use fencepost_domain::workflows::interpreter::RunOrder;
use fencepost_domain::workflows::{self, Graph, RunProgress};
use fencepost_store::catalog::{Definition, Spec};
use fencepost_store::events::{Author, EventSubject, NewEvent};
use fencepost_store::usage::BudgetOwner;
use fencepost_store::workflows::{Lineage, NewRun, RunRecord};
use fencepost_store::{self as store, Tx};
use fencepost_wire::{
    Actor, Budget, Digest, Drift, Error, Json, Name, Result, Run, RunId, RunState, Source,
    StartRun, WorkflowSpec, limits,
};
use serde_json::json;

use super::definitions;
use super::session::RunSession;
use crate::infra::support::{compute, new_id};

/// A workflow as it is now.
pub(super) struct CurrentWorkflow {
    name: Name,
    version: u32,
    spec: WorkflowSpec,
    digest: Digest,
}

/// A request that fits its workflow.
pub(crate) struct ValidStart {
    workflow: Arc<CurrentWorkflow>,
    request: StartRun,
    source: Option<Source>,
    author: Author,
    input_digest: Digest,
    asked: (Option<Vec<Budget>>, Option<u32>),
}

impl ValidStart {
    pub(super) fn has_key(&self) -> bool {
        self.request.concurrency.is_some()
    }

    pub(super) fn is_rival_of(&self, run: &Run) -> bool {
        let keys = run
            .concurrency
            .as_ref()
            .zip(self.request.concurrency.as_ref());
        run.workflow == self.workflow.name && keys.is_some_and(|(its, own)| its.key == own.key)
    }
}

#[derive(Default)]
pub(crate) struct Origin {
    /// The run that the new run is a step of.
    pub parent: Option<(RunId, Lineage)>,
    /// The workflows that led to the new run, if it has no parent.
    pub chain: Vec<Name>,
    /// Who is behind a run without a parent, if not its author.
    pub requester: Option<Actor>,
}

/// Checks a request against its workflow. The inner error is a refusal, and the outer one the
/// database's.
pub(crate) async fn validate_start(
    tx: &mut Tx,
    name: &Name,
    request: StartRun,
    source: Option<Source>,
    author: &Author,
) -> Result<Result<ValidStart>> {
    match current_workflow(tx, name).await? {
        Ok(workflow) => validate_against(tx, workflow, request, source, author).await,
        Err(refusal) => Ok(Err(refusal)),
    }
}

pub(super) async fn current_workflow(
    tx: &mut Tx,
    name: &Name,
) -> Result<Result<Arc<CurrentWorkflow>>> {
    let found = store::catalog::find_definition::<WorkflowSpec>(tx, name).await?;
    let Some(Definition {
        name,
        version,
        spec,
        ..
    }) = found
    else {
        return Ok(Err(Error::not_found(WorkflowSpec::KIND)));
    };
    compute(move || {
        Ok(Arc::new(CurrentWorkflow {
            digest: canonical::digest(&spec),
            name,
            version,
            spec,
        }))
    })
    .await
}

pub(super) async fn validate_against(
    tx: &mut Tx,
    workflow: Arc<CurrentWorkflow>,
    request: StartRun,
    source: Option<Source>,
    author: &Author,
) -> Result<Result<ValidStart>> {
    if request.expected_digest.is_some() {
        let expansion = definitions::expand(
            tx,
            &workflow.name,
            workflow.spec.clone(),
            request.input.clone(),
        )
        .await?;
        if let Err(refusal) = expansion.check(request.expected_digest) {
            return Ok(Err(refusal));
        }
    }
    let author = author.clone();
    let asked = (request.budgets.clone(), request.timeout_seconds);
    compute(move || {
        let request = workflows::apply_workflow_settings(
            &workflow.name,
            &workflow.spec,
            request,
            source.as_ref(),
            &author,
        )?;

        let input_digest = canonical::digest(&request.input);
        Ok(ValidStart {
            workflow,
            request,
            source,
            author,
            input_digest,
            asked,
        })
    })
    .await
}

/// A new run, before it is stored.
struct Draft {
    record: RunRecord,
    progress: RunProgress,
    graph: Arc<Graph>,
    input: Json,
    input_bytes: usize,
    author: Author,
}

impl Draft {
    fn event(&self) -> NewEvent<'_> {
        let run = &self.record.run;
        NewEvent {
            kind: EventType::RunCreated,
            subject: EventSubject::Run(run.id),
            author: &self.author,
            data: json!({
                "workflow": run.workflow, "version": run.workflow_version, "parent_run_id": run.parent_run_id,
                "input_bytes": self.input_bytes,
            }),
        }
    }
}

impl RunSession<'_> {
    /// Starts a run, and returns its id and whether it is new. If it is not new, the request was
    /// dropped in favor of that run.
    pub async fn start(
        &mut self,
        valid_start: ValidStart,
        origin: Origin,
    ) -> Result<(RunId, bool)> {
        let id = new_id();
        if let Some(holder) = self.resolve_key_conflict(id, &valid_start).await? {
            return Ok((holder, false));
        }
        self.insert_runs(vec![(id, valid_start, origin)]).await?;
        Ok((id, true))
    }

    /// Starts runs that have no concurrency key, or whose conflicts have been resolved.
    pub(super) async fn insert_runs(
        &mut self,
        starts: Vec<(RunId, ValidStart, Origin)>,
    ) -> Result<()> {
        let now = self.tx.now().await?;
        let mut drafts = Vec::new();
        for (id, valid_start, origin) in starts {
            drafts.push(self.draft(id, valid_start, origin, now).await?);
            self.schedule_advance(id);
        }
        let tenant = self.tx.tenant();
        let events = Vec::from_iter(drafts.iter().map(|draft| (tenant, draft.event())));
        store::events::stage_all(self.tx, &events).await?;
        let runs = Vec::from_iter(drafts.iter().map(|draft| NewRun {
            record: &draft.record,
            progress: &draft.progress,
            spec: &draft.graph.spec,
            input: &draft.input,
        }));
        Ok(store::workflows::insert_runs(self.tx, &runs).await?)
    }

    async fn draft(
        &mut self,
        id: RunId,
        valid_start: ValidStart,
        Origin {
            parent,
            chain,
            requester,
        }: Origin,
        now: DateTime<Utc>,
    ) -> Result<Draft> {
        let ValidStart {
            workflow,
            request,
            source,
            author,
            input_digest,
            asked,
        } = valid_start;
        let graph = self
            .executor
            .graphs
            .of_spec(workflow.digest, &workflow.spec)
            .await?;
        let budgets = budget::with_defaults(&request.budgets.unwrap_or_default(), Owner::Task);
        let mut lineage = match &parent {
            Some((_, above)) => Lineage {
                depth: above.depth + 1,
                ..above.clone()
            },
            None => Lineage {
                root: id,
                depth: 0,
                requester: requester.unwrap_or(author.actor.clone()),
                chain,
                budget_owners: Vec::new(),
                covers: Vec::new(),
                breadth: 1,
                traceparent: author.traceparent.clone(),
            },
        };
        lineage.chain.retain(|earlier| *earlier != workflow.name);
        lineage.chain.push(workflow.name.clone());
        if !budgets.is_empty() {
            store::usage::set_budgets(self.tx, BudgetOwner::Run(id), &budgets).await?;
            lineage.budget_owners.push(BudgetOwner::Run(id).key());
        }
        let debounce = request
            .concurrency
            .as_ref()
            .and_then(|concurrency| concurrency.debounce_seconds);
        let run = Run {
            id,
            state: RunState::Queued,
            version: 0,
            title: request.title.unwrap_or(workflow.name.to_string()),
            workflow: workflow.name.clone(),
            workflow_version: workflow.version,
            workflow_digest: workflow.digest,
            labels: request.labels.unwrap_or_default(),
            reference: request.reference,
            concurrency: request.concurrency,
            source,
            parent_run_id: parent.map(|(parent, _)| parent),
            reason: None,
            created_by: author.actor.clone(),
            cancelled_by: None,
            run_at: request
                .run_at
                .max(debounce.map(|seconds| now + TimeDelta::seconds(seconds.into()))),
            timeout_at: None,
            created_at: now,
            updated_at: now,
            finished_at: None,
            steps: None,
            input: None,
            output: None,
        };
        let record = RunRecord {
            run,
            revision: 1,
            input_digest,
            timeout_seconds: request.timeout_seconds,
            asked,
            lineage,
            cancelled_by: None,
        };
        Ok(Draft {
            record,
            progress: RunProgress::new(&graph),
            graph,
            input_bytes: request
                .input
                .as_ref()
                .map_or(0, |input| input.as_str().len()),
            input: request.input.unwrap_or_else(Json::null),
            author,
        })
    }

    /// Cancels the runs that the new one replaces, or returns the one that it is dropped for.
    async fn resolve_key_conflict(
        &mut self,
        id: RunId,
        valid_start: &ValidStart,
    ) -> Result<Option<RunId>> {
        let Some(concurrency) = &valid_start.request.concurrency else {
            return Ok(None);
        };
        self.tx.lock_tenant().await?;
        let Some(conflict_action) = flow::conflict_action(concurrency) else {
            return Ok(None);
        };
        // Runs that have been told to cancel are not listed again, so the loop ends once a batch
        // has none to cancel.
        loop {
            let batch = limits::BATCH_ITEMS as u32;
            let mut rivals = store::workflows::runs_with_key(
                self.tx,
                &valid_start.workflow.name,
                Some(&concurrency.key),
                batch,
            )
            .await?;
            match conflict_action {
                ConflictAction::Drop => return Ok(rivals.first().map(|rival| rival.run.id)),
                ConflictAction::Supersede => {
                    rivals.retain(|rival| rival.run.state == RunState::Queued)
                }
                ConflictAction::Replace => {}
            }
            if rivals.is_empty() {
                return Ok(None);
            }
            self.replace(rivals, id, valid_start).await?;
        }
    }

    async fn replace(
        &mut self,
        rivals: Vec<RunRecord>,
        id: RunId,
        valid_start: &ValidStart,
    ) -> Result<()> {
        for rival in rivals {
            let parts = [
                ("input", rival.input_digest, valid_start.input_digest),
                (
                    "workflow",
                    rival.run.workflow_digest,
                    valid_start.workflow.digest,
                ),
            ];
            let changed = parts
                .into_iter()
                .filter(|(_, expected, actual)| expected != actual);
            let drift = changed.map(|(part, expected, actual)| Drift {
                part: part.into(),
                expected: Some(expected),
                actual: Some(actual),
            });
            self.order(
                &[rival.run.id],
                RunOrder::Cancel {
                    by: None,
                    reason: Some(format!("{id} replaced it")),
                    drift: drift.collect(),
                },
            )
            .await?;
        }
        Ok(())
    }
}

/// Starts a run for an event or a repeat. Nobody waits for an answer, so a refusal goes to the
/// event log. `Ok(None)` starts nothing.
pub(super) async fn start_or_log_refusal(
    session: &mut RunSession<'_>,
    name: &Name,
    request: Result<Option<StartRun>, String>,
    source: Source,
    author: &Author,
    origin: Origin,
) -> Result<()> {
    let mut data = json!({"event_id": source.event_id, "run_id": source.run_id});
    data["why"] = json!(match request.transpose() {
        None => return Ok(()),
        Some(Ok(request)) =>
            match validate_start(session.tx, name, request, Some(source), author).await? {
                Ok(valid_start) => return session.start(valid_start, origin).await.map(drop),
                Err(refusal) => refusal.detail,
            },
        Some(Err(why)) => why,
    });
    Ok(session
        .tx
        .emit(
            EventType::WorkflowStartRefused,
            EventSubject::Named(name),
            author,
            data,
        )
        .await?)
}
