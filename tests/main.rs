//! Tests of the real binary, over HTTP, against a real Postgres. They link as one program.

// A panic is how a test's helper fails.
#![allow(clippy::unwrap_used)]

mod a2a;
mod access;
mod apply;
mod approvals;
mod catalog;
mod cli;
mod dashboard;
mod events;
mod formats;
mod hooks;
mod infra;
mod leases;
mod mcp;
#[cfg(feature = "outside-tests")]
mod outside;
#[cfg(feature = "outside-tests")]
mod projects;
mod repositories;
mod retention;
mod runner;
mod schedules;
mod subscriptions;
mod support;
mod tasks;
mod transfer;
mod usage;
mod workflows;
