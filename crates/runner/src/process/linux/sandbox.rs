//! Landlock can only allow. So to hide a path, it allows all that lies beside the way to it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io, thread};

use landlock::{
    ABI, Access, AccessFs, BitFlags, LandlockStatus, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use crate::process::{Sandbox, Support, real_path};

const WANTED: ABI = ABI::V9;
/// The rest of `/dev` is hidden, or root could read a disk directly.
const DEVICES: [&str; 9] = ["null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm"];

fn ruleset() -> Result<RulesetCreated, RulesetError> {
    Ruleset::default().handle_access(AccessFs::from_all(WANTED))?.scope(Scope::from_all(WANTED))?.create()
}

pub(crate) fn support() -> Support {
    // Only the thread that asks is confined, and it ends there.
    let status = thread::spawn(|| ruleset()?.restrict_self()).join().ok().and_then(Result::ok);
    let abi = match status.map(|status| status.landlock) {
        Some(LandlockStatus::Available { effective_abi, .. }) => effective_abi,
        _ => ABI::Unsupported,
    };
    let gaps = [
        (
            ABI::V3,
            "a child can empty files outside its workspace: this kernel's Landlock is older than version 3",
        ),
        (
            ABI::V6,
            "a child can signal the runner and its supervisor: this kernel's Landlock is older than version 6",
        ),
        (
            ABI::V9,
            "a child can reach Unix sockets, such as Docker's or an SSH agent's: this kernel's Landlock is older than version 9",
        ),
    ];
    Support {
        // Version 1 refuses every move between folders, which breaks most tools.
        has_sandbox: abi >= ABI::V2,
        sandbox_gaps: (gaps.into_iter().filter(|(since, _)| abi < *since).map(|(_, gap)| gap))
            .chain(["a child can change the modes and times of its user's files anywhere: Landlock does not cover them"])
            .collect(),
        sees_process_trees: true,
    }
}

/// Confines the calling thread, and so whatever it starts.
pub(in crate::process) fn confine_thread(sandbox: &Sandbox) -> io::Result<()> {
    let hidden = sandbox.hidden.iter().map(|path| real_path(path)).chain(["/dev".into()]).collect();
    let mut rules = Rules { ruleset: ruleset().map_err(io::Error::other)?, hidden };
    rules.allow(Path::new("/"), AccessFs::ReadDir.into())?;
    for path in sandbox.readable.iter().cloned().chain(["/".into()]) {
        rules.allow_unhidden(&real_path(&path), AccessFs::from_read(WANTED))?;
    }
    for path in sandbox.writable.iter().cloned().chain(DEVICES.map(|name| Path::new("/dev").join(name))) {
        rules.allow_unhidden(&real_path(&path), AccessFs::from_all(WANTED))?;
    }
    // This also rules out new privileges, so root's programs do not get back the capabilities that go next.
    if rules.ruleset.restrict_self().map_err(io::Error::other)?.ruleset == RulesetStatus::NotEnforced {
        return Err(io::Error::other("Landlock is not enforced"));
    }
    let none = CapabilitySet::empty();
    Ok(set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?)
}

struct Rules {
    ruleset: RulesetCreated,
    hidden: BTreeSet<PathBuf>,
}

impl Rules {
    fn allow_unhidden(&mut self, path: &Path, access: BitFlags<AccessFs>) -> io::Result<()> {
        let ways = self
            .hidden
            .iter()
            .filter_map(|hidden| Some(path.join(hidden.strip_prefix(path).ok()?.iter().next()?)));
        let mut children: BTreeSet<_> = ways.collect();
        if children.is_empty() {
            return self.allow(path, access);
        }
        children.extend(fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path()));
        // What a link leads to is allowed or not where it really is.
        children.retain(|child| !self.hidden.contains(child) && !child.is_symlink());
        children.iter().try_for_each(|child| self.allow_unhidden(child, access))
    }

    fn allow(&mut self, path: &Path, access: BitFlags<AccessFs>) -> io::Result<()> {
        // What has gone meanwhile, or is out of this user's reach, needs no rule.
        let Ok(opened) = PathFd::new(path) else { return Ok(()) };
        // For a file, the crate leaves out the rights that only a folder can have.
        (&mut self.ruleset).add_rule(PathBeneath::new(opened, access)).map(drop).map_err(io::Error::other)
    }
}
