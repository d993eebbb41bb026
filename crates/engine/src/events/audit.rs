//! Chains and signs each tenant's events, in the background, and exports them.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use fencepost_domain::events::audit::{self, GENESIS};
use fencepost_domain::infra::digest::Digest;
use fencepost_domain::infra::jose::PublicKey;
use fencepost_store::events::{EventFilter, StoredCheckpoint, event_position};
use fencepost_store::{self as store, Tx};
use fencepost_wire::{
    AuditEntry, AuditLine, AuditQuery, Checkpoint, CheckpointKind, Event, Page, Result, TenantId,
};
use serde_json::json;

use super::log::{Events, cursor_expired};
use crate::access::keys::Keys;
use crate::access::permission::{Can, ReadAudit};
use crate::infra::background::{BackgroundTask, Pass};
use crate::infra::database::Database;
use crate::infra::paging::{Paging, bad_cursor};
use crate::infra::{Infra, tenant_turns};

/// The most events under one checkpoint. A page of an export, and a batch of retention, have under
/// twice as many.
const EVENTS_PER_CHECKPOINT: u32 = 1_000;
/// A tenant gets this many rounds at a time, so that a long log keeps no other tenant waiting.
const CHECKPOINT_ROUNDS: usize = 20;

/// Signs checkpoints over each tenant's log, and exports it.
pub struct Audit {
    db: Database,
    keys: Arc<Keys>,
    events: Arc<Events>,
}

impl Audit {
    pub(crate) fn new(infra: &Infra, keys: &Arc<Keys>, events: &Arc<Events>) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            keys: keys.clone(),
            events: events.clone(),
        })
    }

    async fn checkpoint(&self, tenant: TenantId) -> Result<bool> {
        for _ in 0..CHECKPOINT_ROUNDS {
            let mut tx = self.db.begin(tenant).await?;
            let head = store::events::lock_audit_head(&mut tx).await?;
            let after = head.position;
            let last = store::events::last_position(&mut tx).await?;
            let until = last.min(after + i64::from(EVENTS_PER_CHECKPOINT));
            if until <= after {
                return Ok(false);
            }
            let mut events = numbered(&mut tx, tenant, after, until)
                .await?
                .into_iter()
                .peekable();
            let mut hash = head.hash.unwrap_or(GENESIS);
            let mut hashes = Vec::new();
            for position in after + 1..=until {
                // An event that someone has removed already leaves its gap, for the verifier to
                // find.
                if let Some((_, event)) = events.next_if(|(found, _)| *found == position) {
                    hash = audit::extend(&hash, json!(event));
                }
                hashes.push(hash);
            }
            let at = tx.now().await?;
            let statement = self.statement(CheckpointKind::Seal, tenant, (after, until), &hash, at);
            store::events::add_checkpoint(
                &mut tx,
                &StoredCheckpoint {
                    position: until,
                    at,
                    hashes,
                    statement,
                },
            )
            .await?;
            tx.commit().await?;
            if until == last {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Deletes a batch of the events that were checkpointed before this time. Returns whether there
    /// were any.
    pub(crate) async fn prune_log(
        &self,
        tx: &mut Tx,
        tenant: TenantId,
        before: DateTime<Utc>,
    ) -> Result<bool> {
        let after = store::events::audit_head(tx).await?.pruned_position;
        let summed = store::usage::rolled_up_position(tx).await?;
        let oldest =
            store::events::list_checkpoints(tx, after, summed, EVENTS_PER_CHECKPOINT).await?;
        let Some(last) = oldest
            .iter()
            .take_while(|checkpoint| checkpoint.at < before)
            .last()
        else {
            return Ok(false);
        };
        // Only what was signed is believed, or the server would vouch for whatever had been put in
        // the table.
        let signers = self.keys.signers();
        let imported = json!({"keys": store::access::imported_keys(tx).await?});
        let keys: Vec<_> = signers
            .evidence
            .all()
            .map(|key| key.public.clone())
            .chain(PublicKey::from_jwks(&imported).unwrap_or_default())
            .collect();
        let signed = audit::open(&last.statement, &keys).ok();
        let signed = signed.filter(|signed| {
            (signed.tenant, signed.position) == (tenant, last.position.cast_unsigned())
        });
        let signed = signed.ok_or_else(|| {
            store::Error::Failed(format!(
                "a checkpoint of {tenant} does not verify, so it is kept"
            ))
        })?;
        let kind = CheckpointKind::Start;
        let at = tx.now().await?;
        let start = Checkpoint {
            kind,
            after: signed.position,
            at,
            removed_until: Some(signed.at),
            ..signed
        };
        store::events::prune_log(
            tx,
            after,
            last.position,
            &audit::sign(&signers.evidence.current, &start),
        )
        .await?;
        Ok(true)
    }

    /// Exports the log as it was when the first page was read. The pages' items, in order, are the
    /// lines of the export.
    pub async fn export(
        &self,
        caller: &Can<ReadAudit>,
        query: &AuditQuery,
    ) -> Result<Page<AuditLine>> {
        let tenant = caller.tenant();
        let cursor = Paging::<Cursor>::fixed(EVENTS_PER_CHECKPOINT, query.cursor.as_deref())?.after;
        if cursor.is_none() {
            self.events.publish().await?;
            self.checkpoint(tenant).await?;
        }
        let mut tx = self.db.begin(caller.tenant()).await?;
        // Retention waits for this lock, so nothing is deleted between the reads.
        let head = store::events::lock_audit_head(&mut tx).await?;
        let now = tx.now().await?;
        let Cursor { after, until } = cursor.unwrap_or(Cursor {
            after: head.pruned_position,
            until: head.position,
        });
        if after < head.pruned_position {
            return Err(cursor_expired());
        }
        if cursor.is_some() && (until > head.position || after >= until) {
            return Err(bad_cursor());
        }
        let checkpoints =
            store::events::list_checkpoints(&mut tx, after, until, EVENTS_PER_CHECKPOINT).await?;
        // Where checkpoints have been removed, the events that they covered are still shown.
        let reached = checkpoints
            .last()
            .map_or(until, |last| last.position)
            .min(after + 2 * i64::from(EVENTS_PER_CHECKPOINT));
        let mut events = numbered(&mut tx, tenant, after, reached)
            .await?
            .into_iter()
            .peekable();

        let mut items = Vec::new();
        let mut last_hash = head.hash.unwrap_or(GENESIS);
        if cursor.is_none() {
            let genesis = || self.statement(CheckpointKind::Start, tenant, (0, 0), &GENESIS, now);
            items.push(AuditLine::Checkpoint {
                checkpoint: head.start_statement.unwrap_or_else(genesis),
            });
        }
        for StoredCheckpoint {
            position: covered,
            hashes,
            statement,
            ..
        } in checkpoints
        {
            while let Some((position, event)) = events.next_if(|(position, _)| *position <= covered)
            {
                items.push(entry(
                    position,
                    event,
                    hashes.iter().rev().nth((covered - position) as usize),
                ));
            }
            items.extend((covered <= reached).then_some(AuditLine::Checkpoint {
                checkpoint: statement,
            }));
            last_hash = hashes.last().copied().unwrap_or(last_hash);
        }
        items.extend(events.map(|(position, event)| entry(position, event, None)));
        if reached < until {
            return Ok(Page {
                items,
                next_cursor: Some(Paging::cursor(Cursor {
                    after: reached,
                    until,
                })),
            });
        }
        let end = self.statement(CheckpointKind::End, tenant, (until, until), &last_hash, now);
        items.push(AuditLine::Checkpoint { checkpoint: end });
        Ok(Page {
            items,
            next_cursor: None,
        })
    }

    fn statement(
        &self,
        kind: CheckpointKind,
        tenant: TenantId,
        (after, position): (i64, i64),
        hash: &Digest,
        at: DateTime<Utc>,
    ) -> String {
        let after = after.cast_unsigned();
        let position = position.cast_unsigned();
        let checkpoint = Checkpoint {
            kind,
            tenant,
            after,
            position,
            hash: audit::hex(hash),
            at,
            removed_until: None,
        };
        audit::sign(&self.keys.signers().evidence.current, &checkpoint)
    }
}

fn entry(position: i64, event: Event, hash: Option<&Digest>) -> AuditLine {
    AuditLine::Entry(Box::new(AuditEntry {
        position: position.cast_unsigned(),
        event,
        hash: hash.map(audit::hex),
    }))
}

async fn numbered(
    tx: &mut Tx,
    tenant: TenantId,
    after: i64,
    until: i64,
) -> Result<Vec<(i64, Event)>> {
    let events = store::events::list(tx, &EventFilter::default(), after, until, u32::MAX).await?;
    Ok(events
        .into_iter()
        .filter_map(|event| Some((event_position(tenant, event.id)?, event)))
        .collect())
}

#[derive(Clone, Copy)]
struct Cursor {
    after: i64,
    until: i64,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.after, self.until)
    }
}

impl FromStr for Cursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (after, until) = text.split_once('-').ok_or(())?;
        Ok(Self {
            after: after.parse().map_err(drop)?,
            until: until.parse().map_err(drop)?,
        })
    }
}

impl BackgroundTask for Audit {
    const NAME: &str = "audit";
    const PERIOD: Duration = Duration::from_secs(5);

    async fn run_once(self: &Arc<Self>) -> Result<Pass> {
        let tenants =
            store::events::tenants_to_checkpoint(&mut self.db.read_across_tenants().await?).await?;
        tenant_turns::serve(tenants, |tenant| self.checkpoint(tenant)).await
    }
}
