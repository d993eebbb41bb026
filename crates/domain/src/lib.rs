//! Fencepost's rules as pure functions. Nothing here does I/O or reads a clock.

pub mod access;
pub mod agent;
pub mod audit;
pub mod budget;
pub mod check;
pub mod digest;
pub mod egress;
pub mod fence;
pub mod flow;
pub mod hook;
pub mod issuer;
pub mod jose;
pub mod lifecycle;
pub mod log;
pub mod report;
pub mod schedule;
pub mod secret;
pub mod stats;
pub mod subscription;
pub mod task;
mod task_template;
pub mod template;
