//! A model's answer as a Rust value.

use std::any::TypeId;
use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::Message;
use crate::model::json_answer::find_json;
use crate::tool::ToolOutput;
use crate::tool::schema::{Parameters, schema_of};

/// The field that wraps an answer which is not an object. Servers accept only an object at the root of a
/// schema.
const WRAPPER: &str = "value";

/// A type that a model's answer can be stored as. A `String` gets the text, and a [`Message`] gets the whole reply,
/// with any pictures that the model has made. For any other type, the model is asked for JSON in the type's schema. Derive `Deserialize` and `JsonSchema`, and your type has this trait.
#[diagnostic::on_unimplemented(
    message = "a model's answer cannot be stored as `{Self}`",
    label = "the key must be a `String`, or `Deserialize + JsonSchema`",
    note = "put `#[derive(Deserialize, JsonSchema)]` on `{Self}`"
)]
pub trait Output: DeserializeOwned + JsonSchema + Send + 'static {}

#[diagnostic::do_not_recommend]
impl<T: DeserializeOwned + JsonSchema + Send + 'static> Output for T {}

/// It makes a `Message` an [`Output`]. No model is asked to follow this schema.
impl JsonSchema for Message {
    fn schema_name() -> Cow<'static, str> {
        "Message".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({ "type": "object" })
    }
}

fn is<T: Output, Other: 'static>() -> bool {
    TypeId::of::<T>() == TypeId::of::<Other>()
}

/// Whether the model is asked for no JSON.
pub(crate) fn is_text<T: Output>() -> bool {
    is::<T, String>() || is::<T, Message>()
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

/// As [`parse`], for a reply that no chat keeps. A text then names the reply's pictures, so that none is lost in silence.
pub(crate) fn parse_unkept<T: Output>(reply: &Message) -> Result<T, serde_json::Error> {
    if is::<T, String>() && reply.has_files() {
        let text = ToolOutput::beside_files_of(reply, reply.text().to_owned()).into_text();
        return serde_json::from_value(text.into());
    }
    parse(reply)
}

pub(crate) fn parse<T: Output>(reply: &Message) -> Result<T, serde_json::Error> {
    if is::<T, Message>() {
        return serde_json::from_value(serde_json::to_value(reply)?);
    }
    let answer = reply.text();
    if is::<T, String>() {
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
