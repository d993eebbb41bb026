//! One SDK's tenant, and that SDK's programs.

use std::ops::Deref;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tempfile::TempDir;
use tokio::process::Command;

use super::proxy::Proxy;
use crate::support::*;

pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sdk {
    Python,
    AsyncPython,
    TypeScript,
    Rust,
}

pub const ALL: [Sdk; 4] = [Sdk::Python, Sdk::AsyncPython, Sdk::TypeScript, Sdk::Rust];

pub struct Scene {
    pub sdk: Sdk,
    pub admin: Api,
    pub approver: Api,
    /// The SDK's programs reach the server through this.
    pub relay: Relay,
    /// It has the least that a worker needs.
    pub worker_token: String,
    folder: TempDir,
}

/// Runs a case for each SDK, with this policy for the agent `worker`.
pub async fn for_each_sdk(policy: Value, case: impl AsyncFn(&App, &Scene)) {
    let app = App::start().await;
    let scenes = Scene::of_each(&app, &ALL, policy).await;
    in_each(&scenes, async |scene| case(&app, scene).await).await;
}

/// Runs one part of a case in all scenes at once, and names the SDKs that fail.
pub async fn in_each<T>(scenes: &[Scene], part: impl AsyncFn(&Scene) -> T) -> Vec<T> {
    let runs = scenes
        .iter()
        .map(|scene| AssertUnwindSafe(part(scene)).catch_unwind());
    let outcomes = join_all(runs).await;
    let failed = scenes
        .iter()
        .zip(&outcomes)
        .filter(|(_, outcome)| outcome.is_err());
    assert_eq!(
        Vec::from_iter(failed.map(|(scene, _)| scene.sdk)),
        [],
        "these SDKs failed"
    );
    outcomes.into_iter().flatten().collect()
}

/// Builds a command that has none of the developer's settings.
pub fn clean(program: impl AsRef<std::ffi::OsStr>, url: &str, token: &str) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .envs([("FENCEPOST_URL", url), ("FENCEPOST_TOKEN", token)])
        .kill_on_drop(true);
    command
}

impl Scene {
    pub async fn of_each(app: &App, sdks: &[Sdk], policy: Value) -> Vec<Self> {
        join_all(sdks.iter().map(async |&sdk| {
            let slug = format!("{sdk:?}").to_lowercase();
            let admin = app.tenant(&slug).await;
            admin.agent("worker", policy.clone()).await;
            admin.agent("typed", json!({})).await;
            let mint = async |subject: &str, scopes: Value| {
                let grant = json!({"subject": subject, "scopes": scopes});
                let minted = app
                    .operator()
                    .post(&format!("/tenants/{slug}/tokens"), grant)
                    .await;
                minted.expect(201)["token"].as_str().unwrap().to_owned()
            };
            Self {
                sdk,
                approver: admin.with_token(&mint("approver", json!(["approvals:decide"])).await),
                worker_token: mint("worker", json!(["tasks:work"])).await,
                relay: Relay::to(&app.url).await,
                folder: TempDir::new().unwrap(),
                admin,
            }
        }))
        .await
    }

    /// Builds the command for `worker` or `client`, among the SDK's test programs.
    pub fn program(&self, name: &str, token: &str) -> Command {
        let (program, arguments) = match self.sdk {
            Sdk::Python | Sdk::AsyncPython => (
                "python3".into(),
                vec![format!("sdk/python/tests/programs/{name}.py")],
            ),
            Sdk::TypeScript => (
                "node".into(),
                vec![format!("sdk/typescript/test/programs/{name}.js")],
            ),
            Sdk::Rust => (
                std::env::current_exe().unwrap(),
                [
                    "--ignored",
                    "--nocapture",
                    "--exact",
                    "outside::sdks::rust_worker::main",
                ]
                .map(String::from)
                .into(),
            ),
        };
        let mut command = clean(program, &self.relay.url, token);
        command
            .args(arguments)
            .current_dir(ROOT)
            .env("CONCURRENCY", "1")
            .envs((self.sdk == Sdk::AsyncPython).then_some(("ASYNC", "1")));
        command
    }

    pub fn worker(&self) -> Process {
        self.worker_with(&[])
    }

    pub fn worker_with(&self, variables: &[(&str, &str)]) -> Process {
        Process::start(
            self.program("worker", &self.worker_token)
                .envs(variables.iter().copied()),
        )
    }

    /// Starting the programs takes both cores, so a case with a short lease waits for that.
    pub async fn ready_worker(&self, variables: &[(&str, &str)]) -> Process {
        let worker = self.worker_with(variables);
        self.result(
            &self
                .create(json!({"agent": "typed", "input": {"count": 1}}))
                .await,
        )
        .await;
        worker
    }

    pub async fn behind_proxy(&self) -> Proxy {
        let proxy = Proxy::to(&self.admin.url).await;
        self.relay.lead_to(&proxy.url);
        proxy
    }

    /// Makes a task whose handler does these steps, each a name and a value.
    pub async fn give(&self, steps: Value) -> Value {
        self.create(json!({"input": steps})).await
    }

    /// Returns a step that blocks its handler until `open_gate`.
    pub fn gate(&self) -> Value {
        json!(["block_until", self.folder.path().join("gate")])
    }

    pub fn open_gate(&self) {
        std::fs::write(self.folder.path().join("gate"), "").unwrap();
    }

    pub async fn attempts(&self, task: &Value) -> Value {
        let mut attempts = self
            .all(&format!("/tasks/{}/attempts?limit=200", id(task)))
            .await;
        attempts
            .as_array_mut()
            .unwrap()
            .sort_by_key(|attempt| attempt["number"].as_u64());
        attempts
    }

    /// Waits for a task to succeed at its first attempt, and returns its result.
    pub async fn result(&self, task: &Value) -> Value {
        let ended = self.until_finished(task).await;
        assert_eq!(ended["state"], "succeeded", "{}", ended["reason"]);
        assert_eq!(ended["latest_attempt"]["number"], 1);
        ended["result"].clone()
    }

    /// Waits for a task to fail at its first attempt, for a reason with these phrases.
    pub async fn fails_at_once(&self, task: &Value, phrases: &[&str]) {
        let ended = self.until_finished(task).await;
        assert_eq!(ended["state"], "failed");
        assert_eq!(ended["latest_attempt"]["number"], 1);
        assert_says(&ended["reason"], phrases);
    }
}

impl Deref for Scene {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.admin
    }
}
