//! Turns the ways of writing `inputs` and `outputs` into one JSON Schema.

use serde_json::{Map, Value, json};

use super::front_matter::{FrontMatter, boolean};
use super::values;

type Object = Map<String, Value>;

pub(super) fn inputs(front: &mut FrontMatter) -> Option<Value> {
    let written = front.get("inputs")?.clone();
    normalise(front, "inputs", written, Vec::new())
}

pub(super) fn outputs(front: &mut FrontMatter) -> Option<Value> {
    let required = front.names("required");
    let implied = || (!required.is_empty()).then(|| json!(required));
    let written = front.get("outputs").cloned().or_else(implied)?;
    normalise(front, "outputs", written, required)
}

/// Turns what is `written` under `key` into an object schema. It may be a whole schema, a map of fields, or a
/// list of names.
fn normalise(
    front: &mut FrontMatter,
    key: &str,
    written: Value,
    mut required: Vec<String>,
) -> Option<Value> {
    let mut schema = Object::new();
    // A full schema says for itself what is required.
    let mut required_by_default = key == "inputs";
    let fields = match written {
        Value::Object(map) if is_full_schema(&map) => {
            schema = map;
            required_by_default = false;
            let listed = schema.get("required").and_then(Value::as_array).into_iter().flatten();
            required.extend(listed.filter_map(Value::as_str).map(str::to_owned));
            schema.get("properties").and_then(Value::as_object).cloned().unwrap_or_default()
        }
        Value::Object(map) => map,
        Value::Array(names) if names.iter().all(Value::is_string) => {
            names.iter().filter_map(Value::as_str).map(|name| (name.into(), Value::Null)).collect()
        }
        _ => {
            front.warn(key, format!("`{key}` is not a map of fields; ignored"));
            return None;
        }
    };
    let mut properties = Object::new();
    for (name, written) in fields {
        let mut field = match written {
            Value::Object(field) => field,
            Value::Null => Object::new(),
            other => Object::from_iter([("type".into(), other)]),
        };
        match field.get("type").map(json_type) {
            Some(Some(kind)) => field["type"] = kind,
            Some(None) => {
                let kind = field.shift_remove("type").unwrap_or_default();
                front
                    .warn(key, format!("`{name}` has the unknown type {kind}; it takes any value"));
            }
            None => {}
        }
        if let Some(default) = field.get("default").filter(|default| !default.is_null())
            && let Err(why) = values::check(default, &field.clone().into(), &name)
        {
            front.warn(key, format!("the default of {why}; ignored"));
            field.shift_remove("default");
        }
        // A list under `required` is about the field's own fields, and stays.
        let flag = field.get("required").and_then(boolean);
        if flag.is_some() {
            field.shift_remove("required");
        }
        if flag.unwrap_or(required_by_default) && !field.contains_key("default") {
            required.push(name.clone());
        }
        properties.insert(name, field.into());
    }
    required.sort();
    required.dedup();
    for name in &required {
        if !properties.contains_key(name) {
            front.warn(key, format!("`{name}` is required but not among the `{key}`; added"));
            properties.insert(name.clone(), json!({}));
        }
    }
    schema.insert("type".into(), "object".into());
    schema.insert("properties".into(), properties.into());
    schema.insert("required".into(), required.into());
    Some(schema.into())
}

/// Tells a whole JSON Schema from a map of fields, which may have fields named `type` or `properties`.
fn is_full_schema(map: &Object) -> bool {
    let has_properties = map.get("properties").is_some_and(Value::is_object);
    match map.get("type") {
        Some(kind) => kind == "object" && (has_properties || map.len() == 1),
        None => has_properties && map.get("required").map_or(map.len() == 1, Value::is_array),
    }
}

/// JSON Schema's name for a type that is written in another common way, such as `int`.
fn json_type(written: &Value) -> Option<Value> {
    let name = match written {
        Value::Array(kinds) => return kinds.iter().map(json_type).collect(),
        Value::Null => "null",
        other => match other.as_str()?.trim().to_lowercase().as_str() {
            "string" | "str" | "text" => "string",
            "integer" | "int" => "integer",
            "number" | "float" => "number",
            "boolean" | "bool" => "boolean",
            "array" | "list" => "array",
            "object" | "dict" | "map" => "object",
            "null" => "null",
            _ => return None,
        },
    };
    Some(name.into())
}
