//! Puts what a file describes. The whole file is checked before anything is changed.

mod manifest;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use fencepost_client::{Client, Error};
use fencepost_domain::hook;
use fencepost_wire::{Code, Name, TenantBudgets, suggestion};
use manifest::Manifest;
use serde::Serialize;

use crate::output::{Output, or_dash, table};
use crate::remote::Remote;
use crate::{files, misuse};

#[derive(clap::Args)]
pub struct Arguments {
    /// A YAML or JSON file with `agents:`, `hooks:`, `issuers:` and `secrets:` maps and a `budgets:` list, or - for standard input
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
    let manifest =
        manifest::read(&files::read_text(&file)?, file.extension().is_some_and(|ending| ending == "json"))
            .map_err(|why| misuse(format!("{shown}: {why}")))?;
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
        for (name, spec) in manifest.agents.into_iter().flatten() {
            let (agent, created) = client
                .put_agent(&name, &spec.unwrap_or_default())
                .await
                .map_err(|error| explain("agents", &name, error))?;
            applied.push(Applied::named("agent", name, created, agent.version));
        }
        for (name, spec) in manifest.secrets.into_iter().flatten() {
            let (secret, created) =
                client.put_secret(&name, &spec).await.map_err(|error| explain("secrets", &name, error))?;
            applied.push(Applied::named("secret", name, created, secret.version));
        }
        for (name, spec) in manifest.issuers.into_iter().flatten() {
            let (issuer, created) =
                client.put_issuer(&name, &spec).await.map_err(|error| explain("issuers", &name, error))?;
            applied.push(Applied::named("issuer", name, created, issuer.version));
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
    let in_file = || manifest.agents.iter().flatten().map(|(name, _)| name.as_str());
    for (name, spec) in manifest.hooks.iter().flatten() {
        for (field, agent) in
            hook::named_agents(spec).filter(|(_, agent)| !in_file().any(|own| own == agent.as_str()))
        {
            if client.agent(&agent).await.is_err_and(|error| error.is(Code::NotFound)) {
                let fix = suggestion(agent.as_str(), in_file()).map(|fix| format!("; did you mean `{fix}`?"));
                return Err(format!(
                    "hooks.{name}.{field}: there is no agent `{agent}`{}",
                    fix.unwrap_or_default()
                ));
            }
        }
        for secret in spec
            .secret_names
            .iter()
            .filter(|secret| !manifest.secrets.iter().any(|own| own.contains_key(secret)))
        {
            if client.secret(secret).await.is_err_and(|error| error.is(Code::NotFound)) {
                return Err(format!("hooks.{name}.secret_names: there is no secret `{secret}`"));
            }
        }
        if spec.secrets.is_none() && client.hook(name).await.is_err_and(|error| error.is(Code::NotFound)) {
            hook::check_secrets(spec, &[]).map_err(|error| format!("hooks.{name}.{error}"))?;
        }
    }
    Ok(())
}
