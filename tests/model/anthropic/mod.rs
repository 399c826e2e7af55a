//! What is particular to the Messages protocol.

mod replies;
mod requests;

use jianmu::model::Model;
use serde_json::{Value, json};

use crate::support::server::{Response, Server, block_events, events};

/// A client that sets no cache marks, which would clutter every expected request.
fn model(server: &Server) -> Model {
    server.anthropic().prompt_caching(false).build().unwrap().into()
}

fn message(blocks: &[Value], stop_reason: &str) -> Response {
    Response::sse(events(block_events(blocks, stop_reason)))
}

fn text(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

fn tool_use(id: &str, name: &str, input: Value) -> Value {
    json!({ "type": "tool_use", "id": id, "name": name, "input": input })
}
