//! Workflows: reading and checking one, which step goes next, and what each is to do.

mod action;
mod check;
mod fields;
mod graph;
mod prepare;
mod read;
mod sheet;
mod start;

pub use action::{Action, Asking, Call, Errand, Fault, MemoryStep, Scope, Seen};
pub use graph::{Graph, Node, Reads};
pub use prepare::{Reached, expand};
pub use read::{Problem, Problems, named_agents, named_secrets, read};
pub use sheet::{Fate, Progress, Remote, Sheet, Unit, Wait};
pub use start::{check_start, for_event, for_repeat, into_start, may_follow, settle_start};
