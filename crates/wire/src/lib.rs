//! The shapes that cross the network: requests, replies, events and error codes. No I/O.

#[macro_use]
mod text_enum;

mod access;
mod agent;
mod attempt;
mod audit;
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
mod issuer;
mod json;
mod key;
pub mod limits;
mod name;
mod page;
mod report;
mod secret;
mod task;
mod tenant;
mod time;

pub use access::*;
pub use agent::*;
pub use attempt::*;
pub use audit::*;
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
pub use issuer::*;
pub use json::{Json, LossyText};
pub use key::*;
pub use name::Name;
pub use page::*;
pub use report::*;
pub use secret::*;
pub use task::*;
pub use tenant::*;
pub use time::{parse_day, parse_time};
