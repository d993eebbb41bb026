//! Implements `fencepost doctor`, which checks what a server or a runner depends on and changes
//! nothing.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Result, bail};
use chrono::Utc;
use fencepost_engine::{Inspection, SCHEMA_VERSION, Store};
use fencepost_runner::Probe;
use fencepost_wire::ForgeCheck;
use serde::Serialize;

use super::Local;
use super::runner::{self, Tries};
use crate::config::{self, Config, Sources};
use crate::data_dir::{self, DataDir};
use crate::logging::Level;
use crate::output::table;
use crate::remote::Remote;
use crate::server::{self, PRIVATE_DATABASE, WHERE_THE_KEY_GOES};

/// The clock skew above which the doctor warns. The server's clock decides whether tokens and
/// senders' signatures are still valid.
const MAX_SKEW_SECONDS: i64 = 5;
const MAX_SNAPSHOT_SECONDS: f64 = 300.0;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Ok,
    Warning,
    Failed,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    state: State,
    detail: String,
}

#[derive(Default, Serialize)]
struct Findings {
    items: Vec<Finding>,
}

impl Findings {
    fn add(&mut self, check: &'static str, (state, detail): (State, String)) {
        self.items.push(Finding {
            check,
            state,
            detail,
        });
    }
}

#[derive(clap::Args)]
pub struct Arguments {
    /// Check this system for this runner's file, instead of for a server
    #[arg(long, value_name = "FILE")]
    runner: Option<PathBuf>,
    #[command(flatten)]
    tries: Tries,
    #[command(flatten)]
    local: Local,
}

async fn examine_server(sources: Sources, findings: &mut Findings) -> Result<()> {
    let config = sources.resolve(Level::Warn)?;
    findings.add("settings", (State::Ok, "valid".into()));
    findings.add("listen", listener(&config));
    if let Some(data_dir) = &config.data_dir {
        findings.add("data_dir", own_files(data_dir));
    }
    if let Some(bucket) = &config.bucket {
        findings.add(
            "bucket_url",
            match bucket.probe().await {
                Ok(()) => (State::Ok, "an object was written, read and deleted".into()),
                Err(why) => (State::Failed, why),
            },
        );
    }
    let mut url = config.database_url.clone();
    if let Some(private) = config.private_postgres() {
        url = private.running_url(PRIVATE_DATABASE);
        url.iter()
            .for_each(|url| findings.add("database_url", (State::Ok, url.clone())));
        findings.add(
            "postgres_bin",
            match private.find_programs() {
                Ok(Some(folder)) => (State::Ok, folder.display().to_string()),
                Ok(None) => (
                    State::Warning,
                    "no Postgres is installed, so the server will try to fetch one".into(),
                ),
                Err(error) => (State::Failed, error.to_string()),
            },
        );
    }
    match url {
        None => findings.add(
            "database",
            (
                State::Warning,
                "the private Postgres is not running, and so was not looked at".into(),
            ),
        ),
        Some(url) => match Store::inspect(&url).await {
            Ok(database) => examine(&config, &database, findings),
            Err(error) => findings.add("database", (State::Failed, error.to_string())),
        },
    }
    examine_forges(sources.data_dir(), findings).await
}

/// Has the running server try its forge tokens, which only it can decrypt.
async fn examine_forges(data_dir: Option<PathBuf>, findings: &mut Findings) -> Result<()> {
    let remote = Remote::from_variables(data_dir)?;
    if !remote.names_a_server() {
        return Ok(());
    }
    match async { anyhow::Ok(remote.client()?.check_forges().await?) }.await {
        Ok(checks) => {
            for ForgeCheck {
                kind,
                name,
                account,
                problem,
            } in checks.items
            {
                findings.add(
                    "forge",
                    match problem {
                        Some(problem) => (State::Failed, format!("the {kind} `{name}`: {problem}")),
                        None => (
                            State::Ok,
                            format!(
                                "the {kind} `{name}`: the token of {} works",
                                account.unwrap_or("its account".into())
                            ),
                        ),
                    },
                );
            }
        }
        Err(error) => findings.add(
            "forge",
            (State::Warning, format!("no token was tried: {error}")),
        ),
    }
    Ok(())
}

pub async fn run(
    Arguments {
        runner,
        tries,
        local: Local { sources, output },
    }: Arguments,
) -> Result<()> {
    let mut findings = Findings::default();
    let config = runner.as_deref().map(runner::read).transpose()?;
    let mut probes = fencepost_runner::probe_system(config.as_ref());
    match config {
        None => examine_server(sources, &mut findings).await?,
        Some(_) if tries.offline || probes.iter().any(Probe::is_fatal) => {}
        Some(config) => {
            probes.extend(runner::preflight(config, &tries.repositories, sources.data_dir()).await?)
        }
    }
    for Probe {
        name,
        outcome,
        is_required,
    } in probes
    {
        let finding = match outcome {
            Ok(detail) => (State::Ok, detail),
            Err(why) if is_required => (State::Failed, why),
            Err(why) => (State::Warning, why),
        };
        findings.add(name, finding);
    }

    output.one(&findings, |findings| {
        table(findings.items.iter().map(
            |Finding {
                 check,
                 state,
                 detail,
             }| {
                let state = match state {
                    State::Ok => "ok",
                    State::Warning => "warning",
                    State::Failed => "FAILED",
                };
                [state.into(), check.to_string(), detail.clone()]
            },
        ))
    });
    let failed = Vec::from_iter(
        findings
            .items
            .iter()
            .filter(|finding| finding.state == State::Failed)
            .map(|finding| finding.check),
    );
    if !failed.is_empty() {
        bail!("these checks failed: {}", failed.join(", "));
    }
    Ok(())
}

fn listener(config: &Config) -> (State, String) {
    let address = config.listen;
    let is_exposed = config.api.tls.is_none() && !address.ip().to_canonical().is_loopback();
    let found = match server::bind(address) {
        Ok(_) => "free",
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|error: &std::io::Error| error.kind() == ErrorKind::AddrInUse) =>
        {
            "in use, as it is while the server runs"
        }
        Err(error) => return (State::Failed, format!("{error:#}")),
    };
    match is_exposed {
        true => (
            State::Warning,
            format!("{address} is {found}; it has no TLS, so it needs a TLS proxy in front"),
        ),
        false => (State::Ok, format!("{address} is {found}")),
    }
}

fn own_files(data_dir: &DataDir) -> (State, String) {
    let path = data_dir.path();
    let nearest = path
        .ancestors()
        .find(|folder| folder.exists())
        .unwrap_or(".".as_ref());
    if !nearest.is_dir() || nix::unistd::access(nearest, nix::unistd::AccessFlags::W_OK).is_err() {
        return (
            State::Failed,
            format!(
                "{} is not a folder that this user can write to",
                nearest.display()
            ),
        );
    }
    let secrets = [
        data_dir::MASTER_KEY,
        data_dir::OPERATOR_TOKEN,
        data_dir::DEFAULT_TOKEN,
    ]
    .map(|name| path.join(name));
    match secrets
        .iter()
        .find(|file| file.metadata().is_ok_and(|found| found.mode() & 0o077 != 0))
    {
        Some(open) => (
            State::Warning,
            format!("others can read {}; give it mode 0600", open.display()),
        ),
        None => (State::Ok, path.display().to_string()),
    }
}

fn examine(config: &Config, database: &Inspection, findings: &mut Findings) {
    let Inspection {
        version,
        max_connections,
        connections,
        schema_version,
        oldest_snapshot_seconds,
        ..
    } = database;
    let judge = |is_fine: bool, detail: String, advice: &str| match is_fine {
        true => (State::Ok, detail),
        false => (State::Warning, format!("{detail}: {advice}")),
    };
    findings.add("database", (State::Ok, format!("Postgres {version}")));
    let fsync = if database.fsync { "on" } else { "off" };
    findings.add(
        "fsync",
        judge(
            database.fsync,
            fsync.into(),
            "a power loss can lose acknowledged work",
        ),
    );
    let schema = format!("the database is at {schema_version}, and this build at {SCHEMA_VERSION}");
    findings.add(
        "schema",
        judge(
            *schema_version >= SCHEMA_VERSION,
            schema,
            "`serve` or `migrate` will bring it up to date",
        ),
    );
    findings.add("master_key", master_key(config, database));

    let wanted = Store::max_connections(config.database_pool_size);
    let room = format!(
        "{connections} of {max_connections} are in use, and a replica opens up to {wanted}"
    );
    findings.add(
        "connections",
        judge(
            connections + wanted <= *max_connections,
            room,
            "another may not fit",
        ),
    );
    let skew = (Utc::now() - database.now).num_seconds().abs();
    let clock = format!("{skew} seconds from the database's");
    findings.add(
        "clock",
        judge(
            skew <= MAX_SKEW_SECONDS,
            clock,
            "tokens and signatures may be refused",
        ),
    );
    let snapshot = format!("the oldest transaction is {oldest_snapshot_seconds:.0} seconds old");
    findings.add(
        "vacuum",
        judge(
            *oldest_snapshot_seconds <= MAX_SNAPSHOT_SECONDS,
            snapshot,
            "it holds vacuum back",
        ),
    );
    let pause = if database.is_paused {
        "the installation is paused"
    } else {
        "none"
    };
    findings.add(
        "pause",
        judge(
            !database.is_paused,
            pause.into(),
            "no attempt starts until `fencepost installation resume`",
        ),
    );
}

fn master_key(config: &Config, database: &Inspection) -> (State, String) {
    let file = config
        .data_dir
        .as_ref()
        .map(|folder| folder.path().join(data_dir::MASTER_KEY));
    let stored = file
        .filter(|file| config.master_key.is_none() && file.exists())
        .map(|file| config::read_master_key(&file));
    let stored = match stored.transpose() {
        Ok(stored) => stored,
        Err(error) => return (State::Failed, error.to_string()),
    };
    match config.master_key.as_ref().or(stored.as_ref()) {
        _ if database.keys.is_empty() => (State::Ok, "the database has no keys yet".into()),
        Some(key) if key.opens(database) => (State::Ok, "it opens the database's keys".into()),
        Some(_) => (
            State::Failed,
            format!("it does not open the database's keys. {WHERE_THE_KEY_GOES}"),
        ),
        None => (
            State::Failed,
            format!("it is missing. {WHERE_THE_KEY_GOES}"),
        ),
    }
}
