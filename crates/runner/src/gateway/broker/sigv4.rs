//! Signs a request with AWS Signature Version 4.

use aws_lc_rs::hmac;
use chrono::{DateTime, Utc};
use data_encoding::HEXLOWER;
use fencepost_domain::infra::digest;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use url::{Position, Url};

const ENCODED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Keys {
    pub access_key_id: String,
    pub secret_access_key: String,
    pub session_token: Option<String>,
    pub expiration: Option<DateTime<Utc>>,
}

pub(super) struct Signed<'a> {
    pub method: &'a str,
    pub url: &'a Url,
    pub body: &'a [u8],
    pub region: &'a str,
    pub service: &'a str,
    pub at: DateTime<Utc>,
}

/// Returns the headers to add. They cover the method, the address, the time and the body.
pub(super) fn headers(keys: &Keys, request: &Signed<'_>) -> Vec<(String, String)> {
    let Signed {
        method,
        url,
        body,
        region,
        service,
        at,
    } = request;
    let time = at.format("%Y%m%dT%H%M%SZ").to_string();
    let mut covered = vec![
        ("host", &url[Position::BeforeHost..Position::AfterPort]),
        ("x-amz-date", &time),
    ];
    covered.extend(
        keys.session_token
            .as_deref()
            .map(|token| ("x-amz-security-token", token)),
    );
    let names = Vec::from_iter(covered.iter().map(|(name, _)| *name)).join(";");
    let mut query = Vec::from_iter(
        url.query_pairs()
            .map(|(name, value)| (encode(&name), encode(&value))),
    );
    query.sort();
    let canonical = [
        method.to_string(),
        // The path is encoded once more than it is sent.
        Vec::from_iter(url.path().split('/').map(encode)).join("/"),
        Vec::from_iter(query.iter().map(|(name, value)| format!("{name}={value}"))).join("&"),
        covered
            .iter()
            .map(|(name, value)| format!("{name}:{value}\n"))
            .collect(),
        names.clone(),
        digest::of(body).hex(),
    ];

    let scope = [&time[..8], region, service, "aws4_request"];
    let text = format!(
        "AWS4-HMAC-SHA256\n{time}\n{}\n{}",
        scope.join("/"),
        digest::of(canonical.join("\n")).hex()
    );
    let mac = |key: Vec<u8>, text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes())
            .as_ref()
            .to_vec()
    };
    let key = scope
        .into_iter()
        .fold(format!("AWS4{}", keys.secret_access_key).into_bytes(), mac);
    let signature = HEXLOWER.encode(&mac(key, &text));
    let authorization = format!(
        "AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={names}, Signature={signature}",
        keys.access_key_id,
        scope.join("/")
    );
    let added = covered
        .into_iter()
        .skip(1)
        .chain([("authorization", &*authorization)]);
    added
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, ENCODED).to_string()
}
