//! Workflows and their runs. `advance` applies what the interpreter in `fencepost_domain` decides.

pub(crate) mod advance;
pub(crate) mod callbacks;
pub(crate) mod calls;
pub(crate) mod commands;
pub(crate) mod definitions;
pub(crate) mod dispatcher;
pub(crate) mod executor;
pub(crate) mod graphs;
pub(crate) mod inbox;
pub(crate) mod reading;
pub(crate) mod receipts;
pub(crate) mod session;
pub(crate) mod start;
pub(crate) mod start_requests;
pub(crate) mod triggers;
