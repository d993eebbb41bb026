//! The log of deliveries: reading it, replaying from it, and trying a payload without adding to it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use chrono::Utc;
use data_encoding::BASE64;
use fencepost_domain::{digest, hook};
use fencepost_store::{KeptRequest, NewDelivery, Position, RECENT_REFUSALS};
use fencepost_wire::{
    Accepted, Actor, Delivery, DeliveryId, DeliveryOutcome, DeliveryQuery, DryRun, Error, Forecast,
    HookRefusal, HookRefusals, HookSpec, Name, Page, Result, Scheme, TenantId,
};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::{Incoming, prepare};
use crate::group_commit::Outcome;
use crate::paging::Paging;
use crate::permission::{ReadConfig, ReadTasks, WriteTasks};
use crate::wakeups::lock;
use crate::{Caller, Can, Engine, IdempotencyKey, Replayable};

/// What each hook has refused since the last write. Anyone can be refused, so nobody gets a write of their own.
#[derive(Default)]
pub(crate) struct RefusalTally(Mutex<HashMap<(TenantId, Name), HookRefusals>>);

impl RefusalTally {
    pub fn add(&self, hook: (TenantId, Name), error: &Error) {
        let mut tally = lock(&self.0);
        let HookRefusals { count, recent } = tally.entry(hook).or_default();
        *count += 1;
        recent.truncate(RECENT_REFUSALS - 1);
        recent.insert(
            0,
            HookRefusal { at: Utc::now(), code: error.code.to_string(), detail: error.detail.clone() },
        );
    }
}

impl Engine {
    pub async fn delivery(&self, caller: &Can<ReadTasks>, id: DeliveryId) -> Result<Delivery> {
        let (delivery, KeptRequest { headers, query, body }) = self.kept(caller, id).await?;
        let mut joined = BTreeMap::<String, String>::new();
        for (name, value) in headers {
            joined.entry(name).and_modify(|earlier| *earlier += &format!(", {value}")).or_insert(value);
        }
        let (body, body_base64) = match String::from_utf8(body) {
            Ok(text) => (Some(text), None),
            Err(binary) => (None, Some(BASE64.encode(binary.as_bytes()))),
        };
        Ok(Delivery {
            headers: Some(joined),
            query: Some(hook::public_query(&query)),
            body,
            body_base64,
            ..delivery
        })
    }

    async fn kept(&self, caller: &Caller, id: DeliveryId) -> Result<(Delivery, KeptRequest)> {
        let (mut tx, missing) = (self.begin(caller).await?, || Error::not_found("delivery"));
        Ok((
            tx.delivery(id, caller.reach()).await?.ok_or_else(missing)?,
            tx.kept_request(id).await?.ok_or_else(missing)?,
        ))
    }

    pub async fn list_deliveries(
        &self,
        caller: &Can<ReadTasks>,
        hook: &Name,
        query: &DeliveryQuery,
    ) -> Result<Page<Delivery>> {
        let paging = Paging::new(query.limit, query.cursor.as_deref())?;
        let mut tx = self.begin(caller).await?;
        tx.definition::<HookSpec>(hook).await?.ok_or_else(|| Error::not_found("hook"))?;
        let deliveries = tx
            .list_deliveries(
                hook,
                caller.reach(),
                query.outcome,
                paging.after.unwrap_or_default(),
                paging.fetch(),
            )
            .await?;
        Ok(paging.page(deliveries, |delivery| Position { at: delivery.received_at, id: delivery.id.0 }))
    }

    /// Routes a kept delivery by its hook as that is now, as a new delivery of the caller's.
    pub async fn replay_delivery(
        &self,
        caller: &Can<WriteTasks>,
        id: DeliveryId,
        key: IdempotencyKey,
    ) -> Result<Replayable<Accepted>> {
        let (original, KeptRequest { headers, query, body }) = self.kept(caller, id).await?;
        let hook = self.begin(caller).await?.definition::<HookSpec>(&original.hook).await?;
        let hook =
            hook.ok_or_else(|| Error::conflict(format!("the hook `{}` has been deleted", original.hook)))?;
        let incoming = Incoming::new(&original.path, &query, header_map(headers)?, body.into());
        let followed = self.follow(&hook, &incoming).await?;
        let (replayer, source) =
            (Caller::clone(caller), followed.as_ref().map(|followed| followed.source.clone()));
        let mut routed = incoming
            .process(move |incoming| {
                prepare(&hook, replayer.author().clone(), Some(&replayer), incoming, source)
            })
            .await?;

        // What has made no task or run yet makes one, however often it is replayed.
        let first = original.replay_of.unwrap_or(id);
        let once = (original.task_id.is_none()
            && original.run_id.is_none()
            && routed.delivery.outcome == DeliveryOutcome::Routed)
            .then(|| digest::of_parts(&[first.0.as_bytes()]));
        routed.delivery =
            NewDelivery { id_key: once, body_key: None, replay_of: Some(first), ..routed.delivery };
        if routed.start.is_some() || followed.is_some() {
            return self.accept_alone(key.bind(caller, "replay_delivery_alone", &id), routed, followed).await;
        }
        Ok(
            match self
                .deliveries
                .submit_one(key.bind(caller, "replay_delivery", &id), routed.delivery)
                .await?
            {
                Outcome::Fresh(accepted) => Replayable::fresh(accepted),
                Outcome::Recalled(accepted) => Replayable::replay(accepted),
            },
        )
    }

    pub async fn dry_run(
        &self,
        caller: &Can<ReadConfig>,
        name: &Name,
        DryRun { body, headers, path }: DryRun,
    ) -> Result<Forecast> {
        let hook = self.definition::<HookSpec>(caller, name).await?;
        let body =
            body.map(|json| serde_json::from_str(json.as_str()).unwrap_or_else(|_| json.as_str().to_owned()));
        let address = path.unwrap_or_default();
        let (path, query) = address.split_once('?').unwrap_or((&address, ""));
        let incoming = Incoming::new(path, query, header_map(headers)?, body.unwrap_or_default().into());
        let (scheme, source) =
            (hook.spec.scheme, self.follow(&hook, &incoming).await?.map(|followed| followed.source));
        let routed = incoming
            .process(move |incoming| {
                hook::route(&hook.name, &hook.spec, crate::new_id(), incoming.request(), source)
            })
            .await?;

        let hook::Routed { event, route, misses, decision, .. } = routed;
        let mut forecast = Forecast {
            outcome: DeliveryOutcome::Error,
            event,
            route,
            misses,
            detail: None,
            task: None,
            workflow: None,
            run: None,
            source: None,
            dedupe_key: None,
        };
        let sender = match scheme {
            Scheme::Bearer => caller.actor().clone(),
            _ => Actor { issuer: "hook".into(), subject: name.as_str().into() },
        };
        match decision {
            hook::Decision::Run { workflow, run, dedupe_key } => {
                let (author, (request, source)) = (fencepost_store::Author::from(sender), *run);
                match crate::runs::vet_start(
                    &mut self.begin(caller).await?,
                    &workflow,
                    request.clone(),
                    Some(source.clone()),
                    &author,
                )
                .await?
                {
                    Ok(_) => forecast.outcome = DeliveryOutcome::Routed,
                    Err(refusal) => forecast.detail = Some(refusal.detail),
                }
                (forecast.workflow, forecast.run, forecast.source, forecast.dedupe_key) =
                    (Some(workflow), Some(request), Some(source), dedupe_key);
            }
            hook::Decision::Task { task, dedupe_key } => {
                if let Some(agent) = &task.0.agent {
                    match self.begin(caller).await?.vet_submission(agent, &sender).await? {
                        Ok(()) => forecast.outcome = DeliveryOutcome::Routed,
                        Err(refusal) => forecast.detail = Some(refusal.detail),
                    }
                }
                (forecast.task, forecast.source, forecast.dedupe_key) =
                    (Some(task.0), Some(task.1), dedupe_key);
            }
            hook::Decision::Ignored { .. } => forecast.outcome = DeliveryOutcome::Ignored,
            hook::Decision::Unmatched => forecast.outcome = DeliveryOutcome::Unmatched,
            hook::Decision::Error(why) => forecast.detail = Some(why),
        }
        Ok(forecast)
    }

    pub async fn hook_refusals(&self, caller: &Can<ReadTasks>, hook: &Name) -> Result<HookRefusals> {
        self.definition::<HookSpec>(caller, hook).await?;
        self.write_hook_refusals().await?;
        Ok(self.begin(caller).await?.hook_refusals(hook).await?)
    }

    pub(crate) async fn write_hook_refusals(&self) -> Result<()> {
        let mut tally: Vec<_> = std::mem::take(&mut *lock(&self.hook_refusals.0)).into_iter().collect();
        if tally.is_empty() {
            return Ok(());
        }
        // In one order, against deadlocks between replicas.
        tally.sort_by(|(one, _), (other, _)| one.cmp(other));
        let mut tx = self.store.begin_across_tenants().await?;
        for ((tenant, hook), refusals) in tally {
            tx.act_for(tenant);
            tx.add_hook_refusals(&hook, &refusals).await?;
        }
        Ok(tx.commit().await?)
    }
}

fn header_map(pairs: impl IntoIterator<Item = (String, String)>) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, value) in pairs {
        let pair = HeaderName::try_from(name).ok().zip(HeaderValue::from_bytes(value.as_bytes()).ok());
        let added = pair.and_then(|(name, value)| headers.try_append(name, value).ok());
        added.ok_or_else(|| Error::invalid("headers", "one of them could not be sent over HTTP"))?;
    }
    Ok(headers)
}
