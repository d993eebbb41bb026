//! Reads an `apply` file, and checks all that can be checked without a server.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use fencepost_domain::{agent, budget, hook, issuer, schedule, secret, subscription};
use fencepost_wire::{
    AgentSpec, Budget, HookSpec, IssuerSpec, Json, Name, ScheduleSpec, Secret, SecretSpec, SubscriptionSpec,
    decode,
};
use serde::Deserialize;

const SECTIONS: &str =
    "`agents:`, `hooks:`, `schedules:`, `subscriptions:`, `issuers:`, `secrets:` or `budgets:`";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    /// A name with nothing after it takes the defaults.
    pub agents: Option<BTreeMap<Name, Option<AgentSpec>>>,
    pub hooks: Option<BTreeMap<Name, HookSpec>>,
    pub schedules: Option<BTreeMap<Name, ScheduleSpec>>,
    pub subscriptions: Option<BTreeMap<Name, SubscriptionSpec>>,
    pub issuers: Option<BTreeMap<Name, IssuerSpec>>,
    pub secrets: Option<BTreeMap<Name, SecretSpec>>,
    /// The tenant's own.
    pub budgets: Option<Vec<Budget>>,
}

pub fn read(text: &str, is_json_file: bool) -> Result<Manifest, String> {
    // JSON is read as such, which keeps every digit of its numbers.
    let json = serde_json::from_str::<Json>(text).or_else(|as_json| {
        yaml_to_json(text)
            .map_err(|as_yaml| if is_json_file { format!("it is not JSON: {as_json}") } else { as_yaml })
    })?;
    if !json.as_str().starts_with('{') {
        return Err(format!("expected a map with {SECTIONS}"));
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
    if size(&manifest.agents)
        + size(&manifest.hooks)
        + size(&manifest.schedules)
        + size(&manifest.subscriptions)
        + size(&manifest.issuers)
        + size(&manifest.secrets)
        == 0
        && manifest.budgets.is_none()
    {
        return Err(format!("there is nothing under {SECTIONS}"));
    }
    budget::check_all(manifest.budgets.as_deref().unwrap_or_default(), budget::Owner::Shared)
        .map_err(|error| error.detail)?;
    for (name, spec) in manifest.agents.iter().flatten() {
        spec.iter().try_for_each(agent::check_spec).map_err(|error| format!("agents.{name}.{error}"))?;
    }
    for (name, spec) in manifest.hooks.iter_mut().flatten() {
        check_hook(spec).map_err(|error| format!("hooks.{name}.{error:#}"))?;
    }
    for (name, spec) in manifest.schedules.iter().flatten() {
        schedule::check_spec(spec).map_err(|error| format!("schedules.{name}.{error}"))?;
    }
    for (name, spec) in manifest.subscriptions.iter_mut().flatten() {
        check_subscription(spec).map_err(|error| format!("subscriptions.{name}.{error:#}"))?;
    }
    for (name, spec) in manifest.issuers.iter().flatten() {
        issuer::check_spec(spec).map_err(|error| format!("issuers.{name}.{error}"))?;
    }
    for (name, spec) in manifest.secrets.iter_mut().flatten() {
        check_secret(spec).map_err(|error| format!("secrets.{name}.{error:#}"))?;
    }
    Ok(manifest)
}

fn size<T>(section: &Option<BTreeMap<Name, T>>) -> usize {
    section.as_ref().map_or(0, BTreeMap::len)
}

fn yaml_to_json(text: &str) -> Result<Json, String> {
    // `no` and `on` stay words, and an error does not quote the lines around it, where secrets may be.
    let json = Json::of(&fencepost_domain::yaml::parse(text)?);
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
    match ["submitters", "approvers", "requires_approval", "window_seconds", "agent"].into_iter().find(
        |key| {
            let is_blank =
                |line: &str| line.split(" #").next().unwrap_or(line).trim_end().ends_with(&format!("{key}:"));
            json.contains(&format!("\"{key}\":null")) && text.lines().filter(is_content).any(is_blank)
        },
    ) {
        Some(key) => {
            Err(format!("{key}: it is blank; give it a value (`[]` for an empty list), or remove it"))
        }
        None => Ok(()),
    }
}

fn check_hook(spec: &mut HookSpec) -> Result<()> {
    hook::check_spec(spec)?;
    fill_in_all(&mut spec.secrets)?;
    Ok(spec.secrets.iter().try_for_each(|secrets| hook::check_secrets(spec, secrets))?)
}

fn check_subscription(spec: &mut SubscriptionSpec) -> Result<()> {
    subscription::check_spec(spec)?;
    fill_in_all(&mut spec.secrets)?;
    Ok(spec.secrets.iter().try_for_each(|secrets| subscription::check_secrets(spec, secrets))?)
}

fn fill_in_all(secrets: &mut Option<Vec<Secret>>) -> Result<()> {
    let mut all = secrets.iter_mut().flatten().enumerate();
    all.try_for_each(|(position, secret)| fill_in(secret).with_context(|| format!("secrets[{position}]")))
}

fn check_secret(spec: &mut SecretSpec) -> Result<()> {
    spec.value.iter_mut().try_for_each(fill_in).context("value")?;
    Ok(secret::check_spec(spec)?)
}

/// `${NAME}` keeps the secret itself out of the file.
fn fill_in(Secret(secret): &mut Secret) -> Result<()> {
    match secret.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).filter(|name| is_variable(name)) {
        Some(name) => {
            *secret = std::env::var(name).ok().with_context(|| format!("the variable {name} is not set"))?
        }
        // Taken as it stands, a near miss would be a secret that anyone can guess.
        None if secret.contains("${") || secret.strip_prefix('$').is_some_and(is_variable) => {
            bail!("to read a variable, write exactly \"${{NAME}}\", with no default and no other text");
        }
        None => {}
    }
    Ok(())
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
