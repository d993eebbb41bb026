//! What every feature needs: units of work, batches, background tasks, wake-ups and calls out.

pub(crate) mod background;
pub(crate) mod batcher;
pub(crate) mod bucket;
pub(crate) mod database;
pub(crate) mod egress;
pub(crate) mod links;
pub(crate) mod lookups;
pub(crate) mod metrics;
pub(crate) mod paging;
pub(crate) mod restart;
pub(crate) mod support;
pub(crate) mod tenant_batcher;
pub(crate) mod tenant_turns;
pub(crate) mod turn;
pub(crate) mod wakeups;

use std::sync::Arc;

use background::Background;
use batcher::Batchers;
use bucket::Bucket;
use database::Database;
use egress::Egress;
use fencepost_domain::infra::egress::Policy;
use fencepost_store::{self as store, Store};
use links::Links;
use metrics::Metrics;
use wakeups::Wakeups;

/// The shared parts from which each service takes what it needs when it is made.
pub(crate) struct Infra {
    pub db: Database,
    pub wakeups: Arc<Wakeups>,
    pub background: Background,
    pub egress: Arc<Egress>,
    pub bucket: Option<Bucket>,
    pub links: Links,
    pub metrics: Arc<Metrics>,
    pub batchers: Arc<Batchers>,
}

impl Infra {
    pub fn new(
        store: Store,
        public_url: &str,
        egress: Policy,
        bucket: Option<Bucket>,
    ) -> store::Result<Self> {
        let wakeups = Arc::new(Wakeups::new());
        let metrics = Arc::new(Metrics::new()?);
        Ok(Self {
            batchers: Batchers::new(&store, &wakeups, &metrics),
            db: Database::new(store, wakeups.clone()),
            wakeups,
            background: Background::default(),
            egress: Arc::new(Egress::new(egress)),
            bucket,
            links: Links::new(public_url),
            metrics,
        })
    }
}
