//! Stores the webhooks that arrive, together with their tasks.

use fencepost_domain::infra::digest::Digest;
use fencepost_wire::{
    Accepted, DeliveryId, DeliveryOutcome, Error as Refusal, Json, Name, RunId, TaskId, TenantId,
};
use sqlx::FromRow;

use crate::events::{Author, bind_authors};
use crate::infra::bind::{self, each};
use crate::infra::rows::item_index;
use crate::infra::statement::query;
use crate::tasks::{self, CreateResult, NewTask};
use crate::{Connection, Result, Tx};

/// A verified webhook, and what routing made of it.
pub struct NewDelivery {
    pub tenant: TenantId,
    pub id: DeliveryId,
    pub hook: Name,
    pub author: Author,
    /// An earlier delivery with either key makes this one a duplicate.
    pub id_key: Option<Digest>,
    pub body_key: Option<Digest>,
    /// This key also makes a duplicate. Such a duplicate is not a resend, so it is kept in the log.
    pub dedupe_key: Option<Digest>,
    /// The digest of what the sender signed, whatever the path. Only the first delivery with this
    /// digest is told its result.
    pub signed_key: Option<Digest>,
    pub replay_of: Option<DeliveryId>,
    pub misses: Option<Json>,
    pub outcome: DeliveryOutcome,
    pub route: Option<u32>,
    pub task: Option<NewTask>,
    pub event: Option<String>,
    pub detail: Option<String>,
    pub path: String,
    pub query: String,
    pub headers: Json,
    pub body: bytes::Bytes,
}

impl NewDelivery {
    pub fn agent(&self) -> Option<&Name> {
        self.task.as_ref()?.fields.agent.as_ref()
    }

    /// Returns whether the body equals the task's input, as it usually does. The body is then
    /// stored only once.
    fn body_is_input(&self) -> bool {
        let input = self
            .task
            .as_ref()
            .and_then(|task| task.fields.input.as_ref());
        input.is_some_and(|input| input.as_str().as_bytes() == self.body)
    }
}

#[derive(FromRow)]
struct AcceptedRow {
    item: i32,
    id: DeliveryId,
    outcome: DeliveryOutcome,
    task_id: Option<TaskId>,
    run_id: Option<RunId>,
    detail: Option<String>,
}

/// Stores deliveries and makes their tasks. It takes several calls, so the connection must be in a
/// transaction.
pub async fn accept_deliveries(
    connection: &mut Connection,
    all: &[&NewDelivery],
) -> Result<Vec<Result<Accepted, Refusal>>> {
    let record = query(sql!(
        "select item, id, outcome, task_id, run_id, detail from ",
        routine!(
            "record_deliveries(
                p_tenants => $1, p_ids => $2, p_hooks => $3, p_id_keys => $4,
                p_body_keys => $5, p_outcomes => $6, p_routes => $7, p_agents => $8,
                p_tasks => $9, p_events => $10, p_details => $11, p_paths => $12,
                p_queries => $13, p_headers => $14, p_sizes => $15, p_bodies => $16,
                p_dedupe_keys => $17, p_replays_of => $18, p_misses => $19, p_signed_keys => $20,
                p_issuers => $21, p_subjects => $22, p_requests => $23
            )"
        ),
        " order by item"
    ))
    .bind(each(all, |new| new.tenant.0))
    .bind(each(all, |new| new.id.0))
    .bind(each(all, |new| new.hook.as_str()))
    .bind(each(all, |new| new.id_key))
    .bind(each(all, |new| new.body_key))
    .bind(each(all, |new| new.outcome.as_str()))
    .bind(each(all, |new| new.route.map(bind::int)))
    .bind(each(all, |new| bind::name(new.agent())))
    .bind(each(all, |new| new.task.as_ref().map(|task| task.id.0)))
    .bind(each(all, |new| new.event.as_deref()))
    .bind(each(all, |new| new.detail.as_deref()))
    .bind(each(all, |new| new.path.as_str()))
    .bind(each(all, |new| new.query.as_str()))
    .bind(each(all, |new| new.headers.as_str()))
    .bind(each(all, |new| bind::int(new.body.len() as u32)))
    .bind(each(all, |new| {
        (!new.body_is_input()).then_some(&new.body[..])
    }))
    .bind(each(all, |new| new.dedupe_key))
    .bind(each(all, |new| new.replay_of.map(|id| id.0)))
    .bind(each(all, |new| bind::json(new.misses.as_ref())))
    .bind(each(all, |new| new.signed_key));
    let record = bind_authors(record, all, |new| &new.author);
    let read = |row: AcceptedRow| {
        let is_own = row.id == all[item_index(row.item)].id;
        Accepted {
            delivery_id: row.id,
            outcome: if is_own {
                row.outcome
            } else {
                DeliveryOutcome::Duplicate
            },
            task_id: row.task_id,
            run_id: row.run_id,
            detail: row.detail,
            challenge: None,
            task: None,
        }
    };
    let accepted: Vec<_> = connection
        .all(record)
        .await?
        .into_iter()
        .map(read)
        .collect();

    let routed = all
        .iter()
        .zip(&accepted)
        .filter(|(_, accepted)| accepted.outcome == DeliveryOutcome::Routed);
    let (ids, tasks): (Vec<_>, Vec<_>) = routed
        .filter_map(|(new, _)| Some((new.id, new.task.as_ref()?)))
        .unzip();
    let created = if tasks.is_empty() {
        Vec::new()
    } else {
        tasks::create(connection, &tasks).await?
    };
    let unmade: Vec<_> = (ids.into_iter().zip(created))
        .filter_map(|(id, created)| match created {
            Ok(CreateResult::Made { .. }) => None,
            Ok(CreateResult::Dropped(holder)) => Some((id, Ok(holder))),
            Err(refusal) => Some((id, Err(refusal))),
        })
        .collect();
    if !unmade.is_empty() {
        let amend = query(sql!("select ", routine!("amend_deliveries($1, $2)")))
            .bind(each(&unmade, |(id, _)| id.0))
            .bind(each(&unmade, |(_, holder)| {
                holder.as_ref().ok().map(|holder| holder.0)
            }));
        connection.execute(amend).await?;
    }
    let has_own_task = |new: &NewDelivery, accepted: &Accepted| {
        accepted.outcome == DeliveryOutcome::Routed && unmade.iter().all(|(id, _)| *id != new.id)
    };
    for (new, accepted) in all.iter().zip(&accepted) {
        if accepted.delivery_id == new.id && !has_own_task(new, accepted) && new.body_is_input() {
            let keep = query(sql!(
                "update fencepost.deliveries set body = $2 where id = $1"
            ));
            connection
                .execute(keep.bind(new.id.0).bind(&new.body[..]))
                .await?;
        }
    }
    // Matching by the delivery's id gives a copy in the same batch its original's outcome.
    let amended =
        |accepted: Accepted| match unmade.iter().find(|(id, _)| *id == accepted.delivery_id) {
            Some((_, holder)) => Ok(Accepted {
                task_id: Some(holder.clone()?),
                ..accepted
            }),
            None => Ok(accepted),
        };
    let outcomes: Vec<_> = accepted.into_iter().map(amended).collect();
    for (new, outcome) in all
        .iter()
        .zip(&outcomes)
        .filter(|(new, _)| new.dedupe_key.is_some())
    {
        if let Ok(
            first @ Accepted {
                outcome: DeliveryOutcome::Duplicate,
                ..
            },
        ) = outcome
        {
            keep_duplicate(connection, new, first).await?;
        }
    }
    Ok(outcomes)
}

/// Returns whether the delivery's hook had been sent the same signed request before.
pub async fn was_signed_before(tx: &mut Tx, id: DeliveryId) -> Result<bool> {
    let select = query(sql!(
        "select from fencepost.signed_requests own, lateral (
            select from fencepost.signed_requests earlier
            where earlier.signed_key = own.signed_key and earlier.received_at <= own.received_at
                and earlier.delivery_id <> own.delivery_id
            limit 1
         ) earlier
         where own.delivery_id = $1"
    ));
    Ok(tx.count_returned(select.bind(id.0)).await? > 0)
}

/// Records the run that a delivery started. The delivery must have been stored in this transaction.
pub async fn set_delivery_run(
    connection: &mut Connection,
    id: DeliveryId,
    run: RunId,
) -> Result<()> {
    connection
        .execute(
            query(sql!(
                "update fencepost.deliveries set run_id = $2 where id = $1"
            ))
            .bind(id.0)
            .bind(run.0),
        )
        .await
}

/// Logs a duplicate delivery. A mere resend conflicts on the sender's id, and stores nothing.
async fn keep_duplicate(
    connection: &mut Connection,
    new: &NewDelivery,
    first: &Accepted,
) -> Result<()> {
    let insert = query(
        sql!("with stored as (
            insert into fencepost.deliveries (
                tenant_id, id, hook, id_key, body_key, route, agent, event, path, query, headers, body, body_bytes,
                replay_of, misses, task_id, run_id, outcome, received_at
            )
            values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, length($12::bytea), $13, $14, $15, $16, 'duplicate', clock_timestamp())
            on conflict do nothing returning id, tenant_id, received_at
         )
         insert into fencepost.signed_requests (delivery_id, tenant_id, signed_key, received_at)
         select id, tenant_id, $17, received_at from stored where $17::bytea is not null"),
    )
    .bind(new.tenant.0)
    .bind(new.id.0)
    .bind(new.hook.as_str())
    .bind(new.id_key)
    .bind(new.body_key)
    .bind(new.route.map(bind::int))
    .bind(bind::name(new.agent()))
    .bind(&new.event)
    .bind(&new.path)
    .bind(&new.query)
    .bind(new.headers.as_str())
    .bind(&new.body[..])
    .bind(new.replay_of.map(|id| id.0))
    .bind(bind::json(new.misses.as_ref()))
    .bind(first.task_id.map(|id| id.0))
    .bind(first.run_id.map(|id| id.0))
    .bind(new.signed_key);
    connection.execute(insert).await
}
