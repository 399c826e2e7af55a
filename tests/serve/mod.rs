//! The routers, asked over HTTP. The model is the stand-in [`Echo`], and a caller is whoever the header `x-user` names.

mod chat;
mod guard;
mod mcp;
mod page;
mod races;

use std::collections::HashMap;
use std::time::Duration;

use jianmu::Worker;
use jianmu::agent::OnMessage;
use jianmu::prelude::*;
use jianmu::serve::axum::Router;
use jianmu::serve::axum::http::request::Parts;
use jianmu::serve::{Chats, Server, listen};
use jianmu::store::Memory;
use reqwest::{Client, RequestBuilder, Response};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::conversation::{Echo, Talk, worker};
use crate::durable::Ledger;

/// Refunds the order.
#[tool(approval)]
fn refund(#[bind] ledger: &Ledger) -> &'static str {
    ledger.add("refund");
    "refunded"
}

/// Asks for a number.
#[tool(journaled)]
async fn double(cx: &Ctx) -> Result<u32, jianmu::StepError> {
    Ok(2 * cx.question::<u32>("number", "Which number?").await?)
}

fn echo() -> Echo {
    Echo { pace: Duration::from_millis(20), ..Echo::new() }
}

fn clerk(echo: &Echo, ledger: &Ledger) -> Agent {
    Agent::new(echo.clone()).tools(tools![refund(ledger = ledger.clone()), double])
}

async fn by_header(request: Parts) -> Option<String> {
    Some(request.headers.get("x-user")?.to_str().ok()?.to_owned())
}

fn trusting(worker: &Worker) -> Server {
    Server::new(worker.clone(), by_header).callers_answer(|_, _| true)
}

fn chat_routes(server: &Server) -> Router {
    let chats = server.chats("talk", |talk: &Talk| &talk.chat);
    routes_of(&chats)
}

fn routes_of(chats: &Chats<Talk>) -> Router {
    Router::new().nest("/ag-ui", chats.ag_ui()).nest("/chat", chats.ai_sdk())
}

/// A server on loopback, and the workers that it has been told to run. They end when it is dropped.
struct Site {
    url: String,
    client: Client,
    tasks: JoinSet<()>,
}

impl Site {
    async fn of(app: Router) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, mut tasks) =
            (format!("http://{}", listener.local_addr().unwrap()), JoinSet::new());
        tasks.spawn(async { listen(listener, app).await.unwrap() });
        let client = Client::builder().no_proxy().timeout(Duration::from_secs(60)).build().unwrap();
        Self { url, client, tasks }
    }

    fn running(mut self, worker: Worker) -> Self {
        self.tasks.spawn(async move { worker.run(std::future::pending()).await });
        self
    }

    async fn talking(agent: Agent, action: OnMessage) -> Self {
        let worker = worker(Memory::new(), agent, action);
        let chats = trusting(&worker).chats("talk", |talk: &Talk| &talk.chat);
        Self::of(routes_of(&chats.showing_tools(|_| true))).await.running(worker)
    }

    fn post(&self, user: &str, path: &str, body: Value) -> RequestBuilder {
        self.client.post(format!("{}{path}", self.url)).header("x-user", user).json(&body)
    }

    fn get(&self, user: &str, path: &str) -> RequestBuilder {
        self.client.get(format!("{}{path}", self.url)).header("x-user", user)
    }

    async fn read(&self, user: &str, path: &str) -> Value {
        self.get(user, path).send().await.unwrap().json().await.unwrap()
    }

    /// A run of AG-UI in the thread `t`.
    fn run(&self, user: &str, mut input: Value) -> RequestBuilder {
        (input["threadId"], input["runId"]) = ("t".into(), "r".into());
        if input["messages"].is_null() {
            input["messages"] = json!([]);
        }
        self.post(user, "/ag-ui", input)
    }

    /// Says `text`, whose id is its first word.
    fn say(&self, user: &str, text: &str) -> RequestBuilder {
        self.run(user, json!({ "messages": [{ "id": text.split(' ').next(), "role": "user", "content": text }] }))
    }

    fn resume(&self, user: &str, interrupt: &Value, payload: Value) -> RequestBuilder {
        self.run(user, json!({ "resume": [{ "interruptId": interrupt, "status": "resolved", "payload": payload }] }))
    }
}

/// The events of a response, as far as they have been read.
struct Events {
    response: Response,
    unread: Vec<u8>,
    all: Vec<Value>,
}

impl Events {
    async fn open(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        assert!(
            response.status().is_success(),
            "{} {}",
            response.status(),
            response.text().await.unwrap()
        );
        Self { response, unread: Vec::new(), all: Vec::new() }
    }

    async fn whole(request: RequestBuilder) -> Self {
        Self::open(request).await.rest().await
    }

    async fn next(&mut self) -> Option<&Value> {
        loop {
            let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') else {
                self.unread.extend(self.response.chunk().await.unwrap()?);
                continue;
            };
            let line = Vec::from_iter(self.unread.drain(..=end));
            if let Some(Ok(event)) = line.strip_prefix(b"data:").map(serde_json::from_slice) {
                self.all.push(event);
                return self.all.last();
            }
        }
    }

    async fn until(&mut self, kind: &str) {
        while self.next().await.unwrap_or_else(|| panic!("no {kind} has come"))["type"] != kind {}
    }

    async fn rest(mut self) -> Self {
        while self.next().await.is_some() {}
        self
    }

    fn of(&self, kind: &str) -> Vec<&Value> {
        self.all.iter().filter(|event| event["type"] == kind).collect()
    }

    /// The text that has been streamed since the last was taken back.
    fn text(&self) -> String {
        let mut text = String::new();
        let mut starts = HashMap::new();
        for event in &self.all {
            match event["type"].as_str().unwrap() {
                // A reply that starts again has been taken back.
                "TEXT_MESSAGE_START" => {
                    let start = *starts.entry(event["messageId"].as_str()).or_insert(text.len());
                    text.truncate(start);
                }
                "TEXT_MESSAGE_CONTENT" | "text-delta" => text += event["delta"].as_str().unwrap(),
                "reset-step" => text.clear(),
                _ => {}
            }
        }
        text
    }

    fn last(&self) -> &Value {
        self.all.last().unwrap()
    }

    fn interrupt(&self) -> &Value {
        &self.last()["outcome"]["interrupts"][0]
    }
}

async fn refusal(request: RequestBuilder) -> (u16, String) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

fn contents(messages: &Value) -> Vec<&str> {
    messages
        .as_array()
        .unwrap()
        .iter()
        .map(|message| message["content"].as_str().unwrap())
        .collect()
}
