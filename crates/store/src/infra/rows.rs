//! Runs statements, and reads their rows by column name.

use std::num::TryFromIntError;

use fencepost_wire::{Actor, Rate, TenantId};
use serde::de::DeserializeOwned;
use sqlx::error::BoxDynError;
use sqlx::postgres::{PgRow, PgTypeInfo, PgValueRef};
use sqlx::{Decode, FromRow, Postgres, Row, Type};

use super::statement::Statement;
use crate::{Connection, Error, Result};

/// A struct that is read from a row by its fields' names.
pub(crate) trait Record: for<'r> FromRow<'r, PgRow> {}

impl<T: for<'r> FromRow<'r, PgRow>> Record for T {}

/// A value that is read from one column.
pub(crate) trait Column: for<'r> Decode<'r, Postgres> + Type<Postgres> {}

impl<T: for<'r> Decode<'r, Postgres> + Type<Postgres>> Column for T {}

// Each of these reads to the end of the reply, because a call that commits by itself can still fail
// there.
impl Connection {
    pub(crate) async fn all<T: Record>(&mut self, statement: Statement<'_>) -> Result<Vec<T>> {
        let rows = self.fetch(statement).await?;
        rows.into_iter().map(|row| Ok(T::from_row(&row)?)).collect()
    }

    /// Reads rows until they have passed `max_bytes`, and leaves out the rest.
    pub(crate) async fn page<T: Record>(
        &mut self,
        statement: Statement<'_>,
        max_bytes: usize,
    ) -> Result<Rows<T>> {
        let mut bytes = 0;
        let mut is_cut = false;
        let keep = |row: &PgRow| {
            is_cut = bytes > max_bytes;
            let values = (0..row.len()).filter_map(|column| row.try_get_raw(column).ok());
            bytes += values
                .filter_map(|value| value.as_bytes().ok())
                .map(<[u8]>::len)
                .sum::<usize>();
            !is_cut
        };
        let rows = self.fetch_some(statement, keep).await?;
        let items = rows.iter().map(T::from_row).collect::<sqlx::Result<_>>()?;
        Ok(Rows { items, is_cut })
    }

    /// Reads each row as an `R`, and converts it.
    pub(crate) async fn all_as<R: Record + Into<T>, T>(
        &mut self,
        statement: Statement<'_>,
    ) -> Result<Vec<T>> {
        Ok(self
            .all::<R>(statement)
            .await?
            .into_iter()
            .map(R::into)
            .collect())
    }

    pub(crate) async fn optional<T: Record>(
        &mut self,
        statement: Statement<'_>,
    ) -> Result<Option<T>> {
        Ok(self.all(statement).await?.pop())
    }

    pub(crate) async fn one<T: Record>(&mut self, statement: Statement<'_>) -> Result<T> {
        self.optional(statement).await?.ok_or_else(no_row)
    }

    /// Reads a statement that has a single column.
    pub(crate) async fn values<T: Column>(&mut self, statement: Statement<'_>) -> Result<Vec<T>> {
        let rows = self.fetch(statement).await?;
        rows.into_iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    pub(crate) async fn optional_value<T: Column>(
        &mut self,
        statement: Statement<'_>,
    ) -> Result<Option<T>> {
        Ok(self.values(statement).await?.pop())
    }

    pub(crate) async fn value<T: Column>(&mut self, statement: Statement<'_>) -> Result<T> {
        self.optional_value(statement).await?.ok_or_else(no_row)
    }

    /// Reads a statement whose single column is JSON text.
    pub(crate) async fn records<T: DeserializeOwned>(
        &mut self,
        statement: Statement<'_>,
    ) -> Result<Vec<T>> {
        let records = self.values::<Parsed<T>>(statement).await?;
        Ok(records.into_iter().map(|record| record.0).collect())
    }

    pub(crate) async fn optional_record<T: DeserializeOwned>(
        &mut self,
        statement: Statement<'_>,
    ) -> Result<Option<T>> {
        Ok(self.records(statement).await?.pop())
    }

    pub(crate) async fn record<T: DeserializeOwned>(
        &mut self,
        statement: Statement<'_>,
    ) -> Result<T> {
        self.optional_record(statement).await?.ok_or_else(no_row)
    }

    /// Reads a statement whose single column is a count.
    pub(crate) async fn count(&mut self, statement: Statement<'_>) -> Result<u64> {
        Ok(self.value::<i64>(statement).await?.cast_unsigned())
    }

    pub(crate) async fn execute(&mut self, statement: Statement<'_>) -> Result<()> {
        self.fetch(statement).await.map(drop)
    }

    /// Counts the rows that come back, so a statement that writes needs `returning`.
    pub(crate) async fn count_returned(&mut self, statement: Statement<'_>) -> Result<u64> {
        Ok(self.fetch(statement).await?.len() as u64)
    }
}

/// The first rows of a list.
pub struct Rows<T> {
    pub items: Vec<T>,
    /// More rows follow, which were left out for their size.
    pub is_cut: bool,
}

impl<T> Rows<T> {
    pub(crate) fn map<U>(self, convert: impl FnMut(T) -> U) -> Rows<U> {
        Rows {
            items: self.items.into_iter().map(convert).collect(),
            is_cut: self.is_cut,
        }
    }
}

pub(crate) fn no_row() -> Error {
    Error::Failed("a statement returned no row".into())
}

/// A piece of background work that is due, and whose it is.
pub struct Due<T> {
    pub tenant: TenantId,
    pub item: T,
}

impl<T: Column> FromRow<'_, PgRow> for Due<T> {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        Ok(Self {
            tenant: row.try_get("tenant_id")?,
            item: row.try_get("item")?,
        })
    }
}

/// Says whether to read a record's large fields too, such as a task's input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Summary,
    Full,
}

/// Turns the `item` column of a set-based call, which counts from 1, into an index.
pub(crate) fn item_index(item: i32) -> usize {
    usize::try_from(item - 1).unwrap_or(0)
}

pub(crate) fn actor(issuer: String, subject: String) -> Actor {
    Actor {
        issuer: issuer.into(),
        subject: subject.into(),
    }
}

pub(crate) fn rate(limit: Option<u32>, per_seconds: Option<u32>) -> Option<Rate> {
    Some(Rate {
        limit: limit?,
        per_seconds: per_seconds?,
    })
}

/// A column of JSON text. It is not `jsonb`, which refuses `\u0000`.
pub(crate) struct Parsed<T>(pub T);

impl<T> Type<Postgres> for Parsed<T> {
    fn type_info() -> PgTypeInfo {
        <&str as Type<Postgres>>::type_info()
    }
}

impl<T: DeserializeOwned> Decode<'_, Postgres> for Parsed<T> {
    fn decode(column: PgValueRef<'_>) -> Result<Self, BoxDynError> {
        Ok(Self(serde_json::from_str(column.as_str()?)?))
    }
}

/// Takes the value of a column of JSON text, or the default if the column is null.
pub(crate) fn or_default<T: Default>(column: Option<Parsed<T>>) -> T {
    column.map(|parsed| parsed.0).unwrap_or_default()
}

/// A nullable integer column, for `#[sqlx(try_from)]` on an unsigned field.
pub(crate) struct Nullable<T>(Option<T>);

impl<T: Column> Type<Postgres> for Nullable<T> {
    fn type_info() -> PgTypeInfo {
        T::type_info()
    }
}

impl<T: Column> Decode<'_, Postgres> for Nullable<T> {
    fn decode(column: PgValueRef<'_>) -> Result<Self, BoxDynError> {
        Option::decode(column).map(Self)
    }
}

impl TryFrom<Nullable<i32>> for Option<u32> {
    type Error = TryFromIntError;

    fn try_from(column: Nullable<i32>) -> Result<Self, Self::Error> {
        column.0.map(u32::try_from).transpose()
    }
}

impl TryFrom<Nullable<i64>> for Option<u64> {
    type Error = TryFromIntError;

    fn try_from(column: Nullable<i64>) -> Result<Self, Self::Error> {
        column.0.map(u64::try_from).transpose()
    }
}
