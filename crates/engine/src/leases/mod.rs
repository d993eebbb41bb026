//! What workers do: claims, attempts, and everything that a fence allows.

pub(crate) mod artifacts;
pub(crate) mod attempt_refs;
pub(crate) mod attempts;
pub(crate) mod blobs;
pub(crate) mod bookmarks;
pub(crate) mod checkpoints;
pub(crate) mod claims;
pub(crate) mod conversations;
pub(crate) mod delegation;
pub(crate) mod fences;
pub(crate) mod grants;
pub(crate) mod liveness;
pub(crate) mod logs;
pub(crate) mod memory;
pub(crate) mod messages;
pub(crate) mod pushes;
pub(crate) mod questions;
pub(crate) mod runners;
pub(crate) mod steering;
pub(crate) mod storage;
