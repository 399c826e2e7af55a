//! Makes a message of a response's output items.

use serde_json::{Map, Value, json};

use crate::model::http::{Secrets, UsedIds, items_of, nameless_call, refused, text_of, truncated};
use crate::model::{Image, Message, ModelError, ToolCall};

/// The message, with its items as provider data of `source` if the server needs more back than it shows.
pub(super) fn message_of(
    items: &[Value],
    history: &[Message],
    source: &str,
    secrets: &Secrets,
) -> Result<Message, ModelError> {
    let refusal =
        String::from_iter(items.iter().flat_map(|item| parts(item, "refusal", "refusal")));
    if !refusal.is_empty() {
        return Err(refused(&refusal, secrets));
    }
    let mut ids = UsedIds::new(history);
    let mut calls = Vec::new();
    for item in items.iter().filter(|item| item["type"] == "function_call") {
        if item["status"] == "incomplete" {
            return Err(truncated());
        }
        let name = text_of(&item["name"]).ok_or_else(nameless_call)?;
        let call = match &item["arguments"] {
            Value::String(text) => ToolCall::parse(name, text),
            parsed => ToolCall::new(name, parsed.clone()),
        };
        calls.push(ids.label(call, text_of(&item["call_id"])));
    }

    // A server that stores nothing refuses a picture's item, and the items around it are refused without that one.
    let goes_back = items.iter().any(needs_returning) && !items.iter().any(is_picture);
    let data = if goes_back { kept(items, &calls) } else { Value::Null };
    // Commentary is what the model says on its way, so it is no part of a final answer.
    let has_answer = items.iter().any(is_final_answer);
    let shown = items.iter().filter(|item| !has_answer || item["phase"] != "commentary");
    let message = Message::assistant(String::from_iter(shown.flat_map(texts)));
    let message = message.with_images(items.iter().filter_map(image_of).collect());
    if calls.is_empty() && data.is_null() {
        return Ok(message);
    }
    // Tagged even with no data: the tag also says whose ids the calls carry.
    Ok(message.with_tool_calls(calls).with_provider_data(source, data))
}

fn is_picture(item: &Value) -> bool {
    item["type"] == "image_generation_call"
}

fn image_of(item: &Value) -> Option<Image> {
    let result = text_of(&item["result"]).filter(|_| is_picture(item))?;
    // A gateway may give a URL. Base64 has no colon.
    if result.contains(':') {
        return Some(Image::url(result));
    }
    let format = text_of(&item["output_format"]).unwrap_or("png");
    Some(Image::base64(format!("image/{format}"), result))
}

pub(super) fn is_final_answer(item: &Value) -> bool {
    item["phase"] == "final_answer"
}

/// The pieces of the answer that an item holds.
pub(super) fn texts(item: &Value) -> impl Iterator<Item = &str> {
    parts(item, "output_text", "text")
}

/// The `field` of each of a message item's parts of this `kind`.
fn parts<'a>(item: &'a Value, kind: &'a str, field: &'a str) -> impl Iterator<Item = &'a str> {
    let content = if item["type"] == "message" { items_of(&item["content"]) } else { &[] };
    content
        .iter()
        .filter(move |part| part["type"] == kind)
        .filter_map(move |it| text_of(&it[field]))
}

/// Whether an item holds something for the server beyond text and calls.
fn needs_returning(item: &Value) -> bool {
    match item["type"].as_str() {
        Some("message") => item["phase"].is_string(),
        Some("function_call") => item["namespace"].is_string(),
        // With neither, it is only the name of something that the server has not stored.
        Some("reasoning") => {
            text_of(&item["encrypted_content"]).is_some() || !items_of(&item["content"]).is_empty()
        }
        kind => kind.is_some(),
    }
}

/// The items as they go back. A call's item only holds its place, since the message has the rest.
fn kept(items: &[Value], calls: &[ToolCall]) -> Value {
    let mut calls = calls.iter();
    let kept = items.iter().filter_map(|item| match item["type"].as_str()? {
        "function_call" => {
            let mut place = fields(item, |name| matches!(name, "type" | "id" | "namespace"));
            place["call_id"] = calls.next()?.id().into();
            Some(place)
        }
        "message" => {
            let text = Some(String::from_iter(texts(item))).filter(|text| !text.is_empty())?;
            let mut message = fields(item, |name| matches!(name, "type" | "id" | "phase"));
            message["role"] = "assistant".into();
            if text_of(&item["id"]).is_none() {
                message["content"] = text.into();
                return Some(message);
            }
            message["status"] = "completed".into();
            message["content"] =
                json!([{ "type": "output_text", "text": text, "annotations": [], "logprobs": [] }]);
            Some(message)
        }
        "reasoning" if needs_returning(item) => {
            let mut reasoning = fields(item, |name| name != "status");
            reasoning["summary"] = items_of(&item["summary"]).into();
            Some(reasoning)
        }
        "reasoning" => None,
        _ => Some(item.clone()),
    });
    kept.collect()
}

/// An object of the item's fields that are wanted and are not null.
fn fields(item: &Value, is_wanted: impl Fn(&str) -> bool) -> Value {
    let all = item.as_object().into_iter().flatten();
    let wanted = all.filter(|(name, value)| is_wanted(name) && !value.is_null());
    Map::from_iter(wanted.map(|(name, value)| (name.clone(), value.clone()))).into()
}
