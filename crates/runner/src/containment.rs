//! What a child may see and use.

use std::env;
use std::path::PathBuf;

use crate::config::{Agent, Config, SandboxMode};
use crate::process::{self, Environment, Limits, Sandbox};
use crate::state::StateDir;

const DEFAULT_LIMITS: Limits = Limits { memory_mib: 8_192, processes: 1_024 };
const HARMLESS_VARIABLES: [&str; 9] =
    ["PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME", "SSL_CERT_FILE", "SSL_CERT_DIR"];
/// Where the runner's user may keep logins that would let an agent push or deploy.
const LOGINS_AT_HOME: [&str; 14] = [
    ".ssh",
    ".git-credentials",
    ".gitconfig",
    ".config/git",
    ".netrc",
    ".config/gh",
    ".config/glab-cli",
    ".config/tea",
    ".gnupg",
    ".aws",
    ".azure",
    ".config/gcloud",
    ".kube",
    ".docker",
];

pub(crate) struct Containment {
    /// `None` without a sandbox.
    hidden: Option<Vec<PathBuf>>,
    has_limits: bool,
    pub unenforced: Vec<String>,
}

impl Containment {
    pub fn new(config: &Config, state: &StateDir) -> Result<Self, String> {
        let (support, in_place) = (process::support(), config.agents.values().any(|agent| agent.in_place));
        let why_none = match config.sandbox {
            _ if in_place => Some("only a runner with --config confines its children"),
            SandboxMode::Off => Some("`sandbox` is off"),
            _ if support.has_sandbox => None,
            SandboxMode::BestEffort => Some("this system has no Landlock of version 2 or later"),
            SandboxMode::Required => {
                return Err(
                    "sandbox: it is required, but this system has no Landlock of version 2 or later".into()
                );
            }
        };
        let mut unenforced = match why_none {
            Some(why) => vec![format!("a child can write anywhere and read the runner's credentials: {why}")],
            None => support.sandbox_gaps.into_iter().map(String::from).collect(),
        };
        if !support.sees_process_trees {
            unenforced.push("a child can leave its process group, and has no limits on memory and processes: they need Linux".into());
        } else if in_place {
            unenforced.push(
                "a child has no limits on memory and processes: only a runner with --config sets them".into(),
            );
        }

        let credentials =
            config.credentials().flat_map(|credential| [&credential.token_file, &credential.ssh_key_file]);
        let homes = config.agents.values().map(|agent| &agent.home);
        let named =
            credentials.chain(homes).chain([&config.token_file]).flatten().chain(&config.hide).cloned();
        let logins = env::home_dir().into_iter().flat_map(|home| LOGINS_AT_HOME.map(|path| home.join(path)));
        let hidden: Option<Vec<_>> =
            why_none.is_none().then(|| named.chain(logins).chain([state.root().into()]).collect());
        hidden.iter().try_for_each(|hidden| check_writable(config, hidden))?;
        Ok(Self { hidden, has_limits: support.sees_process_trees && !in_place, unenforced })
    }

    pub fn is_confining(&self) -> bool {
        self.hidden.is_some()
    }

    pub fn sandbox(&self, readable: Vec<PathBuf>, writable: Vec<PathBuf>) -> Option<Sandbox> {
        Some(Sandbox { hidden: self.hidden.clone()?, readable, writable })
    }

    pub fn limits(&self, agent: &Agent) -> Option<Limits> {
        self.has_limits.then(|| Limits {
            memory_mib: agent.max_memory_mib.map_or(DEFAULT_LIMITS.memory_mib, u32::from),
            processes: agent.max_processes.map_or(DEFAULT_LIMITS.processes, u32::from),
        })
    }
}

/// What an agent writes must never be run or obeyed outside its sandbox.
fn check_writable(config: &Config, hidden: &[PathBuf]) -> Result<(), String> {
    let real = |path: &PathBuf| process::real_path(path);
    let programs = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .filter(|folder| folder.is_absolute())
        .collect();
    let settings = env::home_dir()
        .into_iter()
        .flat_map(|home| [home.join(".gitconfig"), home.join(".config/git")])
        .collect();
    let trusted: [(Vec<_>, _); 2] = [(programs, "which is on PATH"), (settings, "which git obeys")];
    for (name, agent) in &config.agents {
        for (key, folder) in agent
            .writable
            .iter()
            .map(|path| ("writable", path))
            .chain(agent.home.iter().map(|path| ("home", path)))
        {
            let within =
                |paths: &[PathBuf]| paths.iter().map(real).find(|path| path.starts_with(real(folder)));
            if let Some((path, why)) = trusted.iter().find_map(|(paths, why)| Some((within(paths)?, why))) {
                return Err(format!(
                    "agents.{name}.{key}: {} holds {}, {why}, so the agent could leave its sandbox; name a narrower folder",
                    folder.display(),
                    path.display()
                ));
            }
            if let Some(path) = within(hidden).filter(|path| *path != real(folder)) {
                tracing::warn!(agent = %name, "nothing new can be made beside {}, or above it, since it is hidden", path.display());
            }
        }
    }
    Ok(())
}

/// The harmless variables of the runner's own, and those of these that are set.
pub(crate) fn environment<'a>(also: impl IntoIterator<Item = &'a str>) -> Environment {
    HARMLESS_VARIABLES
        .into_iter()
        .chain(also)
        .filter_map(|name| Some((name.into(), env::var_os(name)?)))
        .collect()
}
