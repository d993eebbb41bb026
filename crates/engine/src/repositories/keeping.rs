//! Follows the event log, and brings the figures of the work that has changed up to date. So no
//! task pays for them.

use std::sync::Arc;
use std::time::Duration;

use fencepost_domain::repositories::{self, Root};
use fencepost_store::{self as store, Detail, Tx};
use fencepost_wire::{Result, TenantId};
use uuid::Uuid;

use crate::infra::background::{BackgroundTask, Pass};
use crate::infra::database::Database;
use crate::infra::{Infra, tenant_turns};
use crate::workflows::reading::RunReader;

const EVENTS_AT_ONCE: u32 = 2_000;

pub(crate) struct RepositoryKeeper {
    db: Database,
    runs: Arc<RunReader>,
}

impl RepositoryKeeper {
    pub fn new(infra: &Infra, runs: &Arc<RunReader>) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            runs: runs.clone(),
        })
    }

    /// Takes in one batch of events, and returns whether more are left.
    pub async fn read_on(&self, tenant: TenantId) -> Result<bool> {
        let mut tx = self.db.begin(tenant).await?;
        let changed = store::repositories::take_changed(&mut tx, EVENTS_AT_ONCE).await?;
        for root in changed.roots {
            self.refresh(&mut tx, root).await?;
        }
        tx.commit().await?;
        Ok(changed.more)
    }

    async fn refresh(&self, tx: &mut Tx, id: Uuid) -> Result<()> {
        let root = match self.runs.root(tx, id.into()).await? {
            Some(run) => Some(Root::from(run)),
            None => store::tasks::find(tx, id.into(), None, Detail::Summary)
                .await?
                .map(Root::from),
        };
        // Retention may have deleted it.
        let Some(root) = root else {
            return Ok(());
        };
        let tasks = store::repositories::tasks_in_tree(tx, id).await?;
        let approvals = store::approvals::list_in_tree(tx, id).await?;
        for (repository, figures) in repositories::figures(&root, &tasks, &approvals) {
            store::repositories::save(tx, id, &root, &repository, &figures).await?;
        }
        Ok(())
    }
}

impl BackgroundTask for RepositoryKeeper {
    const NAME: &str = "repository_work";
    const PERIOD: Duration = Duration::from_secs(5);

    async fn run_once(self: &Arc<Self>) -> Result<Pass> {
        let tenants =
            store::repositories::tenants_behind(&mut self.db.read_across_tenants().await?).await?;
        tenant_turns::serve(tenants, |tenant| self.read_on(tenant)).await
    }
}
