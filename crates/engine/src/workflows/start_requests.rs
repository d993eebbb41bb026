//! Starts the runs that one tenant's callers are asking for, in one commit.

use std::collections::HashMap;
use std::sync::Arc;

use fencepost_store as store;
use fencepost_store::infra::idempotency::BoundKey;
use fencepost_wire::{Json, Name, Result, Run, RunId, StartRun, TenantId};

use super::executor::Executor;
use super::reading::RunReader;
use super::start::{Origin, current_workflow, validate_against};
use crate::access::caller::Caller;
use crate::access::idempotency::Replayable;
use crate::infra::batcher::lost_outcome;
use crate::infra::database::{Database, UnitOfWork, saved_outcome};
use crate::infra::support::new_id;
use crate::infra::tenant_batcher::{Outcomes, TenantOperation};

pub struct Started {
    pub run: Run,
    /// False if the request was dropped, and this is the unfinished run that has its key.
    pub created: bool,
}

pub(super) struct StartRequest {
    pub caller: Caller,
    pub workflow: Name,
    pub request: StartRun,
    pub key: Option<BoundKey>,
}

pub(super) struct StartRuns {
    pub db: Database,
    pub executor: Arc<Executor>,
    pub run_reader: Arc<RunReader>,
}

/// A run's id, and whether the request made it. This is also what an idempotency key keeps.
type Outcome = (RunId, bool);

impl StartRuns {
    async fn start_and_show(
        &self,
        tx: &mut UnitOfWork,
        requests: &[&StartRequest],
    ) -> Result<Outcomes<Self>> {
        let outcomes = self.start_all(tx, requests).await?;
        let wanted = requests.iter().zip(&outcomes);
        let wanted =
            Vec::from_iter(wanted.filter_map(|(start, outcome)| {
                Some((&start.caller, outcome.as_ref().ok()?.value.0))
            }));
        let mut runs = self.run_reader.show_all(tx, &wanted).await?.into_iter();
        let reply = |outcome: Result<Replayable<Outcome>>| {
            let outcome = outcome?;
            let run = runs.next().ok_or_else(lost_outcome)??;
            Ok(outcome.map(|(_, created)| Started { run, created }))
        };
        Ok(outcomes.into_iter().map(reply).collect())
    }

    async fn start_all(
        &self,
        tx: &mut UnitOfWork,
        requests: &[&StartRequest],
    ) -> Result<Vec<Result<Replayable<Outcome>>>> {
        let keys = Vec::from_iter(requests.iter().filter_map(|start| start.key));
        let mut records = Vec::new();
        if !keys.is_empty() {
            records = store::infra::idempotency::load(tx, &keys).await?;
        }
        let mut records = records.into_iter();
        let excess = store::access::exceeded_limit(tx).await?;
        let mut session = self.executor.session(tx);
        let mut workflows = HashMap::new();
        let mut unkeyed = Vec::new();
        let mut outcomes = Vec::new();
        for start in requests {
            if let Some(record) = start.key.and_then(|_| records.next()?) {
                outcomes.push(saved_outcome(record).map(Replayable::replay));
                continue;
            }
            if !workflows.contains_key(&start.workflow) {
                workflows.insert(
                    &start.workflow,
                    current_workflow(session.tx, &start.workflow).await?,
                );
            }
            let valid = match excess
                .clone()
                .map_or(workflows[&start.workflow].clone(), Err)
            {
                Ok(workflow) => {
                    validate_against(
                        session.tx,
                        workflow,
                        start.request.clone(),
                        None,
                        start.caller.author(),
                    )
                    .await?
                }
                Err(refusal) => Err(refusal),
            };
            let outcome = match valid {
                Ok(valid) if valid.has_key() => Ok(session.start(valid, Origin::default()).await?),
                Ok(valid) => {
                    let id = new_id();
                    unkeyed.push((id, valid, Origin::default()));
                    Ok((id, true))
                }
                Err(refusal) => Err(refusal),
            };
            outcomes.push(outcome.map(Replayable::fresh));
        }
        if !unkeyed.is_empty() {
            session.insert_runs(unkeyed).await?;
        }
        session.finish().await?;

        let to_save = requests
            .iter()
            .zip(&outcomes)
            .filter_map(|(start, outcome)| {
                let fresh = outcome.as_ref().ok().filter(|outcome| !outcome.replayed)?;
                Some((start.key?, Json::of(&fresh.value)))
            });
        let to_save = Vec::from_iter(to_save);
        if !to_save.is_empty() {
            store::infra::idempotency::save(tx, &to_save).await?;
        }
        Ok(outcomes)
    }
}

impl TenantOperation for StartRuns {
    type Item = StartRequest;
    type Done = Replayable<Started>;

    fn bytes(start: &StartRequest) -> usize {
        start
            .request
            .input
            .as_ref()
            .map_or(0, |input| input.as_str().len())
    }

    fn key(start: &StartRequest) -> Option<BoundKey> {
        start.key
    }

    async fn commit(&self, tenant: TenantId, requests: &[&StartRequest]) -> Result<Outcomes<Self>> {
        let mut tx = self.db.begin(tenant).await?;
        let replies = self.start_and_show(&mut tx, requests).await?;
        tx.commit().await?;
        Ok(replies)
    }

    /// Only some starts need the tenant's lock, so a batch does not wait for it.
    async fn commit_shared(
        &self,
        tenant: TenantId,
        requests: &[&StartRequest],
    ) -> Result<Option<Outcomes<Self>>> {
        let mut tx = self.db.begin(tenant).await?;
        tx.never_wait_for_tenant().await?;
        let Ok(replies) = self.start_and_show(&mut tx, requests).await else {
            return Ok(None);
        };
        tx.commit().await?;
        Ok(Some(replies))
    }
}
