//! Webhooks in: checking a hook's settings, verifying a sender, and deciding what a delivery becomes.

mod payload;
mod routing;
mod settings;
pub mod signature;

use fencepost_wire::Scheme;
use http::HeaderMap;
pub use routing::{Decision, Routed, route};
pub use settings::{check_secret, check_secrets, check_spec, named_agents};

/// A webhook request, as it arrived.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// What follows the hook's name, starting with `/`.
    pub path: &'a str,
    pub query: &'a str,
    pub headers: &'a HeaderMap,
    pub body: &'a [u8],
}

impl<'a> Request<'a> {
    pub fn header(&self, name: &str) -> Option<&'a str> {
        str::from_utf8(self.headers.get(name)?.as_bytes()).ok()
    }

    /// The sender's own id for the delivery, which its retries repeat.
    pub fn sender_id(&self, scheme: Scheme) -> Option<&'a str> {
        self.header(id_header(scheme)).filter(|id| !id.is_empty())
    }

    /// The headers that may be stored and shown to templates: all but those that look like credentials.
    pub fn public_headers(&self, signature_header: Option<&str>) -> impl Iterator<Item = (&'a str, String)> {
        const PRIVATE: [&str; 8] = [
            "authorization",
            "cookie",
            "token",
            "secret",
            "signature",
            "password",
            "api-key",
            "idempotency-key",
        ];
        self.headers
            .iter()
            .map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_bytes()).into_owned()))
            .filter(move |(name, _)| {
                !PRIVATE.iter().any(|word| name.contains(word))
                    && !signature_header.is_some_and(|header| header.eq_ignore_ascii_case(name))
            })
    }
}

pub fn id_header(scheme: Scheme) -> &'static str {
    match scheme {
        Scheme::Github => "x-github-delivery",
        Scheme::Standard => "webhook-id",
        Scheme::Hmac | Scheme::Bearer => "idempotency-key",
    }
}

/// Whether a repeated body is a duplicate. Such senders sign no id, so a captured request would verify again
/// under a fresh one.
pub fn body_identifies(scheme: Scheme) -> bool {
    scheme == Scheme::Github
}
