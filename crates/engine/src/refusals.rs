//! Puts the refusals of known callers in their tenants' logs.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Mutex;

use fencepost_store::{self as store, Author, Calls, NewEvent, Subject};
use fencepost_wire::{Actor, Error, Name, Result, TenantId};
use serde_json::{Value, json};

use crate::group_commit::{Operation, ROW_WEIGHT};
use crate::wakeups::{Wakeups, lock};
use crate::{Engine, Visit};

/// For one caller on one replica, between two summaries. The rest are only counted, so that a flood cannot fill the disk.
const TOLD_ONE_BY_ONE: u64 = 50;
/// The same for all who are denied with one outside issuer's tokens, since anyone may get those, under any subject.
const TOLD_OF_OUTSIDERS: u64 = 5;

/// All of it comes from fixed sets, or is a well-formed name or id.
pub struct Refused<'a> {
    pub method: &'a str,
    pub route: &'a str,
    pub target: Option<Name>,
    /// Only its code goes in the event.
    pub error: &'a Error,
    /// For a batch that was otherwise served: how many items were refused. `error` is the first one's.
    pub items: Option<usize>,
    pub client: IpAddr,
}

/// How many of each caller's refusals were told since the last summary, and how many were not.
#[derive(Default)]
pub(crate) struct Tally(Mutex<HashMap<(TenantId, Actor), (u64, u64)>>);

impl Engine {
    /// Returns once the event is committed. If that fails the request is refused all the same.
    pub async fn record_refusal(
        &self,
        visit: &Visit,
        Refused { method, route, target, error, items, client }: Refused<'_>,
    ) {
        if let Some(hook) = visit.hook.get() {
            self.hook_refusals.add(hook.clone(), error);
        }
        let Some((tenant, actor)) = visit.known.get().cloned() else { return };
        let (counted_as, allowance) =
            if matches!(error.code.status(), 401 | 403) && !Actor::INSIDE_ISSUERS.contains(&&*actor.issuer) {
                (Actor { issuer: actor.issuer.clone(), subject: "*".into() }, TOLD_OF_OUTSIDERS)
            } else {
                (actor.clone(), TOLD_ONE_BY_ONE)
            };
        match lock(&self.refusal_tally.0).entry((tenant, counted_as)).or_default() {
            (told, _) if *told < allowance => *told += 1,
            (_, untold) => return *untold += 1,
        }
        let author = visit.author(actor);
        let data = json!({"method": method, "route": route, "status": error.code.status(), "code": error.code, "items": items, "client": client});
        let note = Note { tenant, kind: "request.refused", author, target, data };
        if let Err(error) = self.refusals.submit_unkeyed(note).await {
            tracing::warn!(%error, "could not record a refusal");
        }
    }

    pub(crate) async fn summarize_refusals(&self) -> Result<()> {
        let tally = std::mem::take(&mut *lock(&self.refusal_tally.0));
        let summaries =
            tally.into_iter().filter(|(_, (_, untold))| *untold > 0).map(|((tenant, actor), (_, untold))| {
                let (author, data) = (Author::from(actor), json!({"count": untold}));
                Ok(Note { tenant, kind: "request.more_refused", author, target: None, data })
            });
        let summaries: Vec<_> = summaries.collect();
        if !summaries.is_empty() {
            self.refusals.submit(None, summaries).await?;
        }
        self.write_hook_refusals().await
    }
}

pub(crate) struct Note {
    tenant: TenantId,
    kind: &'static str,
    author: Author,
    target: Option<Name>,
    data: Value,
}

pub(crate) enum Record {}

impl Operation for Record {
    type Item = Note;
    type Stored = ();
    type Done = ();
    type Memo = ();

    const NAME: &str = "record_refusal";

    fn tenant(note: &Note) -> TenantId {
        note.tenant
    }

    fn weight(_: &Note) -> usize {
        ROW_WEIGHT
    }

    async fn apply(calls: &mut Calls, notes: &[&Note]) -> store::Result<Vec<Result<()>>> {
        let events = notes.iter().map(|Note { tenant, kind, author, target, data }| {
            let subject = target.as_ref().map_or(Subject::None, Subject::Named);
            (*tenant, NewEvent { kind, subject, author, data: data.clone() })
        });
        calls.stage_events(&events.collect::<Vec<_>>()).await?;
        Ok(vec![Ok(()); notes.len()])
    }

    fn memo(_: &Note, (): &()) -> Option<()> {
        None
    }

    fn finish(wakeups: &Wakeups, _: Note, (): ()) {
        wakeups.events_staged();
    }
}
