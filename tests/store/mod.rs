//! The stores: what all must do alike, and what SQLite must survive.

mod backup;
mod bad_input;
mod conformance;
mod example;
mod fixture;
mod growth;
mod kill;
mod kill_trees;
mod large_state;
mod mail;
mod nats;
mod postgres;
mod released_effects;

use jianmu::Request;
use jianmu::model::{Message, Reply, Role, ToolCall};
use jianmu::prelude::*;

use crate::support::only;

/// A model that calls `tool` with `number` from 0 up to `calls`, and then says "done". It goes by the
/// messages alone, so it carries on in another process.
fn caller(tool: &'static str, calls: usize) -> Model {
    Model::from_fn(move |request| {
        let number = request.messages().iter().filter(|said| said.role() == Role::Tool).count();
        let call = ToolCall::new(tool, serde_json::json!({ "number": number }));
        Ok(Reply::new(match number < calls {
            true => Message::assistant("").with_tool_calls(vec![call]),
            false => Message::assistant("done"),
        }))
    })
}

async fn suspend<S: State>(runner: &mut Runner<S>) -> Vec<Request> {
    match runner.run().await {
        Ok(Outcome::Suspended(requests)) => requests,
        other => panic!("expected a suspension, got {other:?}"),
    }
}
