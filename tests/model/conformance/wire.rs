//! One way to talk to a server, and replies written in it.

use std::time::Duration;

use jianmu::model::{Anthropic, Model, OpenAi};
use serde_json::{Value, json};

use crate::support::server::{Response, Server, block_events, delta, events, finish, usage};

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    OpenAi,
    Anthropic,
}

#[derive(Clone, Copy)]
pub struct Wire {
    pub protocol: Protocol,
    pub streamed: bool,
}

/// A reply, which costs 10 tokens of input and 5 of output.
#[derive(Default)]
pub struct Said {
    pub text: &'static str,
    pub reasoning: &'static str,
    /// Names and arguments. Their ids are `call_0`, `call_1` and so on.
    pub calls: Vec<(&'static str, Value)>,
    /// Something that only the server understands, and wants back with its calls.
    pub opaque: Option<Value>,
    /// Why it ended, in OpenAI's word and in Anthropic's.
    pub stop: Option<[&'static str; 2]>,
}

impl Said {
    pub fn text(text: &'static str) -> Self {
        Self { text, ..Self::default() }
    }

    pub fn call(name: &'static str, arguments: Value) -> Self {
        Self { calls: vec![(name, arguments)], ..Self::default() }
    }
}

pub const KEY: &str = "sk-s3cr3t-0123456789";

impl Wire {
    pub fn pick<T>(self, openai: T, anthropic: T) -> T {
        if self.protocol == Protocol::OpenAi { openai } else { anthropic }
    }

    /// A client with the default number of retries, and hardly a pause between them.
    pub fn model(self, server: &Server) -> Model {
        self.client(server, Duration::from_secs(30)).0
    }

    /// As [`Self::model`], with the `Debug` output of its builder and of itself.
    pub fn client(self, server: &Server, patience: Duration) -> (Model, String) {
        macro_rules! build {
            ($builder:expr) => {{
                let builder = $builder
                    .api_key(KEY)
                    .stream(self.streamed)
                    .first_token_timeout(patience)
                    .max_reply_bytes(1 << 20)
                    .retry_backoff(Duration::from_millis(1));
                let client = builder.clone().build().unwrap();
                let shown = format!("{builder:?} {client:?}");
                (client.into(), shown)
            }};
        }
        match self.protocol {
            Protocol::OpenAi => build!(OpenAi::builder("mock").base_url(server.base_url())),
            Protocol::Anthropic => build!(Anthropic::builder("mock").base_url(server.origin())),
        }
    }

    pub fn response(self, said: &Said) -> Response {
        Response::new(200, self.body(said))
    }

    pub fn body(self, said: &Said) -> String {
        match self.protocol {
            Protocol::OpenAi => self.chat_completion(said),
            Protocol::Anthropic => self.message(said),
        }
    }

    pub fn rejection(self, status: u16, kind: &str, message: &str) -> Response {
        let error = json!({ "type": kind, "message": message });
        let body = self.pick(json!({ "error": error }), json!({ "type": "error", "error": error }));
        Response::json(status, &body)
    }

    fn chat_completion(self, said: &Said) -> String {
        let calls = said.calls.iter().enumerate().map(|(index, (name, arguments))| {
            let function = json!({ "name": name, "arguments": arguments.to_string() });
            json!({ "index": index, "id": format!("call_{index}"), "function": function })
        });
        let message = json!({
            "content": said.text,
            "reasoning_content": Some(said.reasoning).filter(|it| !it.is_empty()),
            "reasoning_details": Vec::from_iter(&said.opaque),
            "tool_calls": calls.collect::<Value>(),
        });
        let stop = said.stop.map_or("stop", |words| words[0]);
        if self.streamed {
            return events([delta(message), finish(stop), usage(10, 5)]) + "data: [DONE]\n\n";
        }
        let mut body = usage(10, 5);
        body["choices"] = json!([{ "message": message, "finish_reason": stop }]);
        body.to_string()
    }

    fn message(self, said: &Said) -> String {
        let mut blocks = Vec::new();
        if !said.reasoning.is_empty() {
            blocks
                .push(json!({ "type": "thinking", "thinking": said.reasoning, "signature": "s" }));
        }
        blocks.extend(said.opaque.iter().map(|it| json!({ "type": "novel", "data": it })));
        blocks.push(json!({ "type": "text", "text": said.text }));
        blocks.extend(said.calls.iter().enumerate().map(|(index, (name, input))| {
            json!({ "type": "tool_use", "id": format!("call_{index}"), "name": name, "input": input })
        }));
        let stop = said.stop.map_or("end_turn", |words| words[1]);
        if self.streamed {
            return events(block_events(&blocks, stop));
        }
        let usage = json!({ "input_tokens": 10, "output_tokens": 5 });
        json!({ "type": "message", "content": blocks, "stop_reason": stop, "usage": usage })
            .to_string()
    }
}
