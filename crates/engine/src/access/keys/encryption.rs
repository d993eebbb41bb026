//! Master keys, and encryption at rest.

use std::str::FromStr;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use data_encoding::{BASE64, BASE64_NOPAD, BASE64URL_NOPAD, HEXLOWER_PERMISSIVE};
use fencepost_wire::Result;
use secrecy::{ExposeSecret, SecretBox};

pub(in crate::access) type KeyBytes = SecretBox<[u8; 32]>;

pub struct MasterKey(KeyBytes);

impl MasterKey {
    pub fn generate() -> Self {
        Self(random_key())
    }

    pub(crate) fn cipher(&self) -> Cipher {
        Cipher::new(&self.0)
    }

    /// Returns the key as text, to store or print.
    pub fn reveal(&self) -> String {
        BASE64.encode(self.0.expose_secret())
    }
}

impl FromStr for MasterKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text
            .trim_start_matches('\u{feff}')
            .trim()
            .trim_end_matches('=');
        [BASE64_NOPAD, BASE64URL_NOPAD, HEXLOWER_PERMISSIVE]
            .iter()
            .find_map(|encoding| key_bytes(encoding.decode(text.as_bytes()).ok()?))
            .map(Self)
            .ok_or(
                "a master key is 32 bytes in base64 or hex; make one with `fencepost key generate`",
            )
    }
}

pub(in crate::access) fn key_bytes(bytes: Vec<u8>) -> Option<KeyBytes> {
    Some(SecretBox::new(bytes.into_boxed_slice().try_into().ok()?))
}

pub(in crate::access) fn random_key() -> KeyBytes {
    SecretBox::init_with_mut(|key: &mut [u8; 32]| {
        aws_lc_rs::rand::fill(key).expect("the system has a random source")
    })
}

/// Encrypts with AES-256-GCM and a fresh nonce. `place` is authenticated, so a value cannot be
/// decrypted anywhere else.
pub(crate) struct Cipher(RandomizedNonceKey);

impl Cipher {
    pub(in crate::access) fn new(key: &KeyBytes) -> Self {
        Self(
            RandomizedNonceKey::new(&AES_256_GCM, key.expose_secret())
                .expect("the key is 32 bytes"),
        )
    }

    pub fn encrypt(&self, place: &str, plain: &[u8]) -> Vec<u8> {
        let mut encrypted = plain.to_vec();
        let nonce = self
            .0
            .seal_in_place_append_tag(Aad::from(place), &mut encrypted)
            .expect("the input is under 64 GiB");
        [nonce.as_ref(), &encrypted[..]].concat()
    }

    pub fn decrypt(&self, place: &str, encrypted: &[u8]) -> Option<Vec<u8>> {
        let (nonce, rest) = encrypted.split_first_chunk::<NONCE_LEN>()?;
        Some(
            self.0
                .open_in_place(Nonce::from(nonce), Aad::from(place), &mut rest.to_vec())
                .ok()?
                .to_vec(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_value_opens_only_in_its_place_under_its_key() {
        let cipher = Cipher::new(&random_key());
        let encrypted = cipher.encrypt("here", b"secret");
        assert_eq!(
            cipher.decrypt("here", &encrypted).as_deref(),
            Some(&b"secret"[..])
        );
        assert_eq!(cipher.decrypt("there", &encrypted), None);
        assert_eq!(Cipher::new(&random_key()).decrypt("here", &encrypted), None);
        assert_ne!(cipher.encrypt("here", b"secret"), encrypted);
    }

    #[test]
    fn a_master_key_is_read_as_editors_save_it() {
        let key = MasterKey::generate();
        for text in [
            format!("\u{feff}{}\r\n", key.reveal()),
            HEXLOWER_PERMISSIVE.encode(key.0.expose_secret()),
        ] {
            assert_eq!(text.parse::<MasterKey>().unwrap().reveal(), key.reveal());
        }
        assert!("c2hvcnQ=".parse::<MasterKey>().is_err());
    }
}
