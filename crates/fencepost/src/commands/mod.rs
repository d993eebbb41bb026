//! Holds one module for each subcommand, and the arguments that subcommands share.

pub mod agent;
pub mod apply;
pub mod approval;
pub mod artifact;
pub mod ask;
pub mod audit;
pub mod bench;
pub mod budget;
pub mod dashboard;
pub mod demo;
pub mod doctor;
mod evidence;
pub mod hook;
pub mod init;
pub mod installation;
pub mod issuer;
pub mod key;
pub mod mcp;
pub mod message;
pub mod migrate;
pub mod receipt;
pub mod reference;
pub mod run;
pub mod runner;
pub mod runtimes;
pub mod schedule;
pub mod secret;
pub mod settings;
pub mod skill;
pub mod stats;
pub mod storage;
pub mod subscription;
pub mod task;
pub mod tenant;
pub mod token;
pub mod transfer;
pub mod usage;
pub mod verify_commit;
pub mod workflow;

use crate::config::Sources;
use crate::output::Output;
use crate::remote::Remote;

// The arguments of a command whose actions call a server and print its answer. This is not a doc
// comment, because clap would show a doc comment as each such command's help.
#[derive(clap::Args)]
pub struct Group<A: clap::Subcommand> {
    #[command(subcommand)]
    action: A,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    remote: Remote,
}

// The arguments of a command that reads the server's own settings, and needs no running server.
#[derive(clap::Args)]
pub struct Local {
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    output: Output,
}
