//! Tests of the real binary, over HTTP, against a real Postgres. They link as one program.

// A panic is how a test's helper fails.
#![allow(clippy::unwrap_used)]

mod a2a;
mod access;
mod approvals;
mod artifacts;
mod audit;
mod batches;
mod bench;
mod budgets;
mod bulk;
mod claims;
mod cli;
mod concurrency_keys;
mod dashboard;
mod delegation;
mod deliveries;
mod docs;
mod doctor;
mod edge;
mod events;
mod fix_ci;
mod flow;
mod flow_cli;
mod flow_mix;
mod formats;
mod hooks;
mod idempotency;
mod issuers;
mod keys;
mod leases;
mod logs;
mod mcp;
mod memory;
mod messages;
mod metrics;
mod migrations;
mod model;
#[cfg(feature = "outside-tests")]
mod outside;
mod overload;
mod pauses;
mod plans;
mod prepare;
mod proxies;
mod questions;
#[cfg(feature = "outside-tests")]
mod real_agents;
mod receipts;
mod reloads;
mod reports;
mod reservations;
mod retention;
mod routes;
mod runner;
mod schedules;
mod secrets;
mod senders;
mod settings;
mod skills;
mod startup;
mod subscriptions;
mod support;
mod tasks;
mod tenancy;
mod tenant_limits;
mod tenants;
mod traces;
mod waiting;
mod workflows;
mod write_backs;
