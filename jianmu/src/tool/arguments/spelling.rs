//! One spelling for all the arguments that mean the same to a tool.

use serde_json::Value;

use super::conform::whole_number;

/// Whether `value` holds nothing that [`make_plain`] could change.
pub(crate) fn is_plain(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(|field| !field.is_null() && is_plain(field)),
        Value::Array(items) => items.iter().all(is_plain),
        other => !other.is_f64(),
    }
}

/// Writes `7.0` as `7`, and leaves out each property of `schema` that is `null`. A `null` under any other name is an
/// entry of a map, so it stays. With no schema, every `null` field is left out.
pub(crate) fn make_plain(value: &mut Value, schema: Option<&Value>) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, field| {
                !(field.is_null() && schema.is_none_or(|schema| has_property(schema, name)))
            });
            for field in fields.values_mut() {
                make_plain(field, schema);
            }
        }
        Value::Array(items) => {
            for item in items {
                make_plain(item, schema);
            }
        }
        other => {
            if let Some(whole) = whole_number(other) {
                *other = whole;
            }
        }
    }
}

/// Whether any object in `schema` has a property of this name.
fn has_property(schema: &Value, name: &str) -> bool {
    match schema {
        Value::Object(parts) => {
            schema["properties"].get(name).is_some()
                || parts.values().any(|part| has_property(part, name))
        }
        Value::Array(parts) => parts.iter().any(|part| has_property(part, name)),
        _ => false,
    }
}
