//! Reads the server's settings. Flags override `FENCEPOST_*` variables, which override the TOML
//! file.

use std::env;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::{NonZeroU16, NonZeroU32};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};
use fencepost_api::{Prefix, Tls};
use fencepost_domain::infra::egress::Policy;
use fencepost_engine::{Bucket, MasterKey, Store};
use fencepost_wire::suggestion;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::data_dir::DataDir;
use crate::{files, logging, usage_error};

pub const DEFAULT_LISTEN: &str = "127.0.0.1:7420";

#[derive(Clone, clap::Args)]
pub struct Sources {
    /// A TOML file with any of the settings below, with `_` for `-`
    #[arg(long, env = "FENCEPOST_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    given: Given,
}

/// One shape for flags, variables and the file, so that no setting can exist in one and not the others.
#[derive(Clone, Default, clap::Args, Deserialize)]
#[serde(deny_unknown_fields)]
struct Given {
    /// The address to listen on [default: 127.0.0.1:7420]
    #[arg(long, env = "FENCEPOST_LISTEN", value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Where to keep the master key, the tokens and the private Postgres [default: ~/.local/share/fencepost; as root /var/lib/fencepost]
    #[arg(long, env = "FENCEPOST_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A Postgres to use instead of a private one. DATABASE_URL works too
    #[arg(
        long,
        env = "FENCEPOST_DATABASE_URL",
        hide_env_values = true,
        value_name = "URL"
    )]
    database_url: Option<String>,
    /// The file with the master key. FENCEPOST_MASTER_KEY gives the key itself
    #[arg(long, env = "FENCEPOST_MASTER_KEY_FILE", value_name = "FILE")]
    master_key_file: Option<PathBuf>,
    /// The address in links. The server also answers under its path [default: the one listened on]
    #[arg(long, env = "FENCEPOST_PUBLIC_URL", value_name = "URL")]
    public_url: Option<String>,
    /// Serve TLS, with this PEM certificate and the chain after it [default: no TLS]
    #[arg(long, env = "FENCEPOST_TLS_CERT_FILE", value_name = "FILE")]
    tls_cert_file: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, env = "FENCEPOST_TLS_KEY_FILE", value_name = "FILE")]
    tls_key_file: Option<PathBuf>,
    /// Require a client certificate that one of these authorities signed, except for probes
    #[arg(long, env = "FENCEPOST_TLS_CLIENT_CA_FILE", value_name = "FILE")]
    tls_client_ca_file: Option<PathBuf>,
    /// Addresses and CIDR ranges whose X-Forwarded-For is believed [default: none]
    #[arg(
        long,
        env = "FENCEPOST_TRUSTED_PROXIES",
        value_delimiter = ',',
        value_name = "RANGES"
    )]
    trusted_proxies: Option<Vec<String>>,
    /// Origins whose pages may call the API [default: none]
    #[arg(
        long,
        env = "FENCEPOST_CORS_ORIGINS",
        value_delimiter = ',',
        value_name = "ORIGINS"
    )]
    cors_origins: Option<Vec<String>>,
    /// Private hosts and CIDR ranges that the server may call [default: none]
    #[arg(
        long,
        env = "FENCEPOST_EGRESS_ALLOW",
        value_delimiter = ',',
        value_name = "HOSTS"
    )]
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
    /// Keep logs and artifacts in this S3-compatible bucket, as s3://BUCKET/PREFIX. The AWS_ variables give its address and keys [default: in Postgres]
    #[arg(long, env = "FENCEPOST_BUCKET_URL", value_name = "URL")]
    bucket_url: Option<String>,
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
    /// The data directory, or `None` for a replica that needs no disk.
    pub data_dir: Option<DataDir>,
    pub database_url: Option<String>,
    /// The master key. If this is `None`, the key in the data directory is used.
    pub master_key: Option<MasterKey>,
    pub public_url: Option<String>,
    pub egress: Policy,
    pub drain: Duration,
    pub database_pool_size: u32,
    pub bucket: Option<Bucket>,
    pub postgres_bin: Option<PathBuf>,
    pub api: fencepost_api::Settings,
    pub log_level: logging::Level,
    pub log_format: Option<logging::Format>,
    pub exports_traces: bool,
    /// The value in force of each setting, without secrets.
    pub shown: Map<String, Value>,
}

impl Sources {
    pub fn data_dir(&self) -> Option<PathBuf> {
        self.given.data_dir.clone()
    }

    /// Reads the settings and starts logging, which they configure.
    pub fn resolve(&self, default_level: logging::Level) -> Result<Config> {
        let config = self.read(default_level, true);
        let (level, format) = config.as_ref().map_or((default_level, None), |config| {
            (config.log_level, config.log_format)
        });
        logging::start(level, format);
        warn_of_misspelt_variables();
        config
    }

    /// Rereads the settings for a running server, which no longer needs the master key. A pipe is
    /// refused, because it would now be empty or never end.
    pub fn read_again(&self, current: &Config, default_level: logging::Level) -> Result<Config> {
        let tls_files = ["tls_cert_file", "tls_key_file", "tls_client_ca_file"]
            .map(|key| current.shown.get(key)?.as_str());
        let is_spent = |path: &Path| {
            path.as_os_str() == "-" || path.metadata().is_ok_and(|found| !found.is_file())
        };
        match tls_files
            .into_iter()
            .flatten()
            .map(Path::new)
            .chain(self.config.as_deref())
            .find(|path| is_spent(path))
        {
            Some(path) => Err(usage_error(format!(
                "{} is not a plain file, so it cannot be read again",
                path.display()
            ))),
            None => self.read(default_level, false),
        }
    }

    /// Reads the settings file and the files that the settings name, and changes nothing.
    fn read(&self, default_level: logging::Level, with_master_key: bool) -> Result<Config> {
        let path = self.config.as_deref();
        let given = self.given.clone();
        let file = path.map(read_file).transpose()?.unwrap_or_default();
        let mut picker = Picker {
            file: path,
            shown: Map::new(),
        };
        macro_rules! pick {
            ($key:ident, $parse:expr) => {
                picker.pick(stringify!($key), given.$key, file.$key, $parse)?
            };
            ($key:ident or $default:expr) => {
                picker.show(
                    stringify!($key),
                    given.$key.or(file.$key).map_or($default, Into::into),
                )
            };
        }

        let listen = picker.pick(
            "listen",
            given.listen,
            file.listen.or(Some(DEFAULT_LISTEN.into())),
            parse_listen,
        )?;
        let listen = listen.context("there is a default address")?;
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let database_url = given
            .database_url
            .filter(|url| !url.is_empty())
            .or(variable("DATABASE_URL"));
        let database_url = picker.pick(
            "database_url",
            database_url,
            file.database_url,
            parse_database_url,
        )?;
        picker.show("database_url", database_url.as_deref().map(without_secrets));
        let master_key = match variable("FENCEPOST_MASTER_KEY") {
            Some(_) if given.master_key_file.is_some() => {
                return Err(usage_error(
                    "give either FENCEPOST_MASTER_KEY or a master key file, not both",
                ));
            }
            Some(text) => {
                picker.show("master_key_file", ());
                Some(
                    text.parse()
                        .map_err(|why| usage_error(format!("FENCEPOST_MASTER_KEY: {why}")))?,
                )
            }
            None if with_master_key => pick!(master_key_file, parse_master_key_file),
            None => pick!(master_key_file, Ok).and(None),
        };
        let has_master_key = master_key.is_some()
            || picker
                .shown
                .get("master_key_file")
                .is_some_and(Value::is_string);
        let data_dir = given.data_dir.or(file.data_dir);
        let diskless = data_dir.is_none() && database_url.is_some() && has_master_key;
        let data_dir = (!diskless).then(|| DataDir::new(data_dir)).transpose()?;
        picker.show(
            "data_dir",
            data_dir
                .as_ref()
                .map(|folder| folder.path().to_string_lossy()),
        );
        let (public_url, prefix) = pick!(public_url, parse_public_url).unzip();
        let tls = match (
            pick!(tls_cert_file, read_pem),
            pick!(tls_key_file, read_pem),
            pick!(tls_client_ca_file, read_pem),
        ) {
            (None, None, None) => None,
            (Some(chain), Some(key), authorities) => {
                Some(Tls::new(&chain, &key, authorities.as_deref()).map_err(usage_error)?)
            }
            _ => return Err(usage_error("TLS needs both tls_cert_file and tls_key_file")),
        };

        Ok(Config {
            listen,
            data_dir,
            database_url,
            master_key,
            public_url,
            egress: Policy(pick!(egress_allow, parse_each).unwrap_or_default()),
            drain: Duration::from_secs(
                pick!(drain_seconds or if listen.ip().is_loopback() { 0 } else { 5 }),
            ),
            database_pool_size: pick!(database_pool_size or 10_u16).into(),
            bucket: pick!(bucket_url, |url: String| Bucket::open(&url)),
            postgres_bin: pick!(postgres_bin, parse_postgres_bin),
            api: fencepost_api::Settings {
                cors_origins: pick!(cors_origins, parse_each).unwrap_or_default(),
                client_timeout: Duration::from_secs(pick!(client_timeout_seconds or 20_u16).into()),
                max_connections: pick!(max_connections or 10_000_u32) as usize,
                tls,
                trusted_proxies: pick!(trusted_proxies, parse_each).unwrap_or_default(),
                prefix: prefix.unwrap_or_default(),
            },
            log_level: pick!(log_level or default_level),
            log_format: pick!(log_format, Ok),
            exports_traces: fencepost_telemetry::is_configured().map_err(usage_error)?,
            shown: picker.shown,
        })
    }
}

impl Config {
    /// Returns the settings that differ in `newer` and that only a restart can change.
    pub fn needs_restart_for(&self, newer: &Self) -> Vec<&'static str> {
        [
            ("listen", self.listen != newer.listen),
            ("database_url", self.database_url != newer.database_url),
        ]
        .into_iter()
        .chain(
            [
                "data_dir",
                "master_key_file",
                "public_url",
                "database_pool_size",
                "bucket_url",
                "postgres_bin",
                "log_format",
            ]
            .map(|key| (key, self.shown.get(key) != newer.shown.get(key))),
        )
        .filter_map(|(key, differs)| differs.then_some(key))
        .collect()
    }

    /// Returns the database URL, for the commands that open the database without serving it.
    pub fn own_database_url(&self, otherwise: &str) -> Result<&str> {
        self.database_url
            .as_deref()
            .ok_or_else(|| usage_error(format!("give --database-url or DATABASE_URL. {otherwise}")))
    }

    /// Returns the options for the private Postgres, or `None` if a database URL is set.
    pub fn private_postgres(&self) -> Option<fencepost_localdb::Options> {
        let directory = self
            .data_dir
            .as_ref()
            .filter(|_| self.database_url.is_none())?
            .path()
            .join(crate::data_dir::POSTGRES);
        Some(fencepost_localdb::Options {
            install_directory: directory.join("programs"),
            bin_directory: self.postgres_bin.clone(),
            settings: Vec::new(),
            directory,
        })
    }
}

fn warn_of_misspelt_variables() {
    let command = <Sources as clap::Args>::augment_args(clap::Command::new(""));
    let of_flags = command
        .get_arguments()
        .filter_map(|flag| flag.get_env()?.to_str()?.strip_prefix("FENCEPOST_"));
    let known: Vec<_> = of_flags
        .chain([
            "MASTER_KEY",
            "URL",
            "TOKEN",
            "TENANT",
            "CA_FILE",
            "CLIENT_CERT_FILE",
            "CLIENT_KEY_FILE",
        ])
        .map(str::to_lowercase)
        .collect();
    for (name, _) in env::vars_os() {
        let given = name
            .to_str()
            .and_then(|name| name.strip_prefix("FENCEPOST_"))
            .unwrap_or_default();
        if let Some(fix) = suggestion(given, known.iter().map(String::as_str))
            .filter(|fix| fix.to_uppercase() != given)
        {
            tracing::warn!(
                "FENCEPOST_{given} is not a setting; did you mean FENCEPOST_{}?",
                fix.to_uppercase()
            );
        }
    }
}

struct Picker<'a> {
    file: Option<&'a Path>,
    shown: Map<String, Value>,
}

impl Picker<'_> {
    /// Parses the value that takes precedence. An error says where that value came from.
    fn pick<T: Serialize, U>(
        &mut self,
        key: &str,
        given: Option<T>,
        from_file: Option<T>,
        parse: fn(T) -> Result<U, String>,
    ) -> Result<Option<U>> {
        let origin = match self.file.filter(|_| given.is_none()) {
            Some(file) => format!("{}: {key}", file.display()),
            None => format!(
                "--{} or FENCEPOST_{}",
                key.replace('_', "-"),
                key.to_uppercase()
            ),
        };
        self.show(key, given.or(from_file))
            .map(parse)
            .transpose()
            .map_err(|why| usage_error(format!("{origin}: {why}")))
    }

    fn show<T: Serialize>(&mut self, key: &str, value: T) -> T {
        self.shown
            .insert(key.into(), serde_json::to_value(&value).unwrap_or_default());
        value
    }
}

fn read_file(path: &Path) -> Result<Given> {
    let mut given: Given = files::read_toml(path)?;
    for (key, named) in [
        ("data_dir", &mut given.data_dir),
        ("master_key_file", &mut given.master_key_file),
        ("postgres_bin", &mut given.postgres_bin),
        ("tls_cert_file", &mut given.tls_cert_file),
        ("tls_key_file", &mut given.tls_key_file),
        ("tls_client_ca_file", &mut given.tls_client_ca_file),
    ] {
        let Some(named) = named else { continue };
        fencepost_runner::resolve_path(key, named, path.parent().unwrap_or(path))
            .map_err(|why| usage_error(format!("{}: {why}", path.display())))?;
    }
    Ok(given)
}

pub fn read_master_key(path: &Path) -> Result<MasterKey> {
    files::read_text(path)?
        .parse()
        .map_err(|why| usage_error(format!("{}: {why}", path.display())))
}

fn parse_master_key_file(path: PathBuf) -> Result<MasterKey, String> {
    // The path may be the key itself, put there by mistake, and an error must not print the key.
    let text = path.to_string_lossy();
    if !path.exists()
        && text
            .char_indices()
            .any(|(start, _)| text[start..].parse::<MasterKey>().is_ok())
    {
        return Err("give the file's path; the key itself goes in FENCEPOST_MASTER_KEY".into());
    }
    read_master_key(&path).map_err(|error| error.to_string())
}

fn read_pem(path: PathBuf) -> Result<String, String> {
    // The path may be the key itself, put there by mistake, and an error must not print the key.
    if path.to_string_lossy().contains("-----BEGIN") {
        return Err("give the file's path, and not its content".into());
    }
    files::read_text(&path).map_err(|error| error.to_string())
}

fn parse_listen(text: String) -> Result<SocketAddr, String> {
    let addresses = text.trim().to_socket_addrs().into_iter().flatten();
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or(format!(
        "`{text}` is not a host and a port, such as {DEFAULT_LISTEN}"
    ))
}

/// Validates a database URL. The error does not repeat the URL, which may hold a password.
fn parse_database_url(url: String) -> Result<String, String> {
    let is_postgres = url.starts_with("postgres://") || url.starts_with("postgresql://");
    if !is_postgres {
        return Err("a database URL starts with postgres://".into());
    }
    Store::check_url(&url)
        .map(|()| url)
        .map_err(|error| error.to_string())
}

/// Reduces a database URL to its host, port and database, for display. A password may be in the
/// query too, and an unescaped password can end up anywhere after the user.
fn without_secrets(database_url: &str) -> String {
    let parsed = url::Url::parse(database_url).ok().filter(|url| {
        !url[url::Position::BeforePath..].contains('@') && !url.path().contains(['=', '&'])
    });
    parsed.map_or("(not shown)".into(), |url| {
        format!(
            "postgres://{}",
            &url[url::Position::BeforeHost..url::Position::AfterPath]
        )
    })
}

fn parse_postgres_bin(directory: PathBuf) -> Result<PathBuf, String> {
    if directory.join("initdb").is_file() {
        Ok(directory)
    } else {
        Err(format!("{} has no `initdb`", directory.display()))
    }
}

fn parse_public_url(text: String) -> Result<(String, Prefix), String> {
    let is_plain =
        |url: &url::Url| url.query().or(url.fragment()).is_none() && !url.authority().contains('@');
    let url = url::Url::parse(&text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && is_plain(url));
    let url = url.ok_or(format!(
        "`{text}` is not a URL such as https://fencepost.example.com"
    ))?;
    Ok((
        url.as_str().trim_end_matches('/').into(),
        url.path().parse()?,
    ))
}

fn parse_each<T: FromStr<Err = String>>(texts: Vec<String>) -> Result<Vec<T>, String> {
    texts
        .iter()
        .filter(|text| !text.trim().is_empty())
        .map(|text| text.parse())
        .collect()
}
