//! Writes a history as the Messages protocol's turns of blocks.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};

use super::prefix::{Prefix, is_thinking, kept_blocks};
use crate::model::http::{returned_name, wire_id};
use crate::model::{Message, Role, ToolCall};

#[derive(Serialize)]
pub(super) struct WireMessage<'a> {
    pub role: &'static str,
    pub content: Vec<Cacheable<Block<'a>>>,
}

/// A block or a tool, which the server can be asked to cache a request up to.
#[derive(Serialize)]
pub(super) struct Cacheable<T> {
    #[serde(flatten)]
    part: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<CacheControl>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum CacheControl {
    Ephemeral,
}

impl<T> Cacheable<T> {
    pub fn new(part: T) -> Self {
        Self { part, cache_control: None }
    }

    pub fn mark(&mut self) {
        self.cache_control = Some(CacheControl::Ephemeral);
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Block<'a> {
    Text {
        text: Cow<'a, str>,
    },
    ToolUse {
        id: Cow<'a, str>,
        name: Cow<'a, str>,
        input: &'a Value,
    },
    ToolResult {
        tool_use_id: Cow<'a, str>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        is_error: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        content: Option<ResultContent<'a>>,
    },
    #[serde(untagged)]
    Other(Cow<'a, Value>),
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum ResultContent<'a> {
    Text(&'a str),
    Blocks(Vec<Block<'a>>),
}

/// Joins neighbours of one role. Results come first in their turn, as they directly follow their calls.
///
/// If there is a `prefix`, each block is added to it, and thinking that is bound to another is left out.
pub(super) fn turns<'a>(
    messages: &'a [Message],
    source: &str,
    prefix: &mut Option<Prefix>,
) -> Vec<WireMessage<'a>> {
    let mut turns: Vec<WireMessage<'a>> = Vec::with_capacity(messages.len());
    let mut ids_are_native = false;
    for message in messages {
        let (role, blocks) = match message.role() {
            Role::System => continue,
            Role::User => ("user", content_blocks(message)),
            Role::Assistant => {
                let data = message.provider_data(source);
                ids_are_native = data.is_some();
                let keeps_thinking = prefix.zip(data).is_none_or(|(prefix, it)| prefix.led_to(it));
                ("assistant", reply_blocks(message, data, keeps_thinking))
            }
            Role::Tool => ("user", vec![result_block(message, ids_are_native)]),
        };
        if blocks.is_empty() {
            continue;
        }
        if let Some(prefix) = prefix {
            prefix.add(&(role, &blocks));
        }
        let blocks = blocks.into_iter().map(Cacheable::new);
        match turns.last_mut() {
            Some(last) if last.role == role => last.content.extend(blocks),
            _ => turns.push(WireMessage { role, content: blocks.collect() }),
        }
    }
    turns
}

/// A block of `text`, unless it is blank, which servers refuse.
fn text_block(text: &str) -> Option<Block<'_>> {
    (!text.trim().is_empty()).then(|| Block::Text { text: text.into() })
}

/// A message's pictures, PDFs and text.
fn content_blocks(message: &Message) -> Vec<Block<'_>> {
    let source = |bytes: Option<(&str, &str)>, url: &dyn Fn() -> String| match bytes {
        Some((kind, data)) => json!({ "type": "base64", "media_type": kind, "data": data }),
        None => json!({ "type": "url", "url": url() }),
    };
    let images = message.images().iter().map(
        |image| json!({ "type": "image", "source": source(image.as_base64(), &|| image.to_url()) }),
    );
    let documents = message.documents().iter().map(|document| {
        let mut block =
            json!({ "type": "document", "source": source(document.as_base64(), &|| document.to_url()) });
        if !document.name().is_empty() {
            block["title"] = document.name().into();
        }
        block
    });
    let files = images.chain(documents).map(|block| Block::Other(Cow::Owned(block)));
    files.chain(text_block(message.text())).collect()
}

/// The blocks as they came, if they were kept, with the message's calls in their places.
fn reply_blocks<'a>(
    message: &'a Message,
    data: Option<&'a Value>,
    keeps_thinking: bool,
) -> Vec<Block<'a>> {
    let call_block = |call: &'a ToolCall| Block::ToolUse {
        id: wire_id(call.id(), data.is_some()),
        name: returned_name(call),
        input: call.arguments(),
    };
    let kept = data.map_or(&[][..], kept_blocks);
    let mut calls = Vec::from_iter(message.tool_calls());
    let mut blocks = Vec::from_iter(text_block(message.text()).filter(|_| kept.is_empty()));
    for block in kept.iter().filter(|block| keeps_thinking || !is_thinking(block)) {
        if block["type"] != "tool_use" {
            blocks.push(Block::Other(Cow::Borrowed(block)));
        } else if let Some(position) = calls.iter().position(|call| block["id"] == call.id()) {
            let (call, mut block) = (calls.remove(position), block.clone());
            block["name"] = returned_name(call).into();
            block["input"] = call.arguments().clone();
            blocks.push(Block::Other(Cow::Owned(block)));
        }
    }
    blocks.extend(calls.into_iter().map(call_block));
    // Thinking that led to nothing, since a hook has removed the calls, is refused as a turn's end.
    while matches!(blocks.last(), Some(Block::Other(block)) if is_thinking(block)) {
        blocks.pop();
    }
    blocks
}

fn result_block(message: &Message, id_is_native: bool) -> Block<'_> {
    let content = if message.has_files() {
        Some(ResultContent::Blocks(content_blocks(message)))
    } else if message.text().trim().is_empty() {
        message.is_error().then_some(ResultContent::Text("The tool failed."))
    } else {
        Some(ResultContent::Text(message.text()))
    };
    let tool_use_id = wire_id(message.call_id().unwrap_or_default(), id_is_native);
    Block::ToolResult { tool_use_id, is_error: message.is_error(), content }
}
