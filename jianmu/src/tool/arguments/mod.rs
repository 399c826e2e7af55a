//! Checking a call's arguments, so that no tool runs with one dropped.
//!
//! [`conform`] holds a value to a JSON Schema, which is all that is known of most tools. A `#[tool]` has
//! Rust types too, and those know better: [`typed`] asks them what they would drop.

mod alternatives;
pub(crate) mod conform;
mod flaw;
mod probe;
pub(crate) mod spelling;
pub(crate) mod typed;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use serde_json::Value;

use self::conform::{Conversions, conform};
use super::Tool;
use crate::core::BoxError;
use crate::core::failure::error_chain;
use crate::core::failure::panic_message;
use crate::model::ToolCall;

/// The arguments do not fit the schema. The tool itself might have accepted them.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct SchemaError(String);

/// The default of [`Tool::check_arguments`].
pub(crate) fn check_by_schema(schema: &Value, arguments: &mut Value) -> Result<(), BoxError> {
    let flaws = conform(arguments, schema, Conversions::Unambiguous);
    Ok(flaw::refuse_if_any(flaws.iter().map(ToString::to_string)).map_err(SchemaError)?)
}

/// A function that does what [`Tool::check_arguments`] does.
pub type CheckFn = fn(&mut Value) -> Result<(), BoxError>;

/// Who checks a call's arguments.
pub enum Checker {
    /// The tool does.
    Tool(Arc<dyn Tool>),
    /// The arguments come from a leaf's typed ports, so this function is called only after a hook or the host
    /// has changed them.
    Ports(CheckFn),
}

impl Checker {
    /// Converts each argument of `call` that can mean only one thing, and says what is wrong with the call.
    ///
    /// Hooks have added the names in `added`. Those may be meant only for the tool, as a token is, so the
    /// schema need not list them. For a sound call, gives whether any argument has been converted.
    pub(crate) fn check(&self, call: &mut ToolCall, added: &[String]) -> Result<bool, String> {
        if let Some(flaw) = call.malformed() {
            return Err(flaw.to_owned());
        }
        let mut arguments = call.arguments().clone();
        let checked = catch_unwind(AssertUnwindSafe(|| self.run_ignoring(&mut arguments, added)));
        let checked = checked.map_err(|panic| {
            format!("the tool panicked at its arguments: {}", panic_message(&*panic))
        })?;
        let is_converted = arguments != *call.arguments();
        if is_converted {
            let read = ToolCall::new(call.name(), arguments).with_id(call.id());
            if let Some(flaw) = read.malformed() {
                return Err(flaw.to_owned());
            }
            *call = read;
        }
        checked.map(|()| is_converted).map_err(|error| error_chain(&*error))
    }

    /// The schema of the arguments, unless they come from a leaf's ports.
    pub(crate) fn schema(&self) -> Option<&Value> {
        match self {
            Self::Tool(tool) => Some(tool.spec().parameters()),
            Self::Ports(_) => None,
        }
    }

    /// The same, if the tool reads its arguments with serde.
    pub(crate) fn typed_schema(&self) -> Option<&Value> {
        match self {
            Self::Tool(tool) if tool.__binding().is_typed => self.schema(),
            _ => None,
        }
    }

    /// Runs the check. If the schema refuses the arguments, tries again without the `added` names that it does not list.
    fn run_ignoring(&self, arguments: &mut Value, added: &[String]) -> Result<(), BoxError> {
        let error = match self.run(arguments) {
            Err(error) if error.is::<SchemaError>() && !added.is_empty() => error,
            checked => return checked,
        };
        let (Self::Tool(tool), Some(fields)) = (self, arguments.as_object_mut()) else {
            return Err(error);
        };
        let declared = &tool.spec().parameters()["properties"];
        let undeclared = added.iter().filter(|name| declared.get(name).is_none());
        let hidden = Vec::from_iter(undeclared.filter_map(|name| fields.shift_remove_entry(name)));
        let checked = self.run(arguments);
        if let Some(fields) = arguments.as_object_mut() {
            fields.extend(hidden);
        }
        checked
    }

    fn run(&self, arguments: &mut Value) -> Result<(), BoxError> {
        match self {
            Self::Tool(tool) => tool.check_arguments(arguments),
            Self::Ports(check) => check(arguments),
        }
    }
}
