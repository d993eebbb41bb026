//! Attempts' logs.

use chrono::{DateTime, Utc};
use fencepost_domain::leases::log::Head;
use fencepost_wire::{AttemptId, Json, LogEntry, LogKind, NewLogEntry, limits};
use serde::{Deserialize, Serialize};
use sqlx::FromRow;
use uuid::Uuid;

use super::Blob;
use crate::infra::bind::{self, each};
use crate::infra::statement::query;
use crate::{Error, Result, Rows, Tx};

/// Segments are small, since each page of a log reads a whole one.
const SEGMENT_BYTES: usize = 256 << 10;
const SEGMENT_ENTRIES: u32 = 1_000;

#[derive(FromRow)]
struct HeadRow {
    #[sqlx(try_from = "i32")]
    number: u32,
    #[sqlx(try_from = "i32")]
    generation: u32,
    #[sqlx(try_from = "i32")]
    sequence: u32,
    #[sqlx(try_from = "i32")]
    weight: u32,
    kind: LogKind,
}

impl From<HeadRow> for Head {
    fn from(row: HeadRow) -> Self {
        Self {
            number: row.number,
            generation: row.generation,
            sequence: row.sequence,
            weight: row.weight,
            truncated: row.kind == LogKind::Truncated,
        }
    }
}

/// A segment holds a JSON list of these.
#[derive(FromRow, Serialize, Deserialize)]
struct EntryRow {
    #[sqlx(try_from = "i32")]
    number: u32,
    at: DateTime<Utc>,
    kind: LogKind,
    text: String,
    data: Option<Json>,
}

impl From<EntryRow> for LogEntry {
    fn from(row: EntryRow) -> Self {
        Self {
            number: row.number,
            at: row.at,
            kind: row.kind,
            text: row.text,
            data: row.data,
        }
    }
}

pub async fn log_head(tx: &mut Tx, attempt: AttemptId) -> Result<Head> {
    let select = query(sql!(
        "select number, generation, sequence, weight, kind from ",
        routine!("log_head($1, $2)")
    ))
    .bind(tx.tenant().0)
    .bind(attempt.0);
    let head = tx.optional::<HeadRow>(select).await?;
    Ok(head.map(Head::from).unwrap_or_default())
}

/// Appends entries to an attempt's log. The caller must hold the task's lock.
pub async fn append_log(
    tx: &mut Tx,
    attempt: AttemptId,
    entries: &[(NewLogEntry, Head)],
) -> Result<()> {
    let insert = query(
        sql!("insert into fencepost.log_entries (tenant_id, attempt_id, number, generation, sequence, weight, kind, text, data)
         select $1, $2, * from unnest($3::int[], $4::int[], $5::int[], $6::int[], $7::text[], $8::text[], $9::text[])"),
    )
    .bind(tx.tenant().0)
    .bind(attempt.0)
    .bind(each(entries, |(_, head)| bind::int(head.number)))
    .bind(each(entries, |(_, head)| bind::int(head.generation)))
    .bind(each(entries, |(_, head)| bind::int(head.sequence)))
    .bind(each(entries, |(_, head)| bind::int(head.weight)))
    .bind(each(entries, |(entry, _)| entry.kind.as_str()))
    .bind(each(entries, |(entry, _)| entry.text.0.as_str()))
    .bind(each(entries, |(entry, _)| bind::json(entry.data.as_ref())));
    tx.execute(insert).await
}

async fn entry_rows(
    tx: &mut Tx,
    attempt: AttemptId,
    after: u32,
    limit: u32,
    max_bytes: usize,
) -> Result<Rows<EntryRow>> {
    let select = query(sql!(
        "select number, at, kind, text, data from ",
        routine!("log_entries_after($1, $2, $3, $4, $5) order by number")
    ))
    .bind(tx.tenant().0)
    .bind(attempt.0)
    .bind(bind::int(after))
    .bind(bind::int(limit))
    .bind(max_bytes as i32);
    tx.page(select, max_bytes).await
}

/// Lists the entries that are not in segments.
pub async fn list_log_entries(
    tx: &mut Tx,
    attempt: AttemptId,
    after: u32,
    limit: u32,
) -> Result<Rows<LogEntry>> {
    Ok(entry_rows(tx, attempt, after, limit, limits::PAGE_BYTES)
        .await?
        .map(Into::into))
}

#[derive(FromRow)]
pub struct LogSegment {
    #[sqlx(flatten)]
    pub blob: Blob,
    /// The log goes on after this segment.
    pub has_more: bool,
}

/// Finds the segment that has the entry after this one.
pub async fn find_log_segment(
    tx: &mut Tx,
    attempt: AttemptId,
    after: u32,
) -> Result<Option<LogSegment>> {
    let select = query(sql!(
        "select b.id, b.bytes, s.number < (select number from ",
        routine!("log_head($1, $2)) as has_more"),
        " from (
            select * from fencepost.log_segments where tenant_id = $1 and attempt_id = $2 and number > $3 order by number limit 1
         ) s, lateral (select * from fencepost.blobs where tenant_id = $1 and id = s.blob_id offset 0) b"
    ));
    let select = select
        .bind(tx.tenant().0)
        .bind(attempt.0)
        .bind(bind::int(after));
    tx.optional(select).await
}

pub fn entries_of_segment(content: &[u8]) -> Result<Vec<LogEntry>> {
    let rows: Vec<EntryRow> = serde_json::from_slice(content)
        .map_err(|_| Error::Failed("a segment of a log is unreadable".into()))?;
    Ok(rows.into_iter().map(Into::into).collect())
}

/// Lists ended attempts whose logs have entries outside segments.
pub async fn logs_to_pack(tx: &mut Tx, limit: u32) -> Result<Vec<AttemptId>> {
    let select = query(sql!(
        "select * from ",
        routine!("logs_to_pack($1) limit $2")
    ));
    let select = select.bind(tx.tenant().0).bind(bind::int(limit));
    tx.values(select).await
}

/// Turns a log's oldest entries into a segment, held by a new blob. Returns whether any were left
/// to pack.
pub async fn pack_log_segment(tx: &mut Tx, attempt: AttemptId, blob: Uuid) -> Result<bool> {
    let lock = query(sql!(
        "select ",
        routine!("lock_tasks_of(array[$1::uuid], false)")
    ));
    tx.execute(lock.bind(attempt.0)).await?;
    let entries = entry_rows(tx, attempt, 0, SEGMENT_ENTRIES, SEGMENT_BYTES)
        .await?
        .items;
    let Some(last) = entries.last() else {
        return Ok(false);
    };
    let pack = query(sql!(
        "with packed as (
            delete from fencepost.log_entries where tenant_id = $1 and attempt_id = $2 and number <= $3
            returning number, generation, sequence, weight, kind
         ), blob as (
            insert into fencepost.blobs (tenant_id, id, bytes, move_at) values ($1, $4, octet_length($5::bytea), now())
         ), chunk as (
            insert into fencepost.blob_chunks (tenant_id, blob_id, number, content) values ($1, $4, 0, $5)
         )
         insert into fencepost.log_segments (tenant_id, attempt_id, blob_id, number, generation, sequence, weight, kind)
         select $1, $2, $4, * from packed where number = $3"
    ))
    .bind(tx.tenant().0)
    .bind(attempt.0)
    .bind(bind::int(last.number))
    .bind(blob)
    .bind(Json::of(&entries).as_str().as_bytes());
    tx.execute(pack).await?;
    Ok(true)
}
