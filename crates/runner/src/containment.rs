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
const LOGINS_AT_HOME: [&str; 13] = [
    ".ssh",
    ".git-credentials",
    ".config/git/credentials",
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
        let hidden = why_none.is_none().then(|| named.chain(logins).chain([state.root().into()]).collect());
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

/// The harmless variables of the runner's own, and those of these that are set.
pub(crate) fn environment<'a>(also: impl IntoIterator<Item = &'a str>) -> Environment {
    HARMLESS_VARIABLES
        .into_iter()
        .chain(also)
        .filter_map(|name| Some((name.into(), env::var_os(name)?)))
        .collect()
}
