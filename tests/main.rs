//! Tests of the real binary, over HTTP, against a real Postgres. They link as one program.

// A panic is how a test's helper fails.
#![allow(clippy::unwrap_used)]

mod access;
mod batches;
mod claims;
mod cli;
mod docs;
mod edge;
mod events;
mod hooks;
mod idempotency;
mod leases;
mod model;
#[cfg(feature = "outside-tests")]
mod outside;
mod plans;
mod routes;
mod runner;
mod settings;
mod startup;
mod support;
mod tasks;
mod tenancy;
