//! The work that was done in each repository.

mod keeping;
mod reading;

pub use keeping::*;
pub use reading::*;
