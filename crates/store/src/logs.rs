//! Attempts' logs.

use fencepost_domain::log::Head;
use fencepost_wire::{AttemptId, LogEntry, LogKind, NewLogEntry};
use sqlx::query;

use crate::rows::{self, each};
use crate::{Result, Tx};

impl Tx {
    pub async fn log_head(&mut self, attempt: AttemptId) -> Result<Head> {
        let select = query(
            "select number, generation, sequence, weight, kind from fencepost.log_entries
             where tenant_id = $1 and attempt_id = $2 order by number desc limit 1",
        );
        let head = self.calls.optional(select.bind(self.tenant.0).bind(attempt.0), |row| {
            Ok(Head {
                number: row.next()?,
                generation: row.next()?,
                sequence: row.next()?,
                weight: row.next()?,
                truncated: row.next::<LogKind>()? == LogKind::Truncated,
            })
        });
        Ok(head.await?.unwrap_or_default())
    }

    /// The caller holds the task's lock.
    pub async fn append_log(&mut self, attempt: AttemptId, entries: &[(NewLogEntry, Head)]) -> Result<()> {
        let insert = query(
            "insert into fencepost.log_entries (tenant_id, attempt_id, number, generation, sequence, weight, kind, text, data)
             select $1, $2, * from unnest($3::int[], $4::int[], $5::int[], $6::int[], $7::text[], $8::text[], $9::text[])",
        )
        .bind(self.tenant.0)
        .bind(attempt.0)
        .bind(each(entries, |(_, head)| rows::int(head.number)))
        .bind(each(entries, |(_, head)| rows::int(head.generation)))
        .bind(each(entries, |(_, head)| rows::int(head.sequence)))
        .bind(each(entries, |(_, head)| rows::int(head.weight)))
        .bind(each(entries, |(entry, _)| entry.kind.as_str()))
        .bind(each(entries, |(entry, _)| entry.text.0.as_str()))
        .bind(each(entries, |(entry, _)| rows::json(entry.data.as_ref())));
        self.calls.execute(insert).await.map(drop)
    }

    pub async fn log_entries(&mut self, attempt: AttemptId, after: u32, limit: u32) -> Result<Vec<LogEntry>> {
        let select = query(
            "select number, at, kind, text, data from fencepost.log_entries
             where tenant_id = $1 and attempt_id = $2 and number > $3 order by number limit $4",
        );
        let select = select.bind(self.tenant.0).bind(attempt.0).bind(rows::int(after)).bind(rows::int(limit));
        (self.calls.all(select, |row| {
            Ok(LogEntry {
                number: row.next()?,
                at: row.next()?,
                kind: row.next()?,
                text: row.next()?,
                data: row.next()?,
            })
        }))
        .await
    }
}
