//! Puts a file's agents, hooks and budgets. The whole file is checked before anything is changed.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use fencepost_client::{Client, Error};
use fencepost_domain::{agent, budget, hook};
use fencepost_wire::{
    AgentSpec, Budget, Code, HookSpec, Json, Name, Secret, TenantBudgets, decode, suggestion,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::output::{Output, or_dash, table};
use crate::remote::Remote;
use crate::{files, misuse};

#[derive(clap::Args)]
pub struct Arguments {
    /// A YAML or JSON file with `agents:` and `hooks:` maps and a `budgets:` list, or - for standard input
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
    /// The tenant's own.
    budgets: Option<Vec<Budget>>,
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

pub async fn run(Arguments { file, output, remote }: Arguments) -> Result<()> {
    let shown = file.display();
    let manifest = read(&files::read_text(&file)?, file.extension().is_some_and(|ending| ending == "json"))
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
        // Budgets first, so that nothing runs without them. Then agents, since hooks name them.
        if let Some(budgets) = manifest.budgets {
            client.put_budgets(&TenantBudgets { budgets }).await.context("cannot put budgets")?;
            applied.push(Applied { kind: "budgets", name: None, created: false, version: None, url: None });
        }
        for (name, spec) in manifest.agents.into_iter().flatten() {
            let (agent, created) = client
                .put_agent(&name, &spec.unwrap_or_default())
                .await
                .map_err(|error| explain("agents", &name, error))?;
            applied.push(Applied {
                kind: "agent",
                name: Some(name),
                created,
                version: Some(agent.version),
                url: None,
            });
        }
        for (name, spec) in manifest.hooks.into_iter().flatten() {
            let (hook, created) =
                client.put_hook(&name, &spec).await.map_err(|error| explain("hooks", &name, error))?;
            applied.push(Applied {
                kind: "hook",
                name: Some(name),
                created,
                version: Some(hook.version),
                url: Some(hook.url),
            });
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

fn read(text: &str, is_json_file: bool) -> Result<Manifest, String> {
    // JSON is read as such, which keeps every digit of its numbers.
    let json = serde_json::from_str::<Json>(text).or_else(|as_json| {
        yaml_to_json(text)
            .map_err(|as_yaml| if is_json_file { format!("it is not JSON: {as_json}") } else { as_yaml })
    })?;
    if !json.as_str().starts_with('{') {
        return Err("expected a map with `agents:`, `hooks:` or `budgets:`".into());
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
    if manifest.agents.iter().flatten().count() + manifest.hooks.iter().flatten().count() == 0
        && manifest.budgets.is_none()
    {
        return Err("there is nothing under `agents:`, `hooks:` or `budgets:`".into());
    }
    budget::check_all(manifest.budgets.as_deref().unwrap_or_default(), budget::Owner::Shared)
        .map_err(|error| error.detail)?;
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
        let hint = match line.unwrap_or_default() {
            line if line.contains("{{") => "; put the template in quotes",
            line if line.contains("${") => "; put the variable in quotes",
            _ => "",
        };
        format!(
            "{}{hint}{}",
            error.render_with_formatter(&serde_saphyr::UserMessageFormatter),
            files::invisible_trouble(text)
        )
    })?;
    let json = Json::of(&value);
    check_yaml_slips(text, json.as_str())?;
    Ok(json)
}

/// Finds what is good YAML, but silently means something else than it seems to.
fn check_yaml_slips(text: &str, json: &str) -> Result<(), String> {
    let is_content = |line: &&str| !line.trim_start().starts_with('#');
    let with_hash: Vec<_> = text.lines().filter(is_content).filter(|line| line.contains(" #{{")).collect();
    if with_hash.len() > json.matches(" #{{").count() {
        return Err("` #{{` starts a comment, which cuts the value short; put the template in quotes".into());
    }
    // Left blank, these would lift a restriction.
    match ["submitters", "window_seconds"].into_iter().find(|key| {
        let is_blank =
            |line: &str| line.split(" #").next().unwrap_or(line).trim_end().ends_with(&format!("{key}:"));
        json.contains(&format!("\"{key}\":null")) && text.lines().filter(is_content).any(is_blank)
    }) {
        Some(key) => {
            Err(format!("{key}: it is blank; give it a value (`[]` for an empty list), or remove it"))
        }
        None => Ok(()),
    }
}

fn check_hook(spec: &mut HookSpec) -> Result<()> {
    hook::check_spec(spec)?;
    let Some(secrets) = &mut spec.secrets else { return Ok(()) };
    // `${NAME}` keeps the secret itself out of the file.
    for (position, Secret(secret)) in secrets.iter_mut().enumerate() {
        match secret
            .strip_prefix("${")
            .and_then(|rest| rest.strip_suffix('}'))
            .filter(|name| is_variable(name))
        {
            Some(name) => {
                *secret = std::env::var(name)
                    .ok()
                    .with_context(|| format!("secrets[{position}]: the variable {name} is not set"))?;
            }
            // Taken as it stands, a near miss would be a secret that anyone can guess.
            None if secret.contains("${") || secret.strip_prefix('$').is_some_and(is_variable) => {
                bail!(
                    "secrets[{position}]: to read a variable, write exactly \"${{NAME}}\", with no default and no other text"
                );
            }
            None => {}
        }
    }
    Ok(hook::check_secrets(spec.scheme, secrets)?)
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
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
        if spec.secrets.is_none() && client.hook(name).await.is_err_and(|error| error.is(Code::NotFound)) {
            hook::check_secrets(spec.scheme, &[]).map_err(|error| format!("hooks.{name}.{error}"))?;
        }
    }
    Ok(())
}
