//! What workers do under a lease: claims, attempts, logs, artifacts, checkpoints, messages and memory.

mod artifacts;
mod attempt_refs;
mod attempts;
mod blobs;
mod checkpoints;
mod claims;
mod conversations;
mod logs;
mod memory;
mod messages;
mod runners;

pub use artifacts::*;
pub use attempt_refs::*;
pub use attempts::*;
pub use blobs::*;
pub use checkpoints::*;
pub use claims::*;
pub use conversations::*;
pub use logs::*;
pub use memory::*;
pub use messages::*;
pub use runners::*;
