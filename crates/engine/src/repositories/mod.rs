//! The work that was done in each repository. It is about runs and tasks alike, so this module is
//! above them.

pub(crate) mod keeping;
pub(crate) mod reading;
