//! Runs of workflows, with their values, inboxes and triggers.

mod endings;
mod inbox;
mod record;
mod remote_tasks;
mod runs;
mod tool_pins;
mod triggers;
mod values;

pub use endings::*;
pub use inbox::*;
pub use record::*;
pub use remote_tasks::*;
pub use runs::*;
pub use tool_pins::*;
pub use triggers::*;
pub use values::*;

/// Values up to this size are read for a whole batch of runs at once. A run reads its larger values
/// by itself.
const SMALL_VALUE_BYTES: i32 = 16 << 10;
