//! Checks a skill's inputs and outputs against their schemas.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

use super::Skill;
use crate::tool::arguments::conform::{Conversions, conform};

/// The one input of a skill that declares none.
const INPUT: &str = "input";

/// The schema of the skill's inputs. A skill that declares none takes one string.
pub(super) fn inputs(skill: &Skill) -> Cow<'_, Value> {
    let task = || json!({ "type": "object", "properties": { INPUT: { "type": "string" } }, "required": [INPUT] });
    skill.inputs().map_or_else(|| Cow::Owned(task()), Cow::Borrowed)
}

pub(super) fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// Splits the schema's field names into those that always have a value and those that may have none.
pub(super) fn fields(schema: &Value) -> (Vec<String>, Vec<String>) {
    let is_certain = |name: &String| {
        !schema["properties"][name]["default"].is_null()
            || required(schema).any(|other| other == name)
    };
    properties(schema).map(|(name, _)| name.clone()).partition(is_certain)
}

/// Builds an object with the fields of `schema`, and checks it. Each value comes from `find`, or else is the
/// field's default.
pub(super) fn gather<'v>(
    schema: &Value,
    find: impl Fn(&str) -> Option<&'v Value>,
) -> Result<Map<String, Value>, String> {
    let fields = properties(schema).filter_map(|(name, field)| {
        let value = find(name).filter(|value| !value.is_null()).or(field.get("default"))?;
        Some((name.clone(), value.clone()))
    });
    let mut object = Value::from_iter(fields);
    if let Some(name) = required(schema).find(|name| object[name].is_null()) {
        return Err(format!("`{name}` is missing"));
    }
    fit(&mut object, schema)?;
    Ok(object.as_object_mut().map(std::mem::take).unwrap_or_default())
}

/// Reads the skill's inputs from `given`. A value that is not an object goes into the skill's only input, or
/// its only required one.
pub(super) fn take_inputs(skill: &Skill, given: &Value) -> Result<Map<String, Value>, String> {
    let schema = inputs(skill);
    let sole = match (Vec::from_iter(required(&schema)), Vec::from_iter(properties(&schema))) {
        _ if given.is_object() => return gather(&schema, |name| given.get(name)),
        (required, _) if required.len() == 1 => required[0],
        (_, all) if all.len() == 1 => all[0].0,
        (required, _) if required.is_empty() && given.as_str().is_none_or(str::is_empty) => "",
        _ => return Err("it has several, so it needs an object or a struct".into()),
    };
    gather(&schema, |name| (name == sole).then_some(given))
}

/// Checks `object` against `schema`. Unlike a model's arguments, it may have extra fields, and its strings
/// are not converted.
fn fit(object: &mut Value, schema: &Value) -> Result<(), String> {
    let flaws = conform(object, schema, Conversions::WholeNumbers);
    flaws.iter().find(|flaw| !flaw.is_unknown_name()).map_or(Ok(()), |flaw| Err(flaw.to_string()))
}

/// Checks one value, which messages call `name`.
pub(super) fn check(value: &Value, schema: &Value, name: &str) -> Result<(), String> {
    fit(&mut json!({ name: value }), &json!({ "properties": { name: schema } }))
}
