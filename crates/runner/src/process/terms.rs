//! What a supervisor is told. Any user can see it, so it holds no secret.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub runner_pid: u32,
    /// The run's folder. A run has one child at a time.
    pub folder: PathBuf,
    pub grace_seconds: u32,
    pub timeout_seconds: Option<u32>,
    pub sandbox: Option<Sandbox>,
    pub network: Option<OwnNetwork>,
    pub cover: Option<Cover>,
    pub limits: Option<Limits>,
    /// The control group to make for the child.
    pub cgroup: Option<PathBuf>,
    /// Standard error goes to standard output, which keeps their order.
    pub one_stream: bool,
}

/// Everything else can be read and not written.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Sandbox {
    pub hidden: Vec<PathBuf>,
    /// Even if they are in a hidden folder.
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
}

/// A network namespace, in which the only way out is through listeners that the runner serves.
#[derive(Serialize, Deserialize)]
pub(crate) struct OwnNetwork {
    pub listen: Vec<SocketAddr>,
    /// The abstract name of the Unix socket at which the runner takes the listeners.
    pub handover: String,
    pub refuses_unix_sockets: bool,
}

/// A mount namespace that hides some paths, and leaves the rest as they are.
#[derive(Serialize, Deserialize)]
pub(crate) struct Cover {
    pub hidden: Vec<PathBuf>,
    /// Folders that stay in reach, even if they are in a hidden one.
    pub kept: Vec<PathBuf>,
}

/// For a whole tree of processes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Limits {
    pub memory_mib: u32,
    pub processes: u32,
}
