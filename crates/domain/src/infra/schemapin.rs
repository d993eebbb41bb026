//! Verifies SchemaPin signatures, which a provider makes on a tool's definition with its published
//! key.

use std::collections::BTreeMap;

use aws_lc_rs::encoding::{AsDer, PublicKeyX509Der};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, ParsedPublicKey};
use data_encoding::BASE64;
use fencepost_wire::{Digest, Json};
use serde_json::Value;

use crate::infra::{canonical, digest, jose};

pub const WELL_KNOWN: &str = "/.well-known/schemapin.json";
/// The key in a tool's `_meta` that holds the signature. SchemaPin itself names no place for it in
/// MCP.
pub const SIGNATURE: &str = "schemapin/signature";

pub struct ProviderKey {
    key: ParsedPublicKey,
    pub fingerprint: Digest,
}

impl ProviderKey {
    /// Reads the key from the document at [`WELL_KNOWN`].
    pub fn published_in(document: &Value) -> Result<Self, String> {
        let read = || {
            let der = jose::first_pem_block(document["public_key_pem"].as_str()?)?;
            let key = ParsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, der).ok()?;
            // The key is re-encoded, so that another encoding of a revoked key has the same
            // fingerprint.
            let spki: PublicKeyX509Der = key.as_der().ok()?;
            Some(Self {
                fingerprint: digest::of(spki.as_ref()),
                key,
            })
        };
        let key = read().ok_or("its `public_key_pem` is no P-256 key")?;
        key.check_not_revoked(document).map(|()| key)
    }

    /// Fails if `document` lists the key as revoked. The document is either the well-known document
    /// or the list at its `revocation_endpoint`.
    pub fn check_not_revoked(&self, document: &Value) -> Result<(), String> {
        let listed = document["revoked_keys"].as_array().into_iter().flatten();
        let mut fingerprints =
            listed.filter_map(|entry| entry.as_str().or(entry["fingerprint"].as_str()));
        match fingerprints
            .any(|revoked| revoked.eq_ignore_ascii_case(&self.fingerprint.to_string()))
        {
            true => Err(format!("its key {} has been revoked", self.fingerprint)),
            false => Ok(()),
        }
    }

    /// Verifies a definition's signature. SchemaPin signs the definition's digest, so ECDSA hashes
    /// that digest a second time.
    pub fn has_signed(&self, definition: &Json, signature: &str) -> bool {
        let Ok(signature) = BASE64.decode(signature.as_bytes()) else {
            return false;
        };
        // The signer spelt floats as its own language does, and the tool server may have spelt them again.
        let spellings = [
            canonical::text(definition),
            canonical::text_with_floats(definition, as_python),
            canonical::text_with_floats(definition, as_javascript),
        ];
        spellings
            .iter()
            .any(|text| self.key.verify_sig(&digest::of(text).0, &signature).is_ok())
    }
}

/// Returns the part of a listed tool that is signed and pinned. It leaves out `_meta`, which no model is shown.
pub fn definition_of(tool: &Json) -> Option<Json> {
    let mut members: BTreeMap<String, Json> = serde_json::from_str(tool.as_str()).ok()?;
    members.remove("_meta");
    Some(Json::of(&members))
}

/// Returns the shortest digits that give the float back, and their power of ten.
fn scientific(float: f64) -> (String, i32) {
    let text = format!("{float:e}");
    let (digits, power) = text.split_once('e').unwrap_or((&text, "0"));
    (digits.into(), power.parse().unwrap_or(0))
}

fn as_python(float: f64) -> String {
    match scientific(float) {
        (_, -4..16) if float.fract() == 0.0 => format!("{float}.0"),
        (_, -4..16) => float.to_string(),
        (digits, power) => format!("{digits}e{power:+03}"),
    }
}

fn as_javascript(float: f64) -> String {
    match scientific(float) {
        _ if float == 0.0 => "0".into(),
        (_, -6..21) => float.to_string(),
        (digits, power) => format!("{digits}e{power:+}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_are_spelt_as_each_signer_does() {
        let json = Json::parse(r#"{"1.0":[1.0,1E-7,0.000010,1e16,1.5e21,-0.0,7,18446744073709551617,"2.50",true,1e999]}"#.into()).unwrap();
        assert_eq!(
            canonical::text_with_floats(&json, as_python),
            r#"{"1.0":[1.0,1e-07,1e-05,1e+16,1.5e+21,-0.0,7,18446744073709551617,"2.50",true,1e999]}"#
        );
        assert_eq!(
            canonical::text_with_floats(&json, as_javascript),
            r#"{"1.0":[1,1e-7,0.00001,10000000000000000,1.5e+21,0,7,18446744073709551617,"2.50",true,1e999]}"#
        );
    }
}
