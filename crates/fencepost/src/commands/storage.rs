//! Implements `fencepost storage`, which moves logs and artifacts between Postgres and the bucket.

use anyhow::{Result, anyhow};
use fencepost_engine::Moved;

use super::Local;
use crate::logging::Level;
use crate::{server, usage_error};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Move all logs and artifacts now, given the server's settings
    Move {
        /// Stop the servers before you move to Postgres, or they move everything out again
        #[arg(long, value_name = "PLACE")]
        to: Place,
        #[command(flatten)]
        local: Local,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Place {
    Bucket,
    Postgres,
}

pub async fn run(Action::Move { to, local }: Action) -> Result<()> {
    let config = local.sources.resolve(Level::Warn)?;
    let bucket = config
        .bucket
        .as_ref()
        .ok_or_else(|| usage_error("give --bucket-url, as the server has it"))?;
    bucket
        .probe()
        .await
        .map_err(|why| anyhow!("the bucket cannot be used: {why}"))?;
    let moved = server::with_engine(&config, async |engine| {
        Ok(match to {
            Place::Bucket => engine.storage.move_to_bucket().await?,
            Place::Postgres => engine.storage.move_to_postgres().await?,
        })
    });
    local.output.one(&moved.await?, |Moved { objects, bytes }| {
        format!("Moved {objects} objects, with {bytes} bytes.")
    });
    Ok(())
}
