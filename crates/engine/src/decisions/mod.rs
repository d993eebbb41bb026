//! Deciding approvals. A decision needs both tasks and runs, so this module is above them.

mod context;
pub(crate) mod deciding;
