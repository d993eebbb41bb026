//! Builds request bodies from random text, so that compression cannot flatter the figures.

use bytes::Bytes;
use serde_json::{Value, json};
use uuid::Uuid;

pub fn random_text(bytes: usize) -> String {
    let words = std::iter::repeat_with(|| Uuid::new_v4().simple().to_string());
    words.take(bytes.div_ceil(32)).collect::<String>()[..bytes].into()
}

/// Builds a task with a 1 KB input.
fn task(agent: &str) -> Value {
    json!({"title": "Benchmark", "agent": agent, "input": {"data": random_text(1_013)}})
}

pub fn one_task(agent: &str) -> Bytes {
    task(agent).to_string().into()
}

pub fn batch_of_tasks(agent: &str, count: usize) -> Bytes {
    json!({"items": (0..count).map(|_| task(agent)).collect::<Vec<_>>()})
        .to_string()
        .into()
}

/// Builds a request for a run with a 1 KB input.
pub fn one_run() -> Bytes {
    json!({"input": {"data": random_text(1_013)}})
        .to_string()
        .into()
}
