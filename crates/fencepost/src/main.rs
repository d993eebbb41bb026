//! Parses the `fencepost` command line and runs the subcommand.

#[macro_use]
mod output;

mod commands;
mod config;
mod data_dir;
mod failure;
mod files;
mod logging;
mod reload;
mod remote;
mod server;
mod signals;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use commands::*;
use failure::usage_error;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A multi-tenant control plane for agents.
#[derive(Parser)]
#[command(
    version,
    after_help = "Start with `fencepost init`, or see it work with `fencepost demo`. Exit codes: 0 done, 1 failed, 2 bad usage or configuration."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(config::Sources),
    /// Connect the server to GitHub, Gitea or GitLab, and write a runner's file
    Init(Box<init::Arguments>),
    /// Run the server, and show a failing check fixed, approved and pushed on a sample repository
    Demo(config::Sources),
    /// Print a link that signs a browser in to the dashboard, once, as an admin
    Dashboard(dashboard::Arguments),
    /// Put the agents, hooks, schedules and other settings of a YAML or JSON file
    Apply(apply::Arguments),
    /// Inspect, pause and delete agents; `apply` puts them
    Agent(Group<agent::Action>),
    /// Create, inspect and steer tasks
    Task(Group<task::Action>),
    /// Start, watch and steer runs of workflows
    Run(Group<commands::run::Action>),
    /// Check, put and inspect workflows
    Workflow(Group<workflow::Action>),
    /// Read what waits for a person, and approve or reject it
    Approval(Group<approval::Action>),
    /// Send and receive the messages between agents
    Message(Group<message::Action>),
    /// Fetch a receipt, and verify one offline
    Receipt(Group<receipt::Action>),
    /// Check that a commit is an approved diff on its approved base
    VerifyCommit(verify_commit::Arguments),
    /// Check, push and pull skills
    Skill(Group<skill::Action>),
    /// From inside a runner's task: ask a person, and print the answer
    Ask(ask::Arguments),
    /// Offer the server's MCP tools on standard input and output
    Mcp(remote::Remote),
    /// Inspect hooks, and send them signed deliveries; `apply` puts them
    Hook(Group<hook::Action>),
    /// Inspect, trigger and pause schedules; `apply` puts them
    Schedule(Group<schedule::Action>),
    /// Inspect, test and replay subscriptions; `apply` puts them
    Subscription(Group<subscription::Action>),
    /// List and download the files that attempts made
    Artifact(Group<artifact::Action>),
    /// Work tasks on this machine, or list the runners that do
    Runner(Box<runner::Arguments>),
    /// Find the coding agents on PATH, without running any
    Runtimes(output::Output),
    /// Show budgets, and set the tenant's
    Budget(Group<budget::Action>),
    /// Sum tokens, cost, attempts and running time by day, agent and label
    Usage(usage::Arguments),
    /// Show counts, outcomes and waiting times
    Stats(stats::Arguments),
    /// Mint, list and revoke tokens
    #[command(subcommand)]
    Token(token::Action),
    /// Show and delete the outside issuers that the tenant trusts; `apply` puts them
    Issuer(Group<issuer::Action>),
    /// Set, list and delete the tenant's named secrets
    Secret(Group<secret::Action>),
    /// Export the audit log, and verify an export
    Audit(Group<audit::Action>),
    /// Create, limit, pause, suspend and delete tenants, as an operator
    Tenant(Group<tenant::Action>),
    /// Write all that a suspended tenant has to an encrypted file, given the server's settings
    ExportTenant(transfer::Export),
    /// Add an exported tenant to this installation, given the server's settings
    ImportTenant(transfer::Import),
    /// Pause, drain and resume all tenants at once, as an operator
    Installation(Group<installation::Action>),
    /// Make a master key, and rotate keys
    Key(Group<key::Action>),
    /// Check the server's settings, or a runner's file
    #[command(subcommand)]
    Config(settings::Action),
    /// Check all that a server with these settings depends on, and change nothing
    Doctor(doctor::Arguments),
    /// Bring the database up to date, as `serve` does at its start
    Migrate(Local),
    /// Move logs and artifacts between Postgres and a bucket
    #[command(subcommand)]
    Storage(storage::Action),
    /// Describe what a server with these settings offers, without secrets
    Capabilities(Local),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Measure a running server
    Bench(bench::Arguments),
    /// Print the OpenAPI document
    Openapi,
    /// Print a generated page of the manual
    Reference { page: reference::Page },
    /// The loop of the runner's `model` driver
    #[command(hide = true)]
    ModelAgent,
}

fn main() -> ExitCode {
    fencepost_runner::supervise_if_asked().unwrap_or_else(run_and_report)
}

#[tokio::main]
async fn run_and_report() -> ExitCode {
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        Err(error) if error.use_stderr() && failure::wants_json() => {
            return failure::report(&usage_error(
                error.to_string().trim_start_matches("error: ").trim_end(),
            ));
        }
        Err(error) => error.exit(),
    };
    if failure::wants_json() {
        fencepost_client::keep_originals();
    }
    run(command)
        .await
        .map_or_else(|error| failure::report(&error), |()| ExitCode::SUCCESS)
}

async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Serve(sources) => {
            server::run(sources, logging::Level::Info, async |_| Ok(())).await
        }
        Command::Demo(sources) => server::run(sources, logging::Level::Error, demo::run).await,
        Command::Init(arguments) => init::run(*arguments).await,
        Command::Dashboard(arguments) => dashboard::run(arguments).await,
        Command::Apply(arguments) => apply::run(arguments).await,
        Command::Agent(arguments) => agent::run(arguments).await,
        Command::Task(arguments) => task::run(arguments).await,
        Command::Run(arguments) => commands::run::run(arguments).await,
        Command::Workflow(arguments) => workflow::run(arguments).await,
        Command::Approval(arguments) => approval::run(arguments).await,
        Command::Message(arguments) => message::run(arguments).await,
        Command::Receipt(arguments) => receipt::run(arguments).await,
        Command::VerifyCommit(arguments) => verify_commit::run(arguments).await,
        Command::Skill(arguments) => skill::run(arguments).await,
        Command::Ask(arguments) => ask::run(arguments).await,
        Command::Mcp(remote) => mcp::run(remote).await,
        Command::Hook(arguments) => hook::run(arguments).await,
        Command::Schedule(arguments) => schedule::run(arguments).await,
        Command::Subscription(arguments) => subscription::run(arguments).await,
        Command::Runner(arguments) => runner::run(*arguments).await,
        Command::Runtimes(output) => {
            runtimes::run(output);
            Ok(())
        }
        Command::Artifact(arguments) => artifact::run(arguments).await,
        Command::Budget(arguments) => budget::run(arguments).await,
        Command::Usage(arguments) => usage::run(arguments).await,
        Command::Stats(arguments) => stats::run(arguments).await,
        Command::Token(action) => token::run(action).await,
        Command::Tenant(arguments) => tenant::run(arguments).await,
        Command::ExportTenant(arguments) => transfer::export(arguments).await,
        Command::ImportTenant(arguments) => transfer::import(arguments).await,
        Command::Storage(action) => storage::run(action).await,
        Command::Issuer(arguments) => issuer::run(arguments).await,
        Command::Secret(arguments) => secret::run(arguments).await,
        Command::Audit(arguments) => audit::run(arguments).await,
        Command::Key(arguments) => key::run(arguments).await,
        Command::Installation(arguments) => installation::run(arguments).await,
        Command::Config(action) => settings::run(action).await,
        Command::Doctor(arguments) => doctor::run(arguments).await,
        Command::Migrate(arguments) => migrate::run(arguments).await,
        Command::Capabilities(arguments) => settings::capabilities(arguments),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "fencepost", &mut script);
            say!("{}", String::from_utf8_lossy(&script).trim_end());
            Ok(())
        }
        Command::Bench(arguments) => bench::run(arguments).await,
        Command::ModelAgent => fencepost_runner::work_as_model_agent()
            .await
            .map_err(anyhow::Error::msg),
        Command::Reference { page } => {
            say!("{}", reference::render(page, &Cli::command()));
            Ok(())
        }
        Command::Openapi => {
            say!("{}", fencepost_api::document().trim_end());
            Ok(())
        }
    }
}
