//! What an approval binds, and who may give it.

pub mod approval;
pub mod evidence;
pub mod plan;
