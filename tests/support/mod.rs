//! What the tests share. [`App`] is the usual start: a server on a database of its own.

mod api;
mod approvals;
mod company_proxy;
mod database;
mod machine;
mod peer;
mod process;
mod relay;
mod runs;
mod signer;
mod stream;

use std::ops::Deref;
use std::time::{Duration, Instant};

pub use api::{Api, Reply, id};
use aws_lc_rs::hmac;
pub use company_proxy::CompanyProxy;
pub use database::{Database, FLOW_LOCK, STALL, postgres_options};
pub use machine::{Machine, find_tool};
pub use peer::{Asked, Peer};
pub use process::{Finished, Process, Server, fencepost, is_running, run, send_signal, started_by};
pub use relay::Relay;
pub use runs::states;
pub use serde_json::{Value, json};
pub use signer::Signer;
pub use stream::Stream;
use tempfile::TempDir;

/// How long a test waits for something that must happen. It is no measure of speed.
pub const PATIENCE: Duration = Duration::from_secs(45);

/// Polls until `check` gives a value.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = check().await {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

/// A server, and calls to it as an admin of the tenant `default`.
pub struct App {
    pub admin: Api,
    pub server: Server,
    pub database: Database,
    pub directory: TempDir,
}

impl App {
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    pub async fn start_with(flags: &[&str]) -> Self {
        Self::start_on(Database::create_migrated().await, flags).await
    }

    pub async fn start_on(database: Database, flags: &[&str]) -> Self {
        let directory = TempDir::new().unwrap();
        let server = Server::start(
            fencepost(&["serve", "--database-url", &database.url])
                .args(flags)
                .arg("--data-dir")
                .arg(directory.path()),
        )
        .await;
        let admin = Api::new(
            &server.url,
            &std::fs::read_to_string(directory.path().join("default.token")).unwrap(),
        );
        Self {
            admin,
            server,
            database,
            directory,
        }
    }

    /// Starts a server that may call a [`Peer`].
    pub async fn calling_loopback() -> Self {
        Self::start_with(&["--egress-allow", "127.0.0.1"]).await
    }

    /// Starts a server with one agent, `worker`.
    pub async fn with_agent(policy: Value) -> Self {
        let app = Self::start().await;
        app.agent("worker", policy).await;
        app
    }

    /// Another server on the same database, with no disk of its own, and the admin's calls to it.
    pub async fn replica(&self) -> (Server, Api) {
        let mut command = fencepost(&[
            "serve",
            "--database-url",
            &self.database.url,
            "--egress-allow",
            "127.0.0.1",
        ]);
        let server =
            Server::start(command.env("FENCEPOST_MASTER_KEY", self.file("master.key"))).await;
        let admin = self.admin.at(&server.url);
        (server, admin)
    }

    /// Starts the server again, after it has been stopped. Its port is new, since the old one may
    /// be taken.
    pub async fn revive(&mut self) {
        (self.server, self.admin) = self.replica().await;
    }

    pub fn file(&self, name: &str) -> String {
        std::fs::read_to_string(self.directory.path().join(name)).unwrap()
    }

    pub fn operator(&self) -> Api {
        self.admin.with_token(&self.file("operator.token"))
    }

    /// Returns what Prometheus would scrape.
    pub async fn metrics(&self) -> String {
        let grant = json!({"subject": "prometheus", "scopes": ["metrics:read"]});
        let minted = self
            .operator()
            .post("/tenants/default/tokens", grant)
            .await
            .expect(201);
        self.with_token(minted["token"].as_str().unwrap())
            .get("/metrics")
            .await
            .text
    }

    pub async fn tenant(&self, slug: &str) -> Api {
        self.operator().new_tenant(slug).await
    }

    /// Builds the command line, set up as someone on the server's machine would have it.
    pub fn cli(&self, arguments: &[&str]) -> tokio::process::Command {
        let mut command = fencepost(arguments);
        command
            .env("FENCEPOST_DATA_DIR", self.directory.path())
            .current_dir(self.directory.path());
        command
    }

    /// Runs a command whose arguments have no spaces.
    pub async fn run(&self, line: &str) -> Finished {
        run(&mut self.cli(&line.split(' ').collect::<Vec<_>>())).await
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.directory.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
    }

    /// Moves the end of a lease into the past, which is quicker and surer than waiting for it.
    pub async fn let_lapse(&self, lease: &Value) {
        self.database.execute(&lapse(lease)).await;
    }

    /// Moves the end of the lease that a runner holds on this task into the past.
    pub async fn let_run_lapse(&self, task: &Value) {
        self.let_lapse(&json!({"attempt": self.task(task).await["latest_attempt"]}))
            .await;
    }
}

impl Deref for App {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.admin
    }
}

pub fn lapse(lease: &Value) -> String {
    let attempt: fencepost_wire::AttemptId = id(&lease["attempt"]).parse().unwrap();
    format!(
        "update fencepost.attempts set lease_expires_at = now() - interval '1 hour' where id = '{}'",
        attempt.0
    )
}

/// HMAC-SHA256, for signing without the server's code.
pub fn mac(key: &[u8], message: impl AsRef<[u8]>) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message.as_ref())
        .as_ref()
        .into()
}

pub fn sha256(content: impl AsRef<[u8]>) -> String {
    let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, content.as_ref());
    format!("sha256:{}", data_encoding::HEXLOWER.encode(hash.as_ref()))
}

/// Checks that a text has each of these phrases.
#[track_caller]
pub fn assert_says(text: impl ToString, phrases: &[&str]) {
    let text = text.to_string();
    for phrase in phrases {
        assert!(text.contains(phrase), "`{phrase}` is not in: {text:.4000}");
    }
}

pub fn time(value: &Value) -> chrono::DateTime<chrono::Utc> {
    value.as_str().unwrap().parse().unwrap()
}

/// Returns one field of each item of a list.
pub fn pluck(items: &Value, field: &str) -> Value {
    items
        .as_array()
        .unwrap()
        .iter()
        .map(|item| {
            item.pointer(&format!("/{field}"))
                .cloned()
                .unwrap_or_default()
        })
        .collect()
}
