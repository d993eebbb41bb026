//! A tenant's transaction, and the proof that it holds the tenant's lock.

use std::ops::{Deref, DerefMut};

use chrono::{DateTime, Utc};
use fencepost_wire::TenantId;

use super::statement::query;
use crate::{Connection, Result};

/// A transaction on behalf of one tenant. Dropping it rolls it back.
pub struct Tx {
    connection: Connection,
    tenant: TenantId,
    holds_tenant_lock: bool,
}

impl Tx {
    pub(super) fn new(connection: Connection, tenant: TenantId) -> Self {
        Self {
            connection,
            tenant,
            holds_tenant_lock: false,
        }
    }

    pub fn tenant(&self) -> TenantId {
        self.tenant
    }

    pub async fn commit(mut self) -> Result<()> {
        self.connection.commit().await
    }

    /// Makes a transaction that began across tenants act for this tenant.
    pub fn act_for(&mut self, tenant: TenantId) {
        self.holds_tenant_lock &= tenant == self.tenant;
        self.tenant = tenant;
    }

    /// Reads the database's clock, which is the only clock for leases and schedules.
    pub async fn now(&mut self) -> Result<DateTime<Utc>> {
        self.value(query(sql!("select clock_timestamp()"))).await
    }

    pub fn holds_tenant_lock(&self) -> bool {
        self.holds_tenant_lock
    }

    /// From here on, asking for the tenant's lock while another has it fails the transaction.
    pub async fn never_wait_for_tenant(&mut self) -> Result<()> {
        self.execute(query(sql!(
            "select set_config('fencepost.never_wait', 'on', true)"
        )))
        .await
    }

    /// Takes the tenant's lock until the transaction ends. Asking again costs nothing.
    pub async fn lock_tenant(&mut self) -> Result<LockedTx<'_>> {
        if !self.holds_tenant_lock {
            let lock =
                query(sql!("select ", routine!("lock_flow(array[$1::uuid])"))).bind(self.tenant.0);
            self.execute(lock).await?;
            self.holds_tenant_lock = true;
        }
        Ok(LockedTx(self))
    }
}

impl Deref for Tx {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl DerefMut for Tx {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.connection
    }
}

/// A transaction that holds its tenant's lock.
///
/// Whatever starts, stops, reopens or changes a task outside a batch takes one of these. So the
/// tenant's lock always comes before the task's.
pub struct LockedTx<'a>(&'a mut Tx);

impl Deref for LockedTx<'_> {
    type Target = Tx;

    fn deref(&self) -> &Tx {
        self.0
    }
}

impl DerefMut for LockedTx<'_> {
    fn deref_mut(&mut self) -> &mut Tx {
        self.0
    }
}
