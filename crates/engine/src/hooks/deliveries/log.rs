//! The log of deliveries: reading it, replaying from it, and trying a payload without adding to it.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use data_encoding::BASE64;
use fencepost_domain::hooks;
use fencepost_domain::infra::digest;
use fencepost_store::events::Author;
use fencepost_store::hooks::{KeptRequest, NewDelivery};
use fencepost_store::{self as store, Position};
use fencepost_wire::{
    Accepted, Actor, Delivery, DeliveryId, DeliveryOutcome, DeliveryQuery, DryRun, Error, Forecast,
    HookFailure, HookRefusals, HookSpec, Name, Page, PageQuery, Result, Scheme,
};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::findings::FINDING_PATH;
use super::{Deliveries, Incoming, prepare};
use crate::access::caller::Caller;
use crate::access::idempotency::{IdempotencyKey, Replayable};
use crate::access::permission::{Can, ReadConfig, ReadTasks, WriteTasks};
use crate::infra::batcher::BatchOutcome;
use crate::infra::paging::Paging;
use crate::infra::support::new_id;
use crate::workflows::start::validate_start;

impl Deliveries {
    pub async fn get(&self, caller: &Can<ReadTasks>, id: DeliveryId) -> Result<Delivery> {
        let (
            delivery,
            KeptRequest {
                headers,
                query,
                body,
            },
        ) = self.kept(caller, id).await?;
        let mut joined = BTreeMap::<String, String>::new();
        for (name, value) in headers {
            joined
                .entry(name)
                .and_modify(|earlier| *earlier += &format!(", {value}"))
                .or_insert(value);
        }
        let (body, body_base64) = match String::from_utf8(body) {
            Ok(text) => (Some(text), None),
            Err(binary) => (None, Some(BASE64.encode(binary.as_bytes()))),
        };
        Ok(Delivery {
            headers: Some(joined),
            query: Some(hooks::public_query(&query)),
            body,
            body_base64,
            ..delivery
        })
    }

    async fn kept(&self, caller: &Caller, id: DeliveryId) -> Result<(Delivery, KeptRequest)> {
        let mut tx = self.db.begin(caller.tenant()).await?;
        let missing = || Error::not_found("delivery");
        Ok((
            store::hooks::find_delivery(&mut tx, id, caller.agent_scope())
                .await?
                .ok_or_else(missing)?,
            store::hooks::kept_request(&mut tx, id)
                .await?
                .ok_or_else(missing)?,
        ))
    }

    pub async fn list(
        &self,
        caller: &Can<ReadTasks>,
        hook: &Name,
        query: &DeliveryQuery,
    ) -> Result<Page<Delivery>> {
        let paging = Paging::new(query.limit, query.cursor.as_deref())?;
        let mut tx = self.db.begin(caller.tenant()).await?;
        store::catalog::find_definition::<HookSpec>(&mut tx, hook)
            .await?
            .ok_or_else(|| Error::not_found("hook"))?;
        let deliveries = store::hooks::list_deliveries(
            &mut tx,
            hook,
            caller.agent_scope(),
            query.outcome,
            paging.after.unwrap_or_default(),
            paging.fetch(),
        )
        .await?;
        Ok(paging.page(deliveries, |delivery| Position {
            at: delivery.received_at,
            id: delivery.id.0,
        }))
    }

    /// Routes a stored delivery again by the hook's current settings, as a new delivery from the
    /// caller.
    pub async fn replay(
        &self,
        caller: &Can<WriteTasks>,
        id: DeliveryId,
        key: IdempotencyKey,
    ) -> Result<Replayable<Accepted>> {
        let (
            original,
            KeptRequest {
                headers,
                query,
                body,
            },
        ) = self.kept(caller, id).await?;
        if original.path == FINDING_PATH {
            return Err(Error::conflict(
                "the hook found this on its forge; to do it again, comment `retry` there",
            ));
        }
        let hook = store::catalog::find_definition::<HookSpec>(
            &mut self.db.read(caller.tenant()).await?,
            &original.hook,
        )
        .await?;
        let hook = hook.ok_or_else(|| {
            Error::conflict(format!("the hook `{}` has been deleted", original.hook))
        })?;
        let incoming = Incoming::new(&original.path, &query, header_map(headers)?, body.into());
        let followed = self.follow_pull_request(&hook, &incoming).await?;
        let replayer = Caller::clone(caller);
        let source = followed.as_ref().map(|followed| followed.source.clone());
        let mut routed = incoming
            .evaluate(move |incoming| {
                prepare(
                    &hook,
                    replayer.author().clone(),
                    Some(&replayer),
                    incoming,
                    source,
                )
            })
            .await?;

        // A delivery that made no task or run makes only one, however often it is replayed.
        let first = original.replay_of.unwrap_or(id);
        let once = (original.task_id.is_none()
            && original.run_id.is_none()
            && routed.delivery.outcome == DeliveryOutcome::Routed)
            .then(|| digest::of_parts(&[first.0.as_bytes()]));
        routed.delivery = NewDelivery {
            id_key: once,
            body_key: None,
            replay_of: Some(first),
            ..routed.delivery
        };
        if routed.start.is_some() || followed.is_some() {
            return self
                .accept_unbatched(
                    key.bind(caller, "replay_delivery_alone", &id),
                    routed,
                    followed,
                )
                .await;
        }
        Ok(
            match self
                .batcher
                .submit_one(key.bind(caller, "replay_delivery", &id), routed.delivery)
                .await?
            {
                BatchOutcome::Fresh(accepted) => Replayable::fresh(accepted),
                BatchOutcome::Replayed(accepted) => Replayable::replay(accepted),
            },
        )
    }

    pub async fn dry_run(
        &self,
        caller: &Can<ReadConfig>,
        name: &Name,
        DryRun {
            body,
            headers,
            path,
        }: DryRun,
    ) -> Result<Forecast> {
        let hook = self.definitions.get::<HookSpec>(caller, name).await?;
        let body = body.map(|json| {
            serde_json::from_str(json.as_str()).unwrap_or_else(|_| json.as_str().to_owned())
        });
        let address = path.unwrap_or_default();
        let (path, query) = address.split_once('?').unwrap_or((&address, ""));
        let incoming = Incoming::new(
            path,
            query,
            header_map(headers)?,
            body.unwrap_or_default().into(),
        );
        let scheme = hook.spec.scheme;
        let source = self
            .follow_pull_request(&hook, &incoming)
            .await?
            .map(|followed| followed.source);
        let routed = incoming
            .evaluate(move |incoming| {
                hooks::route(&hook.name, &hook.spec, new_id(), incoming.request(), source)
            })
            .await?;

        let hooks::Routed {
            event,
            route,
            misses,
            decision,
            ..
        } = routed;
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
            _ => Actor {
                issuer: "hook".into(),
                subject: name.as_str().into(),
            },
        };
        match decision {
            hooks::Decision::Run {
                workflow,
                run,
                dedupe_key,
            } => {
                let author = Author::from(sender);
                let (request, source) = *run;
                match validate_start(
                    &mut self.db.read(caller.tenant()).await?,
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
                forecast.workflow = Some(workflow);
                forecast.run = Some(request);
                forecast.source = Some(source);
                forecast.dedupe_key = dedupe_key;
            }
            hooks::Decision::Task { task, dedupe_key } => {
                if let Some(agent) = &task.0.agent {
                    match store::catalog::check_submitter(
                        &mut self.db.read(caller.tenant()).await?,
                        agent,
                        &sender,
                    )
                    .await?
                    {
                        Ok(()) => forecast.outcome = DeliveryOutcome::Routed,
                        Err(refusal) => forecast.detail = Some(refusal.detail),
                    }
                }
                forecast.task = Some(task.0);
                forecast.source = Some(task.1);
                forecast.dedupe_key = dedupe_key;
            }
            hooks::Decision::Ignored { .. } => forecast.outcome = DeliveryOutcome::Ignored,
            hooks::Decision::Unmatched => forecast.outcome = DeliveryOutcome::Unmatched,
            hooks::Decision::Error(why) => forecast.detail = Some(why),
        }
        Ok(forecast)
    }

    pub async fn refusals(&self, caller: &Can<ReadTasks>, hook: &Name) -> Result<HookRefusals> {
        self.definitions.get::<HookSpec>(caller, hook).await?;
        self.refusals.write_hook_refusals().await?;
        Ok(store::hooks::hook_refusals(&mut self.db.read(caller.tenant()).await?, hook).await?)
    }

    /// Lists the hooks that have failed within the last day. A hook belongs to no single agent, so a
    /// token that is bound to an agent sees none.
    pub async fn failures(
        &self,
        caller: &Can<ReadTasks>,
        query: &PageQuery,
    ) -> Result<Page<HookFailure>> {
        let paging = Paging::of(query)?;
        self.refusals.write_hook_refusals().await?;
        let mut tx = self.db.begin(caller.tenant()).await?;
        let since = tx.now().await? - TimeDelta::days(1);
        let hooks = match caller.agent_scope() {
            Some(_) => Vec::new(),
            None => {
                store::hooks::latest_failures(&mut tx, paging.after.as_ref(), paging.fetch())
                    .await?
            }
        };
        let page = paging.page(hooks, |latest| latest.hook.clone());
        let latest = page
            .items
            .into_iter()
            .filter_map(|latest| latest.failures.into_iter().max_by_key(|failure| failure.at));
        Ok(Page {
            items: latest.filter(|failure| failure.at > since).collect(),
            next_cursor: page.next_cursor,
        })
    }
}

fn header_map(pairs: impl IntoIterator<Item = (String, String)>) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, value) in pairs {
        let pair = HeaderName::try_from(name)
            .ok()
            .zip(HeaderValue::from_bytes(value.as_bytes()).ok());
        let added = pair.and_then(|(name, value)| headers.try_append(name, value).ok());
        added
            .ok_or_else(|| Error::invalid("headers", "one of them could not be sent over HTTP"))?;
    }
    Ok(headers)
}
