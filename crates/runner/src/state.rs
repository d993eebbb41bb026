//! The folder in which a runner keeps its name, its journal, its copies of repositories and its workspaces.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use fencepost_wire::{AttemptId, Name};
use uuid::Uuid;

use crate::files;

const MAX_SLOTS: u32 = 1_000;

pub struct StateDir {
    root: PathBuf,
    lock: File,
}

impl StateDir {
    pub fn open(root: &Path) -> Result<Self, String> {
        let root = files::make_folder(root.into())?.canonicalize().map_err(files::failure("open", root))?;
        for folder in ["accepted", "allowed-hosts", "mirrors", "runs", "sessions", "workspaces"] {
            files::make_folder(root.join(folder))?;
        }
        let lock = File::create(root.join("lock")).map_err(files::failure("write in", &root))?;
        Ok(Self { root, lock })
    }

    /// The first of an agent's numbered folders that no runner is using, so that a restart finds its journal.
    pub fn first_free(parent: &Path, agent: &Name) -> Result<Self, String> {
        for slot in 1..=MAX_SLOTS {
            let state = Self::open(&parent.join(format!("{agent}.{slot}")))?;
            if state.try_lock()? {
                return Ok(state);
            }
        }
        Err(format!("{MAX_SLOTS} runners are using {} already", parent.display()))
    }

    /// Holds the folder until the process ends.
    pub(crate) fn try_lock(&self) -> Result<bool, String> {
        match self.lock.try_lock() {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(files::failure("lock", &self.root)(error)),
        }
    }

    pub(crate) fn name(&self) -> Result<Option<Name>, String> {
        files::read_json(&self.root.join("name.json"))
    }

    pub(crate) fn keep_name(&self, name: &Name) -> Result<(), String> {
        files::write_json(&self.root.join("name.json"), name)
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn accepted(&self) -> PathBuf {
        self.root.join("accepted")
    }

    pub(crate) fn allowed_hosts(&self) -> PathBuf {
        self.root.join("allowed-hosts")
    }

    pub(crate) fn mirrors(&self) -> PathBuf {
        self.root.join("mirrors")
    }

    pub(crate) fn sessions(&self) -> PathBuf {
        self.root.join("sessions")
    }

    pub(crate) fn runs(&self) -> PathBuf {
        self.root.join("runs")
    }

    /// What is the runner's own of an attempt.
    pub(crate) fn run(&self, attempt: AttemptId) -> PathBuf {
        self.runs().join(attempt.to_string())
    }

    /// Apart from the run's folder, since it may outlast that.
    pub(crate) fn workspace(&self, attempt: AttemptId) -> PathBuf {
        self.root.join("workspaces").join(attempt.to_string())
    }
}

/// The host's name is for people. It is not unique, so chance adds the rest.
pub(crate) fn new_name() -> Result<Name, String> {
    let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().to_lowercase();
    let host: String = host.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '-').take(40).collect();
    let chance = Uuid::new_v4().as_fields().0;
    Ok(format!("{host}-{chance:08x}").trim_start_matches('-').parse()?)
}
