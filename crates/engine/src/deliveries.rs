//! Webhooks arriving: verify, route, and commit the delivery together with its task.

use std::sync::Arc;

use bytes::Bytes;
use fencepost_domain::hook::signature::Format;
use fencepost_domain::hook::{self, Decision, Request};
use fencepost_domain::{check, digest};
use fencepost_store::{self as store, Calls, Definition, Found, NewDelivery, NewTask, Position};
use fencepost_wire::{
    Accepted, Actor, Delivery, DeliveryId, DeliveryOutcome, Error, HookSpec, Json, Name, Page, PageQuery,
    Result, Scheme, Secret, SecretSpec, TenantId,
};
use http::HeaderMap;

use crate::group_commit::{Operation, ROW_WEIGHT};
use crate::paging::Paging;
use crate::permission::{ReadTasks, WriteTasks};
use crate::wakeups::Wakeups;
use crate::{Can, Credentials, Engine, Visit, auth};

/// Hashing and parsing more than this would hold up other requests on the same thread.
const INLINE_BYTES: usize = 256 << 10;
const PATH_CHARS: usize = 2_000;

/// A hook that is ready for a delivery. It is found before the body is read, so that a stray request costs little.
pub struct Inbox {
    found: Arc<Found<HookSpec>>,
    /// Set for the `bearer` scheme.
    sender: Option<Can<WriteTasks>>,
}

pub struct Incoming {
    pub visit: Arc<Visit>,
    /// What follows the hook's name in the URL.
    pub path: String,
    pub query: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Engine {
    pub async fn inbox(&self, tenant: &Name, hook: &Name, credentials: Credentials<'_>) -> Result<Inbox> {
        let found = self.hook_lookups.submit_unkeyed((tenant.clone(), Some(hook.clone()))).await?.pop();
        let found = found.ok_or_else(|| Error::not_found("hook"))?;
        // A sender can seldom add a header, and the address names the tenant anyway.
        let credentials = Credentials { tenant: Some(tenant.as_str()), ..credentials };
        let sender = match found.definition.spec.scheme {
            Scheme::Bearer => Some(self.authorize::<WriteTasks>(credentials).await?),
            _ => None,
        };
        if sender.as_ref().is_some_and(|sender| sender.tenant() != found.definition.tenant) {
            return Err(Error::not_found("hook"));
        }
        Ok(Inbox { found, sender })
    }

    pub async fn deliver(&self, inbox: Inbox, incoming: Incoming) -> Result<Accepted> {
        // A token's request has been counted already.
        let request_rate = inbox.found.request_rate.filter(|_| inbox.sender.is_none());
        let delivery = if incoming.body.len() <= INLINE_BYTES {
            self.prepare(inbox, incoming)
        } else {
            let engine = self.clone();
            let prepared = tokio::task::spawn_blocking(move || engine.prepare(inbox, incoming)).await;
            prepared.map_err(|error| store::Error::Failed(error.to_string()))?
        }?;
        // Only now that it is verified, or anyone could use up a tenant's requests.
        self.count_request(delivery.tenant, request_rate).await?;
        self.deliveries.submit_unkeyed(delivery).await
    }

    fn prepare(&self, Inbox { found, sender }: Inbox, incoming: Incoming) -> Result<NewDelivery> {
        let Definition { tenant, name, spec, .. } = &found.definition;
        let segments: Vec<_> = incoming.path.split('/').filter(|segment| !segment.is_empty()).collect();
        let path = check::tame(&format!("/{}", segments.join("/")), PATH_CHARS);
        let request =
            Request { path: &path, query: &incoming.query, headers: &incoming.headers, body: &incoming.body };
        if let Some(format) =
            Format::new(spec.scheme, spec.header.as_deref(), spec.prefix.as_deref(), spec.encoding)
        {
            format.verify(&self.secrets_of(&found)?, request, found.now.timestamp())?;
        }

        let id = crate::new_id();
        let author = match &sender {
            Some(sender) => sender.author().clone(),
            None => incoming
                .visit
                .recognise(*tenant, Actor { issuer: "hook".into(), subject: name.as_str().into() }),
        };
        if found.suspended {
            return Err(auth::suspension());
        }
        let routed = hook::route(name, spec, id, request);
        let (outcome, task, detail) = match routed.decision {
            Decision::Task(task) => {
                let (fields, source) = *task;
                if let (Some(sender), Some(agent)) = (&sender, &fields.agent) {
                    sender.check_reach(agent)?;
                }
                let task = NewTask {
                    tenant: *tenant,
                    id: crate::new_id(),
                    fields,
                    source: Some(source),
                    creator: author.clone(),
                };
                (DeliveryOutcome::Routed, Some(task), None)
            }
            Decision::Ignored => (DeliveryOutcome::Ignored, None, None),
            Decision::Unmatched => (DeliveryOutcome::Unmatched, None, None),
            Decision::Error(why) => (DeliveryOutcome::Error, None, Some(check::tame(&why, PATH_CHARS))),
        };
        let key = |bytes: &[u8]| {
            digest::of_parts(&[tenant.0.as_bytes(), name.as_str().as_bytes(), path.as_bytes(), bytes])
        };
        Ok(NewDelivery {
            tenant: *tenant,
            id,
            hook: name.clone(),
            author,
            id_key: request.sender_id(spec.scheme).map(|id| key(id.as_bytes())),
            body_key: hook::body_identifies(spec.scheme).then(|| key(request.body)),
            outcome,
            route: routed.route,
            task,
            event: routed.event,
            detail,
            headers: Json::of(&request.public_headers(spec.header.as_deref()).collect::<Vec<_>>()),
            path,
            query: incoming.query,
            body: incoming.body,
        })
    }

    /// The hook's own, and then those that it names.
    fn secrets_of(&self, Found { definition, secrets, .. }: &Found<HookSpec>) -> Result<Vec<Secret>> {
        let mut all: Vec<Secret> = self.write_only(definition)?;
        for (name, sealed) in definition.spec.secret_names.iter().zip(secrets) {
            all.push(self.unseal::<SecretSpec, _>(definition.tenant, name, sealed)?);
        }
        Ok(all)
    }

    pub async fn delivery(&self, caller: &Can<ReadTasks>, id: DeliveryId) -> Result<Delivery> {
        self.begin(caller)
            .await?
            .delivery(id, caller.reach())
            .await?
            .ok_or_else(|| Error::not_found("delivery"))
    }

    pub async fn list_deliveries(
        &self,
        caller: &Can<ReadTasks>,
        hook: &Name,
        query: &PageQuery,
    ) -> Result<Page<Delivery>> {
        let paging = Paging::of(query)?;
        let mut tx = self.begin(caller).await?;
        tx.definition::<HookSpec>(hook).await?.ok_or_else(|| Error::not_found("hook"))?;
        let deliveries = tx
            .list_deliveries(hook, caller.reach(), paging.after.unwrap_or_default(), paging.fetch())
            .await?;
        Ok(paging.page(deliveries, |delivery| Position { at: delivery.received_at, id: delivery.id.0 }))
    }
}

pub(crate) enum Accept {}

impl Operation for Accept {
    type Item = NewDelivery;
    type Stored = Accepted;
    type Done = Accepted;
    /// Deliveries are told apart by their own keys.
    type Memo = ();

    const NAME: &str = "deliver";
    const NEEDS_TRANSACTION: bool = true;

    fn tenant(delivery: &NewDelivery) -> TenantId {
        delivery.tenant
    }

    fn weight(delivery: &NewDelivery) -> usize {
        ROW_WEIGHT + delivery.body.len() + delivery.task.as_ref().map_or(0, crate::create::Create::weight)
    }

    async fn apply(calls: &mut Calls, deliveries: &[&NewDelivery]) -> store::Result<Vec<Result<Accepted>>> {
        calls.accept_deliveries(deliveries).await
    }

    fn memo(_: &NewDelivery, _: &Accepted) -> Option<()> {
        None
    }

    fn finish(wakeups: &Wakeups, delivery: NewDelivery, accepted: Accepted) -> Accepted {
        wakeups.events_staged();
        if accepted.outcome == DeliveryOutcome::Routed {
            wakeups.task_ready(delivery.tenant, delivery.agent());
        }
        accepted
    }
}
