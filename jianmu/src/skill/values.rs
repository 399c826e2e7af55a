//! A skill's inputs and outputs, held to their schemas.
//!
//! Only `type`, `enum`, `minimum`, `maximum`, `required`, `properties` and `items` are checked. A whole
//! JSON Schema validator would add more crates to the default build than all of jianmu's other features have.

use std::borrow::Cow;
use std::cmp::Ordering;

use serde_json::{Map, Value, json};

use super::Skill;

/// The one input of a skill that declares none.
const INPUT: &str = "input";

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
        Some((name.clone(), normalised(value.clone(), field)))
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

/// JSON Schema counts `5.0` as an integer, and serde does not.
pub(super) fn normalised(mut value: Value, schema: &Value) -> Value {
    let kind = &schema["type"];
    let is_integer =
        kind == "integer" || kind.as_array().is_some_and(|kinds| kinds.contains(&"integer".into()));
    match &mut value {
        Value::Number(number) if is_integer && number.is_f64() => {
            // Past 2^53, a float no longer says which integer was meant.
            let whole = number.as_f64().filter(|n| n.fract() == 0.0 && n.abs() <= 2_f64.powi(53));
            return whole.map_or(value, |whole| (whole as i64).into());
        }
        Value::Array(items) => {
            items.iter_mut().for_each(|item| *item = normalised(item.take(), &schema["items"]))
        }
        Value::Object(fields) => fields.iter_mut().for_each(|(name, field)| {
            *field = normalised(field.take(), &schema["properties"][name])
        }),
        _ => {}
    }
    value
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

pub(super) fn check(value: &Value, schema: &Value, path: &str) -> Result<(), String> {
    let fits = |kind: &Value| match kind.as_str().unwrap_or_default() {
        "string" => value.is_string(),
        "integer" => value.is_i64() || value.is_u64(),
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
    for (bound, beyond) in [("minimum", Ordering::Less), ("maximum", Ordering::Greater)] {
        let pair = value.as_f64().zip(schema[bound].as_f64());
        if pair.and_then(|(number, bound)| number.partial_cmp(&bound)) == Some(beyond) {
            return Err(format!("`{path}` is past its {bound} of {}", schema[bound]));
        }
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
