//! Tests of making, queueing and steering tasks.

mod backlogs;
mod batches;
mod bulk;
mod commands;
mod concurrency_keys;
mod fallbacks;
mod flow;
mod flow_mix;
mod lists;
mod receipts;
mod transitions;
mod waiting;
