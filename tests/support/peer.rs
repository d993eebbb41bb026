//! A server on loopback for Fencepost to call, which answers as it is told and remembers what it was asked.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::{Request, State};
use axum::response::Response;
use tokio::net::TcpListener;

#[derive(Clone)]
pub struct Peer {
    pub url: String,
    state: Arc<Mutex<Script>>,
}

#[derive(Default)]
struct Script {
    /// By path. The status 0 never answers.
    answers: HashMap<String, (u16, Vec<(String, String)>, String)>,
    asked: Vec<String>,
}

impl Peer {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let peer = Self { url: format!("http://{}", listener.local_addr().unwrap()), state: Arc::default() };
        tokio::spawn(
            axum::serve(listener, Router::new().fallback(serve).with_state(peer.clone())).into_future(),
        );
        peer
    }

    pub fn answer(&self, path: &str, status: u16, body: impl ToString) {
        self.answer_with(path, status, &[], body);
    }

    pub fn answer_with(&self, path: &str, status: u16, headers: &[(&str, &str)], body: impl ToString) {
        let headers = headers.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        self.state.lock().unwrap().answers.insert(path.into(), (status, headers, body.to_string()));
    }

    pub fn times_asked(&self, path: &str) -> usize {
        self.state.lock().unwrap().asked.iter().filter(|asked| *asked == path).count()
    }
}

async fn serve(State(peer): State<Peer>, request: Request) -> Response {
    let answer = {
        let mut script = peer.state.lock().unwrap();
        script.asked.push(request.uri().path().into());
        script.answers.get(request.uri().path()).cloned()
    };
    let (status, headers, body) = answer.unwrap_or((404, Vec::new(), String::new()));
    if status == 0 {
        std::future::pending::<()>().await;
    }
    let response =
        headers.iter().fold(Response::builder(), |response, (name, value)| response.header(name, value));
    response.status(status).body(body.into()).unwrap()
}
