//! Defines and checks the settings of the `model` driver.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::Path;

use fencepost_client::is_loopback;
use fencepost_domain::infra::schema::Schema;
use fencepost_wire::Json;
use serde::{Deserialize, Serialize};
use url::Url;

use super::literals::{read_command, resolve_program};
use super::sign_in::{self, Aws, OAuth};
use super::{Agent, OnChange};

const DEFAULT_CONTEXT_TOKENS: u32 = 100_000;
const OWN_FIELDS: [&str; 6] = [
    "model",
    "messages",
    "input",
    "system",
    "instructions",
    "tools",
];

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    /// Chat completions.
    Openai,
    Responses,
    Anthropic,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    pub api: Api,
    pub name: String,
    /// This is the base URL, up to and including `/v1`. It defaults to the vendor's own.
    pub url: Option<String>,
    /// Names the variable that holds the model's key.
    pub key_env: Option<String>,
    pub context_tokens: Option<NonZeroU32>,
    pub max_output_tokens: Option<NonZeroU32>,
    /// This is the price of a million tokens, which equals the price of one token in millionths.
    pub input_price: Option<f64>,
    pub output_price: Option<f64>,
    /// These are added to each request, as in `{reasoning = {effort = "high"}}`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub options: BTreeMap<String, serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oauth: Option<OAuth>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aws: Option<Aws>,
}

impl Model {
    pub(crate) fn context_tokens(&self) -> u32 {
        self.context_tokens
            .map_or(DEFAULT_CONTEXT_TOKENS, u32::from)
    }

    /// Names the variables that hold what it signs in with.
    pub(crate) fn secret_variables(&self) -> impl Iterator<Item = &str> {
        self.key_env
            .as_deref()
            .into_iter()
            .chain(sign_in::variables(&self.oauth, &self.aws))
    }

    fn check(&mut self, base: &Path) -> Result<(), String> {
        let ways = [
            self.key_env.is_some(),
            self.oauth.is_some(),
            self.aws.is_some(),
        ];
        if ways.iter().filter(|is_set| **is_set).count() > 1 {
            return Err(": give only one of `key_env`, `oauth` and `aws`".into());
        }
        check_url("url", &self.url, ways.contains(&true)).map_err(|why| format!(".{why}"))?;
        sign_in::check(&self.oauth, &mut self.aws, base).map_err(|why| format!(".{why}"))?;
        if self.oauth.is_some() && self.url.is_none() {
            return Err(".url: is needed with `oauth`".into());
        }
        if [self.input_price, self.output_price]
            .iter()
            .flatten()
            .any(|price| !(0.0..1e6).contains(price))
        {
            return Err(": a price is from 0 to a million".into());
        }
        if self.input_price.is_some() != self.output_price.is_some() {
            return Err(": give both `input_price` and `output_price`, or neither".into());
        }
        if let Some(name) = OWN_FIELDS
            .iter()
            .find(|name| self.options.contains_key(**name))
        {
            return Err(format!(".options: the driver sets `{name}` itself"));
        }
        // OpenAI's newer models refuse tools in chat completions.
        let is_at_openai = self.url.as_deref().map_or(self.aws.is_none(), |url| {
            url.starts_with("https://api.openai.com/")
        });
        if self.api == Api::Openai && is_at_openai {
            self.api = Api::Responses;
        }
        Ok(())
    }
}

pub(super) fn check_models(models: &mut [Model], base: &Path) -> Result<(), String> {
    let mut each = models.iter_mut().enumerate();
    each.try_for_each(|(place, model)| {
        model
            .check(base)
            .map_err(|why| format!("models[{place}]{why}"))
    })
}

/// Returns the command that runs the model loop.
pub(super) fn own_command() -> Result<Vec<String>, String> {
    let own = std::env::current_exe()
        .map_err(|error| format!("driver: cannot find this program: {error}"))?;
    Ok(vec![own.to_string_lossy().into(), COMMAND.into()])
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolServer {
    pub command: Vec<String>,
    /// Only this server's `command` gets these variables.
    pub secret_env: Vec<String>,
    pub url: Option<String>,
    /// Names the variable that holds a bearer token for the `url`.
    pub token_env: Option<String>,
    /// Only these tools are offered. By default all tools are offered.
    pub only: Option<Vec<String>>,
    /// A person must allow each call to these tools. `*` stands for all tools.
    pub ask: Vec<String>,
    /// The arguments and results of these tools are kept out of the task's log.
    pub unlogged: Vec<String>,
    /// This is the address of the provider that signs the server's tools.
    pub schemapin: Option<String>,
    /// Whether each request is signed with the agent's own key.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub aauth: bool,
    pub timeout_seconds: Option<NonZeroU32>,
}

impl Agent {
    /// Checks the `model` driver's settings. Then sets the agent's command to this executable, so
    /// that the agent is launched like any other.
    pub(super) fn check_model(&mut self, base: &Path) -> Result<(), String> {
        check_models(&mut self.models, base)?;
        self.secret_env
            .extend(self.models.iter().flat_map(|model| model.key_env.clone()));
        self.aauth
            .iter_mut()
            .try_for_each(|identity| identity.check(base))?;
        for (name, server) in &mut self.tool_servers {
            if server.aauth && (self.aauth.is_none() || server.url.is_none()) {
                return Err(format!(
                    "tool_servers.{name}.aauth: needs a `url`, and an `aauth` section of the agent's"
                ));
            }
            server
                .check(base)
                .map_err(|why| format!("tool_servers.{name}.{why}"))?;
            self.secret_env
                .extend(server.secret_env.iter().chain(&server.token_env).cloned());
        }
        if let Some(schema) = &self.output_schema {
            Schema::new("output_schema", &Json::of(schema)).map_err(|error| error.detail)?;
        }
        self.command = own_command()?;
        self.on_change = Some(OnChange::Accept);
        Ok(())
    }
}

impl ToolServer {
    fn check(&mut self, base: &Path) -> Result<(), String> {
        match (&self.url, self.command.is_empty()) {
            (None, false) if self.token_env.is_some() => {
                return Err("token_env: is for a `url`; a `command` takes `secret_env`".into());
            }
            (Some(_), true) if !self.secret_env.is_empty() => {
                return Err("secret_env: is for a `command`; a `url` takes `token_env`".into());
            }
            (None, false) => {
                read_command("command", &mut self.command)?;
                resolve_program("command", &mut self.command, base)?;
            }
            (Some(_), true) => check_url("url", &self.url, self.token_env.is_some())?,
            _ => return Err("command: give either it or a `url`".into()),
        }
        match self.schemapin.as_deref().map(Url::parse) {
            Some(url) if url.as_ref().map(Url::scheme) != Ok("https") => Err(
                "schemapin: expected the provider's address, such as https://tools.example.com"
                    .into(),
            ),
            _ => Ok(()),
        }
    }
}

pub(super) fn check_url(key: &str, text: &Option<String>, has_secret: bool) -> Result<(), String> {
    let Some(text) = text else { return Ok(()) };
    match Url::parse(text).as_ref().map(Url::scheme) {
        Ok("http") if has_secret && !is_loopback(text) => Err(format!(
            "{key}: a key is sent only over HTTPS, or to this machine"
        )),
        Ok("http" | "https") => Ok(()),
        _ => Err(format!(
            "{key}: expected an address that starts with https://"
        )),
    }
}

/// This subcommand calls [`work_as_model_agent`].
const COMMAND: &str = "model-agent";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn openai_itself_is_called_through_its_responses_api() {
        for (url, expected) in [
            (None, Api::Responses),
            (Some("https://api.openai.com/v1"), Api::Responses),
            (Some("https://gateway.test/v1"), Api::Openai),
        ] {
            let mut model: Model = serde_json::from_value(
                serde_json::json!({"api": "openai", "name": "m", "url": url}),
            )
            .unwrap();
            model.check(Path::new("/")).unwrap();
            assert!(model.api == expected, "{url:?}");
        }
    }
}
