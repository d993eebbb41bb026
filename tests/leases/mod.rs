//! Tests of what workers do.

mod artifacts;
mod attempts;
mod checkpoints;
mod claims;
mod delegation;
mod logs;
mod memory;
mod messages;
mod pauses;
mod steering;
