//! SIGHUP reads the settings again.

use std::io::{IsTerminal, stderr};

use anyhow::Result;
use fencepost_api::Server;
use fencepost_engine::Engine;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::block_in_place;

use crate::config::{Config, Sources};
use crate::{logging, misuse};

pub struct Reloader {
    sources: Sources,
    default_level: logging::Level,
    hangups: Signal,
    had_terminal: bool,
}

impl Reloader {
    /// From here on the signal no longer kills the process.
    pub fn new(sources: Sources, default_level: logging::Level) -> Result<Self> {
        Ok(Self {
            sources,
            default_level,
            hangups: signal(SignalKind::hangup())?,
            had_terminal: stderr().is_terminal(),
        })
    }

    /// Returns if a signal means what it first did: that the terminal has closed.
    pub async fn run(&mut self, config: &mut Config, engine: &Engine, server: &Server) {
        while self.hangups.recv().await.is_some() && self.had_terminal == stderr().is_terminal() {
            match block_in_place(|| self.read(config)) {
                Ok(newer) => {
                    let unchanged = config.needs_restart_for(&newer).join(", ");
                    if !unchanged.is_empty() {
                        tracing::warn!("only a restart changes {unchanged}");
                    }
                    config.api = fencepost_api::Settings { prefix: config.api.prefix.clone(), ..newer.api };
                    config.drain = newer.drain;
                    server.reload(config.api.clone());
                    engine.reloaded(Some(newer.egress));
                    logging::set_level(newer.log_level);
                    tracing::info!("reloaded the settings");
                }
                Err(error) => {
                    engine.reloaded(None);
                    tracing::error!("the settings stay as they were: {error:#}");
                }
            }
        }
    }

    fn read(&self, current: &Config) -> Result<Config> {
        let newer = self.sources.read(self.default_level)?;
        if newer.api.tls.is_some() != current.api.tls.is_some() {
            return Err(misuse("turning TLS on or off takes a restart"));
        }
        Ok(newer)
    }
}
