//! The same tool and script for rig.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rig::completion::{CompletionRequest, CompletionResponse, Usage};
use rig::core::test_utils::{MockFrame, MockScript};
use rig::driver::{Exchange, Opened, Opening, Transport};
use rig::message::{AssistantContent, Origin, ToolCall, ToolFunction, ToolName};
use rig::tool::{Tool, ToolContext};
use serde_json::{Value, json};

/// Counts its calls.
#[derive(Clone, Default)]
pub struct Noop(pub Arc<AtomicUsize>);

#[derive(serde::Deserialize)]
pub struct Arguments {
    pub x: u64,
}

pub fn parameters() -> Value {
    json!({ "type": "object", "properties": { "x": { "type": "integer" } }, "required": ["x"] })
}

impl Tool for Noop {
    const NAME: &'static str = "noop";
    type Args = Arguments;
    type Output = String;
    type Error = Infallible;

    fn description(&self) -> String {
        "Do nothing.".into()
    }

    fn parameters(&self) -> Value {
        parameters()
    }

    async fn call(
        &self,
        _: &mut ToolContext,
        Arguments { x }: Arguments,
    ) -> Result<String, Infallible> {
        std::hint::black_box(x);
        self.0.fetch_add(1, Ordering::Relaxed);
        Ok("ok".into())
    }
}

/// Asks for `tool` until that has been called `rounds` times. Unlike rig's own mock, it keeps no requests.
#[derive(Clone)]
pub struct Script {
    pub rounds: usize,
    pub tool: Noop,
    pub mark: Arc<dyn Fn() + Send + Sync>,
}

impl Transport<MockScript> for Script {
    fn send(&self, _: CompletionRequest, _: Exchange) -> Opening<MockFrame> {
        (self.mark)();
        let round = self.tool.0.load(Ordering::Relaxed);
        let call = ToolName::new(Noop::NAME).ok().filter(|_| round < self.rounds).map(|name| {
            ToolCall::from_wire(round.to_string(), ToolFunction::new(name, json!({ "x": round })))
        });
        let content =
            call.map_or_else(|| AssistantContent::text("done"), AssistantContent::ToolCall);
        let reply = CompletionResponse::new(
            vec![content],
            Usage::new(),
            Origin::new("mock.script", "mock", ""),
            Value::Null,
        );
        Opening::ready(Opened::new(futures_util::stream::iter([Ok(MockFrame::Response(
            reply.into(),
        ))])))
    }
}
