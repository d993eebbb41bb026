//! The stored form of a run.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use fencepost_wire::{
    Actor, Budget, Concurrency, Cover, Digest, Json, Name, Run, RunId, RunState, RunStep, Source,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct RunRecord {
    /// The run is stored without its steps, input and output.
    #[serde(with = "RunFields")]
    pub run: Run,
    /// The revision of the run's receipt.
    pub revision: u32,
    pub input_digest: Digest,
    pub timeout_seconds: Option<u32>,
    /// The `budgets` and `timeout_seconds` of the original request, which a repeat uses again.
    pub asked: (Option<Vec<Budget>>, Option<u32>),
    pub lineage: Lineage,
    /// Whoever cancelled this revision of the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cancelled_by: Option<Actor>,
}

/// Lists the stored fields itself, so that a change to the API cannot change what is on disk.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Run")]
struct RunFields {
    id: RunId,
    state: RunState,
    version: u32,
    title: String,
    workflow: Name,
    workflow_version: u32,
    workflow_digest: Digest,
    labels: BTreeMap<String, String>,
    reference: Option<String>,
    concurrency: Option<Concurrency>,
    source: Option<Source>,
    parent_run_id: Option<RunId>,
    reason: Option<String>,
    created_by: Actor,
    #[serde(skip)]
    cancelled_by: Option<Actor>,
    run_at: Option<DateTime<Utc>>,
    timeout_at: Option<DateTime<Utc>>,
    created_at: DateTime<Utc>,
    updated_at: DateTime<Utc>,
    finished_at: Option<DateTime<Utc>>,
    #[serde(skip)]
    steps: Option<BTreeMap<String, RunStep>>,
    #[serde(skip)]
    input: Option<Json>,
    #[serde(skip)]
    output: Option<Json>,
}

/// What a run passes on to its tasks and child runs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Lineage {
    pub root: RunId,
    pub depth: u32,
    /// Whoever started the root, and so asks for its approvals.
    pub requester: Actor,
    /// The workflows that led to the run by events and by steps, and the run's own workflow.
    pub chain: Vec<Name>,
    /// The owners of the budgets that its tasks share.
    #[serde(rename = "payers")]
    pub budget_owners: Vec<String>,
    /// The approvals that were given upstream of this run's step in each run above it.
    pub covers: Vec<Cover>,
    /// The product of the lengths of the `for_each` lists of the steps above this run.
    pub breadth: u32,
    /// The trace of the request that started the root.
    pub traceparent: Option<Arc<str>>,
}
