//! The shapes that cross the network: requests, replies, events and error codes. No I/O.

#[macro_use]
mod text_enum;

mod access;
mod agent;
mod attempt;
mod batch;
mod budget;
mod bulk;
mod decode;
mod delivery;
mod error;
mod event;
mod flow;
mod health;
mod hook;
mod id;
mod json;
pub mod limits;
mod name;
mod page;
mod report;
mod task;
mod time;

pub use access::*;
pub use agent::*;
pub use attempt::*;
pub use batch::*;
pub use budget::*;
pub use bulk::*;
pub use decode::{decode, decode_with, suggestion};
pub use delivery::*;
pub use error::*;
pub use event::*;
pub use flow::*;
pub use health::*;
pub use hook::*;
pub use id::*;
pub use json::{Json, LossyText};
pub use name::Name;
pub use page::*;
pub use report::*;
pub use task::*;
pub use time::{parse_day, parse_time};
