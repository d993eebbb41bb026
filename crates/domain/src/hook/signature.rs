//! Signs and verifies a webhook's raw bytes.

use aws_lc_rs::{constant_time, hmac};
use data_encoding::{BASE64, BASE64_NOPAD, HEXLOWER, HEXLOWER_PERMISSIVE};
use fencepost_wire::{Code, Error, Result, Scheme, Secret, SignatureEncoding};

use super::Request;

const TOLERANCE_SECONDS: u64 = 300;

/// Where a scheme puts its signature, and how it writes it.
#[derive(Clone, Copy)]
pub struct Format<'a> {
    scheme: Scheme,
    header: &'a str,
    prefix: &'a str,
    encoding: SignatureEncoding,
}

impl<'a> Format<'a> {
    /// The settings count for `hmac` alone. `None` for a scheme that signs nothing.
    pub fn new(
        scheme: Scheme,
        header: Option<&'a str>,
        prefix: Option<&'a str>,
        encoding: Option<SignatureEncoding>,
    ) -> Option<Self> {
        let (header, prefix, encoding) = match scheme {
            Scheme::Github => ("X-Hub-Signature-256", "sha256=", SignatureEncoding::Hex),
            Scheme::Standard => ("webhook-signature", "v1,", SignatureEncoding::Base64),
            Scheme::Hmac => (
                header.unwrap_or("X-Signature"),
                prefix.unwrap_or(""),
                encoding.unwrap_or(SignatureEncoding::Hex),
            ),
            Scheme::Bearer => return None,
        };
        Some(Self { scheme, header, prefix, encoding })
    }

    pub fn header(&self) -> &'a str {
        self.header
    }

    /// The signature header's value for a request that has all its other headers.
    pub fn sign(&self, secret: &Secret, request: Request<'_>) -> Result<String> {
        let key = key(self.scheme, secret).map_err(|why| Error::invalid("secret", why))?;
        let tag = self.tag(&key, request)?;
        let encoding = match self.encoding {
            SignatureEncoding::Hex => HEXLOWER,
            SignatureEncoding::Base64 => BASE64,
        };
        Ok(format!("{}{}", self.prefix, encoding.encode(tag.as_ref())))
    }

    pub fn verify(&self, secrets: &[Secret], request: Request<'_>, now_unix: i64) -> Result<()> {
        let offered = self.offered(required(request, self.header)?);
        if offered.is_empty() {
            let (header, prefix, encoding) = (self.header, self.prefix, self.encoding);
            return Err(refusal(format!("the {header} header is not of the form `{prefix}<{encoding}>`")));
        }
        let mut verified = false;
        for key in secrets.iter().filter_map(|secret| key(self.scheme, secret).ok()) {
            let tag = self.tag(&key, request)?;
            for signature in &offered {
                verified |= constant_time::verify_slices_are_equal(tag.as_ref(), signature).is_ok();
            }
        }
        if !verified {
            return Err(refusal("the signature matches none of the hook's secrets"));
        }
        if self.scheme == Scheme::Standard {
            let sent = required(request, "webhook-timestamp")?.parse::<i64>();
            if !sent.is_ok_and(|sent| sent.abs_diff(now_unix) <= TOLERANCE_SECONDS) {
                return Err(refusal(format!(
                    "webhook-timestamp is not a Unix time within {TOLERANCE_SECONDS} seconds of the server's"
                )));
            }
        }
        Ok(())
    }

    fn tag(&self, key: &hmac::Key, request: Request<'_>) -> Result<hmac::Tag> {
        let mut mac = hmac::Context::with_key(key);
        if self.scheme == Scheme::Standard {
            for header in ["webhook-id", "webhook-timestamp"] {
                mac.update(required(request, header)?.as_bytes());
                mac.update(b".");
            }
        }
        mac.update(request.body);
        Ok(mac.sign())
    }

    fn offered(&self, header_value: &str) -> Vec<Vec<u8>> {
        let is_list = self.scheme == Scheme::Standard;
        header_value
            .split(|c| is_list && c == ' ')
            .filter_map(|entry| entry.strip_prefix(self.prefix))
            .filter_map(|text| match self.encoding {
                SignatureEncoding::Hex => HEXLOWER_PERMISSIVE.decode(text.as_bytes()).ok(),
                SignatureEncoding::Base64 => base64(text),
            })
            .collect()
    }
}

pub(super) fn key(scheme: Scheme, secret: &Secret) -> Result<hmac::Key, &'static str> {
    let bytes = match scheme {
        Scheme::Standard => base64(secret.0.strip_prefix("whsec_").unwrap_or(&secret.0))
            .ok_or("a Standard Webhooks secret is `whsec_` followed by base64")?,
        _ => secret.0.as_bytes().to_vec(),
    };
    if bytes.is_empty() { Err("must not be empty") } else { Ok(hmac::Key::new(hmac::HMAC_SHA256, &bytes)) }
}

fn base64(text: &str) -> Option<Vec<u8>> {
    BASE64_NOPAD.decode(text.trim_end_matches('=').as_bytes()).ok()
}

fn required<'a>(request: Request<'a>, header: &str) -> Result<&'a str> {
    request.header(header).ok_or_else(|| refusal(format!("the {header} header is missing")))
}

fn refusal(detail: impl Into<String>) -> Error {
    Error::new(Code::BadSignature, detail)
}

#[cfg(test)]
mod tests {
    use http::HeaderMap;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn verify(
        scheme: Scheme,
        secret: &str,
        headers: &[(&'static str, &str)],
        body: &[u8],
        now: i64,
    ) -> Result<()> {
        let headers: HeaderMap =
            headers.iter().map(|(k, v)| (k.parse().unwrap(), v.parse().unwrap())).collect();
        let request = Request { path: "/", query: "", headers: &headers, body };
        let secrets = [Secret("b3RoZXI".into()), Secret(secret.into())];
        Format::new(scheme, None, None, None).unwrap().verify(&secrets, request, now)
    }

    #[test]
    fn githubs_published_vector_verifies() {
        let header = [(
            "x-hub-signature-256",
            "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17",
        )];
        assert_eq!(
            verify(Scheme::Github, "It's a Secret to Everybody", &header, b"Hello, World!", 0),
            Ok(())
        );
    }

    #[test]
    fn the_standard_webhooks_vector_verifies_within_its_window() {
        let headers = [
            ("webhook-id", "msg_p5jXN8AQM9LWM0D4loKWxJek"),
            ("webhook-timestamp", "1614265330"),
            ("webhook-signature", "v1a,AAAA v1,AAAA v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="),
        ];
        let secret = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";
        for (offset, good) in [(-301, false), (-300, true), (300, true), (301, false)] {
            let outcome =
                verify(Scheme::Standard, secret, &headers, br#"{"test": 2432232314}"#, 1614265330 + offset);
            assert_eq!(outcome.is_ok(), good, "{offset}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..Default::default() })]

        #[test]
        fn a_changed_body_or_a_cut_signature_is_refused(mut body: Vec<u8>, extra: u8, keep in 0..32usize) {
            let request = Request { path: "/", query: "", headers: &HeaderMap::new(), body: &body };
            let format = Format::new(Scheme::Hmac, None, None, None).unwrap();
            let signature = format.sign(&Secret("s".into()), request).unwrap();
            prop_assert!(verify(Scheme::Hmac, "s", &[("x-signature", &signature)], &body, 0).is_ok());
            prop_assert!(verify(Scheme::Hmac, "s", &[("x-signature", &signature[..2 * keep])], &body, 0).is_err());
            body.push(extra);
            prop_assert!(verify(Scheme::Hmac, "s", &[("x-signature", &signature)], &body, 0).is_err());
        }
    }
}
