//! All of Fencepost's SQL. Nothing outside this crate can reach a connection, and everything inside enters a
//! tenant first.

/// A function in this release's schema of routines.
macro_rules! routine {
    ($name:literal) => {
        concat!(env!("ROUTINES"), ".", $name)
    };
}

#[macro_use]
mod rows;

mod agents;
mod attempts;
mod connect;
mod deliveries;
mod error;
mod events;
mod hooks;
mod idempotency;
mod installation;
mod migrate;
mod notices;
mod position;
mod tasks;
mod tenants;
mod tokens;

pub use attempts::{Ask, Beat, End, Fenced, Granted, Lapsed, Served, Verdict};
pub use connect::{Calls, Store, Tx};
pub use deliveries::NewDelivery;
pub use error::{Error, Result};
pub use events::{EventFilter, NewEvent, Subject, event_id, event_position};
pub use hooks::StoredHook;
pub use idempotency::{Key, Remembered};
pub use installation::SealedKey;
pub use notices::Listener;
pub use position::Position;
pub use tasks::{LockedTask, NewTask, TaskChange, TaskFilter};

use fencepost_wire::TenantId;

/// Stands where a tenant would, for what belongs to the installation: operators' tokens and their events.
pub const INSTALLATION: TenantId = TenantId(uuid::Uuid::nil());
