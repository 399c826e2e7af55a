//! A skill's inputs and outputs, held to their schemas.
//!
//! Only `type`, `enum`, `required`, `properties` and `items` are checked. A whole JSON Schema validator
//! would add more crates to the default build than all of jianmu's other features have.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

use super::Skill;

/// The one input of a skill that declares none.
const INPUT: &str = "input";

pub(super) fn inputs(skill: &Skill) -> Cow<'_, Value> {
    let task = || json!({ "type": "object", "properties": { INPUT: { "type": "string" } }, "required": [INPUT] });
    skill.inputs().map_or_else(|| Cow::Owned(task()), Cow::Borrowed)
}

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// The names of the fields that always have a value, and of the others.
pub(super) fn fields(schema: &Value) -> (Vec<String>, Vec<String>) {
    let is_certain = |name: &String| {
        !schema["properties"][name]["default"].is_null()
            || required(schema).any(|other| other == name)
    };
    properties(schema).map(|(name, _)| name.clone()).partition(is_certain)
}

/// The fields of `schema`, from `find` or their defaults, checked. Any others are left out.
pub(super) fn gather<'v>(
    schema: &Value,
    find: impl Fn(&str) -> Option<&'v Value>,
) -> Result<Map<String, Value>, String> {
    let fields = properties(schema).filter_map(|(name, field)| {
        let value = find(name).filter(|value| !value.is_null()).or(field.get("default"))?;
        Some((name.clone(), value.clone()))
    });
    let fields = Map::from_iter(fields);
    check_fields(&fields, schema, "").map(|()| fields)
}

/// The inputs, from an object; or from any other value, if the skill has one input to put it in.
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

fn check_fields(fields: &Map<String, Value>, schema: &Value, path: &str) -> Result<(), String> {
    let given = |name: &str| fields.get(name).filter(|value| !value.is_null());
    if let Some(name) = required(schema).find(|name| given(name).is_none()) {
        return Err(format!("`{path}{name}` is missing"));
    }
    properties(schema).try_for_each(|(name, field)| {
        given(name).map_or(Ok(()), |value| check(value, field, &format!("{path}{name}")))
    })
}

fn check(value: &Value, schema: &Value, path: &str) -> Result<(), String> {
    let fits = |kind: &Value| match kind.as_str().unwrap_or_default() {
        "string" => value.is_string(),
        "integer" => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        "number" => value.is_number(),
        "boolean" => value.is_boolean(),
        "array" => value.is_array(),
        "object" => value.is_object(),
        "null" => value.is_null(),
        _ => true,
    };
    let kind = &schema["type"];
    if !kind.as_array().map_or_else(|| fits(kind), |kinds| kinds.iter().any(fits)) {
        return Err(format!("`{path}` is not of type {kind}"));
    }
    if schema["enum"].as_array().is_some_and(|choices| !choices.contains(value)) {
        return Err(format!("`{path}` is not one of {}", schema["enum"]));
    }
    match value {
        Value::Object(fields) => check_fields(fields, schema, &format!("{path}.")),
        Value::Array(items) if schema["items"].is_object() => {
            let mut items = items.iter().enumerate();
            items.try_for_each(|(index, item)| {
                check(item, &schema["items"], &format!("{path}[{index}]"))
            })
        }
        _ => Ok(()),
    }
}
