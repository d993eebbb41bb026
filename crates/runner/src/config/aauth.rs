//! Defines the identity with which an agent signs its requests to tool servers.

use std::path::{Path, PathBuf};

use aws_lc_rs::signature::Ed25519KeyPair;
use fencepost_domain::infra::jose;
use serde::{Deserialize, Serialize};
use url::Url;

use super::check::resolve_secret;
use crate::infra::files;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AAuth {
    /// Tool servers look for the agent's public key at this address.
    pub issuer: String,
    /// Holds the agent's Ed25519 key, as PEM.
    pub key_file: PathBuf,
}

impl AAuth {
    pub(super) fn check(&mut self, base: &Path) -> Result<(), String> {
        let url = Url::parse(self.issuer.trim()).ok();
        let url =
            url.filter(|url| url.scheme() == "https" && url.port().is_none() && url.path() == "/");
        let url = url.ok_or("aauth.issuer: expected `https://` and a host alone, such as https://agents.example.com")?;
        self.issuer = url.origin().ascii_serialization();
        resolve_secret("aauth.key_file", &mut self.key_file, base)?;
        self.key().map(drop)
    }

    pub(crate) fn key(&self) -> Result<Ed25519KeyPair, String> {
        let pem = files::read_secret(&self.key_file)?;
        let der = jose::first_pem_block(&pem);
        let key = der.and_then(|der| Ed25519KeyPair::from_pkcs8_maybe_unchecked(&der).ok());
        key.ok_or("aauth.key_file: expected an Ed25519 key, as `openssl genpkey -algorithm ed25519` writes it".into())
    }
}
