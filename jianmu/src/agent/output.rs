//! A model's answer as a Rust value.

use std::any::TypeId;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::json_answer::find_json;
use crate::tool::schema::{Parameters, schema_of};

/// The field that wraps an answer which is not an object. Servers accept only an object at the root of a
/// schema.
const WRAPPER: &str = "value";

/// A type that a model's answer can be stored as. A `String` gets the text. For any other type, the model is
/// asked for JSON in the type's schema. Derive `Deserialize` and `JsonSchema`, and your type has this trait.
#[diagnostic::on_unimplemented(
    message = "a model's answer cannot be stored as `{Self}`",
    label = "the key must be a `String`, or `Deserialize + JsonSchema`",
    note = "put `#[derive(Deserialize, JsonSchema)]` on `{Self}`"
)]
pub trait Output: DeserializeOwned + JsonSchema + Send + 'static {}

#[diagnostic::do_not_recommend]
impl<T: DeserializeOwned + JsonSchema + Send + 'static> Output for T {}

pub(crate) fn is_text<T: Output>() -> bool {
    TypeId::of::<T>() == TypeId::of::<String>()
}

fn is_object(schema: &Value) -> bool {
    schema["type"] == "object"
}

/// The schema to ask for, unless the answer is plain text.
pub(crate) fn schema<T: Output>() -> Option<Value> {
    let schema = (!is_text::<T>()).then(schema_of::<T>)?;
    Some(if is_object(&schema) {
        schema
    } else {
        Parameters::default().with::<T>(WRAPPER, "", true).into_schema()
    })
}

pub(crate) fn parse<T: Output>(answer: &str) -> Result<T, serde_json::Error> {
    if is_text::<T>() {
        return serde_json::from_value(answer.into());
    }
    let schema = schema_of::<T>();
    let read = |value: &Value| {
        let value =
            if is_object(&schema) { check_object(value, &schema)? } else { unwrapped(value) };
        T::deserialize(value).map_err(|error| error.to_string())
    };
    find_json(answer, read).map_err(serde::de::Error::custom)
}

/// Takes an answer out of its [`WRAPPER`]. Some models leave the wrapper out.
fn unwrapped(answer: &Value) -> &Value {
    let is_alone = answer.as_object().is_some_and(|fields| fields.len() == 1);
    answer.get(WRAPPER).filter(|_| is_alone).unwrap_or(answer)
}

/// Refuses two things that serde would accept: a list for a struct, and an unrelated object for a struct
/// whose fields are all optional.
fn check_object<'a>(answer: &'a Value, schema: &Value) -> Result<&'a Value, String> {
    let fields = answer.as_object().ok_or("it is not a JSON object")?;
    let takes_other_fields = ["anyOf", "oneOf", "allOf", "$ref", "patternProperties"]
        .iter()
        .any(|keyword| schema.get(keyword).is_some())
        || schema.get("additionalProperties").is_some_and(|others| others != false);
    let is_known = |name: &String| schema["properties"].get(name).is_some();
    match fields.keys().next() {
        // With a required field, serde says more exactly what is missing, and knows the aliases.
        Some(name)
            if schema.get("required").is_none()
                && !takes_other_fields
                && !fields.keys().any(is_known) =>
        {
            Err(format!(
                "it has the field `{}`, and none of the schema's",
                crate::text::shorten(name, 100)
            ))
        }
        _ => Ok(answer),
    }
}
