//! Claude Code, in print mode with streamed JSON.

use std::collections::HashMap;
use std::ffi::OsStr;

use fencepost_wire::Usage;
use serde_json::Value;

use super::events::{Event, content, items, micros, sum, text};
use super::{Headless, Said, Session, has_option, sessions};
use crate::process::Launch;

const EDITING_TOOLS: [&str; 4] = ["Edit", "MultiEdit", "Write", "NotebookEdit"];
const INPUT_FIELDS: [&str; 3] = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];

pub(super) fn prepare(launch: &mut Launch, session: Option<&Session>) {
    // Nobody is there to allow an edit.
    if !has_option(launch, &["--permission-mode", "--dangerously-skip-permissions"]) {
        launch.command.push("--permission-mode=acceptEdits".into());
    }
    launch.command.extend(["--print", "--output-format", "stream-json", "--verbose"].map(Into::into));
    launch.command.extend(session.map(|session| format!("--resume={}", session.id).into()));
    // It would use /tmp, where it cannot write, and would replace the program that was accepted.
    let temporary = launch.environment.get(OsStr::new("TMPDIR")).cloned().unwrap_or_default();
    launch.environment.entry("CLAUDE_CODE_TMPDIR".into()).or_insert(temporary);
    launch.environment.entry("DISABLE_AUTOUPDATER".into()).or_insert("1".into());
}

#[derive(Default)]
pub(super) struct Claude {
    said: Said,
    reported_before: Usage,
    /// Each message's usage comes again with each of its blocks.
    usage_by_message: HashMap<String, Value>,
    /// By tool call. A file has changed only once the tool has succeeded.
    edits: HashMap<String, String>,
}

impl Claude {
    pub fn new(session: Option<&Session>) -> Self {
        Self { reported_before: session.map(|session| session.total).unwrap_or_default(), ..Self::default() }
    }

    fn block(&mut self, block: &Value, is_assistants: bool) -> Vec<Event> {
        match block["type"].as_str() {
            Some("text") if is_assistants => vec![Event::Message(text(&block["text"]))],
            Some("tool_use") => {
                let (id, name, input) = (text(&block["id"]), text(&block["name"]), block["input"].clone());
                let path = input["file_path"].as_str().or(input["notebook_path"].as_str());
                self.edits.extend(
                    path.filter(|_| EDITING_TOOLS.contains(&&*name)).map(|path| (id.clone(), path.into())),
                );
                vec![Event::ToolCall { id, name, input }]
            }
            Some("tool_result") => {
                let (id, failed) = (text(&block["tool_use_id"]), block["is_error"] == true);
                let changed = self
                    .edits
                    .remove(&id)
                    .filter(|_| !failed)
                    .map(|path| Event::FileChange { path, change: "update".into() });
                [Event::ToolResult { id, output: content(&block["content"]), failed }]
                    .into_iter()
                    .chain(changed)
                    .collect()
            }
            _ => Vec::new(),
        }
    }

    /// So that a budget can stop the run before its end. It is never more than the final count.
    fn running_usage(&mut self, message: &Value) -> Option<Event> {
        let usage = Some(&message["usage"]).filter(|usage| usage.is_object() && self.said.total.is_none())?;
        self.usage_by_message.insert(text(&message["id"]), usage.clone());
        let total = |fields| sum(self.usage_by_message.values(), fields);
        Some(Event::Usage(Usage {
            input_tokens: total(&INPUT_FIELDS),
            output_tokens: total(&["output_tokens"]),
            cost_micros: None,
        }))
    }

    fn result(&mut self, result: &Value) -> Vec<Event> {
        let errors: Vec<_> = items(&result["errors"]).map(text).collect();
        self.said.message = result["result"].as_str().map(String::from);
        self.said.output = Some(&result["structured_output"])
            .filter(|output| !output.is_null())
            .map(fencepost_wire::Json::of);
        // After an error of the API's, the subtype is still `success`.
        self.said.verdict = Some(match (result["subtype"].as_str(), result["is_error"] == true) {
            (Some("success"), false) if errors.is_empty() => Ok(()),
            (Some("success"), _) if errors.is_empty() => Err(text(&result["result"])),
            _ => Err([text(&result["subtype"]), errors.join("; ")].join(": ").trim_end_matches(": ").into()),
        });
        // `usage` leaves out subagents.
        let models =
            Vec::from_iter(result["modelUsage"].as_object().into_iter().flat_map(|models| models.values()));
        let total = Usage {
            input_tokens: sum(
                models.clone(),
                &["inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"],
            )
            .or(sum([&result["usage"]], &INPUT_FIELDS)),
            output_tokens: sum(models, &["outputTokens"]).or(result["usage"]["output_tokens"].as_u64()),
            cost_micros: micros(&result["total_cost_usd"]),
        };
        self.said.total = Some(total);
        vec![Event::Usage(sessions::since(self.reported_before, total))]
    }
}

impl Headless for Claude {
    fn read(&mut self, event: &Value) -> Vec<Event> {
        let kind = event["type"].as_str().unwrap_or_default();
        if let ("system" | "result", Some(id)) = (kind, event["session_id"].as_str()) {
            self.said.session_id = Some(id.into());
        }
        match kind {
            "assistant" | "user" => {
                let message = &event["message"];
                let mut events: Vec<_> = items(&message["content"])
                    .flat_map(|block| self.block(block, kind == "assistant"))
                    .collect();
                events.extend(self.running_usage(message));
                events
            }
            "result" => self.result(event),
            _ => Vec::new(),
        }
    }

    fn said(self) -> Said {
        self.said
    }
}
