//! Scopes as types, so that an operation's signature says who may call it.

use std::marker::PhantomData;
use std::ops::Deref;

use fencepost_domain::access;
use fencepost_wire::{Result, Scope};

use crate::Caller;

pub trait Permission: Send + Sync + 'static {
    /// Any one of these is enough.
    const SCOPES: &'static [Scope];
}

macro_rules! permissions {
    ($($name:ident: $($scope:ident)|+),+ $(,)?) => {$(
        pub enum $name {}

        impl Permission for $name {
            const SCOPES: &'static [Scope] = &[$(Scope::$scope),+];
        }
    )+};
}

permissions! {
    ReadTasks: TasksRead,
    WriteTasks: TasksWrite,
    Work: TasksWork,
    ReadConfig: ConfigRead,
    WriteConfig: ConfigWrite,
    ReadEvents: TasksRead | AuditRead,
    ManageTokens: Admin | Operator,
    Operate: Operator,
}

/// A caller who has been found to hold the permission `P`.
pub struct Can<P>(Caller, PhantomData<P>);

impl<P: Permission> Can<P> {
    pub fn check(caller: Caller) -> Result<Self> {
        if P::SCOPES.iter().any(|&scope| caller.has(scope)) {
            Ok(Self(caller, PhantomData))
        } else {
            Err(access::missing(P::SCOPES))
        }
    }
}

impl<P> Deref for Can<P> {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.0
    }
}
