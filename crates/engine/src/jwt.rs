//! Fencepost's own tokens. The signature says which token it is; its row says what it may do.

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use data_encoding::BASE64URL_NOPAD;
use fencepost_wire::{Code, Error, Jwk, Name, Result, Token, TokenId};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

/// Both the issuer and the audience.
const ISSUER: &str = fencepost_wire::Actor::OWN_ISSUER;

pub(crate) struct TokenKey {
    signing: EncodingKey,
    verifying: DecodingKey,
    validation: Validation,
    pub jwk: Jwk,
}

impl TokenKey {
    pub fn new(id: Uuid, seed: &[u8; 32]) -> Self {
        // An error only says that it is installed already.
        let _ = jsonwebtoken::crypto::aws_lc::DEFAULT_PROVIDER.install_default();
        let pair = Ed25519KeyPair::from_seed_unchecked(seed).expect("any 32 bytes are a seed");
        let public = pair.public_key().as_ref();

        // The key decides the algorithm, whatever a token's header says.
        let mut validation = Validation::new(Algorithm::EdDSA);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.set_issuer(&[ISSUER]);
        validation.set_audience(&[ISSUER]);
        validation.validate_nbf = true;
        validation.leeway = 0;
        Self {
            signing: EncodingKey::from_ed_der(pair.to_pkcs8v1().expect("a key pair can be written").as_ref()),
            verifying: DecodingKey::from_ed_der(public),
            validation,
            jwk: Jwk {
                kty: "OKP".into(),
                crv: "Ed25519".into(),
                alg: "EdDSA".into(),
                usage: "sig".into(),
                kid: id.simple().to_string(),
                x: BASE64URL_NOPAD.encode(public),
            },
        }
    }

    /// Ed25519 is deterministic, so a replay can sign the same token again instead of storing it.
    pub fn sign(&self, token: &Token, tenant: Option<&Name>) -> String {
        let scopes: Vec<_> = token.scopes.iter().map(|scope| scope.as_str()).collect();
        self.sign_claims(&json!({
            "iss": ISSUER,
            "aud": ISSUER,
            "jti": token.id,
            "sub": token.subject,
            "iat": token.created_at.timestamp(),
            "exp": token.expires_at.timestamp(),
            "tenant": tenant,
            "scope": scopes.join(" "),
            "agent": token.agent,
        }))
    }

    fn sign_claims(&self, claims: &serde_json::Value) -> String {
        let header = Header { kid: Some(self.jwk.kid.clone()), ..Header::new(Algorithm::EdDSA) };
        jsonwebtoken::encode(&header, claims, &self.signing).expect("the key suits the algorithm")
    }

    pub fn verify(&self, token: &str) -> Result<TokenId> {
        #[derive(Deserialize)]
        struct Claims {
            jti: TokenId,
        }

        match jsonwebtoken::decode::<Claims>(token, &self.verifying, &self.validation) {
            Ok(data) => Ok(data.claims.jti),
            Err(error) => Err(refusal(match error.kind() {
                ErrorKind::ExpiredSignature => "has expired",
                ErrorKind::ImmatureSignature => "is not valid yet",
                ErrorKind::InvalidSignature | ErrorKind::InvalidAlgorithm => {
                    "was not signed by this installation"
                }
                ErrorKind::InvalidIssuer | ErrorKind::InvalidAudience => "has the wrong issuer or audience",
                ErrorKind::MissingRequiredClaim(_) => "lacks one of `exp`, `iss` and `aud`",
                _ => "is not a Fencepost JWT",
            })),
        }
    }
}

pub(crate) fn refusal(why: &str) -> Error {
    Error::new(Code::Unauthenticated, format!("the token {why}"))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    const FAR_FUTURE: u64 = 4_000_000_000;

    fn claims() -> Value {
        json!({"iss": ISSUER, "aud": ISSUER, "exp": FAR_FUTURE, "jti": TokenId(Uuid::max())})
    }

    #[test]
    fn a_well_signed_token_still_needs_the_right_claims() {
        let key = TokenKey::new(Uuid::nil(), &[1; 32]);
        assert_eq!(key.verify(&key.sign_claims(&claims())), Ok(TokenId(Uuid::max())));
        for (claim, value, why) in [
            ("exp", None, "lacks"),
            ("iss", None, "lacks"),
            ("aud", None, "lacks"),
            ("exp", Some(json!(chrono::Utc::now().timestamp() - 2)), "expired"),
            ("nbf", Some(json!(FAR_FUTURE - 1)), "not valid yet"),
            ("iss", Some(json!("other")), "issuer"),
            ("aud", Some(json!(["other"])), "audience"),
        ] {
            let mut changed = claims();
            let fields = changed.as_object_mut().unwrap();
            fields.remove(claim);
            fields.extend(value.map(|value| (claim.to_owned(), value)));
            let detail = key.verify(&key.sign_claims(&changed)).unwrap_err().detail;
            assert!(detail.contains(why), "{claim}: {detail}");
        }
    }

    #[test]
    fn the_key_decides_the_algorithm() {
        let key = TokenKey::new(Uuid::nil(), &[1; 32]);
        let public_key_as_secret =
            EncodingKey::from_secret(&BASE64URL_NOPAD.decode(key.jwk.x.as_bytes()).unwrap());
        let swapped =
            jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims(), &public_key_as_secret.unwrap());
        let part = |value: Value| BASE64URL_NOPAD.encode(value.to_string().as_bytes());
        let unsigned = format!("{}.{}.", part(json!({"alg": "none"})), part(claims()));
        let foreign = TokenKey::new(Uuid::nil(), &[2; 32]).sign_claims(&claims());
        for token in [swapped.unwrap(), unsigned, foreign] {
            assert_eq!(key.verify(&token).unwrap_err().code, Code::Unauthenticated);
        }
    }
}
