//! A model's request to run a tool.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::depth::{MAX_DEPTH, is_too_deep};
use super::error::excerpt;

/// A model's request to run a tool. A [`Guard`](crate::tool::Guard) or a hook reads its [`name`](Self::name)
/// and [`arguments`](Self::arguments). Make one yourself only for a test, or in a
/// [`Provider`](super::Provider).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    id: String,
    name: String,
    #[serde(
        default = "no_arguments",
        deserialize_with = "only_an_object",
        skip_serializing_if = "is_empty_object"
    )]
    arguments: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    malformed: Option<String>,
}

impl ToolCall {
    /// Makes a call with a fresh id of nine letters and digits, which every server accepts.
    ///
    /// `null` means no arguments. Anything else but an object, or one nested more than 32 levels
    /// deep, makes the call [`malformed`](Self::malformed).
    pub fn new(name: impl Into<String>, arguments: Value) -> Self {
        let (arguments, malformed) = match arguments {
            _ if is_too_deep(&arguments) => {
                let flaw = format!("the arguments are nested more than {MAX_DEPTH} levels deep");
                (no_arguments(), Some(flaw))
            }
            Value::Object(_) => (arguments, None),
            Value::Null => (no_arguments(), None),
            other => (no_arguments(), Some(not_an_object(&other.to_string()))),
        };
        Self { id: portable_id(crate::core::unique()), name: name.into(), arguments, malformed }
    }

    /// Makes a call from argument text as a model wrote it.
    ///
    /// Blank text and `null` mean no arguments. Some servers send a `{}` placeholder first, or
    /// the whole object twice; both are dropped. Text that does not come down to one object is
    /// never repaired: it makes the call [`malformed`](Self::malformed).
    pub fn parse(name: impl Into<String>, arguments: &str) -> Self {
        let malformed = match json_values(arguments).as_deref_mut() {
            Ok([]) => return Self::new(name, Value::Null),
            Ok([only]) => return Self::new(name, only.take()),
            Ok(_) => not_an_object(arguments),
            Err(error) => {
                format!("the arguments are not valid JSON ({error}): {}", excerpt(arguments))
            }
        };
        Self { malformed: Some(malformed), ..Self::new(name, Value::Null) }
    }

    /// Replaces the id, which must be unique in its conversation.
    #[must_use]
    pub fn with_id(mut self, id: impl Into<String>) -> Self {
        self.id = id.into();
        self
    }

    /// The id that pairs this call with its result.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The tool's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The arguments: always an object, and an empty one if the call is malformed.
    pub fn arguments(&self) -> &Value {
        &self.arguments
    }

    /// What was wrong with the arguments, if they were not a JSON object or were too deep.
    ///
    /// Do not run such a call. Answer it with [`Message::tool_error`](super::Message::tool_error).
    pub fn malformed(&self) -> Option<&str> {
        self.malformed.as_deref()
    }
}

/// The length of an id that every server accepts.
pub(super) const PORTABLE_ID_LENGTH: usize = 9;

/// Spells a number as letters and digits.
pub(super) fn portable_id(mut number: u64) -> String {
    const DIGITS: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    let next_digit = || {
        let digit = DIGITS[(number % 62) as usize];
        number /= 62;
        char::from(digit)
    };
    std::iter::repeat_with(next_digit).take(PORTABLE_ID_LENGTH).collect()
}

/// The first two JSON values in `text`, not counting a leading `{}` or an exact repeat.
fn json_values(text: &str) -> serde_json::Result<Vec<Value>> {
    let mut values = Vec::new();
    for value in serde_json::Deserializer::from_str(text).into_iter() {
        let value = value?;
        let is_placeholder = values.is_empty() && is_empty_object(&value);
        if !is_placeholder && values.last() != Some(&value) {
            values.push(value);
        }
        if values.len() == 2 {
            break;
        }
    }
    Ok(values)
}

fn not_an_object(text: &str) -> String {
    format!("the arguments are not one JSON object: {}", excerpt(text))
}

fn no_arguments() -> Value {
    Value::Object(Map::new())
}

fn is_empty_object(value: &Value) -> bool {
    value.as_object().is_some_and(Map::is_empty)
}

fn only_an_object<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    Map::deserialize(deserializer).map(Value::Object)
}
