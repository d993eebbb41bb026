//! Tests of approvals and questions.

mod context;
mod decisions;
mod prepare;
mod questions;
