//! What a model is told about a tool.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::error::excerpt;
use super::{ModelError, ModelErrorKind};

pub(crate) const MAX_NAME_LENGTH: usize = 64;

/// What a model is told about a tool: its name, its description and the JSON Schema of its arguments. `#[tool]` makes
/// one for a function. A hand-written [`Tool`](crate::tool::Tool) makes its own with [`ToolSpec::new`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    name: String,
    description: String,
    parameters: Value,
    #[serde(skip)]
    pub(super) rewritten: Rewritten,
}

/// The parameters' schema, rewritten for each kind of server. Each form is computed once, and shared by the
/// spec's clones.
#[derive(Clone, Default)]
#[cfg_attr(not(feature = "http"), allow(dead_code))]
pub(super) struct Rewritten(pub Arc<Forms>);

#[derive(Default)]
#[cfg_attr(not(feature = "http"), allow(dead_code))]
pub(super) struct Forms {
    pub portable: OnceLock<Box<RawValue>>,
    pub for_gemini: OnceLock<Box<RawValue>>,
    /// `None` if strict mode cannot express the schema.
    pub strict: OnceLock<Option<Box<RawValue>>>,
}

impl PartialEq for Rewritten {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl std::fmt::Debug for Rewritten {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}

impl ToolSpec {
    /// Describes a tool whose arguments follow the JSON Schema `parameters`.
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value) -> Self {
        let rewritten = Rewritten::default();
        Self { name: name.into(), description: description.into(), parameters, rewritten }
    }

    /// The name by which the model calls the tool.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The text that tells the model what the tool does.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// The JSON Schema of its arguments.
    pub fn parameters(&self) -> &Value {
        &self.parameters
    }

    /// Checks what servers insist on, since one bad tool fails a whole request.
    ///
    /// # Errors
    ///
    /// If the name is not 1 to 64 ASCII letters, digits, `_` or `-`, or the schema describes
    /// something other than an object.
    pub(crate) fn check(&self) -> Result<(), ModelError> {
        let takes_an_object = self
            .parameters
            .as_object()
            .is_some_and(|schema| schema.get("type").is_none_or(|kind| kind == "object"));
        let rule = if !is_valid_name(&self.name) {
            format!("a name of 1 to {MAX_NAME_LENGTH} ASCII letters, digits, `_` or `-`")
        } else if !takes_an_object {
            "parameters that are the JSON Schema of an object".to_owned()
        } else {
            return Ok(());
        };
        Err(ModelError::new(
            ModelErrorKind::InvalidRequest,
            format!("the tool `{}` needs {rule}", excerpt(&self.name)),
        ))
    }
}

pub(super) fn is_valid_name(name: &str) -> bool {
    (1..=MAX_NAME_LENGTH).contains(&name.len()) && name.bytes().all(is_name_byte)
}

pub(super) fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')
}
