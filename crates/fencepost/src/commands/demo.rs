//! The main story on a real server, through the public API alone.

use anyhow::{Context, Result, ensure};
use fencepost_client::Client;
use fencepost_domain::jose::PublicKey;
use fencepost_domain::receipt;
use fencepost_engine::MasterKey;
use fencepost_runner::{Config, StateDir};
use fencepost_wire::{
    AgentSpec, CreateToken, HookSpec, Json, Name, ReceiptQuery, Scope, Task, TaskState, decode,
};
use serde_json::{Value, json};

use super::hook::{self, Envelope};
use super::task;
use crate::server::{self, Running};

const AGENT: &str = "demo-triage";
const RUNNER: &str = "demo-runner";
const HOOK: &str = "demo-ci";

pub async fn run(server: &Running) -> Result<()> {
    let admin = Client::new(&server.url, Some(&server::default_tenants_token(&server.engine).await?))?;
    let (agent, hook): (Name, Name) =
        (AGENT.parse().map_err(anyhow::Error::msg)?, HOOK.parse().map_err(anyhow::Error::msg)?);
    let secret = MasterKey::generate().reveal();

    let description = Some("Says which steps of a CI job failed".into());
    admin.put_agent(&agent, &AgentSpec { description, lease_seconds: 10, ..AgentSpec::default() }).await?;
    say!("\n1. Made the agent `{agent}`: a queue, with ten-second leases.");
    let (made, _) = admin.put_hook(&hook, &hook_spec(&secret)?).await?;
    say!("2. Made the hook `{hook}`, which gives it failed GitHub jobs: {}", made.url);

    let grant = CreateToken {
        subject: RUNNER.into(),
        scopes: vec![Scope::TasksWork],
        agent: Some(agent.clone()),
        ttl_seconds: None,
    };
    let worker = Client::new(&server.url, Some(&admin.create_token(None, &grant).await?.token))?;
    let command = vec![std::env::current_exe()?.to_string_lossy().into(), "demo-agent".into()];
    let mut config = Config::for_command(agent, command, Vec::new(), Vec::new());
    (config.name, config.drain_seconds) = (Some(RUNNER.parse().map_err(anyhow::Error::msg)?), 1);
    let folder = tempfile::tempdir()?;
    let state = StateDir::open(folder.path()).map_err(anyhow::Error::msg)?;
    say!(
        "3. Started a runner, with a token for that agent alone. Its command is a small script, not a model."
    );
    let working = async { Ok(fencepost_runner::run(worker, config, state, server.stop.clone()).await?) };
    let story = async {
        server
            .stop
            .run_until_cancelled(tell(&admin, &hook, secret, &server.data_dir_flag))
            .await
            .unwrap_or(Ok(()))
    };
    tokio::try_join!(working, story).map(drop)
}

async fn tell(admin: &Client, hook: &Name, secret: String, data_dir_flag: &str) -> Result<()> {
    let envelope =
        Envelope { secret: Some(secret), event: Some("workflow_job".into()), ..Envelope::default() };
    let accepted = hook::send(admin, hook, failed_job().to_string().into(), envelope).await?;
    let id = accepted.task_id.with_context(|| format!("the sample delivery was {}", accepted.outcome))?;
    say!("4. Posted a signed `workflow_job` delivery. It became {id}:");
    let task =
        task::watch(admin, id, |event| say!("     {}  {}", event.at.format("%T%.3f"), event.kind)).await?;
    ensure!(
        task.state == TaskState::Succeeded,
        "the sample task's state is `{}`: {}",
        task.state,
        task.reason.unwrap_or_default()
    );
    say!(
        "5. \"{}\" {}. Its result:\n     {}",
        task.title,
        task.state,
        task.result.unwrap_or_else(Json::null).as_str()
    );

    let keys = PublicKey::from_jwks(&json!(admin.jwks().await?)).unwrap_or_default();
    let signed = admin.task_receipt(id, &ReceiptQuery::default()).await?;
    let statement = receipt::verify(&signed, &keys).map_err(anyhow::Error::msg)?;
    say!(
        "6. Its receipt verifies, and binds the result {}",
        statement["predicate"]["task"]["result"].as_str().unwrap_or_default()
    );

    let program = std::env::args().next().unwrap_or("fencepost".into());
    say!("\nThe server and the runner stay up until Ctrl-C. In another terminal, try:");
    say!("  {program} task list{data_dir_flag}\n  {program} task get {id}{data_dir_flag}");
    say!("  {program} receipt get {id}{data_dir_flag} | {program} receipt verify -{data_dir_flag}");
    say!("The API is described at {}/docs", admin.base_url());
    Ok(())
}

fn hook_spec(secret: &str) -> Result<HookSpec> {
    let spec = json!({
        "scheme": "github",
        "secrets": [secret],
        "routes": [{
            "match": {"headers": {"X-GitHub-Event": "workflow_job"}, "fields": {"workflow_job.conclusion": "failure"}},
            "agent": AGENT,
            "title": "Triage {{ body.workflow_job.name }} in {{ source.repository }}",
        }],
    });
    Ok(decode(spec.to_string().as_bytes())?)
}

/// The parts of GitHub's event that the sample reads.
fn failed_job() -> Value {
    json!({
        "action": "completed",
        "repository": {"full_name": "example/shop"},
        "workflow_job": {
            // A new job each time: the same body again would be a duplicate.
            "id": chrono::Utc::now().timestamp_millis(),
            "name": "test",
            "head_sha": "5d1c0a7e93b24f68a0c3e17d94b6f2085ac7e3d1",
            "conclusion": "failure",
            "steps": [
                {"name": "Check out", "conclusion": "success"},
                {"name": "Build", "conclusion": "success"},
                {"name": "Run the tests", "conclusion": "failure"},
                {"name": "Upload coverage", "conclusion": "skipped"},
            ],
        },
    })
}

/// Reads a task on standard input and prints a result, as any runner's command does.
pub fn agent() -> Result<()> {
    let task: Task = serde_json::from_reader(std::io::stdin().lock())?;
    let input: Value = serde_json::from_str(task.input.unwrap_or_else(Json::null).as_str())?;
    let steps = input["workflow_job"]["steps"].as_array().into_iter().flatten();
    let failed: Vec<_> =
        steps.filter(|step| step["conclusion"] == "failure").map(|step| &step["name"]).collect();
    say!("{}", json!({"commit": task.source.and_then(|source| source.commit), "failed_steps": failed}));
    Ok(())
}
