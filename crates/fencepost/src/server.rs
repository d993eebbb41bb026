//! Starts a server's database, keys and listener, and shuts them down cleanly.

use std::io::IsTerminal;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result};
use fencepost_engine::{Engine, MasterKey, OpenError, Store, StoreError, has_keys};
use fencepost_localdb::LocalPostgres;
use fencepost_telemetry::Exporter;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;

use crate::config::{self, Config, Sources};
use crate::data_dir::{self, DataDir};
use crate::logging::Level;
use crate::reload::Reloader;
use crate::{files, signals, usage_error};

pub const DEFAULT_TENANT: &str = "default";
pub const PRIVATE_DATABASE: &str = "postgres";

/// A server that is taking requests.
pub struct Running {
    pub engine: Arc<Engine>,
    /// The URL at which a local client reaches the server.
    pub url: String,
    /// The `--data-dir` flag that a local client needs. It is empty for the default directory.
    pub data_dir_flag: String,
    pub stop: CancellationToken,
}

/// Serves until a signal arrives. `alongside` runs meanwhile, and must end once `stop` is
/// cancelled.
pub async fn run(
    sources: Sources,
    default_level: Level,
    alongside: impl AsyncFnOnce(&Running) -> Result<()>,
) -> Result<()> {
    let config = sources.resolve(default_level)?;
    let stop = signals::termination()?;
    let reloader = Reloader::new(sources, default_level)?;
    let _exporter = Exporter::start("fencepost").map_err(usage_error)?;
    // The port is bound first, so that a port in use is reported before anything else is started.
    let listener = bind(config.listen)?;
    let Some(database) = stop
        .run_until_cancelled(Database::start(&config))
        .await
        .transpose()?
    else {
        return Ok(());
    };
    let served = serve(config, &database.url, listener, stop, reloader, alongside).await;
    if let Some(private) = database.private {
        private.stop().await;
    }
    served
}

async fn serve(
    mut config: Config,
    database_url: &str,
    listener: TcpListener,
    stop: CancellationToken,
    mut reloader: Reloader,
    alongside: impl AsyncFnOnce(&Running) -> Result<()>,
) -> Result<()> {
    let address = listener.local_addr()?;
    let url = own_url(address, &config);
    let starting = async {
        let engine = open_engine(
            &config,
            database_url,
            config.public_url.as_deref().unwrap_or(&url),
        )
        .await?;
        if config.bucket.is_none() && engine.storage.has_objects().await? {
            return Err(usage_error(
                "some logs and artifacts are in a bucket, so give --bucket-url. To do without the bucket, run \
                 `fencepost storage move --to postgres` first",
            ));
        }
        let mut link = None;
        if let Some(data_dir) = &config.data_dir {
            write_client_files(&engine, data_dir, &url).await?;
            // A deployed server prints no sign-in link, because people other than its admins read
            // its log.
            link = Some(
                match address.ip().is_loopback() || std::io::stdout().is_terminal() {
                    true => engine.sign_in.bootstrap_link(&default_tenant()?).await?.url,
                    false => "`fencepost dashboard` prints a link".into(),
                },
            );
        }
        engine.start_background().await?;
        anyhow::Ok((engine, link))
    };
    let Some((engine, link)) = stop.run_until_cancelled(starting).await.transpose()? else {
        return Ok(());
    };
    let closing = CancellationToken::new();
    let server = fencepost_api::Server::new(engine.clone(), config.api.clone());
    let serving = tokio::spawn(server.clone().serve(listener, closing.clone()));
    say!("Fencepost is serving at {url}");
    if let Some((data_dir, link)) = config.data_dir.as_ref().zip(link) {
        say!("Its keys and tokens are in {}", data_dir.path().display());
        say!("Open the dashboard: {link}");
    }

    let data_dir_flag = config
        .data_dir
        .as_ref()
        .map(DataDir::flag)
        .unwrap_or_default();
    let running = Running {
        engine,
        url,
        data_dir_flag,
        stop,
    };
    let working = async {
        alongside(&running).await?;
        running.stop.cancelled().await;
        Ok(())
    };
    let reloading = async {
        reloader.run(&mut config, &running.engine, &server).await;
        running.stop.cancel();
        std::future::pending().await
    };
    let outcome = tokio::select! {
        outcome = working => outcome,
        never = reloading => never,
    };

    tracing::info!("shutting down");
    running.engine.drain();
    tokio::time::sleep(config.drain).await;
    closing.cancel();
    serving.await?;
    running.engine.stop().await;
    outcome
}

pub fn bind(address: SocketAddr) -> Result<TcpListener> {
    files::allow_many_open();
    let listening = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }
    .and_then(|socket| {
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(4_096)
    });
    listening.with_context(|| {
        format!("cannot listen on {address} (choose another address with --listen)")
    })
}

/// Returns the URL at which a local client reaches the server. With TLS the public URL is
/// preferred, because the certificate is for that name.
pub fn own_url(mut address: SocketAddr, config: &Config) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(IpAddr::V4(Ipv4Addr::LOCALHOST));
    }
    match config.api.tls {
        Some(_) => config
            .public_url
            .clone()
            .unwrap_or(format!("https://{address}")),
        None => format!("http://{address}"),
    }
}

struct Database {
    url: String,
    private: Option<LocalPostgres>,
}

impl Database {
    async fn start(config: &Config) -> Result<Self> {
        config.data_dir.iter().try_for_each(DataDir::create)?;
        if let Some(url) = &config.database_url {
            return Ok(Self {
                url: url.clone(),
                private: None,
            });
        }
        let options = config
            .private_postgres()
            .context("a private Postgres needs a data directory")?;
        let private = LocalPostgres::start(options).await?;
        Ok(Self {
            url: private.url(PRIVATE_DATABASE),
            private: Some(private),
        })
    }
}

/// Lends an engine to a command that works on the database itself. It starts the private Postgres
/// for that long, unless a server is running it.
pub async fn with_engine<T>(
    config: &Config,
    work: impl AsyncFnOnce(&Engine) -> Result<T>,
) -> Result<T> {
    let running = config
        .private_postgres()
        .and_then(|private| private.running_url(PRIVATE_DATABASE));
    let database = match running {
        Some(url) => Database { url, private: None },
        None => Database::start(config).await?,
    };
    let outcome = async {
        let engine = open_engine(config, &database.url, "").await?;
        let outcome = work(&engine).await;
        engine.stop().await;
        outcome
    };
    let outcome = outcome.await;
    if let Some(private) = database.private {
        private.stop().await;
    }
    outcome
}

pub async fn open_engine(
    config: &Config,
    database_url: &str,
    public_url: &str,
) -> Result<Arc<Engine>> {
    let store = Store::open(database_url, config.database_pool_size)
        .await
        .map_err(database_error)?;
    let stored;
    let key = match (&config.master_key, &config.data_dir) {
        (Some(key), _) => key,
        (None, data_dir) => {
            stored =
                stored_master_key(&store, data_dir.as_ref().context("there is no master key")?)
                    .await?;
            &stored
        }
    };
    let opened = Engine::open(
        store,
        key,
        public_url,
        config.egress.clone(),
        config.bucket.clone(),
    )
    .await;
    opened.map_err(|error| match error {
        OpenError::WrongMasterKey => usage_error(format!("{error}. {WHERE_THE_KEY_GOES}")),
        other => other.into(),
    })
}

pub fn database_error(error: StoreError) -> anyhow::Error {
    match error {
        StoreError::Unsuitable(why) => usage_error(why),
        other => other.into(),
    }
}

pub const WHERE_THE_KEY_GOES: &str = "Give the key that it was first started with, in FENCEPOST_MASTER_KEY, \
    FENCEPOST_MASTER_KEY_FILE or the data directory's master.key.";

async fn stored_master_key(store: &Store, data_dir: &DataDir) -> Result<MasterKey> {
    // A key is generated only for an unused database. A new key could decrypt nothing in a used
    // database, and its file would only mislead.
    if !has_keys(store).await? {
        data_dir.create()?;
        data_dir.create_once(data_dir::MASTER_KEY, &MasterKey::generate().reveal())?;
    }
    let path = data_dir.path().join(data_dir::MASTER_KEY);
    if !path.exists() {
        return Err(usage_error(format!(
            "this database needs its master key, and {} is missing. {WHERE_THE_KEY_GOES}",
            path.display()
        )));
    }
    config::read_master_key(&path)
}

async fn write_client_files(engine: &Engine, data_dir: &DataDir, url: &str) -> Result<()> {
    data_dir.replace(
        data_dir::OPERATOR_TOKEN,
        &engine.tokens.bootstrap(None).await?.token,
    )?;
    data_dir.replace(
        data_dir::DEFAULT_TOKEN,
        &default_tenants_token(engine).await?,
    )?;
    data_dir.replace(data_dir::SERVER_URL, url)
}

pub async fn default_tenants_token(engine: &Engine) -> Result<String> {
    Ok(engine
        .tokens
        .bootstrap(Some(&default_tenant()?))
        .await?
        .token)
}

fn default_tenant() -> Result<fencepost_wire::Name> {
    DEFAULT_TENANT.parse().map_err(anyhow::Error::msg)
}
