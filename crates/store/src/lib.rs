//! All of Fencepost's SQL, in a folder for each feature. Nothing outside this crate can reach a
//! connection, and everything inside enters a tenant first.

// These two come first, because the others use their macros.
#[macro_use]
pub mod infra;
#[macro_use]
pub mod tasks;

pub mod a2a;
pub mod access;
pub mod approvals;
pub mod catalog;
pub mod events;
pub mod forges;
pub mod hooks;
pub mod leases;
pub mod repositories;
pub mod retention;
pub mod schedules;
pub mod subscriptions;
pub mod transfer;
pub mod usage;
pub mod workflows;

use fencepost_wire::TenantId;
pub use infra::connection::Connection;
pub use infra::error::{Error, Result};
pub use infra::pools::Store;
pub use infra::position::Position;
pub use infra::rows::{Detail, Due, Rows};
pub use infra::transaction::{LockedTx, Tx};

/// Stands where a tenant would, for what belongs to the installation: operators' tokens and their
/// events.
pub const INSTALLATION: TenantId = TenantId(uuid::Uuid::nil());
