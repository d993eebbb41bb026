//! Approvals, and the plans and reviews that hold a task until it has one.

pub(crate) mod due_reviews;
pub(crate) mod ledger;
pub(crate) mod plans;
pub(crate) mod reading;
pub(crate) mod reviews;
