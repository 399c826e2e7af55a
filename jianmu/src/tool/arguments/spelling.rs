//! The spellings of a call's arguments.
//!
//! The *exact* spelling is shared only by arguments that the tool cannot tell apart. The *loose* spelling is shared by all
//! arguments that may mean the same.

use serde_json::Value;

use super::conform::whole_number;

/// Whether `value` is certainly its own exact spelling, and its own loose spelling.
pub(crate) fn has_one_spelling(value: &Value, schema: Option<&Value>) -> bool {
    fn is_plain(value: &Value) -> bool {
        match value {
            Value::Object(fields) => {
                fields.values().all(|field| !is_empty(field) && is_plain(field))
            }
            Value::Array(items) => items.iter().all(is_plain),
            other => !other.is_f64(),
        }
    }
    let may_have_default = |root: &Value| {
        let is_inner_object =
            |part: &Value| part.get("properties").is_some() && !std::ptr::eq(part, root);
        any_part(root, &|part| part.get("default").is_some() || is_inner_object(part))
    };
    is_plain(value) && !schema.is_some_and(may_have_default)
}

/// Writes `7.0` as `7`. `typed_schema` is the schema of a tool that reads its arguments with serde. Such a tool takes a
/// parameter that is left out for `null`, and a field that is left out for its default.
pub(crate) fn make_exact(arguments: &mut Value, typed_schema: Option<&Value>) {
    write_whole_numbers(arguments);
    let (Some(parameters), Some(schema)) = (arguments.as_object_mut(), typed_schema) else {
        return;
    };
    parameters.retain(|_, value| !value.is_null());
    for (name, value) in parameters {
        leave_out_defaults(value, &schema["properties"][name]);
    }
}

/// Leaves out each field whose serde default the `typed_schema` does not show, as when its type is not `Serialize`. Any
/// value of such a field may be its default.
pub(crate) fn leave_out_hidden_defaults(arguments: &mut Value, typed_schema: &Value) {
    fn leave_out(value: &mut Value, root: &Value) {
        match value {
            Value::Object(fields) => fields.retain(|name, field| {
                leave_out(field, root);
                !any_part(root, &|part| !std::ptr::eq(part, root) && hides_default(part, name))
            }),
            Value::Array(items) => items.iter_mut().for_each(|item| leave_out(item, root)),
            _ => {}
        }
    }
    let Some(parameters) = arguments.as_object_mut() else { return };
    for value in parameters.values_mut() {
        leave_out(value, typed_schema);
    }
}

/// Whether the field `name` of a struct may be left out, though it is no `Option` and shows no default.
fn hides_default(schema: &Value, name: &str) -> bool {
    let Some(field) = schema["properties"].get(name) else { return false };
    let lists = |list: &Value, word: &str| {
        list.as_array().is_some_and(|list| list.iter().any(|it| it == word))
    };
    let mut alternatives = field["anyOf"].as_array().into_iter().flatten();
    let is_option = lists(&field["type"], "null") || alternatives.any(|it| it["type"] == "null");
    !(lists(&schema["required"], name) || is_option || field.get("default").is_some())
}

/// Leaves out each property of `schema` that is `null`, empty or a default. Any other name is that of a map's entry, so
/// it stays. With no schema, every name counts as a property.
pub(crate) fn make_loose(value: &mut Value, schema: Option<&Value>) {
    match value {
        Value::Object(fields) => fields.retain(|name, field| {
            let is_default = |part: &Value| is_default(field, &part["properties"][name]);
            if schema.is_some_and(|schema| any_part(schema, &is_default)) {
                return false;
            }
            make_loose(field, schema);
            let has_property = |part: &Value| part["properties"].get(name).is_some();
            !(is_empty(field) && schema.is_none_or(|schema| any_part(schema, &has_property)))
        }),
        Value::Array(items) => {
            for item in items {
                make_loose(item, schema);
            }
        }
        _ => {}
    }
}

fn write_whole_numbers(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(write_whole_numbers),
        Value::Array(items) => items.iter_mut().for_each(write_whole_numbers),
        other if other.is_f64() => {
            if let Some(whole) = whole_number(other) {
                *other = whole;
            }
        }
        _ => {}
    }
}

fn leave_out_defaults(value: &mut Value, schema: &Value) {
    match value {
        Value::Object(fields) => fields.retain(|name, field| {
            let schema = &schema["properties"][name];
            // The default of an `Option<Option<T>>` is written as `null`, though it is not read from that.
            let is_left_out = !field.is_null() && is_default(field, schema);
            leave_out_defaults(field, schema);
            !is_left_out
        }),
        Value::Array(items) => {
            for item in items {
                leave_out_defaults(item, &schema["items"]);
            }
        }
        _ => {}
    }
}

fn is_default(value: &Value, schema: &Value) -> bool {
    let Some(mut default) = schema.get("default").cloned() else { return false };
    write_whole_numbers(&mut default);
    default == *value
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_u64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    }
}

/// Whether `fits` holds for any object in `schema`.
fn any_part(schema: &Value, fits: &dyn Fn(&Value) -> bool) -> bool {
    match schema {
        Value::Object(parts) => fits(schema) || parts.values().any(|part| any_part(part, fits)),
        Value::Array(parts) => parts.iter().any(|part| any_part(part, fits)),
        _ => false,
    }
}
