//! Messages, calls and requests in the shapes of the AI SDK.

use serde_json::{Value, json};

use super::transcript::{Call, CallResult, CallerRequest, Item, UserMessage};
use crate::core::request::RequestKind;

/// A request that has no call in the chat is shown as a call, whose id is this and then the request's.
pub(super) const REQUEST_CALL: &str = "request-";

/// The id of the assistant's message that holds the replies to the user's `message`.
pub(super) fn reply_message_id(message: &str) -> String {
    format!("{message}-reply")
}

/// A call that the server runs.
pub(super) fn input_chunk(id: &str, name: &str, input: &Value) -> Value {
    json!({ "type": "tool-input-available", "toolCallId": id, "toolName": name, "input": input, "providerExecuted": true })
}

fn call_id(ask: &CallerRequest) -> String {
    ask.call.map_or_else(|| format!("{REQUEST_CALL}{}", ask.request.id()), |call| call.to_string())
}

/// A question is a call that the client is to give an output.
pub(super) fn request_chunks(ask: &CallerRequest) -> Vec<Value> {
    let (id, request) = (call_id(ask), &ask.request);
    let mut input = input_chunk(&id, request.name(), request.details());
    if request.kind() == RequestKind::Question {
        input["providerExecuted"] = false.into();
        return vec![input];
    }
    let approval =
        json!({ "type": "tool-approval-request", "approvalId": request.id(), "toolCallId": id });
    // The client may have the call already, but with its arguments hidden, or as they were before a hook changed them.
    vec![input, approval]
}

fn request_part(ask: &CallerRequest) -> Value {
    let (kind, input) = (format!("tool-{}", ask.request.name()), ask.request.details());
    let mut part = json!({ "type": kind, "toolCallId": call_id(ask), "state": "input-available", "input": input });
    if ask.request.kind() == RequestKind::Approval {
        part["state"] = "approval-requested".into();
        part["approval"] = json!({ "id": ask.request.id() });
    }
    part
}

fn call_part(call: &Call, asks: &[CallerRequest]) -> Value {
    if let Some(ask) = asks.iter().find(|ask| ask.call == Some(call.id)) {
        return request_part(ask);
    }
    let (kind, id) = (format!("tool-{}", call.name), call.id.to_string());
    let mut part = json!({ "type": kind, "toolCallId": id, "input": call.shown_arguments(), "providerExecuted": true });
    let (state, field) = match &call.result {
        None => ("input-available", None),
        Some(CallResult::Denied(_)) => {
            ("output-denied", Some(("approval", json!({ "id": id, "approved": false }))))
        }
        Some(CallResult::Error(text)) => ("output-error", Some(("errorText", json!(text)))),
        Some(CallResult::Output(text)) => ("output-available", Some(("output", json!(text)))),
    };
    part["state"] = state.into();
    if let Some((name, value)) = field {
        part[name] = value;
    }
    part
}

fn user_parts(UserMessage { message, .. }: &UserMessage) -> Vec<Value> {
    let file = |(media_type, _): (&str, &str), url: String| json!({ "type": "file", "mediaType": media_type, "url": url });
    let images = message.images().iter().filter_map(|it| Some(file(it.as_base64()?, it.to_url())));
    let documents =
        message.documents().iter().filter_map(|it| Some(file(it.as_base64()?, it.to_url())));
    images.chain(documents).chain([json!({ "type": "text", "text": message.text() })]).collect()
}

/// The `UIMessage`s of a conversation whose open requests are `asks`.
pub(super) fn messages(items: &[Item], asks: &[CallerRequest]) -> Vec<Value> {
    let (mut messages, mut said) = (Vec::<(String, &str, Vec<Value>)>::new(), "");
    let mut add = |id: String, role, parts: Vec<Value>| match messages.last_mut() {
        Some((last, _, earlier)) if *last == id => earlier.extend(parts),
        _ => messages.push((id, role, parts)),
    };
    let (stored, waiting) =
        items.split_at(items.partition_point(|item| item.position() != usize::MAX));
    for item in stored {
        match item {
            Item::UserMessage(message) => {
                said = message.id();
                add(said.to_owned(), "user", user_parts(message));
            }
            Item::Reply(reply) => {
                let text = Some(&reply.text).filter(|text| !text.is_empty());
                let text =
                    text.map(|text| json!({ "type": "text", "text": text, "state": "done" }));
                let calls = reply.calls.iter().map(|call| call_part(call, asks));
                let parts = [json!({ "type": "step-start" })].into_iter().chain(text).chain(calls);
                add(reply_message_id(said), "assistant", parts.collect());
            }
        }
    }
    for ask in asks.iter().filter(|ask| ask.call.is_none()) {
        add(reply_message_id(said), "assistant", vec![request_part(ask)]);
    }
    for message in waiting.iter().filter_map(Item::as_user_message) {
        add(message.id().to_owned(), "user", user_parts(message));
    }
    messages
        .into_iter()
        .map(|(id, role, parts)| json!({ "id": id, "role": role, "parts": parts }))
        .collect()
}
