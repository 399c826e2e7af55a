//! The ids and names of tool calls, as they come in and as they go out.

use std::borrow::Cow;

use crate::core::digest::digest;
use crate::model::call::{PORTABLE_ID_LENGTH, portable_id};
use crate::model::spec::{MAX_NAME_LENGTH, is_name_byte, is_valid_name};
use crate::model::{Message, ToolCall};

/// The ids that a conversation already holds.
pub(in crate::model) struct UsedIds<'a> {
    /// A reply has few calls, so it is searched and not indexed.
    history: &'a [Message],
    in_reply: Vec<&'a str>,
}

impl<'a> UsedIds<'a> {
    pub fn new(history: &'a [Message]) -> Self {
        Self { history, in_reply: Vec::new() }
    }

    /// Gives `call` the server's id, which signed reasoning may refer to, if that is unused.
    pub fn label(&mut self, call: ToolCall, id: Option<&'a str>) -> ToolCall {
        let mut earlier = self.history.iter().flat_map(Message::tool_calls);
        match id {
            Some(id) if !self.in_reply.contains(&id) && earlier.all(|call| call.id() != id) => {
                self.in_reply.push(id);
                call.with_id(id)
            }
            _ => call,
        }
    }
}

/// A call's name as it goes back. A model may invent one, such as `functions.look`, that its own server
/// then refuses in every later request.
pub(in crate::model) fn returned_name(call: &ToolCall) -> Cow<'_, str> {
    if is_valid_name(call.name()) {
        return call.name().into();
    }
    let bytes =
        call.name().bytes().chain(call.name().is_empty().then_some(b'_')).take(MAX_NAME_LENGTH);
    bytes.map(|byte| if is_name_byte(byte) { char::from(byte) } else { '_' }).collect()
}

/// Servers refuse each other's ids, so a foreign one is mapped, the same way in every process.
pub(in crate::model) fn wire_id(id: &str, is_native: bool) -> Cow<'_, str> {
    let is_portable =
        id.len() == PORTABLE_ID_LENGTH && id.bytes().all(|it| it.is_ascii_alphanumeric());
    if is_native || is_portable {
        return id.into();
    }
    portable_id(digest([id.as_bytes()])).into()
}
