//! Deletes what tenants no longer keep, and what deleted tenants left, a small batch at a time.

use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use fencepost_domain::events::EventType;
use fencepost_domain::infra::check;
use fencepost_store as store;
use fencepost_store::events::{Author, EventSubject};
use fencepost_store::retention::{Pruned, TenantRetention};
use fencepost_wire::{Error, Name, Result, Retention, TenantId};
use serde_json::json;

use crate::access::permission::{Can, Operate};
use crate::access::tenants::Tenants;
use crate::events::audit::Audit;
use crate::events::log::Events;
use crate::infra::Infra;
use crate::infra::background::{BackgroundTask, Pass};
use crate::infra::database::Database;
use crate::infra::tenant_turns::{self, OfTenant};
use crate::leases::blobs::Blobs;
use crate::leases::memory::Memory;
use crate::workflows::receipts::RunReceipts;

const MAX_SECONDS: u32 = 50 * 365 * 86_400;
const BATCH: u32 = 200;

/// Deletes what tenants no longer keep.
pub struct Pruner {
    db: Database,
    tenants: Arc<Tenants>,
    events: Arc<Events>,
    audit: Arc<Audit>,
    blobs: Blobs,
    memory: Arc<Memory>,
    run_receipts: Arc<RunReceipts>,
}

impl Pruner {
    pub(crate) fn new(
        infra: &Infra,
        tenants: &Arc<Tenants>,
        events: &Arc<Events>,
        audit: &Arc<Audit>,
        memory: &Arc<Memory>,
        run_receipts: &Arc<RunReceipts>,
    ) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            tenants: tenants.clone(),
            events: events.clone(),
            audit: audit.clone(),
            blobs: Blobs::new(infra),
            memory: memory.clone(),
            run_receipts: run_receipts.clone(),
        })
    }

    pub async fn get(&self, _: &Can<Operate>, slug: &Name) -> Result<Retention> {
        let (mut tx, _) = self.tenants.begin_for(slug).await?;
        Ok(store::retention::find_retention(&mut tx).await?)
    }

    /// Sets a tenant's retention. Only operators may, so that a tenant's admin cannot erase what it
    /// did.
    pub async fn put(
        &self,
        caller: &Can<Operate>,
        slug: &Name,
        retention: Retention,
    ) -> Result<Retention> {
        let Retention {
            tasks_seconds,
            events_seconds,
            receipts_seconds,
        } = retention;
        for (field, seconds) in [
            ("tasks_seconds", tasks_seconds),
            ("events_seconds", events_seconds),
            ("receipts_seconds", receipts_seconds),
        ] {
            check::range(field, seconds.unwrap_or(1), 1..=MAX_SECONDS)?;
        }
        if receipts_seconds
            .is_some_and(|receipts| tasks_seconds.is_none_or(|tasks| receipts < tasks))
        {
            return Err(Error::invalid(
                "receipts_seconds",
                "a receipt outlasts its task, so `tasks_seconds` must be set, and no longer",
            ));
        }
        let (mut tx, _) = self.tenants.begin_for(slug).await?;
        if store::retention::find_retention(&mut tx).await? != retention {
            store::retention::set_retention(&mut tx, retention).await?;
            let subject = EventSubject::Named(slug);
            let author = caller.author();
            let data = json!(retention);
            tx.emit(EventType::TenantRetentionUpdated, subject, author, data)
                .await?;
            tx.commit().await?;
        }
        Ok(retention)
    }

    async fn prune(
        &self,
        TenantRetention {
            tenant,
            deleted,
            retention,
        }: TenantRetention,
    ) -> Result<bool> {
        let mut tx = self.db.begin_in_background(tenant).await?;
        let mut more = false;
        if !store::retention::try_lock_pruning(&mut tx).await? {
            return Ok(false);
        }
        let mut must_sign = false;
        if deleted {
            more = store::retention::purge_tenant(&mut tx, BATCH).await?;
        }
        if let Some(seconds) = retention.tasks_seconds.filter(|_| !deleted) {
            let Pruned {
                deliveries,
                runs,
                tasks,
                wants_signing,
            } = store::retention::prune_work(&mut tx, seconds, BATCH).await?;
            must_sign = wants_signing;
            more |= deliveries.max(runs).max(tasks) == BATCH;
            if deliveries + runs + tasks > 0 {
                let author = &Author::system("retention");
                let data = json!({"deliveries": deliveries, "runs": runs, "tasks": tasks});
                tx.emit(EventType::TenantPruned, EventSubject::None, author, data)
                    .await?;
            }
        }
        if let Some(seconds) = retention.receipts_seconds.filter(|_| !deleted) {
            more |= store::retention::prune_receipts(&mut tx, seconds, BATCH).await?
                == u64::from(BATCH);
        }
        if let Some(seconds) = retention.events_seconds.filter(|_| !deleted) {
            let before = tx.now().await? - TimeDelta::seconds(seconds.into());
            more |=
                store::retention::prune_tokens(&mut tx, seconds, BATCH).await? == u64::from(BATCH);
            more |= self.audit.prune_log(&mut tx, tenant, before).await?;
        }
        tx.commit().await?;
        if must_sign {
            self.run_receipts.run_once().await?;
        }
        Ok(more || must_sign)
    }
}

impl BackgroundTask for Pruner {
    const NAME: &str = "retention";
    const PERIOD: Duration = Duration::from_secs(5);

    async fn run_once(self: &Arc<Self>) -> Result<Pass> {
        let tenants =
            store::retention::tenants_to_prune(&mut self.db.read_across_tenants().await?).await?;
        if !tenants.is_empty() {
            self.events.publish().await?;
        }
        let pruned = tenant_turns::serve(tenants, |tenant| self.prune(tenant)).await?;
        let has_more_blobs = self.blobs.sweep().await?;
        let has_more_memory = self.memory.sweep().await?;
        Ok(Pass::behind_if(
            pruned == Pass::Behind || has_more_blobs || has_more_memory,
        ))
    }
}

impl OfTenant for TenantRetention {
    fn tenant(&self) -> TenantId {
        self.tenant
    }
}
