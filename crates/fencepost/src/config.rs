//! The server's settings. Flags beat `FENCEPOST_*` variables, which beat the TOML file.

use std::env;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::{NonZeroU16, NonZeroU32};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;
use fencepost_domain::egress::Policy;
use fencepost_engine::MasterKey;
use fencepost_wire::suggestion;
use serde::Deserialize;

use crate::data_dir::DataDir;
use crate::{files, logging, misuse};

pub const DEFAULT_LISTEN: &str = "127.0.0.1:7420";

#[derive(clap::Args)]
pub struct Sources {
    /// A TOML file with any of the settings below, with `_` for `-`
    #[arg(long, env = "FENCEPOST_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    given: Given,
}

/// One shape for flags, variables and the file, so that no setting can exist in one and not the others.
#[derive(Default, clap::Args, Deserialize)]
#[serde(deny_unknown_fields)]
struct Given {
    /// The address to listen on [default: 127.0.0.1:7420]
    #[arg(long, env = "FENCEPOST_LISTEN", value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Where to keep the master key, the tokens and the private Postgres [default: ~/.local/share/fencepost; as root /var/lib/fencepost]
    #[arg(long, env = "FENCEPOST_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A Postgres to use instead of a private one. DATABASE_URL works too
    #[arg(long, env = "FENCEPOST_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: Option<String>,
    /// The file with the master key. FENCEPOST_MASTER_KEY gives the key itself
    #[arg(long, env = "FENCEPOST_MASTER_KEY_FILE", value_name = "FILE")]
    master_key_file: Option<PathBuf>,
    /// The address in links [default: the one listened on]
    #[arg(long, env = "FENCEPOST_PUBLIC_URL", value_name = "URL")]
    public_url: Option<String>,
    /// Origins whose pages may call the API [default: none]
    #[arg(long, env = "FENCEPOST_CORS_ORIGINS", value_delimiter = ',', value_name = "ORIGINS")]
    cors_origins: Option<Vec<String>>,
    /// Private hosts and CIDR ranges that the server may call [default: none]
    #[arg(long, env = "FENCEPOST_EGRESS_ALLOW", value_delimiter = ',', value_name = "HOSTS")]
    egress_allow: Option<Vec<String>>,
    /// The time between turning not-ready and closing the listener [default: 0 on loopback, else 5]
    #[arg(long, env = "FENCEPOST_DRAIN_SECONDS", value_name = "N")]
    drain_seconds: Option<u16>,
    /// How long a client may stall or sit idle [default: 20]
    #[arg(long, env = "FENCEPOST_CLIENT_TIMEOUT_SECONDS", value_name = "N")]
    client_timeout_seconds: Option<NonZeroU16>,
    /// The most HTTP connections at once [default: 10000]
    #[arg(long, env = "FENCEPOST_MAX_CONNECTIONS", value_name = "N")]
    max_connections: Option<NonZeroU32>,
    /// Database connections for reads and rare writes [default: 10]
    #[arg(long, env = "FENCEPOST_DATABASE_POOL_SIZE", value_name = "N")]
    database_pool_size: Option<NonZeroU16>,
    /// The folder with `postgres` and `initdb`, for the private Postgres [default: searched for]
    #[arg(long, env = "FENCEPOST_POSTGRES_BIN", value_name = "DIR")]
    postgres_bin: Option<PathBuf>,
    /// [default: info; error for the demo]
    #[arg(long, env = "FENCEPOST_LOG_LEVEL", value_name = "LEVEL")]
    log_level: Option<logging::Level>,
    /// [default: text on a terminal, else json]
    #[arg(long, env = "FENCEPOST_LOG_FORMAT", value_name = "FORMAT")]
    log_format: Option<logging::Format>,
}

pub struct Config {
    pub listen: SocketAddr,
    /// `None` for a replica that needs no disk.
    pub data_dir: Option<DataDir>,
    pub database_url: Option<String>,
    /// `None` uses the data directory's.
    pub master_key: Option<MasterKey>,
    pub public_url: Option<String>,
    pub egress: Policy,
    pub drain: Duration,
    pub database_pool_size: u32,
    pub postgres_bin: Option<PathBuf>,
    pub api: fencepost_api::Settings,
}

impl Sources {
    /// Also starts the log, whose settings are among these.
    pub fn resolve(self, default_level: logging::Level) -> Result<Config> {
        let Self { config, given } = self;
        let file = config.as_deref().map(read_file).transpose()?.unwrap_or_default();
        logging::start(
            given.log_level.or(file.log_level).unwrap_or(default_level),
            given.log_format.or(file.log_format),
        );
        warn_of_misspelt_variables();
        let path = config.as_deref();

        let listen = match pick("listen", given.listen, file.listen, path, parse_listen)? {
            Some(address) => address,
            None => DEFAULT_LISTEN.parse()?,
        };
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let database_url = given.database_url.filter(|url| !url.is_empty()).or(variable("DATABASE_URL"));
        let database_url = pick("database_url", database_url, file.database_url, path, parse_database_url)?;
        let master_key = match (variable("FENCEPOST_MASTER_KEY"), given.master_key_file) {
            (Some(_), Some(_)) => {
                return Err(misuse("give either FENCEPOST_MASTER_KEY or a master key file, not both"));
            }
            (Some(text), None) => {
                Some(text.parse().map_err(|why| misuse(format!("FENCEPOST_MASTER_KEY: {why}")))?)
            }
            (None, key_file) => pick("master_key_file", key_file, file.master_key_file, path, |key_file| {
                read_master_key(&key_file).map_err(|error| error.to_string())
            })?,
        };
        let data_dir = given.data_dir.or(file.data_dir);
        let diskless = data_dir.is_none() && database_url.is_some() && master_key.is_some();
        let default_drain = if listen.ip().is_loopback() { 0 } else { 5 };
        let client_timeout =
            given.client_timeout_seconds.or(file.client_timeout_seconds).map_or(20, NonZeroU16::get);

        Ok(Config {
            listen,
            data_dir: if diskless { None } else { Some(DataDir::new(data_dir)?) },
            database_url,
            master_key,
            public_url: pick("public_url", given.public_url, file.public_url, path, parse_public_url)?,
            egress: Policy(
                pick("egress_allow", given.egress_allow, file.egress_allow, path, parse_each)?
                    .unwrap_or_default(),
            ),
            drain: Duration::from_secs(
                given.drain_seconds.or(file.drain_seconds).unwrap_or(default_drain).into(),
            ),
            database_pool_size: given
                .database_pool_size
                .or(file.database_pool_size)
                .map_or(10, NonZeroU16::get)
                .into(),
            postgres_bin: pick(
                "postgres_bin",
                given.postgres_bin,
                file.postgres_bin,
                path,
                parse_postgres_bin,
            )?,
            api: fencepost_api::Settings {
                cors_origins: pick("cors_origins", given.cors_origins, file.cors_origins, path, parse_each)?
                    .unwrap_or_default(),
                client_timeout: Duration::from_secs(client_timeout.into()),
                max_connections: given
                    .max_connections
                    .or(file.max_connections)
                    .map_or(10_000, NonZeroU32::get) as usize,
            },
        })
    }
}

fn warn_of_misspelt_variables() {
    let command = <Sources as clap::Args>::augment_args(clap::Command::new(""));
    let of_flags =
        command.get_arguments().filter_map(|flag| flag.get_env()?.to_str()?.strip_prefix("FENCEPOST_"));
    let known: Vec<_> =
        of_flags.chain(["MASTER_KEY", "URL", "TOKEN", "TENANT"]).map(str::to_lowercase).collect();
    for (name, _) in env::vars_os() {
        let given = name.to_str().and_then(|name| name.strip_prefix("FENCEPOST_")).unwrap_or_default();
        if let Some(fix) =
            suggestion(given, known.iter().map(String::as_str)).filter(|fix| fix.to_uppercase() != given)
        {
            tracing::warn!(
                "FENCEPOST_{given} is not a setting; did you mean FENCEPOST_{}?",
                fix.to_uppercase()
            );
        }
    }
}

/// Parses the value that wins. An error says where that value came from.
fn pick<T, U>(
    key: &str,
    given: Option<T>,
    from_file: Option<T>,
    file: Option<&Path>,
    parse: fn(T) -> Result<U, String>,
) -> Result<Option<U>> {
    let origin = match file.filter(|_| given.is_none()) {
        Some(file) => format!("{}: {key}", file.display()),
        None => format!("--{} or FENCEPOST_{}", key.replace('_', "-"), key.to_uppercase()),
    };
    given.or(from_file).map(parse).transpose().map_err(|why| misuse(format!("{origin}: {why}")))
}

fn read_file(path: &Path) -> Result<Given> {
    let mut given: Given = files::read_toml(path)?;
    for relative in
        [&mut given.data_dir, &mut given.master_key_file, &mut given.postgres_bin].into_iter().flatten()
    {
        *relative = path.parent().unwrap_or(path).join(&*relative);
    }
    Ok(given)
}

pub fn read_master_key(path: &Path) -> Result<MasterKey> {
    files::read_text(path)?.parse().map_err(|why| misuse(format!("{}: {why}", path.display())))
}

fn parse_listen(text: String) -> Result<SocketAddr, String> {
    let addresses = text.trim().to_socket_addrs().into_iter().flatten();
    addresses
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or(format!("`{text}` is not a host and a port, such as {DEFAULT_LISTEN}"))
}

/// The error does not repeat the URL, which may hold a password.
fn parse_database_url(url: String) -> Result<String, String> {
    let is_postgres = url.starts_with("postgres://") || url.starts_with("postgresql://");
    is_postgres.then_some(url).ok_or("a database URL starts with postgres://".into())
}

fn parse_postgres_bin(directory: PathBuf) -> Result<PathBuf, String> {
    if directory.join("initdb").is_file() {
        Ok(directory)
    } else {
        Err(format!("{} has no `initdb`", directory.display()))
    }
}

fn parse_public_url(text: String) -> Result<String, String> {
    let url = url::Url::parse(&text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.query().is_none());
    url.map(String::from).ok_or(format!("`{text}` is not a URL such as https://fencepost.example.com"))
}

fn parse_each<T: FromStr<Err = String>>(texts: Vec<String>) -> Result<Vec<T>, String> {
    texts.iter().filter(|text| !text.trim().is_empty()).map(|text| text.parse()).collect()
}
