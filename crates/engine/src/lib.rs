//! Everything that Fencepost does, whichever front door asked.
//!
//! Each folder is a feature with one or more small services. An operation takes a [`Can`], the
//! proof that its caller holds the scope, so no front door can skip the check. A folder imports
//! only from those below it, in the order that `tests/infra/layers.rs` holds.

mod a2a;
mod access;
mod apply;
mod approvals;
mod catalog;
mod decisions;
mod engine;
mod events;
mod forges;
mod hooks;
mod infra;
mod leases;
mod monitoring;
mod repositories;
mod retention;
mod schedules;
mod subscriptions;
mod tasks;
mod transfer;
mod usage;
mod workflows;

pub use a2a::{A2aAgent, A2aFilter};
pub use access::authenticator::session_tokens::SessionProof;
pub use access::caller::Caller;
pub use access::idempotency::{IdempotencyKey, Replayable};
pub use access::keys::encryption::MasterKey;
pub use access::keys::{OpenError, has_keys};
pub use access::permission::{self, Can};
pub use access::refusals::Refused;
pub use access::request::{Credentials, RequestContext};
pub use access::sign_in::sessions::{OpenedSession, cookie_name};
pub use catalog::versions::{Precondition, Put};
pub use engine::Engine;
pub use events::log::EventFeed;
pub use fencepost_store::access::Inspection;
pub use fencepost_store::infra::migrate::{MIGRATIONS, SCHEMA_VERSION};
pub use fencepost_store::{Error as StoreError, Store};
pub use hooks::deliveries::{Incoming, OpenHook};
pub use infra::bucket::Bucket;
pub use leases::artifacts::{Download, Upload};
pub use leases::logs::LogFeed;
pub use leases::storage::Moved;
pub use tasks::create::Submitted;
pub use transfer::{TransferError, Transferred};
pub use workflows::callbacks::Callback;
pub use workflows::commands::RunCommand;
pub use workflows::start_requests::Started;
