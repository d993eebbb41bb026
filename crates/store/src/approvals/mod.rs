//! Approvals, and the reviews that hold tasks for them.

mod context;
mod records;
mod reviews;

pub use context::*;
pub use records::*;
pub use reviews::*;
