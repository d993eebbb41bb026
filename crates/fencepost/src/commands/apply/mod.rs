//! Puts what a file describes. The whole file is checked before anything is changed.

pub mod manifest;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use fencepost_client::{Client, Error};
use fencepost_domain::{hook, workflow};
use fencepost_wire::{Code, Name, TenantBudgets, suggestion};
use manifest::Manifest;
use serde::Serialize;

use crate::misuse;
use crate::output::{Output, or_dash, table};
use crate::remote::Remote;

#[derive(clap::Args)]
pub struct Arguments {
    /// A YAML or JSON file with maps such as `agents:`, `hooks:` and `schedules:`, and a `budgets:` list, or - for standard input
    #[arg(short, long)]
    file: PathBuf,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Serialize)]
struct Applied {
    kind: &'static str,
    name: Option<Name>,
    created: bool,
    version: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<String>,
}

impl Applied {
    fn named(kind: &'static str, name: Name, created: bool, version: u32) -> Self {
        Self { kind, name: Some(name), created, version: Some(version), url: None }
    }
}

pub async fn run(Arguments { file, output, remote }: Arguments) -> Result<()> {
    let shown = file.display();
    let (text, document) = manifest::document(&file)?;
    let manifest = manifest::read(&text, &document).map_err(|why| misuse(format!("{shown}: {why}")))?;
    let client = remote.client()?;
    check_references(&client, &manifest).await.map_err(|why| misuse(format!("{shown}: {why}")))?;
    let explain = |kind: &str, name: &Name, error: Error| match error {
        Error::Problem(problem) if problem.code == Code::InvalidRequest.as_str() => {
            misuse(format!("{shown}: {kind}.{name}.{}", problem.detail))
        }
        other => anyhow::Error::from(other).context(format!("cannot put {kind}.{name}")),
    };

    let mut applied = Vec::new();
    let outcome = async {
        // Budgets first, so that nothing runs without them. Then what the others name.
        if let Some(budgets) = manifest.budgets {
            client.put_budgets(&TenantBudgets { budgets }).await.context("cannot put budgets")?;
            applied.push(Applied { kind: "budgets", name: None, created: false, version: None, url: None });
        }
        for (name, spec) in manifest.secrets.into_iter().flatten() {
            let (secret, created) =
                client.put_secret(&name, &spec).await.map_err(|error| explain("secrets", &name, error))?;
            applied.push(Applied::named("secret", name, created, secret.version));
        }
        for (name, spec) in manifest.agents.into_iter().flatten() {
            let (agent, created) = client
                .put_agent(&name, &spec.unwrap_or_default())
                .await
                .map_err(|error| explain("agents", &name, error))?;
            applied.push(Applied::named("agent", name, created, agent.version));
        }
        for (name, spec) in manifest.issuers.into_iter().flatten() {
            let (issuer, created) =
                client.put_issuer(&name, &spec).await.map_err(|error| explain("issuers", &name, error))?;
            applied.push(Applied::named("issuer", name, created, issuer.version));
        }
        for (name, spec) in manifest.subscriptions.into_iter().flatten() {
            let (subscription, created) = client
                .put_subscription(&name, &spec)
                .await
                .map_err(|error| explain("subscriptions", &name, error))?;
            applied.push(Applied::named("subscription", name, created, subscription.version));
        }
        for (name, spec) in manifest.checked_workflows.into_iter().flatten() {
            let (workflow, created) = client
                .put_workflow(&name, &spec)
                .await
                .map_err(|error| explain("workflows", &name, error))?;
            applied.push(Applied::named("workflow", name, created, workflow.version));
        }
        for (name, spec) in manifest.schedules.into_iter().flatten() {
            let (schedule, created) = client
                .put_schedule(&name, &spec)
                .await
                .map_err(|error| explain("schedules", &name, error))?;
            applied.push(Applied::named("schedule", name, created, schedule.version));
        }
        for (name, spec) in manifest.hooks.into_iter().flatten() {
            let (hook, created) =
                client.put_hook(&name, &spec).await.map_err(|error| explain("hooks", &name, error))?;
            applied
                .push(Applied { url: Some(hook.url), ..Applied::named("hook", name, created, hook.version) });
        }
        anyhow::Ok(())
    }
    .await;
    // Also after a failure, so that it is plain how far it got.
    if !applied.is_empty() {
        output.one(&BTreeMap::from([("items", &applied)]), |_| {
            table(applied.iter().map(|item| {
                let state = match item.version {
                    _ if item.created => "created".into(),
                    Some(version) => format!("version {version}"),
                    None => "set".into(),
                };
                [item.kind.into(), or_dash(item.name.as_ref()), state, item.url.clone().unwrap_or_default()]
            }))
        });
    }
    outcome
}

/// Finds what the server would refuse halfway through the file. A token that cannot read goes without.
async fn check_references(client: &Client, manifest: &Manifest) -> Result<(), String> {
    let (mut agents, mut secrets, mut workflows) = (Vec::new(), Vec::new(), Vec::new());
    for (name, spec) in manifest.checked_workflows.iter().flatten() {
        agents.extend(
            workflow::named_agents(spec).map(|(field, agent)| (format!("workflows.{name}.{field}"), agent)),
        );
        secrets.extend(
            workflow::named_secrets(spec)
                .map(|(field, secret)| (format!("workflows.{name}.{field}"), secret)),
        );
        let children = spec.steps.iter().filter_map(|(id, step)| {
            Some((format!("workflows.{name}.steps.{id}.workflow"), step.workflow.as_ref()?))
        });
        workflows.extend(children);
    }
    for (name, spec) in manifest.agents.iter().flatten() {
        let named = spec.iter().flat_map(|spec| &spec.wake_secret_name);
        secrets.extend(named.map(|secret| (format!("agents.{name}.wake_secret_name"), secret)));
    }
    for (name, spec) in manifest.hooks.iter().flatten() {
        agents
            .extend(hook::named_agents(spec).map(|(field, agent)| (format!("hooks.{name}.{field}"), agent)));
        secrets.extend(spec.secret_names.iter().map(|secret| (format!("hooks.{name}.secret_names"), secret)));
        workflows.extend(
            hook::named_workflows(spec).map(|(field, workflow)| (format!("hooks.{name}.{field}"), workflow)),
        );
        if spec.secrets.is_none() && client.hook(name).await.is_err_and(|error| error.is(Code::NotFound)) {
            hook::check_secrets(spec, &[]).map_err(|error| format!("hooks.{name}.{error}"))?;
        }
    }
    for (name, spec) in manifest.schedules.iter().flatten() {
        agents.extend(spec.agent.clone().map(|agent| (format!("schedules.{name}.agent"), agent)));
        workflows
            .extend(spec.workflow.as_ref().map(|workflow| (format!("schedules.{name}.workflow"), workflow)));
    }
    for (name, spec) in manifest.subscriptions.iter().flatten() {
        agents.extend(spec.agent.clone().map(|agent| (format!("subscriptions.{name}.agent"), agent)));
        let named = spec.secret_names.iter().chain(&spec.secret_name);
        secrets.extend(named.map(|secret| (format!("subscriptions.{name}"), secret)));
    }

    for (field, agent) in agents {
        check_reference(&field, "agent", &agent, &manifest.agents, client.agent(&agent)).await?;
    }
    for (field, workflow) in workflows {
        check_reference(&field, "workflow", workflow, &manifest.checked_workflows, client.workflow(workflow))
            .await?;
    }
    for (field, secret) in secrets {
        check_reference(&field, "secret", secret, &manifest.secrets, client.secret(secret)).await?;
    }
    Ok(())
}

async fn check_reference<T, U>(
    field: &str,
    kind: &str,
    name: &Name,
    section: &Option<BTreeMap<Name, T>>,
    on_server: impl Future<Output = Result<U, Error>>,
) -> Result<(), String> {
    let in_file = || section.iter().flatten().map(|(name, _)| name.as_str());
    if in_file().any(|own| own == name.as_str())
        || !on_server.await.is_err_and(|error| error.is(Code::NotFound))
    {
        return Ok(());
    }
    let fix = suggestion(name.as_str(), in_file()).map(|fix| format!("; did you mean `{fix}`?"));
    Err(format!("{field}: there is no {kind} `{name}`{}", fix.unwrap_or_default()))
}
