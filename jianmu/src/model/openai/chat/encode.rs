//! Writes a Chat Completions request.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::ChatClient;
use crate::model::gemini::PLACEHOLDER_SIGNATURE;
use crate::model::http::{
    Body, SystemPrompt, ThinkingControl, as_text, cannot_send, is_empty_reply, returned_name,
    wire_id,
};
use crate::model::openai::format::{Format, Function, choice_word};
use crate::model::{Effort, Message, ModelError, ModelRequest, Role, ToolChoice};

/// In a message's provider data: fields to put back on the message.
pub(super) const MESSAGE_FIELDS: &str = "fields";
/// In a message's provider data: each call's `extra_content`, by id.
pub(super) const CALL_EXTRAS: &str = "calls";

/// Stands between results and a user message, for a server that wants a reply there.
const BRIDGE: &str = "I have the results.";

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    function: Function<'a>,
}

#[derive(Default, Serialize)]
struct WireMessage<'a> {
    role: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<Content<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Call<'a>>,
    /// Empty, for a server that demands it of a message that has none to return.
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<&'static str>,
    #[serde(flatten)]
    returned: Option<&'a Map<String, Value>>,
}

impl<'a> WireMessage<'a> {
    fn new(role: &'static str, content: Content<'a>) -> Self {
        Self { role, content: Some(content), ..Self::default() }
    }

    fn text(role: &'static str, text: impl Into<Cow<'a, str>>) -> Self {
        Self::new(role, Content::Text(text.into()))
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a> {
    Text(Cow<'a, str>),
    Parts(Vec<Value>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Call<'a> {
    id: Cow<'a, str>,
    function: Invocation<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<Cow<'a, Value>>,
}

#[derive(Serialize)]
struct Invocation<'a> {
    name: Cow<'a, str>,
    #[serde(serialize_with = "as_text")]
    arguments: &'a Value,
}

impl ChatClient {
    pub(super) fn body(&self, request: ModelRequest<'_>) -> Result<Vec<u8>, ModelError> {
        let (endpoint, settings) = (&self.endpoint, request.settings());
        let format = Format::of(request, &endpoint.rules, self.switches);
        let tools = request.tools().iter();
        let tools = tools.map(|tool| Tool { function: Function::new(tool, self.switches) });

        let mut body = Body::new(settings);
        body.field("model", &endpoint.model);
        body.field("stream", endpoint.stream);
        if endpoint.stream && self.stream_options {
            body.field("stream_options", json!({ "include_usage": true }));
        }
        body.field("messages", self.turns(request, format.system_prompt(&endpoint.rules))?);
        body.list("tools", &Vec::from_iter(tools));
        body.optional("tool_choice", tool_choice(request));
        body.optional("response_format", response_format(format));
        body.optional(&self.max_tokens_field, settings.get_max_tokens());
        body.sampling();
        if self.must_switch_thinking_off(request) {
            body.field("thinking", json!({ "type": "disabled" }));
        } else {
            body.optional("reasoning_effort", settings.get_reasoning_effort());
        }
        body.finish()
    }

    fn must_switch_thinking_off(&self, request: ModelRequest<'_>) -> bool {
        let forces_a_call =
            matches!(request.tool_choice(), ToolChoice::Required | ToolChoice::Named(_));
        let effort = request.settings().get_reasoning_effort();
        self.endpoint.rules.thinking == ThinkingControl::LevelAndSwitch
            && effort.map_or(forces_a_call, |effort| effort == Effort::None)
    }

    fn turns<'a>(
        &self,
        request: ModelRequest<'a>,
        system: SystemPrompt,
    ) -> Result<Vec<WireMessage<'a>>, ModelError> {
        let mut turns = Vec::with_capacity(request.messages().len() + 1);
        turns.extend(system.text(request).map(|text| WireMessage::text("system", text)));
        // A tool's message holds only text, so the files of a round's results follow the last of them.
        let mut result_files = Vec::new();
        let mut ids_are_native = false;
        for message in request.messages() {
            if message.role() != Role::Tool {
                self.add_result_files(&mut turns, &mut result_files);
            }
            match message.role() {
                Role::System if system.with_system_messages => {}
                Role::System => turns.push(WireMessage::text("system", message.text())),
                Role::User if message.is_advice() => self.add_advice(&mut turns, message.text()),
                Role::User => self.add_user_turn(&mut turns, user_content(message)?),
                Role::Assistant if is_empty_reply(message) => {}
                Role::Assistant => {
                    ids_are_native = message.provider_data(&self.endpoint.source).is_some();
                    turns.push(self.assistant_turn(message, ids_are_native));
                }
                Role::Tool => {
                    let id = wire_id(message.call_id().unwrap_or_default(), ids_are_native);
                    if message.has_files() {
                        result_files.push(text_part(&format!("The files from the call {id}:")));
                        result_files.extend(file_parts(message)?);
                    }
                    turns.push(WireMessage {
                        tool_call_id: Some(id),
                        ..WireMessage::text("tool", message.text())
                    });
                }
            }
        }
        self.add_result_files(&mut turns, &mut result_files);
        if self.endpoint.rules.needs_reasoning_content
            && self.switches.return_provider_data
            && !request.tools().is_empty()
        {
            for turn in turns.iter_mut().filter(|turn| turn.role == "assistant") {
                let has_it = turn.returned.is_some_and(|it| it.contains_key("reasoning_content"));
                turn.reasoning_content = (!has_it).then_some("");
            }
        }
        Ok(turns)
    }

    fn add_result_files(&self, turns: &mut Vec<WireMessage<'_>>, files: &mut Vec<Value>) {
        if !files.is_empty() {
            self.add_user_turn(turns, Content::Parts(std::mem::take(files)));
        }
    }

    /// Where no user message may follow results, advice joins the last of them. A user's own words never
    /// do, since a model rightly distrusts a result.
    fn add_advice<'a>(&self, turns: &mut Vec<WireMessage<'a>>, advice: &'a str) {
        match turns.last_mut() {
            Some(WireMessage { role: "tool", content: Some(Content::Text(result)), .. })
                if self.endpoint.rules.needs_reply_after_results =>
            {
                result.to_mut().extend(["\n\n", advice]);
            }
            _ => turns.push(WireMessage::text("user", advice)),
        }
    }

    fn add_user_turn<'a>(&self, turns: &mut Vec<WireMessage<'a>>, content: Content<'a>) {
        let follows_results = turns.last().is_some_and(|turn| turn.role == "tool");
        if follows_results && self.endpoint.rules.needs_reply_after_results {
            turns.push(WireMessage::text("assistant", BRIDGE));
        }
        turns.push(WireMessage::new("user", content));
    }

    fn assistant_turn<'a>(&self, message: &'a Message, ids_are_native: bool) -> WireMessage<'a> {
        let data = message
            .provider_data(&self.endpoint.source)
            .filter(|_| self.switches.return_provider_data)
            .unwrap_or(&Value::Null);
        let calls = message.tool_calls().iter().map(|call| Call {
            id: wire_id(call.id(), ids_are_native),
            function: Invocation { name: returned_name(call), arguments: call.arguments() },
            extra_content: data[CALL_EXTRAS].get(call.id()).map(Cow::Borrowed),
        });
        let mut calls = Vec::from_iter(calls);
        // A gateway's signatures come among the message's own fields.
        let is_signed = !data[MESSAGE_FIELDS]["reasoning_details"].is_null();
        if self.endpoint.rules.needs_call_signature
            && !is_signed
            && let Some(first) = calls.first_mut()
        {
            let placeholder = json!({ "google": { "thought_signature": PLACEHOLDER_SIGNATURE } });
            first.extra_content.get_or_insert(Cow::Owned(placeholder));
        }
        WireMessage {
            role: "assistant",
            content: (!message.text().is_empty()).then(|| Content::Text(message.text().into())),
            tool_calls: calls,
            returned: data[MESSAGE_FIELDS].as_object(),
            ..WireMessage::default()
        }
    }
}

/// A plain string wherever that will do, since not every server takes a list.
fn user_content(message: &Message) -> Result<Content<'_>, ModelError> {
    if !message.has_files() {
        return Ok(Content::Text(message.text().into()));
    }
    let mut parts = file_parts(message)?;
    parts.extend(Some(message.text()).filter(|text| !text.is_empty()).map(text_part));
    Ok(Content::Parts(parts))
}

fn text_part(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

fn file_parts(message: &Message) -> Result<Vec<Value>, ModelError> {
    let mut parts = Vec::new();
    for image in message.images() {
        parts.push(json!({ "type": "image_url", "image_url": { "url": image.to_url() } }));
    }
    for document in message.documents() {
        if document.as_base64().is_none() {
            return Err(cannot_send(
                "Chat Completions takes no link to a PDF; give its bytes to `Document::pdf`",
            ));
        }
        let file = json!({ "filename": document.name(), "file_data": document.to_url() });
        parts.push(json!({ "type": "file", "file": file }));
    }
    Ok(parts)
}

fn response_format(format: Format) -> Option<Value> {
    match format {
        Format::Text => None,
        Format::JsonObject => Some(json!({ "type": "json_object" })),
        Format::JsonSchema(named) => Some(json!({ "type": "json_schema", "json_schema": named })),
    }
}

fn tool_choice(request: ModelRequest<'_>) -> Option<Value> {
    match request.tool_choice() {
        ToolChoice::Named(name) => {
            Some(json!({ "type": "function", "function": { "name": name } }))
        }
        _ => choice_word(request).map(Value::from),
    }
}
