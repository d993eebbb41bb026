//! Paging by key. A cursor is the last item's key behind a marker, so that stray text is not taken
//! for one.

use std::fmt::{self, Display};
use std::str::FromStr;

use data_encoding::BASE64URL_NOPAD;
use fencepost_domain::infra::check;
use fencepost_domain::tasks::task;
use fencepost_store::Rows;
use fencepost_wire::{Code, Error, Page, PageQuery, Result, limits};

const MARKER: &str = "c.";

pub(crate) struct Paging<K> {
    pub after: Option<K>,
    limit: u32,
}

impl<K: FromStr + Display> Paging<K> {
    pub fn new(limit: Option<u32>, cursor: Option<&str>) -> Result<Self> {
        Self::fixed(page_limit(limit)?, cursor)
    }

    /// Makes a paging whose page size the caller does not choose.
    pub fn fixed(limit: u32, cursor: Option<&str>) -> Result<Self> {
        let key = |cursor: &str| {
            cursor
                .strip_prefix(MARKER)
                .and_then(|key| key.parse().ok())
                .ok_or_else(bad_cursor)
        };
        Ok(Self {
            after: cursor.map(key).transpose()?,
            limit,
        })
    }

    pub fn of(query: &PageQuery) -> Result<Self> {
        Self::new(query.limit, query.cursor.as_deref())
    }

    pub fn cursor(key: K) -> String {
        format!("{MARKER}{key}")
    }

    /// Returns how many rows to fetch. One extra row shows whether another page follows.
    pub fn fetch(&self) -> u32 {
        self.limit + 1
    }

    pub fn page<T>(&self, items: Vec<T>, key: impl Fn(&T) -> K) -> Page<T> {
        self.page_of_rows(
            Rows {
                items,
                is_cut: false,
            },
            key,
        )
    }

    /// Makes a page of rows that may have been cut short for their size.
    pub fn page_of_rows<T>(
        &self,
        Rows { mut items, is_cut }: Rows<T>,
        key: impl Fn(&T) -> K,
    ) -> Page<T> {
        let more = is_cut || items.len() > self.limit as usize;
        items.truncate(self.limit as usize);
        let next_cursor = items
            .last()
            .filter(|_| more)
            .map(|last| Self::cursor(key(last)));
        Page { items, next_cursor }
    }
}

/// A key of several texts. It is encoded, since users write such texts and a cursor goes into a URL.
pub(crate) struct TextsKey<const N: usize>(pub [String; N]);

impl<const N: usize> Display for TextsKey<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64URL_NOPAD.encode(self.0.join("\0").as_bytes()))
    }
}

impl<const N: usize> FromStr for TextsKey<N> {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let bytes = BASE64URL_NOPAD.decode(text.as_bytes()).map_err(drop)?;
        let text = String::from_utf8(bytes).map_err(drop)?;
        let parts = Vec::from_iter(text.split('\0').map(String::from));
        parts.try_into().map(Self).map_err(drop)
    }
}

pub(crate) fn page_limit(limit: Option<u32>) -> Result<u32> {
    check::range(
        "limit",
        limit.unwrap_or(limits::PAGE_DEFAULT),
        1..=limits::PAGE_MAX,
    )
    .map_err(in_query)
}

/// Turns a validation error into `malformed_request`, the code for a bad query parameter.
pub(crate) fn in_query(error: Error) -> Error {
    Error::new(Code::MalformedRequest, error.detail)
}

pub(crate) fn bad_cursor() -> Error {
    bad_query("cursor", "is not one that this list gave")
}

pub(crate) fn bad_query(parameter: &str, why: impl Display) -> Error {
    Error::new(Code::MalformedRequest, format!("{parameter}: {why}"))
}

/// Checks a query's `wait_seconds`.
pub(crate) fn wait(seconds: Option<u32>) -> Result<std::time::Duration> {
    let seconds = check::range(
        "wait_seconds",
        seconds.unwrap_or(0),
        0..=limits::WAIT_SECONDS,
    )
    .map_err(in_query)?;
    Ok(std::time::Duration::from_secs(seconds.into()))
}

/// Reads the query parameter `label`.
pub(crate) fn label_filter(label: &str) -> Result<(&str, &str)> {
    let pair = label
        .split_once(':')
        .filter(|(name, value)| task::check_label(name, value).is_ok());
    pair.ok_or_else(|| bad_query("label", "expected `name:value`"))
}
