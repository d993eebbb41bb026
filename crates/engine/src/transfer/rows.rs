//! The parts of a row that do not move as they are. A sealed value is opened as it leaves, and sealed
//! under the other installation's key as it arrives.

use std::collections::BTreeMap;

use data_encoding::HEXLOWER;
use fencepost_wire::{Json, TaskId, TenantId};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::TransferError;
use crate::catalog::definitions;
use crate::leases::{conversations, messages};
use crate::subscriptions::push_configs;

/// A row as Postgres writes it in JSON.
pub(super) struct Row(BTreeMap<String, Json>);

impl Row {
    pub fn parse(json: &Json) -> Result<Self, TransferError> {
        Ok(Self(serde_json::from_str(json.as_str())?))
    }

    pub fn to_json(&self) -> Json {
        Json::of(&self.0)
    }

    pub fn get<T: DeserializeOwned>(&self, column: &str) -> Result<T, TransferError> {
        Ok(serde_json::from_str(
            self.0.get(column).map_or("null", Json::as_str),
        )?)
    }

    pub fn set(&mut self, column: &str, value: impl Serialize) {
        self.0.insert(column.into(), Json::of(&value));
    }

    /// Replaces each sealed value with what `change` makes of its place and its bytes.
    pub fn change_sealed(
        &mut self,
        tenant: TenantId,
        table: &str,
        change: impl Fn(&str, &[u8]) -> Option<Vec<u8>>,
    ) -> Result<(), TransferError> {
        let columns = Vec::from_iter(
            self.0
                .keys()
                .filter(|column| column.starts_with("sealed"))
                .cloned(),
        );
        for column in columns {
            let Some(text) = self.get::<Option<String>>(&column)? else {
                continue;
            };
            let place = self.place_of(tenant, table, &column)?;
            let bytes = HEXLOWER
                .decode(text.trim_start_matches("\\x").as_bytes())
                .ok();
            let changed = bytes.and_then(|bytes| change(&place, &bytes));
            let changed = changed.ok_or_else(|| {
                TransferError::refused(format!("a sealed value in {table} does not open"))
            })?;
            self.set(&column, bytea(&changed));
        }
        Ok(())
    }

    fn place_of(
        &self,
        tenant: TenantId,
        table: &str,
        column: &str,
    ) -> Result<String, TransferError> {
        let text = |column| self.get::<String>(column);
        Ok(match (table, column) {
            ("definitions", "sealed") => definitions::place(tenant, &text("kind")?, &text("name")?),
            ("conversations", "sealed") => {
                conversations::place(tenant, &text("agent")?, &text("key")?)
            }
            ("messages", "sealed") => {
                messages::place(messages::MESSAGE, tenant, TaskId(self.get("task_id")?))
            }
            ("messages", "sealed_reply") => {
                messages::place(messages::REPLY, tenant, TaskId(self.get("task_id")?))
            }
            ("push_configs", "sealed") => push_configs::place(self.get("key")?),
            _ => {
                return Err(TransferError::refused(format!(
                    "this release cannot move {table}.{column}"
                )));
            }
        })
    }
}

pub(super) fn bytea(bytes: &[u8]) -> String {
    format!("\\x{}", HEXLOWER.encode(bytes))
}
