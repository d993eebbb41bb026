//! Runs the reviews that are due, in batches: for the requests that wait for them, and in the
//! background.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fencepost_store as store;
use fencepost_wire::{Result, TaskId, TenantId};
use futures_util::future::join_all;

use super::reviews::review_all;
use crate::access::caller::Caller;
use crate::infra::Infra;
use crate::infra::background::{BackgroundTask, Pass};
use crate::infra::database::Database;
use crate::infra::tenant_batcher::{TenantBatcher, TenantOperation};
use crate::infra::tenant_turns::{self, Turn};

const DUE_BATCH: u32 = 100;

/// Reviews the tasks whose plans or approvals may have changed.
pub struct Reviews {
    db: Database,
    batcher: Arc<TenantBatcher<ReviewTasks>>,
}

impl Reviews {
    pub(crate) fn new(infra: &Infra) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            batcher: TenantBatcher::new(ReviewTasks(infra.db.clone())),
        })
    }

    /// Runs the tenant's due reviews, so that the caller's next read is up to date. If this fails,
    /// the background pass runs them.
    pub(crate) async fn catch_up(&self, caller: &Caller) {
        let due = async {
            store::approvals::due_reviews(&mut self.db.read(caller.tenant()).await?, &[], DUE_BATCH)
                .await
        };
        let due = Vec::from_iter(
            due.await
                .unwrap_or_default()
                .into_iter()
                .map(|due| due.item),
        );
        let _ = self.review_tasks(caller.tenant(), due).await;
    }

    /// Reviews the tasks. One that fails holds up no other.
    pub(crate) async fn review_tasks(&self, tenant: TenantId, ids: Vec<TaskId>) -> Result<()> {
        let reviews = Vec::from_iter(ids.into_iter().map(|id| self.batcher.submit(tenant, id)));
        join_all(reviews).await.into_iter().collect()
    }
}

struct ReviewTasks(Database);

impl TenantOperation for ReviewTasks {
    type Item = TaskId;
    type Done = ();

    async fn commit(&self, tenant: TenantId, ids: &[&TaskId]) -> Result<Vec<Result<()>>> {
        let mut tx = self.0.begin_in_background(tenant).await?;
        let wanted = Vec::from_iter(ids.iter().map(|id| **id));
        let locked = store::tasks::lock_all(&mut tx.lock_tenant().await?, &wanted, None).await?;
        review_all(
            &mut tx,
            &Vec::from_iter(locked.iter().rev().map(|task| task.id)),
            None,
        )
        .await?;
        for agent in BTreeSet::from_iter(locked.iter().map(|task| task.agent.as_ref())) {
            tx.wake_workers(agent);
        }
        tx.commit().await?;
        Ok(vec![Ok(()); ids.len()])
    }
}

impl BackgroundTask for Reviews {
    const NAME: &str = "reviews";
    const PERIOD: Duration = Duration::from_millis(500);

    async fn run_once(self: &Arc<Self>) -> Result<Pass> {
        let read = |except: Vec<TenantId>| async move {
            store::approvals::due_reviews(
                &mut self.db.read_across_tenants().await?,
                &except,
                DUE_BATCH,
            )
            .await
        };
        let review = |turn: Turn<TaskId>| async move {
            self.review_tasks(turn.tenant, turn.items).await?;
            Ok(turn.may_have_more)
        };
        tenant_turns::serve(tenant_turns::gather(DUE_BATCH, read).await?, review).await
    }
}
