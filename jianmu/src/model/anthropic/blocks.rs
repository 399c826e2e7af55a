//! Puts content blocks together from their deltas.

use serde_json::{Map, Value, json};

use crate::model::depth::parse_pruned;
use crate::model::http::{Progress, items_of, text_of};
use crate::model::{Delta, DeltaSink};

/// A content block of any type, with every field that the server gave it.
pub(super) struct Block {
    /// The server's label for the block. It is never used as a position in a list.
    pub index: Option<u64>,
    fields: Map<String, Value>,
    input_pieces: String,
}

impl Block {
    pub fn new(index: Option<u64>, start: Value) -> Self {
        let fields = if let Value::Object(fields) = start { fields } else { Map::new() };
        Self { index, fields, input_pieces: String::new() }
    }

    /// A field's text, unless it is absent or empty.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.fields.get(name).and_then(text_of)
    }

    pub fn is(&self, kind: &str) -> bool {
        self.get("type") == Some(kind)
    }

    /// The block's part of the answer's text.
    pub fn text(&self) -> &str {
        self.get("text").filter(|_| self.is("text")).unwrap_or_default()
    }

    /// Reports any text that the block started with.
    pub fn announce(&self, deltas: DeltaSink<'_>) -> Progress {
        match (self.get("type"), self.get("text"), self.get("thinking")) {
            (Some("text"), Some(text), _) => deltas(Delta::Text(text)),
            (Some("thinking"), _, Some(text)) => deltas(Delta::Reasoning(text)),
            (Some("text"), ..) => return Progress::None,
            _ => {}
        }
        Progress::Token
    }

    pub fn add(&mut self, delta: &Value, deltas: DeltaSink<'_>) -> Progress {
        let field = match delta["type"].as_str() {
            Some("text_delta") => "text",
            Some("thinking_delta") => "thinking",
            Some("signature_delta") => "signature",
            Some("compaction_delta") => "content",
            Some("input_json_delta") => "partial_json",
            Some("citations_delta") => {
                match self.fields.entry("citations").or_insert(Value::Null) {
                    Value::Array(citations) => citations.push(delta["citation"].clone()),
                    other => *other = json!([delta["citation"]]),
                }
                return Progress::Token;
            }
            _ => return Progress::None,
        };
        let Some(piece) = text_of(&delta[field]) else {
            return Progress::None;
        };
        if field == "partial_json" {
            self.input_pieces.push_str(piece);
            return Progress::Token;
        }
        match self.fields.entry(field).or_insert(Value::Null) {
            Value::String(text) => text.push_str(piece),
            other => *other = piece.into(),
        }
        match field {
            "text" if self.is("text") => deltas(Delta::Text(piece)),
            "thinking" => deltas(Delta::Reasoning(piece)),
            _ => {}
        }
        Progress::Token
    }

    /// A tool's input as text: the joined pieces, or else what the block began with.
    pub fn input(&self) -> String {
        match self.fields.get("input") {
            Some(start) if self.input_pieces.trim().is_empty() => start.to_string(),
            _ => self.input_pieces.clone(),
        }
    }

    /// Whether the block must be sent back in later requests, because a message's text and calls cannot
    /// express it.
    pub fn says_more_than_a_message(&self) -> bool {
        let has_citations = self.fields.get("citations").is_some_and(|it| !items_of(it).is_empty());
        let is_plain = self.is("tool_use") || (self.is("text") && !has_citations);
        !is_plain && !self.would_be_refused()
    }

    fn would_be_refused(&self) -> bool {
        let is_blank = self.is("text") && self.text().trim().is_empty();
        let is_unsigned = self.is("thinking") && self.get("signature").is_none();
        is_blank || is_unsigned || self.get("type").is_none()
    }

    /// The block as it is sent back to the server, unless the server would refuse it.
    pub fn to_wire(&self) -> Option<Value> {
        if self.would_be_refused() {
            return None;
        }
        let mut fields = self.fields.clone();
        if let Ok(input) = parse_pruned(&self.input_pieces) {
            fields.insert("input".to_owned(), input);
        }
        Some(fields.into())
    }

    /// A copy of a `tool_use` block that only marks the call's place among the blocks. The message itself
    /// keeps the call's name and input.
    pub fn to_placeholder(&self, id: &str) -> Value {
        let mut fields = self.fields.clone();
        fields.retain(|name, _| name != "name" && name != "input");
        fields.insert("id".to_owned(), id.into());
        fields.into()
    }
}
