//! Tests that need programs besides Postgres. `.ci/outside` installs those and runs these.

mod agent_clients;
// It takes longest, and by its name starts early.
mod api_fuzz;
mod api_guide;
mod availability;
mod faults;
mod fix_ci;
mod gitea;
mod identity;
mod metrics;
mod receipts;
mod rig;
mod standard_webhooks;
mod tool_pins;
mod write_backs;
