//! A tenant's event log: staging events, giving them positions, and reading them.

use std::ops::Deref;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use fencepost_domain::events::{EventType, event};
use fencepost_wire::{
    Actor, Approval, ApprovalId, AttemptId, DeliveryId, Event, EventId, EventOutcome, Json, Name,
    RunId, TaskId, TenantId, TokenId,
};
use sqlx::FromRow;
use uuid::Uuid;

use crate::infra::bind::{self, each};
use crate::infra::rows::actor;
use crate::infra::statement::{Statement, query};
use crate::{Connection, INSTALLATION, Result, Tx};

/// Who caused an event, and in which request.
#[derive(Clone)]
pub struct Author {
    pub actor: Actor,
    pub request_id: Option<Arc<str>>,
    /// What the author makes is part of this trace.
    pub traceparent: Option<Arc<str>>,
}

impl Author {
    /// Stands for a part of the server that acts by itself.
    pub fn system(subject: &str) -> Self {
        Actor {
            issuer: "system".into(),
            subject: subject.into(),
        }
        .into()
    }
}

impl From<Actor> for Author {
    /// Makes an author who acts outside any request.
    fn from(actor: Actor) -> Self {
        Self {
            actor,
            request_id: None,
            traceparent: None,
        }
    }
}

impl Deref for Author {
    type Target = Actor;

    fn deref(&self) -> &Actor {
        &self.actor
    }
}

/// Binds the three arrays that name each item's author.
pub(crate) fn bind_authors<'q, I>(
    call: Statement<'q>,
    items: &[I],
    author: impl Fn(&I) -> &Author,
) -> Statement<'q> {
    call.bind(each(items, |item| &*author(item).issuer))
        .bind(each(items, |item| &*author(item).subject))
        .bind(each(items, |item| author(item).request_id.as_deref()))
}

/// What an event is about.
#[derive(Clone, Copy)]
pub enum EventSubject<'a> {
    Task {
        id: TaskId,
        agent: Option<&'a Name>,
        attempt: Option<AttemptId>,
    },
    Approval(&'a Approval),
    Run(RunId),
    Token(TokenId),
    Named(&'a Name),
    None,
}

pub struct NewEvent<'a> {
    pub kind: EventType,
    pub subject: EventSubject<'a>,
    pub author: &'a Author,
    pub data: serde_json::Value,
}

#[derive(Clone, Default)]
pub struct EventFilter {
    pub task: Option<TaskId>,
    pub agent: Option<Name>,
    pub kind: Option<String>,
    pub kind_prefix: Option<String>,
    pub actor: Option<String>,
    /// A part of one of the event's texts.
    pub search: Option<String>,
    /// The id that `search` spells, if it does. An event about this id matches too.
    pub search_id: Option<Uuid>,
    pub before: Option<DateTime<Utc>>,
    /// Leave out what only an auditor may read: all but tasks, attempts, runs, approvals and
    /// deliveries.
    pub work_only: bool,
    pub newest_first: bool,
}

#[derive(Clone, Default)]
pub struct Published {
    /// The tenants whose logs have grown.
    pub tenants: Vec<TenantId>,
    /// More events may be staged.
    pub more: bool,
}

/// Makes an event's id from half of the tenant's id and the event's position. So the id is also a
/// cursor, which fits no other tenant.
pub fn event_id(tenant: TenantId, position: i64) -> EventId {
    EventId(Uuid::from_u64_pair(
        tenant.0.as_u64_pair().1,
        position.cast_unsigned(),
    ))
}

pub fn event_position(tenant: TenantId, id: EventId) -> Option<i64> {
    let position = i64::try_from(id.0.as_u64_pair().1).ok()?;
    (event_id(tenant, position) == id).then_some(position)
}

/// Pages are expanded in order and one at a time, so that the limit ends the reading.
macro_rules! select_events {
    ($pages:expr, $direction:literal) => {
        sql!(
            "select * from (
                select e.* from (select * from ", $pages, " order by position ", $direction, " offset 0) p, lateral (
                    select p.tenant_id, p.position - p.size + ordinality as position, type, subject_id, subject_name, at,
                        actor_issuer, actor_subject, request_id, task_id, agent, data
                    from unnest(p.events) with ordinality
                    where p.position - p.size + ordinality between $2 + 1 and $3 and ($4::uuid is null or task_id = $4)
                        and ($5::text is null or agent = $5) and ($6::text is null or type = $6)
                        and ($7::text is null or starts_with(type, $7))
                        and (not $8 or task_id is not null or split_part(type, '.', 1) in ('delivery', 'run', 'approval'))
                        and ($10::text is null or actor_subject = $10) and ($11::timestamptz is null or at < $11)
                        and ($12::text is null or $13::uuid in (task_id, subject_id) or strpos(
                            lower(concat_ws(' ', type, actor_issuer, actor_subject, agent, subject_name, request_id, data)), lower($12)
                        ) > 0)
                    order by ordinality ", $direction, "
                ) e limit $9
             ) found order by position ", $direction
        )
    };
}

#[derive(FromRow)]
struct EventRow {
    tenant_id: TenantId,
    position: i64,
    r#type: String,
    subject_id: Option<Uuid>,
    subject_name: Option<String>,
    at: DateTime<Utc>,
    actor_issuer: String,
    actor_subject: String,
    request_id: Option<String>,
    task_id: Option<TaskId>,
    agent: Option<Name>,
    data: Json,
}

impl From<EventRow> for Event {
    fn from(row: EventRow) -> Self {
        let kind = row.r#type;
        let subject_id = row.subject_id.map(|id| match kind.split('.').next() {
            Some("approval") => ApprovalId(id).to_string(),
            Some("delivery") => DeliveryId(id).to_string(),
            Some("run") => RunId(id).to_string(),
            Some("token") => TokenId(id).to_string(),
            _ => AttemptId(id).to_string(),
        });
        Self {
            id: event_id(row.tenant_id, row.position),
            outcome: if kind.starts_with("request.") {
                EventOutcome::Refused
            } else {
                EventOutcome::Done
            },
            kind,
            subject: row.subject_name.or(subject_id),
            at: row.at,
            actor: actor(row.actor_issuer, row.actor_subject),
            request_id: row.request_id,
            task_id: row.task_id,
            agent: row.agent,
            data: row.data,
        }
    }
}

pub async fn stage(tx: &mut Tx, event: NewEvent<'_>) -> Result<()> {
    let tenant = tx.tenant();
    stage_all(tx, &[(tenant, event)]).await
}

/// Returns the position of the tenant's last event.
pub async fn last_position(tx: &mut Tx) -> Result<i64> {
    let select = query(sql!(
        "select position from fencepost.event_heads where tenant_id = $1"
    ))
    .bind(tx.tenant().0);
    Ok(tx.optional_value(select).await?.unwrap_or(0))
}

/// Lists the first matching events with `after < position <= until`.
pub async fn list(
    tx: &mut Tx,
    filter: &EventFilter,
    after: i64,
    until: i64,
    limit: u32,
) -> Result<Vec<Event>> {
    macro_rules! from {
        ($source:expr) => {
            if filter.newest_first {
                select_events!($source, "desc")
            } else {
                select_events!($source, "asc")
            }
        };
    }
    let text = match filter.task {
        Some(_) => from!(routine!(
            "pages_of_task($1, $4) where position > $2::bigint and position - size < $3::bigint"
        )),
        None => from!(routine!("pages_between($1, $2, $3)")),
    };
    let select = query(text)
        .bind(tx.tenant().0)
        .bind(after)
        .bind(until)
        .bind(filter.task.map(Uuid::from))
        .bind(bind::name(filter.agent.as_ref()))
        .bind(&filter.kind)
        .bind(&filter.kind_prefix)
        .bind(filter.work_only)
        .bind(bind::int(limit))
        .bind(&filter.actor)
        .bind(filter.before)
        .bind(&filter.search)
        .bind(filter.search_id);
    tx.all_as::<EventRow, _>(select).await
}

pub async fn stage_all(
    connection: &mut Connection,
    events: &[(TenantId, NewEvent<'_>)],
) -> Result<()> {
    for (_, NewEvent { kind, .. }) in events.iter().filter(|(tenant, _)| *tenant != INSTALLATION) {
        debug_assert!(
            event::check_pattern(&kind.to_string()).is_ok(),
            "nobody could subscribe to `{kind}`"
        );
    }
    let subjects = each(events, |(_, event)| match event.subject {
        EventSubject::Task { id, agent, attempt } => {
            (Some(id.0), attempt.map(Uuid::from), agent, None)
        }
        EventSubject::Approval(one) => (
            one.task_id.map(Uuid::from),
            Some(one.id.0),
            one.agent.as_ref(),
            None,
        ),
        EventSubject::Run(id) => (None, Some(id.0), None, None),
        EventSubject::Token(id) => (None, Some(id.0), None, None),
        EventSubject::Named(name) => (None, None, None, Some(name)),
        EventSubject::None => (None, None, None, None),
    });
    let data = each(events, |(_, event)| Json::of(&event.data));
    let call = query(sql!(
        "select ",
        routine!(
            "stage_each(
                p_tenants => $1, p_tasks => $2, p_subject_ids => $3, p_types => $4,
                p_agents => $5, p_subject_names => $6, p_issuers => $7, p_actors => $8,
                p_requests => $9, p_data => $10
            )"
        )
    ))
    .bind(each(events, |(tenant, _)| tenant.0))
    .bind(each(&subjects, |(task, ..)| *task))
    .bind(each(&subjects, |(_, id, ..)| *id))
    .bind(each(events, |(_, event)| event.kind.to_string()))
    .bind(each(&subjects, |(.., agent, _)| bind::name(*agent)))
    .bind(each(&subjects, |(.., name)| bind::name(*name)));
    let call =
        bind_authors(call, events, |(_, event)| event.author).bind(each(&data, Json::as_str));
    connection.execute(call).await
}

#[derive(FromRow)]
struct PublishedRow {
    tenant: TenantId,
    more: bool,
}

/// Gives about `limit` staged events their positions.
pub async fn publish(connection: &mut Connection, limit: u32) -> Result<Published> {
    let call = query(sql!(
        "select tenant, more from ",
        routine!("publish_events($1)")
    ));
    let rows = connection
        .all::<PublishedRow>(call.bind(bind::int(limit)))
        .await?;
    Ok(Published {
        more: rows.iter().any(|row| row.more),
        tenants: rows.into_iter().map(|row| row.tenant).collect(),
    })
}
