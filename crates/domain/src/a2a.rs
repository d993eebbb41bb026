//! What a workflow says to an outside agent over A2A 1.0, in its JSON-RPC binding, and what it makes of the replies.

use std::collections::BTreeMap;

use fencepost_wire::{Json, limits};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::check;
use crate::mcp::{self, Reply};

const ID: u32 = 1;

pub enum Progress {
    /// With the id of its task there.
    Working(String),
    Done(Json),
    /// `is_final` says that another try would end the same way.
    Failed {
        reason: String,
        is_final: bool,
    },
}

pub fn send_message(id: &str, text: Option<&str>, data: Option<&Json>) -> String {
    let parts =
        text.map(|text| ("text", Json::of(text))).into_iter().chain(data.map(|data| ("data", data.clone())));
    let parts = Vec::from_iter(parts.map(|part| BTreeMap::from([part])));
    let message = BTreeMap::from([
        ("messageId", Json::of(id)),
        ("role", Json::of("ROLE_USER")),
        ("parts", Json::of(&parts)),
    ]);
    let params =
        [("message", Json::of(&message)), ("configuration", Json::of(&json!({"returnImmediately": true})))];
    mcp::request(ID, "SendMessage", &BTreeMap::from(params))
}

pub fn get_task(id: &str) -> String {
    mcp::request(ID, "GetTask", &json!({"id": id, "historyLength": 0}))
}

/// A task, a message, or the wrapper of either.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Said {
    task: Option<Box<Said>>,
    message: Option<Box<Said>>,
    id: Option<String>,
    status: Option<Box<Said>>,
    state: String,
    artifacts: Vec<Json>,
    parts: Vec<Part>,
}

#[derive(Deserialize)]
struct Part {
    text: Option<String>,
    data: Option<Json>,
}

#[derive(Serialize)]
struct Output<'a> {
    task_id: Option<&'a str>,
    text: String,
    data: Option<&'a Json>,
    artifacts: &'a [Json],
}

fn text(parts: &[Part]) -> String {
    Vec::from_iter(parts.iter().filter_map(|part| part.text.as_deref())).join("\n")
}

pub fn read(reply: &str) -> Progress {
    let failed = |reason: String, is_final| Progress::Failed {
        reason: check::tame(&reason, limits::REASON_CHARS),
        is_final,
    };
    let said = Reply::to(ID, reply)
        .ok_or("its reply is not A2A".to_owned())
        .and_then(Reply::outcome)
        .and_then(|result| {
            serde_json::from_str::<Said>(result.as_str())
                .map_err(|_| "its reply is neither a task nor a message".into())
        });
    let mut said = match said {
        Ok(Said { task: Some(task), .. }) => *task,
        Ok(said) => said,
        Err(why) => return failed(why, true),
    };
    let status = said.status.take().unwrap_or_default();
    let words = said.message.take().or(status.message).unwrap_or_default().parts;
    match (
        status.state.strip_prefix("TASK_STATE_"),
        said.id.filter(|id| check::line("", id, limits::KEY_CHARS).is_ok()),
    ) {
        (Some("SUBMITTED" | "WORKING"), Some(id)) => Progress::Working(id),
        (Some("COMPLETED"), id @ Some(_)) | (None, id @ None) if id.is_some() || !words.is_empty() => {
            let artifacts = said
                .artifacts
                .iter()
                .filter_map(|artifact| serde_json::from_str::<Said>(artifact.as_str()).ok());
            let parts = Some(Vec::from_iter(artifacts.flat_map(|artifact| artifact.parts)))
                .filter(|parts| !parts.is_empty())
                .unwrap_or(words);
            let data = parts.iter().find_map(|part| part.data.as_ref());
            Progress::Done(Json::of(&Output {
                task_id: id.as_deref(),
                text: text(&parts),
                data,
                artifacts: &said.artifacts,
            }))
        }
        (Some(state), Some(id)) => {
            failed(format!("its task {id} is {state}: {}", text(&words)), state != "FAILED")
        }
        _ => failed("its reply is neither a task nor a message".into(), true),
    }
}
