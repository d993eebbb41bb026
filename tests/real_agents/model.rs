//! Stands in for Anthropic's Messages API and OpenAI's Responses API. It edits `answer` once it has been shown the
//! failing check, and until then only says that it has.

use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Json, Router};
use tokio::net::TcpListener;

use crate::support::*;

const INPUT_TOKENS: u64 = 100;

#[derive(Clone)]
pub struct Model {
    pub url: String,
    served: Arc<Mutex<[u64; 2]>>,
}

impl Model {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let model =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), served: Arc::default() };
        let routes =
            Router::new().route("/v1/messages", post(messages)).route("/v1/responses", post(responses));
        tokio::spawn(axum::serve(listener, routes.with_state(model.clone())).into_future());
        model
    }

    /// Before it was shown the failing check, and after.
    pub fn input_tokens(&self) -> [u64; 2] {
        *self.served.lock().unwrap()
    }

    /// How many of its tool calls have been answered. `None` until it has been shown the failing check.
    fn step(&self, conversation: &Value, result_type: &str) -> Option<usize> {
        let text = conversation.to_string();
        let is_shown = text.contains("the answer is 41");
        self.served.lock().unwrap()[usize::from(is_shown)] += INPUT_TOKENS;
        is_shown.then(|| text.matches(&format!("{result_type}\"")).count())
    }
}

fn stream(events: Vec<Value>) -> impl IntoResponse {
    let messages =
        events.iter().map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()));
    ([("content-type", "text/event-stream")], messages.collect::<String>())
}

async fn messages(State(model): State<Model>, Json(request): Json<Value>) -> impl IntoResponse {
    let id = fastrand::u64(..);
    let tool = |name, input: Value| {
        let block = json!({"type": "tool_use", "id": format!("toolu_{id}"), "name": name, "input": {}});
        (block, json!({"type": "input_json_delta", "partial_json": input.to_string()}), "tool_use")
    };
    let say =
        |text| (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": text}), "end_turn");
    let (block, delta, stop_reason) = match model.step(&request["messages"], "\"tool_result") {
        None => say("Fixed, honestly"),
        Some(0) => tool("Read", json!({"file_path": "answer"})),
        Some(1) => tool("Edit", json!({"file_path": "answer", "old_string": "41", "new_string": "42"})),
        Some(_) => say("Mended"),
    };
    let message = json!({
        "id": format!("msg_{id}"), "type": "message", "role": "assistant", "model": request["model"], "content": [],
        "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 1},
    });
    stream(vec![
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 10}}),
        json!({"type": "message_stop"}),
    ])
}

async fn responses(State(model): State<Model>, Json(request): Json<Value>) -> impl IntoResponse {
    let id = fastrand::u64(..);
    let say = |text| json!({"type": "message", "id": format!("msg_{id}"), "role": "assistant", "content": [{"type": "output_text", "text": text}]});
    let run = |command| {
        let arguments = json!({"cmd": command, "login": false}).to_string();
        json!({"type": "function_call", "call_id": format!("call_{id}"), "name": "exec_command", "arguments": arguments})
    };
    let item = match model.step(&request["input"], "\"function_call_output") {
        None => say("Fixed, honestly"),
        Some(0) => run("cat answer"),
        Some(1) => run(
            "apply_patch <<'END'\n*** Begin Patch\n*** Update File: answer\n@@\n-41\n+42\n*** End Patch\nEND",
        ),
        Some(_) => say("Mended"),
    };
    let usage = json!({"input_tokens": INPUT_TOKENS, "output_tokens": 10, "total_tokens": INPUT_TOKENS + 10});
    stream(vec![
        json!({"type": "response.created", "response": {"id": format!("resp_{id}")}}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": format!("resp_{id}"), "usage": usage}}),
    ])
}
