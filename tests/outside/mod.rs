//! Tests that need programs besides Postgres. `.ci/outside` installs those and runs these.

mod agent_clients;
mod agents;
// `api_fuzz` takes longest, and its name makes it start early.
mod api_fuzz;
mod availability;
mod bucket;
mod cgroups;
mod database_tls;
mod faults;
mod fix_ci;
mod flows;
pub mod forge;
pub mod gitea;
mod identity;
mod manual;
mod metrics;
mod package_managers;
mod python_suites;
mod receipts;
mod repositories;
mod rig;
mod sdks;
mod seaweed;
mod standard_webhooks;
mod tls;
mod tool_pins;
mod write_backs;
