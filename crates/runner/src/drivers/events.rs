//! Reads agents' lines of JSON, and writes the transcript that all drivers share.

use fencepost_wire::{Json, LogKind, limits};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::ChildStdout;

use crate::context::AttemptContext;
use crate::infra::support::lock;
use crate::journal::traffic::{figures, from_figures};
use crate::log::{Event, NOT_LOGGED};

const LINE_BYTES: u64 = 16 << 20;

/// The arguments or results of these Fencepost MCP tools can hold the body of a sealed message.
const MESSAGE_TOOLS: [&str; 4] = [
    "send_message",
    "get_message",
    "reply_to_message",
    "claim_task",
];

/// Whether the tool is one of `MESSAGE_TOOLS`. This matches a substring, because each agent
/// combines the server's name and the tool's name in its own way.
fn handles_messages(tool: &str) -> bool {
    MESSAGE_TOOLS.iter().any(|name| tool.contains(name))
}

#[derive(Clone, Copy)]
pub(super) struct Transcript<'a>(pub &'a AttemptContext);

impl Transcript<'_> {
    pub fn tell(self, event: Event) {
        let (kind, text, data) = match event {
            Event::Message(text) => (LogKind::Message, text, None),
            Event::Note(text) => (LogKind::Note, text, None),
            Event::ToolCall { id, name, input } => {
                let text = match input {
                    _ if handles_messages(&name) => {
                        lock(&self.0.unlogged_calls).insert(id.clone());
                        format!("{name} {NOT_LOGGED}")
                    }
                    Value::Null => name.clone(),
                    Value::String(input) => format!("{name} {input}"),
                    input => format!("{name} {input}"),
                };
                (
                    LogKind::ToolCall,
                    text,
                    Some(json!({"id": id, "name": name})),
                )
            }
            Event::ToolResult { id, output, failed } => {
                let output = if lock(&self.0.unlogged_calls).contains(&id) {
                    NOT_LOGGED.into()
                } else {
                    output
                };
                (
                    LogKind::ToolResult,
                    output,
                    Some(json!({"id": id, "failed": failed})),
                )
            }
            Event::FileChange { path, change } => {
                let workspace = format!("{}/", self.0.seen_workspace().display());
                let path = path.strip_prefix(&workspace).unwrap_or(&path);
                (
                    LogKind::FileChange,
                    format!("{change} {path}"),
                    Some(json!({"path": path, "change": change})),
                )
            }
            Event::Usage(usage) => {
                let usage = from_figures(
                    figures(usage)
                        .map(|figure| figure.map(|figure| figure.min(limits::USAGE_FIGURE))),
                );
                return self.0.set_agent_usage(usage);
            }
        };
        self.0.log.write(kind, &text, data.as_ref().map(Json::of));
    }
}

/// Adds up the given fields over all objects. Returns `None` if none of the fields is present.
pub(super) fn sum<'a>(
    objects: impl IntoIterator<Item = &'a Value>,
    fields: &[&str],
) -> Option<u64> {
    objects
        .into_iter()
        .flat_map(|object| fields.iter().filter_map(|field| object[field].as_u64()))
        .reduce(u64::saturating_add)
}

pub(super) fn micros(amount: &Value) -> Option<u64> {
    amount.as_f64().map(|amount| (amount * 1e6).round() as u64)
}

/// Returns the value as a string, or an empty string if the value has another type.
pub(super) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

/// Returns the items of a list, or nothing if the value has another type.
pub(super) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Returns the value if it is a string, or else the joined texts of its list of blocks.
pub(super) fn content(value: &Value) -> String {
    let blocks = items(value)
        .filter_map(|block| block["text"].as_str().or(block["content"]["text"].as_str()));
    value
        .as_str()
        .into_iter()
        .chain(blocks)
        .collect::<Vec<_>>()
        .join("\n")
}

/// Reads the JSON objects on an agent's standard output. Any other line goes to the log as it is.
pub(super) struct Events<'a> {
    attempt: &'a AttemptContext,
    pipe: BufReader<ChildStdout>,
}

impl<'a> Events<'a> {
    pub fn new(attempt: &'a AttemptContext, pipe: ChildStdout) -> Self {
        Self {
            attempt,
            pipe: BufReader::new(pipe),
        }
    }

    pub async fn next(&mut self) -> Option<Value> {
        let mut is_overlong = false;
        loop {
            let mut line = Vec::new();
            let length = (&mut self.pipe)
                .take(LINE_BYTES)
                .read_until(b'\n', &mut line)
                .await
                .ok()
                .filter(|length| *length > 0)?;
            let was_overlong = std::mem::replace(
                &mut is_overlong,
                length as u64 == LINE_BYTES && !line.ends_with(b"\n"),
            );
            if is_overlong && !was_overlong {
                self.attempt.log.note("Skipped a line of over 16 MiB");
            }
            if is_overlong || was_overlong {
                continue;
            }
            let line = String::from_utf8_lossy(&line);
            match crate::infra::json::parse_object(&line) {
                Some(event) => return Some(event),
                None => self.attempt.log.write(LogKind::Stdout, &line, None),
            }
        }
    }
}
