//! Keeps the graphs of workflows, which are costly to build.

use std::sync::Arc;

use fencepost_domain::workflows::Graph;
use fencepost_store::{self as store, Tx};
use fencepost_wire::{Digest, Result, Run, WorkflowSpec};

use crate::infra::support::compute;

/// Caches graphs by their workflows' digests.
pub struct Graphs {
    cache: moka::future::Cache<Digest, Arc<Graph>>,
}

impl Graphs {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self {
            cache: moka::future::Cache::new(200),
        })
    }

    pub(super) async fn of_run(&self, tx: &mut Tx, run: &Run) -> Result<Arc<Graph>> {
        match self.cache.get(&run.workflow_digest).await {
            Some(graph) => Ok(graph),
            None => {
                self.of_spec(
                    run.workflow_digest,
                    &store::workflows::run_spec(tx, run.id).await?,
                )
                .await
            }
        }
    }

    pub(super) async fn of_spec(&self, digest: Digest, spec: &WorkflowSpec) -> Result<Arc<Graph>> {
        if let Some(graph) = self.cache.get(&digest).await {
            return Ok(graph);
        }
        let spec = spec.clone();
        let graph = compute(|| Arc::new(Graph::new(spec))).await?;
        self.cache.insert(digest, graph.clone()).await;
        Ok(graph)
    }
}
