//! The installation's keys. A master key seals only the root key, which seals all else. So a replica needs a master key
//! only to start, and changing one kills no token, lease or secret.

mod rotation;
mod sealing;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use chrono::{DateTime, Utc};
use fencepost_domain::fence::FenceKey;
use fencepost_domain::jose::SigningKey;
use fencepost_store::{self as store, INSTALLATION, Inspection, SealedKey, Store, Tx};
use fencepost_wire::{Jwks, KeyPurpose};
pub use sealing::MasterKey;
use sealing::{KeyBytes, Sealer, key_bytes, random_key};
use secrecy::ExposeSecret;
use tokio::time::{Instant, sleep_until, timeout};

use crate::Engine;
use crate::wakeups::lock;

/// Anyone can cause a reload, by naming a key that does not exist.
const RELOAD_PAUSE: Duration = Duration::from_millis(50);
const RELOAD_WITHIN: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("wrong master key: this database's keys were sealed under another one")]
    WrongMasterKey,
    #[error(transparent)]
    Store(#[from] store::Error),
}

/// Whether some master key has been used with this database.
pub async fn has_keys(store: &Store) -> Result<bool, OpenError> {
    Ok(!store.begin(INSTALLATION).await?.keys().await?.is_empty())
}

impl MasterKey {
    pub fn opens(&self, database: &Inspection) -> bool {
        open_root(self, &database.keys).is_some()
    }
}

pub(crate) struct Keys {
    pub fence: FenceKey,
    pub root: Sealer,
    signers: Mutex<Arc<Signers>>,
    /// When the last reload began.
    reloaded: tokio::sync::Mutex<Instant>,
}

pub(crate) struct Signers {
    pub token: Generations,
    pub evidence: Generations,
}

/// The keys of one purpose.
pub(crate) struct Generations {
    pub current: SigningKey,
    earlier: Vec<(SigningKey, Option<DateTime<Utc>>)>,
}

impl Generations {
    fn open(root: &Sealer, stored: &[SealedKey], purpose: KeyPurpose) -> store::Result<Self> {
        let mut keys = stored.iter().filter(|key| key.purpose == purpose).map(|key| {
            let seed = unseal(root, key).ok_or_else(|| damaged(purpose))?;
            Ok((SigningKey::new(key.id.simple().to_string(), seed.expose_secret()), key.retires_at))
        });
        let (current, _) = keys.next().unwrap_or_else(|| Err(damaged(purpose)))?;
        Ok(Self { current, earlier: keys.collect::<store::Result<_>>()? })
    }

    /// Those that have not retired, newest first.
    pub fn all(&self) -> impl Iterator<Item = &SigningKey> {
        let in_force =
            self.earlier.iter().filter(|(_, retires_at)| retires_at.is_none_or(|at| at > Utc::now()));
        std::iter::once(&self.current).chain(in_force.map(|(key, _)| key))
    }
}

impl Signers {
    fn open(root: &Sealer, stored: &[SealedKey]) -> store::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            token: Generations::open(root, stored, KeyPurpose::Token)?,
            evidence: Generations::open(root, stored, KeyPurpose::Evidence)?,
        }))
    }
}

impl Keys {
    /// Unlocks them, or in a new database makes them.
    pub async fn load(store: &Store, master_key: &MasterKey) -> Result<Self, OpenError> {
        let mut tx = store.begin(INSTALLATION).await?;
        tx.lock_keys().await?;
        if tx.keys().await?.is_empty() {
            let root = random_key();
            insert(&mut tx, &master_key.sealer(), KeyPurpose::Master, &root).await?;
            for purpose in [KeyPurpose::Fence, KeyPurpose::Token, KeyPurpose::Evidence] {
                insert(&mut tx, &Sealer::new(&root), purpose, &random_key()).await?;
            }
        }
        let stored = tx.keys().await?;
        tx.commit().await?;

        let root = Sealer::new(&open_root(master_key, &stored).ok_or(OpenError::WrongMasterKey)?.1);
        let fence =
            stored.iter().find(|key| key.purpose == KeyPurpose::Fence).and_then(|key| unseal(&root, key));
        Ok(Self {
            fence: FenceKey::new(fence.ok_or_else(|| damaged(KeyPurpose::Fence))?.expose_secret()),
            signers: Mutex::new(Signers::open(&root, &stored)?),
            reloaded: tokio::sync::Mutex::new(Instant::now() - RELOAD_PAUSE),
            root,
        })
    }

    pub fn signers(&self) -> Arc<Signers> {
        lock(&self.signers).clone()
    }
}

impl Engine {
    /// The signing keys as of this call or later, since another replica may have rotated them. Callers share a read.
    pub(crate) async fn fresh_signers(&self) -> store::Result<Arc<Signers>> {
        let asked = Instant::now();
        let reload = async {
            let mut reloaded = self.keys.reloaded.lock().await;
            if *reloaded < asked {
                sleep_until(*reloaded + RELOAD_PAUSE).await;
                let began = Instant::now();
                let stored = self.store.begin_token_lookup().await?.keys().await?;
                *lock(&self.keys.signers) = Signers::open(&self.keys.root, &stored)?;
                *reloaded = began;
            }
            Ok(self.keys.signers())
        };
        let no_answer = |_| Err(store::Error::Unavailable("reading the keys got no answer".into()));
        timeout(RELOAD_WITHIN, reload).await.unwrap_or_else(no_answer)
    }

    /// The key that now signs tokens comes first.
    pub async fn jwks(&self) -> Jwks {
        let signers = self.fresh_signers().await.unwrap_or_else(|_| self.keys.signers());
        Jwks { keys: signers.token.all().chain(signers.evidence.all()).map(SigningKey::jwk).collect() }
    }
}

/// The row that this master key opens, and the root key in it.
fn open_root<'a>(master_key: &MasterKey, stored: &'a [SealedKey]) -> Option<(&'a SealedKey, KeyBytes)> {
    let sealer = master_key.sealer();
    stored
        .iter()
        .filter(|key| key.purpose == KeyPurpose::Master)
        .find_map(|key| Some((key, unseal(&sealer, key)?)))
}

async fn insert(tx: &mut Tx, sealer: &Sealer, purpose: KeyPurpose, key: &KeyBytes) -> store::Result<()> {
    let id = crate::new_id();
    tx.insert_key(id, purpose, &sealer.seal(&format!("{purpose} {id}"), key.expose_secret())).await
}

fn unseal(sealer: &Sealer, key: &SealedKey) -> Option<KeyBytes> {
    sealer.open(&format!("{} {}", key.purpose, key.id), &key.sealed).and_then(key_bytes)
}

fn damaged(purpose: KeyPurpose) -> store::Error {
    store::Error::Failed(format!("the installation's {purpose} key is missing or damaged"))
}
