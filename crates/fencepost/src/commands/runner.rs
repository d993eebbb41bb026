use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::Result;
use fencepost_runner::{Error, Settings};
use fencepost_wire::Name;

use crate::remote::Remote;
use crate::{logging, misuse, signals};

#[derive(clap::Args)]
pub struct Arguments {
    /// The agent whose tasks to work
    #[arg(long)]
    agent: Name,
    /// How many tasks to work at once
    #[arg(long, default_value = "1", value_name = "N")]
    concurrency: NonZeroUsize,
    /// Keep the command running past its lease while the server is out of reach
    #[arg(long)]
    carry_on: bool,
    /// How long a running command may still take after SIGTERM or Ctrl-C
    #[arg(long, default_value = "3", value_name = "N")]
    drain_seconds: u32,
    /// Gets the task as JSON on standard input. Exit 0 succeeds, and standard output is the result
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    remote: Remote,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let Arguments { agent, concurrency, carry_on, drain_seconds, command, remote } = arguments;
    logging::start(logging::Level::Info, None);
    let mut command = command.into_iter();
    let settings = Settings {
        agent,
        program: command.next().unwrap_or_default(),
        arguments: command.collect(),
        concurrency,
        carry_on,
        drain: Duration::from_secs(drain_seconds.into()),
    };
    fencepost_runner::run(remote.client()?, settings, signals::termination()?).await.map_err(|error| {
        match error {
            Error::NoSuchCommand(_) => misuse(error),
            Error::Refused(..) => error.into(),
        }
    })
}
