//! Tasks: making, reading and changing them, and their receipts.

pub(crate) mod artifact_access;
pub(crate) mod bulk;
pub(crate) mod commands;
pub(crate) mod create;
pub(crate) mod edit;
pub(crate) mod fallbacks;
pub(crate) mod prepare;
pub(crate) mod queues;
pub(crate) mod read;
pub(crate) mod receipts;
pub(crate) mod reread;

use std::sync::Arc;

use create::CreateTasks;
use receipts::Receipts;

use crate::access::authenticator::Authenticator;
use crate::access::keys::Keys;
use crate::approvals::due_reviews::Reviews;
use crate::events::watcher::Watcher;
use crate::infra::Infra;
use crate::infra::batcher::Batcher;
use crate::infra::database::Database;
use crate::infra::links::Links;

/// Makes, reads and changes tasks. `leases` works them.
pub struct Tasks {
    db: Database,
    links: Links,
    keys: Arc<Keys>,
    auth: Arc<Authenticator>,
    watcher: Arc<Watcher>,
    reviews: Arc<Reviews>,
    receipts: Arc<Receipts>,
    creates: Batcher<CreateTasks>,
}

impl Tasks {
    pub(crate) fn new(
        infra: &Infra,
        keys: &Arc<Keys>,
        auth: &Arc<Authenticator>,
        watcher: &Arc<Watcher>,
        reviews: &Arc<Reviews>,
        receipts: &Arc<Receipts>,
    ) -> Arc<Self> {
        Arc::new(Self {
            db: infra.db.clone(),
            links: infra.links.clone(),
            keys: keys.clone(),
            auth: auth.clone(),
            watcher: watcher.clone(),
            reviews: reviews.clone(),
            receipts: receipts.clone(),
            creates: Batcher::spawn(&infra.batchers),
        })
    }
}
