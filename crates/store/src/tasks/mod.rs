//! Tasks: making, reading and changing them, and their receipts.

#[macro_use]
mod row;

mod commands;
mod create;
mod fallbacks;
mod read;
mod receipts;
mod steering;
mod to_review;
mod workers_seen;

pub use commands::*;
pub use create::*;
pub use fallbacks::*;
pub use read::*;
pub use receipts::*;
pub(crate) use row::*;
pub use steering::*;
pub use to_review::*;
pub use workers_seen::*;
