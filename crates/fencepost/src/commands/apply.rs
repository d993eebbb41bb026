//! Puts a file's agents and hooks. The whole file is checked before anything is changed.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use fencepost_client::Error;
use fencepost_domain::{agent, hook};
use fencepost_wire::{AgentSpec, Code, HookSpec, Json, Name, Secret, decode};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::output::{Output, table};
use crate::remote::Remote;
use crate::{files, misuse};

#[derive(clap::Args)]
pub struct Arguments {
    /// A YAML or JSON file with `agents:` and `hooks:` maps, or - for standard input
    #[arg(short, long)]
    file: PathBuf,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    /// A name with nothing after it takes the defaults.
    agents: Option<BTreeMap<Name, Option<AgentSpec>>>,
    hooks: Option<BTreeMap<Name, HookSpec>>,
}

#[derive(Serialize)]
struct Applied {
    kind: &'static str,
    name: Name,
    created: bool,
    version: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<String>,
}

pub async fn run(Arguments { file, output, remote }: Arguments) -> Result<()> {
    let shown = file.display();
    let manifest = read(&files::read_text(&file)?).map_err(|why| misuse(format!("{shown}: {why}")))?;
    let client = remote.client()?;
    let explain = |kind: &str, name: &Name, error: Error| match error {
        Error::Problem(problem) if problem.code == Code::InvalidRequest.as_str() => {
            misuse(format!("{shown}: {kind}.{name}.{}", problem.detail))
        }
        other => anyhow::Error::from(other).context(format!("cannot put {kind}.{name}")),
    };

    let mut applied = Vec::new();
    let outcome = async {
        // Agents first, since hooks name them.
        for (name, spec) in manifest.agents.into_iter().flatten() {
            let (agent, created) = client
                .put_agent(&name, &spec.unwrap_or_default())
                .await
                .map_err(|error| explain("agents", &name, error))?;
            applied.push(Applied { kind: "agent", name, created, version: agent.version, url: None });
        }
        for (name, spec) in manifest.hooks.into_iter().flatten() {
            let (hook, created) =
                client.put_hook(&name, &spec).await.map_err(|error| explain("hooks", &name, error))?;
            applied.push(Applied { kind: "hook", name, created, version: hook.version, url: Some(hook.url) });
        }
        anyhow::Ok(())
    }
    .await;
    // Also after a failure, so that it is plain how far it got.
    if !applied.is_empty() {
        output.one(&BTreeMap::from([("items", &applied)]), |_| {
            table(applied.iter().map(|item| {
                let state = if item.created { "created".into() } else { format!("version {}", item.version) };
                [item.kind.into(), item.name.to_string(), state, item.url.clone().unwrap_or_default()]
            }))
        });
    }
    outcome
}

fn read(text: &str) -> Result<Manifest, String> {
    // JSON is read as such, which keeps every digit of its numbers.
    let json = serde_json::from_str::<Json>(text).or_else(|_| yaml_to_json(text))?;
    if !json.as_str().starts_with('{') {
        return Err("expected a map with `agents:` or `hooks:`".into());
    }
    let mut manifest: Manifest = decode(json.as_str().as_bytes()).map_err(|error| match error.detail {
        detail
            if detail.ends_with("expected text, not a number")
                || detail.ends_with("expected text, not true or false") =>
        {
            format!("{detail}; put it in quotes")
        }
        detail => detail,
    })?;
    if manifest.agents.iter().flatten().count() + manifest.hooks.iter().flatten().count() == 0 {
        return Err("there is nothing under `agents:` or `hooks:`".into());
    }
    for (name, spec) in manifest.agents.iter().flatten() {
        spec.iter().try_for_each(agent::check_spec).map_err(|error| format!("agents.{name}.{error}"))?;
    }
    for (name, spec) in manifest.hooks.iter_mut().flatten() {
        check_hook(spec).map_err(|error| format!("hooks.{name}.{error:#}"))?;
    }
    Ok(manifest)
}

fn yaml_to_json(text: &str) -> Result<Json, String> {
    // `no` and `on` stay words, and an error does not quote the lines around it, where secrets may be.
    let options = serde_saphyr::options! { strict_booleans: true, leading_zero_numbers_as_strings: true, with_snippet: false };
    let value: Value = serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let line = error
            .location()
            .and_then(|location| text.lines().nth((location.line() as usize).checked_sub(1)?));
        let hint =
            if line.is_some_and(|line| line.contains("{{")) { "; put the template in quotes" } else { "" };
        format!("{}{hint}", error.render_with_formatter(&serde_saphyr::UserMessageFormatter))
    })?;
    Ok(Json::of(&value))
}

fn check_hook(spec: &mut HookSpec) -> Result<()> {
    hook::check_spec(spec)?;
    let Some(secrets) = &mut spec.secrets else { return Ok(()) };
    // `${NAME}` keeps the secret itself out of the file.
    for (position, Secret(secret)) in secrets.iter_mut().enumerate() {
        if let Some(name) = secret.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')) {
            *secret = std::env::var(name)
                .ok()
                .with_context(|| format!("secrets[{position}]: the variable {name} is not set"))?;
        }
    }
    Ok(hook::check_secrets(spec.scheme, secrets)?)
}
