//! Signed tokens in JWS's compact form. A key serves one algorithm, whatever a token's header asks
//! for.
//!
//! `jsonwebtoken` reads keys and checks signatures. The header is read here, because that crate
//! does not know `Ed25519`, the newer name of `EdDSA`.

use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_FIXED, ED25519, ParsedPublicKey, RSA_PKCS1_2048_8192_SHA256,
};
use data_encoding::{BASE64, BASE64URL_NOPAD};
use ed25519_dalek::{Signature, Signer, Verifier, VerifyingKey};
use fencepost_wire::{Json, Jwk};
use jsonwebtoken::{DecodingKey, DecodingKeyKind, EncodingKey, Header};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// An issuer's clock may be this far ahead of ours.
const EARLY_SECONDS: f64 = 10.0;
/// A 2,048-bit key has this many bytes in its modulus, and this many in its shortest DER encoding.
const MIN_RSA_MODULUS_BYTES: usize = 256;
const MIN_RSA_DER_BYTES: usize = 270;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
enum Algorithm {
    #[serde(rename = "EdDSA", alias = "Ed25519")]
    EdDsa,
    #[serde(rename = "ES256")]
    Es256,
    #[serde(rename = "RS256")]
    Rs256,
}

impl Algorithm {
    fn named(name: &Value) -> Option<Self> {
        name.is_string().then(|| Self::deserialize(name).ok())?
    }

    fn in_library(self) -> jsonwebtoken::Algorithm {
        match self {
            Self::EdDsa => jsonwebtoken::Algorithm::EdDSA,
            Self::Es256 => jsonwebtoken::Algorithm::ES256,
            Self::Rs256 => jsonwebtoken::Algorithm::RS256,
        }
    }
}

#[derive(Clone, Debug)]
pub struct PublicKey {
    pub id: Option<String>,
    algorithm: Algorithm,
    key: DecodingKey,
}

impl PublicKey {
    /// Refuses a key of another curve, and one that is too short.
    fn new(algorithm: Algorithm, key: DecodingKey) -> Option<Self> {
        let is_fit = match (algorithm, key.kind()) {
            (Algorithm::EdDsa, DecodingKeyKind::SecretOrDer(bytes)) => {
                VerifyingKey::try_from(&bytes[..]).is_ok()
            }
            (Algorithm::Es256, DecodingKeyKind::SecretOrDer(bytes)) => {
                ParsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, bytes).is_ok()
            }
            (Algorithm::Rs256, DecodingKeyKind::SecretOrDer(bytes)) => {
                bytes.len() >= MIN_RSA_DER_BYTES
                    && ParsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, bytes).is_ok()
            }
            (Algorithm::Rs256, DecodingKeyKind::RsaModulusExponent { n, .. }) => {
                n.len() >= MIN_RSA_MODULUS_BYTES
            }
            _ => false,
        };
        is_fit.then_some(Self {
            id: None,
            algorithm,
            key,
        })
    }

    /// Checks a bare Ed25519 signature, as a receipt has.
    pub(crate) fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        let bytes = self
            .key
            .try_get_as_bytes()
            .ok()
            .filter(|_| self.algorithm == Algorithm::EdDsa);
        let key = bytes.and_then(|bytes| VerifyingKey::try_from(bytes).ok());
        key.zip(Signature::from_slice(signature).ok())
            .is_some_and(|(key, signature)| key.verify(message, &signature).is_ok())
    }

    /// Reads a public key in PEM. No error quotes the text, which may be a private key.
    pub fn from_pem(text: &str) -> Result<Self, &'static str> {
        let parts: Vec<_> = text.split("-----").collect();
        let body = match parts[..] {
            _ if text.contains("PRIVATE KEY") => {
                return Err(
                    "is a private key; give the public one, from `openssl pkey -in FILE -pubout`",
                );
            }
            _ if text.contains("BEGIN CERTIFICATE") => {
                return Err(
                    "is a certificate; give its key, from `openssl x509 -in FILE -noout -pubkey`",
                );
            }
            [_, "BEGIN PUBLIC KEY" | "BEGIN RSA PUBLIC KEY", body, _, _] => body,
            _ => {
                return Err(
                    "expected one key, between `-----BEGIN PUBLIC KEY-----` and `-----END PUBLIC KEY-----`",
                );
            }
        };
        let der = pem_bytes(body).ok_or("is not base64 between its first and last line")?;
        // The bytes say what kind of key it is, whatever its label says.
        let key = match der.last_chunk::<32>() {
            Some(point) if ParsedPublicKey::new(&ED25519, &der).is_ok() => {
                Self::new(Algorithm::EdDsa, DecodingKey::from_ed_der(point))
            }
            _ => Self::new(Algorithm::Es256, DecodingKey::from_ec_der(&der))
                .or_else(|| Self::new(Algorithm::Rs256, DecodingKey::from_rsa_der(&der))),
        };
        key.ok_or("must be an Ed25519 key, a P-256 key, or an RSA key of 2,048 bits or more")
    }

    /// Returns the keys of a JWKS that are for signatures and of a known kind. `None` if it is no
    /// JWKS.
    pub fn from_jwks(document: &Value) -> Option<Vec<Self>> {
        Some(
            document["keys"]
                .as_array()?
                .iter()
                .filter_map(Self::from_jwk)
                .collect(),
        )
    }

    fn from_jwk(jwk: &Value) -> Option<Self> {
        let part = |name: &str| Some(jwk[name].as_str()?.trim_end_matches('='));
        let key = match (jwk["kty"].as_str()?, jwk["crv"].as_str()) {
            ("OKP", Some("Ed25519")) => Self::new(
                Algorithm::EdDsa,
                DecodingKey::from_ed_components(part("x")?).ok()?,
            ),
            ("EC", Some("P-256")) => Self::new(
                Algorithm::Es256,
                DecodingKey::from_ec_components(part("x")?, part("y")?).ok()?,
            ),
            ("RSA", _) => {
                // Some issuers pad their numbers with a zero.
                let number = |name| {
                    Some(Vec::from_iter(
                        decode(part(name)?)?
                            .into_iter()
                            .skip_while(|byte| *byte == 0),
                    ))
                };
                Self::new(
                    Algorithm::Rs256,
                    DecodingKey::from_rsa_raw_components(&number("n")?, &number("e")?),
                )
            }
            _ => None,
        }?;
        let fits = jwk.get("use").is_none_or(|usage| usage == "sig")
            && jwk
                .get("alg")
                .is_none_or(|name| Algorithm::named(name) == Some(key.algorithm));
        fits.then(|| Self {
            id: jwk["kid"].as_str().map(String::from),
            ..key
        })
    }
}

pub struct SigningKey {
    pair: ed25519_dalek::SigningKey,
    id: String,
    pub public: PublicKey,
}

impl SigningKey {
    pub fn new(id: String, seed: &[u8; 32]) -> Self {
        let pair = ed25519_dalek::SigningKey::from_bytes(seed);
        let key = DecodingKey::from_ed_der(pair.verifying_key().as_bytes());
        Self {
            pair,
            public: PublicKey {
                id: Some(id.clone()),
                algorithm: Algorithm::EdDsa,
                key,
            },
            id,
        }
    }

    /// Ed25519 is deterministic, so the same claims give the same token.
    pub fn sign(&self, media_type: &str, claims: &impl Serialize) -> String {
        let signed = unsigned(
            &json!({"alg": "EdDSA", "kid": self.id, "typ": media_type}),
            claims,
        );
        format!(
            "{signed}.{}",
            BASE64URL_NOPAD.encode(&self.signature(signed.as_bytes()))
        )
    }

    pub(crate) fn signature(&self, message: &[u8]) -> Vec<u8> {
        self.pair.sign(message).to_bytes().into()
    }

    pub fn jwk(&self) -> Jwk {
        Jwk {
            kty: "OKP".into(),
            crv: "Ed25519".into(),
            alg: "EdDSA".into(),
            usage: "sig".into(),
            kid: self.id.clone(),
            x: BASE64URL_NOPAD.encode(self.pair.verifying_key().as_bytes()),
        }
    }
}

/// Signs as a GitHub App must, with a private key in PEM.
pub fn sign_rs256(pem: &str, claims: &impl Serialize) -> Result<String, &'static str> {
    let der = first_pem_block(pem).unwrap_or_default();
    // A key may have lost its line breaks on its way here, or have the other encoding's label.
    let sign = |label: &str| {
        let tidy = format!(
            "-----BEGIN {label}-----\n{}\n-----END {label}-----",
            BASE64.encode(&der)
        );
        let key = EncodingKey::from_rsa_pem(tidy.as_bytes())?;
        jsonwebtoken::encode(&Header::new(jsonwebtoken::Algorithm::RS256), claims, &key)
    };
    let token = sign("RSA PRIVATE KEY").or_else(|_| sign("PRIVATE KEY"));
    token.map_err(|_| "is not an RSA private key in PEM, as GitHub gives an App")
}

fn unsigned(header: &Value, claims: &impl Serialize) -> String {
    [Json::of(header), Json::of(claims)]
        .map(|part| BASE64URL_NOPAD.encode(part.as_str().as_bytes()))
        .join(".")
}

/// Returns the bytes of a PEM text's first block, whatever its label.
pub fn first_pem_block(pem: &str) -> Option<Vec<u8>> {
    pem.split("-----").nth(2).and_then(pem_bytes)
}

/// A key that has been through an environment variable often has `\n` for its line breaks.
fn pem_bytes(body: &str) -> Option<Vec<u8>> {
    BASE64
        .decode(
            body.replace("\\n", "")
                .split_whitespace()
                .collect::<String>()
                .as_bytes(),
        )
        .ok()
}

/// A token that has been read. Nothing in it is to be believed before [`Jws::is_signed_by`].
pub struct Jws<'a> {
    pub key_id: Option<String>,
    pub media_type: Option<String>,
    pub claims: Map<String, Value>,
    algorithm: Algorithm,
    signed: &'a str,
    signature: &'a str,
}

impl<'a> Jws<'a> {
    /// Errors here and below complete the sentence "the token …".
    pub fn parse(token: &'a str) -> Result<Self, &'static str> {
        #[derive(Deserialize)]
        struct RawHeader {
            alg: Value,
            kid: Option<String>,
            typ: Option<String>,
            crit: Option<IgnoredAny>,
        }

        let read = || {
            let (signed, signature) = token.rsplit_once('.')?;
            let (header, claims) = signed.split_once('.')?;
            let header: RawHeader = serde_json::from_slice(&decode(header)?).ok()?;
            Some((
                header,
                serde_json::from_slice(&decode(claims)?).ok()?,
                signed,
                decode(signature).and(Some(signature))?,
            ))
        };
        let (header, claims, signed, signature) = read().ok_or("is not a JWT")?;
        let algorithm =
            Algorithm::named(&header.alg).ok_or("is not signed with EdDSA, ES256 or RS256")?;
        if header.crit.is_some() {
            return Err("needs an extension (`crit`) that is not supported");
        }
        Ok(Self {
            key_id: header.kid,
            media_type: header.typ,
            claims,
            algorithm,
            signed,
            signature,
        })
    }

    /// Returns whether the key is worth trying: the ids match, or the token or the key has none.
    pub fn names(&self, key: &PublicKey) -> bool {
        self.key_id
            .as_ref()
            .zip(key.id.as_ref())
            .is_none_or(|(named, id)| named == id)
    }

    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        self.names(key)
            && key.algorithm == self.algorithm
            && jsonwebtoken::crypto::verify(
                self.signature,
                self.signed.as_bytes(),
                &key.key,
                key.algorithm.in_library(),
            )
            .unwrap_or(false)
    }

    pub fn text(&self, claim: &str) -> Option<&str> {
        self.claims.get(claim)?.as_str()
    }

    pub fn is_for(&self, audience: &str) -> bool {
        match self.claims.get("aud") {
            Some(Value::Array(all)) => all.iter().any(|one| one == audience),
            one => one.is_some_and(|one| one == audience),
        }
    }

    /// Checks `exp` and `nbf`, and returns when the token expires. Times are in seconds since 1970.
    pub fn check_times(&self, now: f64) -> Result<f64, &'static str> {
        let expiry = self
            .claims
            .get("exp")
            .and_then(Value::as_f64)
            .ok_or("lacks `exp`")?;
        match self.claims.get("nbf").map(Value::as_f64) {
            _ if expiry <= now => Err("has expired"),
            Some(start) if start.is_none_or(|start| start > now + EARLY_SECONDS) => {
                Err("is not valid yet")
            }
            _ => Ok(expiry),
        }
    }
}

fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64URL_NOPAD.decode(text.as_bytes()).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn key(seed: u8) -> SigningKey {
        SigningKey::new("k".into(), &[seed; 32])
    }

    #[test]
    fn the_key_of_rfc_8037_gives_its_published_public_half() {
        let seed = decode("nWGxne_9WmC6hEr0kuwsxERJxWl7MmkZcDusAxyuf2A").unwrap();
        let key = SigningKey::new("k".into(), &seed.try_into().unwrap());
        assert_eq!(key.jwk().x, "11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo");
    }

    #[test]
    fn a_header_cannot_choose_another_algorithm_or_none() {
        let key = key(1);
        let under = |header: Value| {
            let signed = format!(
                "{}.e30",
                BASE64URL_NOPAD.encode(header.to_string().as_bytes())
            );
            let token = format!(
                "{signed}.{}",
                BASE64URL_NOPAD.encode(&key.signature(signed.as_bytes()))
            );
            Jws::parse(&token).is_ok_and(|token| token.is_signed_by(&key.public))
        };
        assert!(under(json!({"alg": "EdDSA"})) && under(json!({"alg": "Ed25519", "kid": "k"})));
        for algorithm in ["none", "HS256", "RS256", "ES256", "eddsa"] {
            assert!(!under(json!({"alg": algorithm})), "{algorithm}");
        }
        assert!(
            !under(json!({"alg": "EdDSA", "crit": ["b64"]}))
                && !under(json!({"alg": "EdDSA", "kid": "other"}))
        );
    }

    #[test]
    fn a_key_on_p256_is_read_in_either_form_and_one_on_another_curve_is_refused() {
        let read = |body: &str| {
            PublicKey::from_pem(&format!(
                "-----BEGIN PUBLIC KEY-----\n{body}\n-----END PUBLIC KEY-----"
            ))
        };
        let whole = "MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEyKM3HLzBIYzpPtZrFPcT+iD+RTz6xud8cMW61SWZW2oJi9nQV8xBDiVemHEB/JtMxnOdQS15TG06I+dmT2Bigg==";
        let compressed =
            "MDkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDIgAC6SCJi8hLqEnnE5FtDzt2QPMwzsevAU8c+zaoRYKqt9I=";
        let secp256k1 = "MFYwEAYHKoZIzj0CAQYFK4EEAAoDQgAEM4oPa4mH9pmuomBxRdcPUcFaBYEtv2x4wPUfgCHdSghZVp+pXQprbREsYoSh5iszJcjKie6Rk3h9WCur8wpbNQ==";
        assert_eq!(
            [whole, compressed, secp256k1].map(|body| read(body).is_ok()),
            [true, true, false]
        );
    }

    #[test]
    fn times_are_required_and_held_to() {
        for (claims, verdict) in [
            (json!({"exp": 100.5, "nbf": 105}), Ok(100.5)),
            (json!({"exp": 100}), Err("has expired")),
            (json!({"exp": "200"}), Err("lacks `exp`")),
            (json!({"exp": 200, "nbf": 111}), Err("is not valid yet")),
            (json!({"exp": 200, "nbf": "0"}), Err("is not valid yet")),
        ] {
            assert_eq!(
                Jws::parse(&key(1).sign("JWT", &claims))
                    .unwrap()
                    .check_times(100.0),
                verdict,
                "{claims}"
            );
        }
    }

    #[test]
    fn a_jwks_gives_only_the_keys_that_are_fit_to_verify() {
        let with = |field: &str, value: &str| {
            let mut jwk = json!(key(1).jwk());
            jwk[field] = json!(value);
            jwk
        };
        let keys = json!({"keys": [with("use", "enc"), with("alg", "RS256"), with("kty", "oct"), 7, with("kid", "good")]});
        let ids: Vec<_> = PublicKey::from_jwks(&keys)
            .unwrap()
            .into_iter()
            .map(|key| key.id)
            .collect();
        assert_eq!(ids, [Some("good".into())]);
    }

    proptest! {
            #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

            #[test]
            fn no_changed_character_goes_unnoticed(place: prop::sample::Index, replacement in "[A-Za-z0-9._-]") {
                let mut token = key(1).sign("JWT", &json!({"sub": "s"}));
    let key = key(1);
                let original = token.clone();
    let place = place.index(token.len());
                token.replace_range(place..=place, &replacement);
                prop_assert_eq!(Jws::parse(&token).is_ok_and(|token| token.is_signed_by(&key.public)), token == original);
            }
        }
}
