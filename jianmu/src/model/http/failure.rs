//! Makes sense of the many forms in which servers report failure.

use reqwest::StatusCode;
use serde_json::Value;

use super::Secrets;
use crate::model::{ModelError, ModelErrorKind};

const NO_CREDIT: &[&str] = &["insufficient_quota", "credit balance is too low"];
const MODEL_SLIP: &[&str] = &["tool_use_failed"];
const OVERFLOW: &[&str] = &[
    "context_length_exceeded",
    "exceed_context_size",
    "maximum context length",
    "exceeds the context",
    "exceeds the available context",
    "context size has been exceeded",
    "exceeds the maximum number of tokens",
    "prompt is too long",
];

/// The error that an event or a body holds, if any.
pub(in crate::model) fn error_in(body: &Value) -> Option<&Value> {
    let body = body.get(0).unwrap_or(body);
    match &body["error"] {
        error @ Value::Object(fields) if !fields.is_empty() => Some(error),
        Value::String(text) if !text.is_empty() => Some(&body["error"]),
        _ => (body["object"] == "error").then_some(body),
    }
}

/// A failure that the server reports inside a successful response.
pub(in crate::model) fn reported_failure(error: &Value, secrets: &Secrets) -> ModelError {
    let is_rate_limit = error["code"] == 429 || error["code"] == "429";
    let kind = named_kind(error).unwrap_or(if is_rate_limit {
        ModelErrorKind::RateLimit
    } else {
        ModelErrorKind::Provider
    });
    let said = secrets.quote(&explanation(error));
    ModelError::new(kind, format!("the model server reported an error: {said}"))
}

/// The kind of a response that is not a success, and the server's own words, not yet redacted.
pub(super) fn read_rejection(status: StatusCode, body: &str) -> (ModelErrorKind, String) {
    let body = serde_json::from_str(body).unwrap_or_else(|_| Value::from(body));
    let error = error_in(&body).unwrap_or(&body);
    let kind = named_kind(error).unwrap_or(match status.as_u16() {
        300..=399 => ModelErrorKind::Config,
        401 | 403 => ModelErrorKind::Auth,
        402 => ModelErrorKind::Quota,
        429 => ModelErrorKind::RateLimit,
        408 | 409 | 500.. => ModelErrorKind::Provider,
        _ => ModelErrorKind::InvalidRequest,
    });
    (kind, explanation(error))
}

/// The kinds that no status stands for, and that only the error's words reveal.
fn named_kind(error: &Value) -> Option<ModelErrorKind> {
    let words = format!("{} {} {}", error["code"], error["type"], explanation(error));
    let words = words.to_ascii_lowercase();
    [
        (NO_CREDIT, ModelErrorKind::Quota),
        (MODEL_SLIP, ModelErrorKind::Provider),
        (OVERFLOW, ModelErrorKind::ContextOverflow),
    ]
    .into_iter()
    .find(|(signs, _)| signs.iter().any(|sign| words.contains(sign)))
    .map(|(_, kind)| kind)
}

fn explanation(error: &Value) -> String {
    let fields = [&error["message"], &error["detail"]];
    match fields.into_iter().find(|it| !it.is_null()).unwrap_or(error) {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
