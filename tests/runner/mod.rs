//! `fencepost runner`, with real child processes.

mod command;
mod containment;
mod crashes;
mod discovery;
mod drivers;
mod model;
mod publish;
mod questions;
mod registration;
mod settings;
mod skills;
mod workspace;
