//! Systems other than Linux. There a process group is all that holds a child.

use std::io;
use std::path::PathBuf;

use nix::unistd::Pid;

use super::{Sandbox, Support};

pub(crate) fn support() -> Support {
    Support { has_sandbox: false, sandbox_gaps: Vec::new(), sees_process_trees: false }
}

pub(crate) fn protect_own_memory() {}

pub(super) fn own_program() -> io::Result<PathBuf> {
    std::env::current_exe()
}

pub(super) fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

pub(super) fn hold_pipes() -> impl Sized {}

pub(super) fn session_members(_: Pid) -> Vec<Pid> {
    Vec::new()
}

pub(super) fn descendants() -> Vec<Pid> {
    Vec::new()
}

pub(super) fn memory_bytes(_: Pid) -> u64 {
    0
}

pub(super) fn confine_thread(_: &Sandbox) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
