//! Defines the ways in which the broker signs in to a model's API, other than with a fixed key.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::check::check_variable_name;
use super::literals::{read_command, resolve_program};
use super::model::check_url;
use super::upstreams::Vendor;

pub(crate) const AWS_KEY_ID: &str = "AWS_ACCESS_KEY_ID";
pub(crate) const AWS_SECRET: &str = "AWS_SECRET_ACCESS_KEY";
pub(crate) const AWS_SESSION: &str = "AWS_SESSION_TOKEN";

/// OAuth's client credentials grant.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OAuth {
    pub token_url: String,
    pub client_id: String,
    /// Names the variable that holds the client's secret.
    pub client_secret_env: String,
    pub scope: Option<String>,
    pub audience: Option<String>,
}

/// AWS Signature Version 4, for Bedrock.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Aws {
    pub region: String,
    /// Prints credentials as AWS's `credential_process` does. Without it, they come from the runner's variables.
    #[serde(default)]
    pub credentials_command: Vec<String>,
}

impl Aws {
    /// Returns Bedrock's address for a vendor's API, up to and including `/v1`.
    pub(super) fn url(&self, vendor: Vendor) -> String {
        let api = if vendor == Vendor::Anthropic {
            "anthropic"
        } else {
            "openai"
        };
        format!(
            "https://bedrock-runtime.{}.amazonaws.com/{api}/v1",
            self.region
        )
    }
}

#[derive(Clone)]
pub(crate) enum SignIn {
    OAuth(OAuth),
    Aws(Aws),
}

impl SignIn {
    pub(super) fn of(oauth: &Option<OAuth>, aws: &Option<Aws>) -> Option<Self> {
        oauth
            .clone()
            .map(Self::OAuth)
            .or(aws.clone().map(Self::Aws))
    }
}

/// Names the variables that must be set for these to sign in.
pub(super) fn variables<'a>(oauth: &'a Option<OAuth>, aws: &Option<Aws>) -> Vec<&'a str> {
    let of_aws = aws
        .iter()
        .filter(|aws| aws.credentials_command.is_empty())
        .flat_map(|_| [AWS_KEY_ID, AWS_SECRET]);
    oauth
        .iter()
        .map(|oauth| oauth.client_secret_env.as_str())
        .chain(of_aws)
        .collect()
}

pub(super) fn check(
    oauth: &Option<OAuth>,
    aws: &mut Option<Aws>,
    base: &Path,
) -> Result<(), String> {
    if let Some(oauth) = oauth {
        check_url("oauth.token_url", &Some(oauth.token_url.clone()), true)?;
        check_variable_name("oauth.client_secret_env", &oauth.client_secret_env)?;
    }
    let Some(Aws {
        region,
        credentials_command: command,
    }) = aws
    else {
        return Ok(());
    };
    if region.is_empty()
        || !region
            .bytes()
            .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
    {
        return Err("aws.region: expected a name such as us-east-1".into());
    }
    if !command.is_empty() {
        read_command("aws.credentials_command", command)?;
        resolve_program("aws.credentials_command", command, base)?;
    }
    Ok(())
}
