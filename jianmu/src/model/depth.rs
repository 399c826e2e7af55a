//! Bounds on how deeply a model's JSON may nest.

use serde_json::Value;

/// The limit for a call's arguments and for provider data. It is well below the store's limit, since a stored message
/// is itself nested in a state.
pub(super) const MAX_DEPTH: usize = 32;

/// Whether lists and objects nest more than [`MAX_DEPTH`] levels deep.
pub(super) fn is_too_deep(value: &Value) -> bool {
    exceeds(value, MAX_DEPTH)
}

pub(crate) fn exceeds(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels == 0 || items.iter().any(|it| exceeds(it, levels - 1)),
        Value::Object(fields) => levels == 0 || fields.values().any(|it| exceeds(it, levels - 1)),
        _ => false,
    }
}

/// Parses what a server sent, even past the parser's own limit on depth.
///
/// What is cut off lies far below [`MAX_DEPTH`], so the value around it is still found too deep.
#[cfg(feature = "http")]
pub(super) fn parse_pruned(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text).or_else(|_| serde_json::from_str(&prune(text, 2 * MAX_DEPTH)))
}

/// Writes `null` for each list or object that is more than `levels` deep.
#[cfg(feature = "http")]
fn prune(text: &str, levels: usize) -> String {
    let mut depth = 0_usize;
    let mut in_string = false;
    let mut escaped = false;
    let mut kept = String::new();
    for c in text.chars() {
        let is_syntax = !in_string;
        if c == '"' && !escaped {
            in_string = !in_string;
        }
        escaped = in_string && c == '\\' && !escaped;
        if is_syntax && matches!(c, '[' | '{') {
            if depth == levels {
                kept.push_str("null");
            }
            depth += 1;
        }
        if depth <= levels {
            kept.push(c);
        }
        if is_syntax && matches!(c, ']' | '}') {
            depth = depth.saturating_sub(1);
        }
    }
    kept
}
