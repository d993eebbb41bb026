use fencepost_domain::flow;
use fencepost_store::{NewEvent, Subject, Tx};
use fencepost_wire::{Actor, CreateTenant, Error, Json, Name, Page, PageQuery, Result, Tenant, TenantLimits};
use serde_json::json;

use crate::idempotency::Change;
use crate::paging::Paging;
use crate::permission::Operate;
use crate::{Can, Engine, IdempotencyKey, Replayable};

impl Engine {
    pub async fn create_tenant(
        &self,
        caller: &Can<Operate>,
        request: CreateTenant,
        key: IdempotencyKey,
    ) -> Result<Replayable<Tenant>> {
        let key = key.bind(caller, "create_tenant", &request);
        let (mut change, memo) = Change::begin(self.store.begin_across_tenants().await?, key).await?;
        if let Some(tenant) = memo {
            return Ok(Replayable::replay(tenant));
        }
        let tenant = insert(&mut change, &request.slug, caller.actor()).await?;
        let tenant =
            tenant.ok_or_else(|| Error::conflict(format!("the tenant `{}` exists already", request.slug)))?;
        change.commit(self, Json::of(&tenant)).await?;
        Ok(Replayable::fresh(tenant))
    }

    pub async fn list_tenants(&self, _: &Can<Operate>, query: &PageQuery) -> Result<Page<Tenant>> {
        let paging = Paging::of(query)?;
        let mut tx = self.store.begin_across_tenants().await?;
        let tenants = tx.list_tenants(paging.after.as_ref(), paging.fetch()).await?;
        Ok(paging.page(tenants, |tenant| tenant.slug.clone()))
    }

    pub async fn tenant_limits(&self, _: &Can<Operate>, slug: &Name) -> Result<TenantLimits> {
        let mut tx = self.store.begin_across_tenants().await?;
        act_for(&mut tx, slug).await?;
        Ok(tx.limits().await?)
    }

    pub async fn put_tenant_limits(
        &self,
        caller: &Can<Operate>,
        slug: &Name,
        limits: TenantLimits,
    ) -> Result<TenantLimits> {
        flow::check_limits(&limits)?;
        let mut tx = self.store.begin_across_tenants().await?;
        act_for(&mut tx, slug).await?;
        if tx.limits().await? != limits {
            tx.set_limits(&limits).await?;
            let (subject, actor) = (Subject::Named(slug), caller.actor());
            tx.stage_event(NewEvent { kind: "tenant.limits_updated", subject, actor, data: json!(limits) })
                .await?;
            self.commit(tx).await?;
        }
        Ok(limits)
    }
}

/// `None` if the slug is taken.
pub(crate) async fn insert(tx: &mut Tx, slug: &Name, actor: &Actor) -> Result<Option<Tenant>> {
    let Some(tenant) = tx.insert_tenant(crate::new_id(), slug).await? else { return Ok(None) };
    tx.act_for(tenant.id);
    tx.stage_event(NewEvent {
        kind: "tenant.created",
        subject: Subject::Named(slug),
        actor,
        data: json!({}),
    })
    .await?;
    Ok(Some(tenant))
}

/// Turns a transaction that began across tenants to this one.
pub(crate) async fn act_for(tx: &mut Tx, slug: &Name) -> Result<()> {
    let tenant = tx.find_tenant(slug).await?.ok_or_else(|| Error::not_found("tenant"))?;
    tx.act_for(tenant.id);
    Ok(())
}
