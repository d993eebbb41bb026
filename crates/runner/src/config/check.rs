//! Finds mistakes in the runner file before any task is taken, and makes its paths absolute.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};

use fencepost_domain::tasks::repositories::check_patterns;
use fencepost_wire::suggestion;

use super::literals::{read_command, read_value, resolve, resolve_program};
use super::repository::narrower;
use super::{Agent, Branches, CheckWhen, Config, Credential, Driver, Network, SandboxMode};
use crate::discovery;

/// No setting can pass these variables on to a child.
pub(crate) const RUNNERS_OWN: [&str; 4] = [
    "FENCEPOST_TOKEN",
    "FENCEPOST_MASTER_KEY",
    "FENCEPOST_MASTER_KEY_FILE",
    "FENCEPOST_DATABASE_URL",
];
const MAX_CONCURRENCY: u32 = 500;

impl Config {
    /// Validates the settings, and resolves relative paths against `base`. An error starts with the
    /// name of the setting.
    pub fn check(&mut self, base: &Path) -> Result<(), String> {
        if self.agents.is_empty() {
            return Err("agents: there is none; add a section such as `[agents.fixer]`".into());
        }
        if self.concurrency.get() > MAX_CONCURRENCY {
            return Err(format!("concurrency: must be from 1 to {MAX_CONCURRENCY}"));
        }
        self.token_file
            .iter_mut()
            .try_for_each(|path| resolve("token_file", path, base))?;
        self.state_dir
            .iter_mut()
            .try_for_each(|path| resolve("state_dir", path, base))?;
        self.hide
            .iter_mut()
            .try_for_each(|path| resolve("hide", path, base))?;
        for (model, price) in &self.prices {
            price
                .check()
                .map_err(|why| format!("prices.\"{model}\": {why}"))?;
        }
        self.check_blocks(base)?;
        for (name, agent) in &self.agents {
            self.check_repositories_of(agent)
                .map_err(|why| format!("agents.{name}.{why}"))?;
        }
        for (name, agent) in &mut self.agents {
            let checked = agent
                .check(base)
                .and_then(|()| agent.check_proxy(self.sandbox));
            checked.map_err(|why| {
                if agent.in_place {
                    why
                } else {
                    format!("agents.{name}.{why}")
                }
            })?;
        }
        Ok(())
    }

    fn check_blocks(&mut self, base: &Path) -> Result<(), String> {
        let names = Vec::from_iter(self.repositories.keys().cloned());
        check_patterns("repositories", &names).map_err(|error| error.detail)?;
        let covered = Vec::from_iter(names.iter().map(|name| self.pattern_for(name).is_some()));
        for ((name, block), is_covered) in self.repositories.iter_mut().zip(covered) {
            let mut others = names.iter().filter(|other| *other != name);
            if let Some(twin) = others.find(|other| other.eq_ignore_ascii_case(name)) {
                return Err(format!(
                    "repositories: `{name}` and `{twin}` are one name, since letter case does not count"
                ));
            }
            block
                .check_block(name, is_covered, base)
                .map_err(|why| format!("repositories.\"{name}\".{why}"))?;
        }
        Ok(())
    }

    fn check_repositories_of(&self, agent: &Agent) -> Result<(), String> {
        check_patterns("repositories", &agent.repositories).map_err(|error| error.detail)?;
        let known = || self.repositories.keys().map(String::as_str);
        for name in &agent.repositories {
            if known().all(|key| narrower(name, key).is_none()) {
                let fix = suggestion(name, known()).map(|fix| format!("; did you mean `{fix}`?"));
                return Err(format!(
                    "repositories: there is no `[repositories.\"{name}\"]`{}",
                    fix.unwrap_or_default()
                ));
            }
        }
        if agent.repositories.is_empty() && agent.check.is_some_and(|when| when != CheckWhen::Never)
        {
            return Err(
                "check: a check belongs to a repository, and the agent has no `repositories`"
                    .into(),
            );
        }
        if agent.if_passing.is_some()
            && agent.check.unwrap_or_default() != CheckWhen::BeforeAndAfter
        {
            return Err("if_passing: needs the check to run first, which `check` prevents".into());
        }
        Ok(())
    }

    /// Checks that the needed variables and programs exist. This is separate from `check`, because
    /// only a runner that is about to work needs them.
    pub(crate) fn check_environment(&self) -> Result<(), String> {
        for path in self.hide.iter().filter(|path| !path.exists()) {
            tracing::warn!("hide: there is no {} yet; is it misspelt?", path.display());
        }
        for (name, agent) in &self.agents {
            let is_unset =
                |variable: &&str| env::var_os(variable).is_none_or(|value| value.is_empty());
            let blocks = Vec::from_iter(
                self.blocks_of(agent)
                    .filter(|_| agent.driver() != Driver::Publish),
            );
            let of_checks = blocks.iter().flat_map(|(_, block)| &block.secret_env);
            if let Some(variable) = agent
                .secret_env
                .iter()
                .chain(of_checks)
                .map(String::as_str)
                .chain(agent.broker_variables())
                .find(is_unset)
            {
                return Err(format!(
                    "the agent `{name}` needs the variable {variable}, which is not set"
                ));
            }
            for (name, block) in blocks.iter().filter(|_| !agent.env.contains_key("PATH")) {
                let check = block
                    .check
                    .as_ref()
                    .filter(|_| agent.check != Some(CheckWhen::Never));
                for (key, command) in [("setup", block.setup.as_ref()), ("check", check)] {
                    // A program with a slash in its name may be in the repository, so it is not
                    // looked for.
                    let program = command.and_then(|words| words.first());
                    let is_missing =
                        |word: &&String| !word.contains('/') && discovery::locate(word).is_none();
                    if let Some(program) = program.filter(is_missing) {
                        return Err(format!(
                            "repositories.\"{name}\".{key}: the command `{program}` was not found"
                        ));
                    }
                }
            }
        }
        Ok(())
    }
}

impl Credential {
    pub(super) fn check(&mut self, base: &Path) -> Result<(), String> {
        if self.app_id.is_some() != self.app_key_file.is_some()
            || (self.app_id.is_some() && self.token_file.is_some())
        {
            return Err(
                "credential: `app_id` and `app_key_file` go together, in place of `token_file`"
                    .into(),
            );
        }
        if self.token_file.is_none() && self.ssh_key_file.is_none() && self.app_id.is_none() {
            return Err("credential: give a `token_file`, an `ssh_key_file`, or an `app_id` with an `app_key_file`".into());
        }
        for (key, path) in [
            ("credential.token_file", &mut self.token_file),
            ("credential.ssh_key_file", &mut self.ssh_key_file),
            ("credential.app_key_file", &mut self.app_key_file),
        ] {
            path.iter_mut()
                .try_for_each(|path| resolve_secret(key, path, base))?;
        }
        Ok(())
    }
}

pub(super) fn resolve_secret(key: &str, path: &mut PathBuf, base: &Path) -> Result<(), String> {
    resolve(key, path, base)?;
    // The error leaves out the path, in case the secret itself was put there by mistake.
    File::open(&path)
        .map(drop)
        .map_err(|error| format!("{key}: cannot read the file: {error}"))
}

pub(super) fn check_variable_name(key: &str, name: &str) -> Result<(), String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    if name.is_empty() || !name.bytes().all(is_plain) {
        Err(format!(
            "{key}: expected the bare names of variables, such as API_KEY"
        ))
    } else if RUNNERS_OWN.contains(&name) {
        Err(format!("{key}: {name} is never given to a child"))
    } else {
        Ok(())
    }
}

impl Agent {
    fn check(&mut self, base: &Path) -> Result<(), String> {
        use Driver::*;
        if std::mem::replace(&mut self.is_checked, true) {
            return Ok(());
        }
        let driver = self.driver.ok_or(
            "driver: is needed: `claude`, `codex`, `acp`, `model`, `command` or `publish`",
        )?;
        let programs = &[Command, Claude, Codex, Acp][..];
        let children = &[Command, Claude, Codex, Acp, Model][..];
        for (key, is_set, drivers) in [
            ("command", !self.command.is_empty(), programs),
            ("check", self.check.is_some(), children),
            ("if_passing", self.if_passing.is_some(), children),
            ("env", !self.env.is_empty(), children),
            ("pass_env", !self.pass_env.is_empty(), children),
            ("secret_env", !self.secret_env.is_empty(), programs),
            ("network", self.network.is_some(), children),
            ("broker", self.broker.is_some(), programs),
            ("home", self.home.is_some(), children),
            ("oauth", self.oauth.is_some(), programs),
            ("aws", self.aws.is_some(), programs),
            ("judge", self.judge.is_some(), children),
            ("stall_seconds", self.stall_seconds.is_some(), children),
            ("aauth", self.aauth.is_some(), &[Model]),
            ("writable", !self.writable.is_empty(), children),
            ("on_change", self.on_change.is_some(), programs),
            ("resume", self.resume, &[Claude, Codex]),
            ("allow", self.allow.is_some(), &[Acp]),
            ("questions", self.questions, programs),
            ("ask", !self.ask.is_empty(), &[Acp]),
            ("mode", self.mode.is_some(), &[Acp]),
            ("auth_method", self.auth_method.is_some(), &[Acp]),
            ("models", !self.models.is_empty(), &[Model]),
            ("tool_servers", !self.tool_servers.is_empty(), &[Model]),
            ("max_turns", self.max_turns.is_some(), &[Model]),
            ("output_schema", self.output_schema.is_some(), &[Model]),
            ("credential", self.credential.is_some(), &[Publish]),
            ("branches", !self.branches.is_empty(), &[Publish]),
            (
                "unapproved_branches",
                !self.unapproved_branches.is_empty(),
                &[Publish],
            ),
            (
                "signing_key_file",
                self.signing_key_file.is_some(),
                &[Publish],
            ),
            ("author_name", self.author_name.is_some(), &[Publish]),
            ("author_email", self.author_email.is_some(), &[Publish]),
        ] {
            if is_set && !drivers.contains(&driver) {
                return Err(format!(
                    "{key}: is no setting of the driver `{}`",
                    driver.as_str()
                ));
            }
        }
        if driver == Publish {
            return self.check_publisher(base);
        } else if driver == Model {
            self.check_model(base)?;
        }
        if self.command.is_empty() && matches!(driver, Claude | Codex) {
            self.command.push(driver.as_str().into());
        }
        // A shell has already expanded the command line of the user's own command.
        if !self.in_place {
            read_command("command", &mut self.command)?;
        }
        resolve_program("command", &mut self.command, base)?;
        for (key, path) in self
            .home
            .iter_mut()
            .map(|home| ("home", home))
            .chain(self.writable.iter_mut().map(|path| ("writable", path)))
        {
            resolve(key, path, base)?;
            if !path.exists() {
                return Err(format!("{key}: {} does not exist", path.display()));
            }
        }
        if let Some(judge) = &mut self.judge {
            judge.check(base).map_err(|why| format!("judge.{why}"))?;
        }
        super::sign_in::check(&self.oauth, &mut self.aws, base)?;
        self.check_variables()?;
        self.check_broker()
    }

    /// Refuses proxy variables for a confined agent. The runner's proxy would silently replace
    /// them.
    fn check_proxy(&self, sandbox: SandboxMode) -> Result<(), String> {
        let is_confined =
            sandbox != SandboxMode::Off && !self.network.as_ref().is_some_and(Network::is_open);
        let is_proxy = |name: &&String| {
            ["http_proxy", "https_proxy", "all_proxy"].contains(&name.to_lowercase().as_str())
        };
        match self.env.keys().find(is_proxy).filter(|_| is_confined) {
            Some(name) => Err(format!(
                "env.{name}: an agent goes out through the runner; set {name} for the runner itself"
            )),
            None => Ok(()),
        }
    }

    fn check_publisher(&mut self, base: &Path) -> Result<(), String> {
        if self.repositories.is_empty() {
            return Err("repositories: name the ones that it may push to".into());
        }
        Branches::read(&self.branches)?;
        if !self.unapproved_branches.is_empty() {
            Branches::read(&self.unapproved_branches).map_err(|why| format!("unapproved_{why}"))?;
        }
        self.signing_key_file
            .iter_mut()
            .try_for_each(|path| resolve_secret("signing_key_file", path, base))?;
        self.credential
            .iter_mut()
            .try_for_each(|credential| credential.check(base))
    }

    fn check_variables(&mut self) -> Result<(), String> {
        let secrets = if self.driver() == Driver::Model {
            "key_env, token_env or secret_env"
        } else {
            "secret_env"
        };
        self.broker_variables()
            .try_for_each(|name| check_variable_name(secrets, name))?;
        let named = [
            ("env", Vec::from_iter(self.env.keys())),
            ("pass_env", Vec::from_iter(&self.pass_env)),
            (secrets, Vec::from_iter(&self.secret_env)),
        ];
        for (key, names) in named {
            names
                .into_iter()
                .try_for_each(|name| check_variable_name(key, name))?;
        }
        self.env
            .iter_mut()
            .try_for_each(|(name, value)| read_value(&format!("env.{name}"), value))
    }
}
