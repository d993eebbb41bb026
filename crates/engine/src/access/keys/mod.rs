//! The installation's keys.
//!
//! A master key encrypts only the root key, which encrypts everything else. So a replica needs a
//! master key only to start, and changing a master key invalidates no token, lease or secret.

pub(crate) mod encryption;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use chrono::{DateTime, Utc};
use encryption::{Cipher, KeyBytes, MasterKey, key_bytes, random_key};
use fencepost_domain::infra::jose::SigningKey;
use fencepost_domain::leases::fence::FenceKey;
use fencepost_store::access::{EncryptedKey, Inspection};
use fencepost_store::{self as store, INSTALLATION, Store, Tx};
use fencepost_wire::{Jwk, Jwks, KeyPurpose, Result};
use secrecy::ExposeSecret;
use tokio::time::{Instant, sleep_until, timeout};

use crate::infra::background::{BackgroundTask, Pass};
use crate::infra::database::Database;
use crate::infra::support::{lock, new_id};

/// Reloads are spaced out, because anyone can cause one by naming a key that does not exist.
const RELOAD_PAUSE: Duration = Duration::from_millis(50);
const RELOAD_WITHIN: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("wrong master key: this database's keys were sealed under another one")]
    WrongMasterKey,
    #[error(transparent)]
    Store(#[from] store::Error),
}

/// Returns whether some master key has been used with this database.
pub async fn has_keys(store: &Store) -> Result<bool, OpenError> {
    Ok(
        !store::access::list_keys(&mut store.begin(INSTALLATION).await?)
            .await?
            .is_empty(),
    )
}

impl MasterKey {
    pub fn opens(&self, database: &Inspection) -> bool {
        decrypt_root(self, &database.keys).is_some()
    }
}

pub struct Keys {
    db: Database,
    pub(crate) fence: FenceKey,
    pub(crate) root: Cipher,
    signers: Mutex<Arc<Signers>>,
    /// When the last reload began.
    reloaded: tokio::sync::Mutex<Instant>,
}

pub(crate) struct Signers {
    pub token: KeyHistory,
    pub evidence: KeyHistory,
    /// The keys that signed imported tenants' evidence elsewhere.
    imported: Vec<Jwk>,
}

/// The keys of one purpose.
pub(crate) struct KeyHistory {
    pub current: SigningKey,
    earlier: Vec<(SigningKey, Option<DateTime<Utc>>)>,
}

impl KeyHistory {
    fn open(root: &Cipher, stored: &[EncryptedKey], purpose: KeyPurpose) -> store::Result<Self> {
        let mut keys = stored
            .iter()
            .filter(|key| key.purpose == purpose)
            .map(|key| {
                let seed = decrypt_key(root, key).ok_or_else(|| damaged(purpose))?;
                Ok((
                    SigningKey::new(key.id.simple().to_string(), seed.expose_secret()),
                    key.retires_at,
                ))
            });
        let (current, _) = keys.next().unwrap_or_else(|| Err(damaged(purpose)))?;
        Ok(Self {
            current,
            earlier: keys.collect::<store::Result<_>>()?,
        })
    }

    /// Returns the keys that have not retired, newest first.
    pub fn all(&self) -> impl Iterator<Item = &SigningKey> {
        let in_force = self
            .earlier
            .iter()
            .filter(|(_, retires_at)| retires_at.is_none_or(|at| at > Utc::now()));
        std::iter::once(&self.current).chain(in_force.map(|(key, _)| key))
    }
}

impl Signers {
    fn open(
        root: &Cipher,
        stored: &[EncryptedKey],
        imported: Vec<Jwk>,
    ) -> store::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            token: KeyHistory::open(root, stored, KeyPurpose::Token)?,
            evidence: KeyHistory::open(root, stored, KeyPurpose::Evidence)?,
            imported,
        }))
    }
}

impl Keys {
    /// Encrypts a value, so that it opens only for the same `place`.
    pub(crate) fn encrypt_json(&self, place: &str, value: &impl serde::Serialize) -> Vec<u8> {
        self.root
            .encrypt(place, fencepost_wire::Json::of(value).as_str().as_bytes())
    }

    pub(crate) fn decrypt_json<T: serde::de::DeserializeOwned>(
        &self,
        place: &str,
        encrypted: &[u8],
    ) -> store::Result<T> {
        let value = self
            .root
            .decrypt(place, encrypted)
            .and_then(|plain| serde_json::from_slice(&plain).ok());
        value.ok_or_else(|| store::Error::Failed("an encrypted value does not open".into()))
    }

    /// Decrypts the installation's keys, or makes them if the database is new.
    pub(crate) async fn load(db: &Database, master_key: &MasterKey) -> Result<Self, OpenError> {
        let mut tx = db.begin(INSTALLATION).await?;
        store::access::lock_keys(&mut tx).await?;
        if store::access::list_keys(&mut tx).await?.is_empty() {
            let root = random_key();
            insert_key(&mut tx, &master_key.cipher(), KeyPurpose::Master, &root).await?;
            for purpose in [KeyPurpose::Fence, KeyPurpose::Token, KeyPurpose::Evidence] {
                insert_key(&mut tx, &Cipher::new(&root), purpose, &random_key()).await?;
            }
        }
        let stored = store::access::list_keys(&mut tx).await?;
        tx.commit().await?;

        let root = Cipher::new(
            &decrypt_root(master_key, &stored)
                .ok_or(OpenError::WrongMasterKey)?
                .1,
        );
        let fence = stored
            .iter()
            .find(|key| key.purpose == KeyPurpose::Fence)
            .and_then(|key| decrypt_key(&root, key));
        Ok(Self {
            db: db.clone(),
            fence: FenceKey::new(
                fence
                    .ok_or_else(|| damaged(KeyPurpose::Fence))?
                    .expose_secret(),
            ),
            signers: Mutex::new(Signers::open(&root, &stored, Vec::new())?),
            reloaded: tokio::sync::Mutex::new(Instant::now() - RELOAD_PAUSE),
            root,
        })
    }

    pub(crate) fn signers(&self) -> Arc<Signers> {
        lock(&self.signers).clone()
    }

    /// Reads the signing keys again, since another replica may have rotated them. Concurrent
    /// callers share a read, which begins no earlier than their calls.
    pub(crate) async fn fresh_signers(&self) -> store::Result<Arc<Signers>> {
        let asked = Instant::now();
        let reload = async {
            let mut reloaded = self.reloaded.lock().await;
            if *reloaded < asked {
                sleep_until(*reloaded + RELOAD_PAUSE).await;
                let began = Instant::now();
                let mut tx = self.db.read_token_lookup().await?;
                let stored = store::access::list_keys(&mut tx).await?;
                let imported = store::access::imported_keys(&mut tx).await?;
                *lock(&self.signers) = Signers::open(&self.root, &stored, imported)?;
                *reloaded = began;
            }
            Ok(self.signers())
        };
        let no_answer = |_| {
            Err(store::Error::Unavailable(
                "reading the keys got no answer".into(),
            ))
        };
        timeout(RELOAD_WITHIN, reload)
            .await
            .unwrap_or_else(no_answer)
    }

    /// Lists the public keys. The key that now signs tokens comes first.
    pub async fn jwks(&self) -> Jwks {
        let signers = self
            .fresh_signers()
            .await
            .unwrap_or_else(|_| self.signers());
        let own = signers.token.all().chain(signers.evidence.all());
        let mut keys = Vec::from_iter(own.map(SigningKey::jwk));
        for imported in &signers.imported {
            // A tenant that has come back brings this installation's own keys along.
            if keys.iter().all(|key| key.kid != imported.kid) {
                keys.push(imported.clone());
            }
        }
        Jwks { keys }
    }
}

/// Returns the row that this master key decrypts, and the root key in that row.
pub(super) fn decrypt_root<'a>(
    master_key: &MasterKey,
    stored: &'a [EncryptedKey],
) -> Option<(&'a EncryptedKey, KeyBytes)> {
    let cipher = master_key.cipher();
    stored
        .iter()
        .filter(|key| key.purpose == KeyPurpose::Master)
        .find_map(|key| Some((key, decrypt_key(&cipher, key)?)))
}

pub(super) async fn insert_key(
    tx: &mut Tx,
    cipher: &Cipher,
    purpose: KeyPurpose,
    key: &KeyBytes,
) -> store::Result<()> {
    let id = new_id();
    store::access::insert_key(
        tx,
        id,
        purpose,
        &cipher.encrypt(&format!("{purpose} {id}"), key.expose_secret()),
    )
    .await
}

fn decrypt_key(cipher: &Cipher, key: &EncryptedKey) -> Option<KeyBytes> {
    cipher
        .decrypt(&format!("{} {}", key.purpose, key.id), &key.encrypted)
        .and_then(key_bytes)
}

fn damaged(purpose: KeyPurpose) -> store::Error {
    store::Error::Failed(format!(
        "the installation's {purpose} key is missing or damaged"
    ))
}

impl BackgroundTask for Keys {
    const NAME: &str = "keys";
    const PERIOD: Duration = Duration::from_secs(1);

    async fn run_once(self: &Arc<Self>) -> Result<Pass> {
        self.fresh_signers().await?;
        Ok(Pass::CaughtUp)
    }
}
