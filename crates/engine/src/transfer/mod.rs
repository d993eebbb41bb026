//! Exports a tenant to a file, and imports it into another installation. These run in a command that
//! has the database and the master key, and not in a server.

mod file;
mod rows;

use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use fencepost_domain::events::EventType;
use fencepost_domain::infra::jose::SigningKey;
use fencepost_store as store;
use fencepost_store::events::{Author, EventFilter, EventSubject};
use fencepost_store::infra::migrate::SCHEMA_VERSION;
use fencepost_store::leases::Blob;
use fencepost_store::transfer::Snapshot;
use fencepost_wire::{Json, Name, TenantId};
use file::{ExportFile, Frame, Header};
use futures_util::TryStreamExt;
use rows::{Row, bytea};
use serde::Serialize;
use serde_json::json;
use tokio::time::sleep;
use uuid::Uuid;

use crate::access::keys::Keys;
use crate::access::keys::encryption::MasterKey;
use crate::events::log::Events;
use crate::infra::Infra;
use crate::infra::database::Database;
use crate::leases::blobs::Blobs;

/// Every replica refuses a suspended tenant's callers after this long.
const SUSPENSION_TAKES: TimeDelta = TimeDelta::seconds(6);
const FRAME_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    /// Someone has to change something first.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    File(#[from] std::io::Error),
    #[error("a row is unreadable: {0}")]
    Row(#[from] serde_json::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    Other(#[from] fencepost_wire::Error),
}

impl TransferError {
    fn refused(why: impl Into<String>) -> Self {
        Self::Refused(why.into())
    }
}

type Result<T> = std::result::Result<T, TransferError>;

#[derive(Serialize)]
pub struct Transferred {
    pub slug: Name,
    pub rows: u64,
}

/// Moves tenants between installations.
pub struct Transfer {
    db: Database,
    keys: Arc<Keys>,
    events: Arc<Events>,
    blobs: Blobs,
}

impl Transfer {
    pub(crate) fn new(infra: &Infra, keys: &Arc<Keys>, events: &Arc<Events>) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            keys: keys.clone(),
            events: events.clone(),
            blobs: Blobs::new(infra),
        })
    }

    /// Writes all that a suspended tenant has. After an error the file is of no use.
    pub async fn export(
        &self,
        slug: &Name,
        key: &MasterKey,
        file: impl Write,
    ) -> Result<Transferred> {
        let (tenant, to_wait) = self.tenant_at_rest(slug).await?;
        sleep(to_wait).await;
        let position = self.end_of_log(tenant).await?;
        // A replica may have granted a lease before it heard of the suspension.
        self.tenant_at_rest(slug).await?;
        let mut snapshot = Snapshot::take(self.db.store(), tenant).await?;
        let mut file = ExportFile::create(file, key)?;
        file.write(&Frame::Header(Header {
            schema_version: SCHEMA_VERSION,
            tenant,
            slug: slug.clone(),
            keys: self
                .keys
                .fresh_signers()
                .await?
                .evidence
                .all()
                .map(SigningKey::jwk)
                .collect(),
        }))?;
        let mut rows = 0;
        for table in snapshot.tables().await? {
            rows += self
                .export_table(&mut snapshot, tenant, &table, &mut file)
                .await?;
        }
        self.check_unchanged(tenant, position).await?;
        file.write(&Frame::End)?;
        Ok(Transferred {
            slug: slug.clone(),
            rows,
        })
    }

    /// Returns the tenant, and how long it takes until every replica knows of its suspension.
    async fn tenant_at_rest(&self, slug: &Name) -> Result<(TenantId, Duration)> {
        let mut tx = self.db.read_across_tenants().await?;
        let tenant = store::access::find_tenant(&mut tx, slug).await?;
        let tenant =
            tenant.ok_or_else(|| TransferError::refused(format!("there is no tenant {slug}")))?;
        let Some(suspended_at) = tenant.suspended_at else {
            return Err(TransferError::refused(format!(
                "{slug} can still change; run `fencepost tenant drain {slug}` and `fencepost tenant suspend {slug}` first"
            )));
        };
        if tenant.leases > 0 {
            return Err(TransferError::refused(format!(
                "{slug} has leases out, whose fences would not hold elsewhere; try again once they have run out"
            )));
        }
        tx.act_for(tenant.id);
        if let Some(run) = store::transfer::a_run_awaiting_a_callback(&mut tx).await? {
            return Err(TransferError::refused(format!(
                "{run} has a callback step to come, whose address would not work elsewhere; let such runs finish, or cancel them"
            )));
        }
        let left = suspended_at + SUSPENSION_TAKES - tx.now().await?;
        Ok((tenant.id, left.to_std().unwrap_or_default()))
    }

    async fn end_of_log(&self, tenant: TenantId) -> Result<i64> {
        self.events.publish().await?;
        Ok(store::events::last_position(&mut self.db.read(tenant).await?).await?)
    }

    /// A slow request from before the suspension can still commit, and must not be left behind.
    async fn check_unchanged(&self, tenant: TenantId, since: i64) -> Result<()> {
        let until = self.end_of_log(tenant).await?;
        let mut tx = self.db.read(tenant).await?;
        let events =
            store::events::list(&mut tx, &EventFilter::default(), since, until, u32::MAX).await?;
        let pruned = EventType::TenantPruned.to_string();
        match events
            .iter()
            .find(|event| !event.kind.starts_with("request.") && event.kind != pruned)
        {
            Some(event) => Err(TransferError::refused(format!(
                "the tenant changed during the export, with `{}`; export it again",
                event.kind
            ))),
            None => Ok(()),
        }
    }

    /// Returns how many rows it has written.
    async fn export_table(
        &self,
        snapshot: &mut Snapshot,
        tenant: TenantId,
        table: &str,
        file: &mut ExportFile<impl Write>,
    ) -> Result<u64> {
        let mut stored = snapshot.rows(table);
        let mut rows = Vec::new();
        let mut bytes = 0;
        let mut count = 0;
        while let Some(json) = stored.try_next().await? {
            let mut row = Row::parse(&json)?;
            row.change_sealed(tenant, table, |place, sealed| {
                self.keys.root.decrypt(place, sealed)
            })?;
            if table == "blobs" {
                count += self.take_out_of_bucket(tenant, &mut row, file).await?;
            }
            rows.push(row.to_json());
            count += 1;
            bytes += json.as_str().len();
            if bytes >= FRAME_BYTES {
                file.write(&Frame::Rows {
                    table: table.into(),
                    rows: std::mem::take(&mut rows),
                })?;
                bytes = 0;
            }
        }
        if !rows.is_empty() {
            file.write(&Frame::Rows {
                table: table.into(),
                rows,
            })?;
        }
        Ok(count)
    }

    /// Writes a blob's object as chunks, and returns how many. So the two installations share no
    /// object, and either can delete its own.
    async fn take_out_of_bucket(
        &self,
        tenant: TenantId,
        row: &mut Row,
        file: &mut ExportFile<impl Write>,
    ) -> Result<u64> {
        let Some(object) = row.get::<Option<Uuid>>("object")? else {
            return Ok(0);
        };
        row.set("object", ());
        let has = |column| {
            row.get::<Option<String>>(column)
                .map(|value| value.is_some())
        };
        let is_being_deleted = !has("digest")? && has("sweep_at")?;
        if has("move_at")? || is_being_deleted {
            return Ok(0);
        }
        row.set("move_at", "epoch");
        let blob = Blob {
            id: row.get("id")?,
            bytes: row.get("bytes")?,
        };
        let mut chunks = self.blobs.read_object(tenant, blob, object).await?;
        let mut number = 0;
        while let Some(chunk) = chunks.try_next().await? {
            let row = json!({"tenant_id": tenant.0, "blob_id": blob.id, "number": number, "content": bytea(&chunk)});
            file.write(&Frame::Rows {
                table: "blob_chunks".into(),
                rows: vec![Json::of(&row)],
            })?;
            number += 1;
        }
        Ok(number)
    }

    /// Adds an exported tenant in one transaction, still suspended. `slug` renames it.
    pub async fn import(
        &self,
        slug: Option<Name>,
        key: &MasterKey,
        file: impl Read,
    ) -> Result<Transferred> {
        let mut file = ExportFile::open(file, key)?;
        let Frame::Header(header) = file.read()? else {
            return Err(TransferError::refused("the file has no header"));
        };
        let slug = slug.unwrap_or(header.slug.clone());
        self.check_room_for(&header, &slug).await?;
        let tenant = header.tenant;
        let mut tx = self.db.begin(tenant).await?;
        let mut count = 0;
        while let Frame::Rows { table, mut rows } = file.read()? {
            for json in &mut rows {
                let mut row = Row::parse(json)?;
                row.change_sealed(tenant, &table, |place, plain| {
                    Some(self.keys.root.encrypt(place, plain))
                })?;
                if table == "tenants" {
                    row.set("slug", &slug);
                }
                *json = row.to_json();
            }
            store::transfer::import_rows(&mut tx, &table, &rows).await?;
            count += rows.len() as u64;
        }
        store::transfer::finish_import(&mut tx, &header.keys).await?;
        let data = json!({"exported_as": header.slug, "rows": count});
        tx.emit(
            EventType::TenantImported,
            EventSubject::Named(&slug),
            &Author::system("import"),
            data,
        )
        .await?;
        tx.commit().await?;
        Ok(Transferred { slug, rows: count })
    }

    async fn check_room_for(&self, header: &Header, slug: &Name) -> Result<()> {
        let mut tx = self.db.read_across_tenants().await?;
        tx.act_for(header.tenant);
        let why = if header.schema_version != SCHEMA_VERSION {
            format!(
                "the file has schema {}, and this release has {SCHEMA_VERSION}; export and import with the same release",
                header.schema_version
            )
        } else if store::transfer::has_tenant(&mut tx).await? {
            "this database has the tenant already, or has not finished deleting it".into()
        } else if store::access::find_tenant(&mut tx, slug).await?.is_some() {
            format!("another tenant here is called {slug}; give this one another slug with --as")
        } else {
            return Ok(());
        };
        Err(TransferError::Refused(why))
    }
}
