//! Splits the bytes that a model writes into reasoning, text and tool calls, as they come.

use serde::Deserialize;
use serde_json::Value;

use crate::model::{Message, ToolCall};

pub(super) const CALL_START: &str = "<tool_call>";
pub(super) const CALL_END: &str = "</tool_call>";
pub(super) const THOUGHT_START: &str = crate::model::thought::OPEN;
pub(super) const THOUGHT_END: &str = crate::model::thought::CLOSE;
pub(super) const MARKERS: [&str; 4] = [CALL_START, CALL_END, THOUGHT_START, THOUGHT_END];

#[derive(Debug, PartialEq)]
pub(super) enum Piece {
    Text(String),
    Reasoning(String),
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Reasoning,
    Text,
    Calls,
}

pub(super) struct Reader {
    part: Part,
    /// Whether the model may call tools.
    may_call: bool,
    /// Whether the answer is JSON. A call's tag after the start of such an answer is only text in a string.
    is_typed: bool,
    /// Bytes that cannot be reported yet: half a character, the possible start of a marker, or the tool calls.
    held: Vec<u8>,
    text: String,
}

impl Reader {
    pub fn new(is_thinking: bool, may_call: bool, is_typed: bool) -> Self {
        let part = if is_thinking { Part::Reasoning } else { Part::Text };
        Self { part, may_call, is_typed, held: Vec::new(), text: String::new() }
    }

    pub fn push(&mut self, bytes: &[u8], report: &dyn Fn(Piece)) {
        self.held.extend(bytes);
        let (marker, next) = match self.part {
            Part::Reasoning => (Some(THOUGHT_END), Part::Text),
            Part::Text if self.may_call && (!self.is_typed || self.text.is_empty()) => {
                (Some(CALL_START), Part::Calls)
            }
            Part::Text => (None, Part::Text),
            Part::Calls => return,
        };
        let whole = self.held.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let found = marker.and_then(|marker| Some((whole.find(marker)?, marker.len())));
        let is_open = |at: &usize| marker.is_some_and(|marker| marker.starts_with(&whole[*at..]));
        let safe = whole.char_indices().map(|(at, _)| at).find(is_open).unwrap_or(whole.len());
        self.release(found.map_or(safe, |(at, _)| at), report);
        if let Some((_, length)) = found {
            self.held.drain(..length);
            self.part = next;
            self.push(&[], report);
        }
    }

    /// Reports the first `length` held bytes as text or reasoning.
    fn release(&mut self, length: usize, report: &dyn Fn(Piece)) {
        let piece = String::from_utf8_lossy(&self.held[..length]).into_owned();
        self.held.drain(..length);
        let is_first = self.part == Part::Text && self.text.is_empty();
        match if is_first { piece.trim_start() } else { &piece } {
            "" => {}
            piece if self.part == Part::Reasoning => report(Piece::Reasoning(piece.into())),
            piece => {
                self.text += piece;
                report(Piece::Text(piece.into()));
            }
        }
    }

    pub fn finish(mut self, report: &dyn Fn(Piece)) -> serde_json::Result<Message> {
        #[derive(Deserialize)]
        struct Call {
            name: String,
            arguments: Value,
        }
        if self.part != Part::Calls {
            self.release(self.held.len(), report);
        }
        // Only punctuation and tags lie between the calls, in either dialect.
        let mut calls = Vec::new();
        let mut rest = &self.held[..];
        while let Some(start) = rest.iter().position(|byte| *byte == b'{') {
            let mut values =
                serde_json::Deserializer::from_slice(&rest[start..]).into_iter::<Call>();
            calls.extend(
                values.next().transpose()?.map(|call| ToolCall::new(call.name, call.arguments)),
            );
            rest = &rest[start + values.byte_offset()..];
        }
        Ok(Message::assistant(self.text).with_tool_calls(calls))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// The reasoning, the text and the calls' names and arguments, which must not depend on where tokens end.
    fn read(written: &str, reader: fn() -> Reader) -> [String; 3] {
        let results = Vec::from_iter([1, 2, 3, 7, 1000].map(|size| {
            let (mut reader, streamed) = (reader(), RefCell::new([String::new(), String::new()]));
            let report = |piece| match piece {
                Piece::Reasoning(text) => streamed.borrow_mut()[0] += &text,
                Piece::Text(text) => streamed.borrow_mut()[1] += &text,
            };
            written.as_bytes().chunks(size).for_each(|bytes| reader.push(bytes, &report));
            let message = reader.finish(&report).unwrap();
            let [reasoning, text] = streamed.into_inner();
            assert_eq!(text, message.text());
            let calls = message
                .tool_calls()
                .iter()
                .map(|call| format!("{}{}", call.name(), call.arguments()));
            [reasoning, text, calls.collect()]
        }));
        assert!(results.iter().all(|result| *result == results[0]), "{results:?}");
        results[0].clone()
    }

    #[test]
    fn both_dialects_are_read_wherever_tokens_end() {
        let call = r#"{"name": "a", "arguments": {"x": "</tool_call>{"}}"#;
        let calls = r#"a{"x":"</tool_call>{"}"#.repeat(2);
        let list = format!("1 < 2 建木<tool_call>[{call}, {call}]</tool_call>");
        assert_eq!(read(&list, || Reader::new(false, true, false)), ["", "1 < 2 建木", &calls]);
        let each = format!(
            "hm</think>\n\n<tool_call>\n{call}\n</tool_call>\n<tool_call>\n{call}\n</tool_call>"
        );
        assert_eq!(read(&each, || Reader::new(true, true, false)), ["hm", "", &calls]);
    }

    #[test]
    fn a_tag_is_text_where_no_call_can_be() {
        assert_eq!(
            read("see <tool_ca", || Reader::new(false, true, false)),
            ["", "see <tool_ca", ""]
        );
        assert_eq!(
            read("<tool_call>{}", || Reader::new(false, false, false)),
            ["", "<tool_call>{}", ""]
        );
    }
}
