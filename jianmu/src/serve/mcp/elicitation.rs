//! A run's requests as MCP asks them of a client, and the client's responses as answers.

use rmcp::model::{ClientCapabilities, ElicitationSchema};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::core::request::{Answer, Request, RequestKind, typed_value};
use crate::store::StoreError;

/// A question of this name goes to the client's model, with its details as the parameters.
const SAMPLING: &str = "sampling/createMessage";

enum ElicitationKind<'a> {
    Approval,
    /// A question whose details are a `message` and a `requestedSchema`.
    Own(&'a Value),
    /// Any other question.
    Text,
    Sampling,
}

fn form_of(request: &Request) -> ElicitationKind<'_> {
    let details = request.details();
    match request.kind() {
        RequestKind::Question if request.name() == SAMPLING => ElicitationKind::Sampling,
        RequestKind::Question
            if ElicitationSchema::deserialize(&details["requestedSchema"]).is_ok() =>
        {
            ElicitationKind::Own(&details["requestedSchema"])
        }
        RequestKind::Question => ElicitationKind::Text,
        _ => ElicitationKind::Approval,
    }
}

/// The capability that `client` lacks to be asked this, if it lacks one.
pub(super) fn lacking_capability(request: &Request, client: &ClientCapabilities) -> Option<Value> {
    let client = json!(client);
    // A client that names no mode takes forms.
    let takes_forms = |modes: &Map<_, _>| modes.contains_key("form") || !modes.contains_key("url");
    match form_of(request) {
        ElicitationKind::Sampling if client["sampling"].is_object() => None,
        ElicitationKind::Sampling => Some(json!({ "sampling": {} })),
        _ if client["elicitation"].as_object().is_some_and(takes_forms) => None,
        _ => Some(json!({ "elicitation": { "form": {} } })),
    }
}

/// The method and the parameters by which the client is asked.
pub(super) fn input_request(request: &Request) -> Value {
    let details = request.details();
    let question = details
        .as_str()
        .or(details["message"].as_str())
        .map_or_else(|| request.to_string(), String::from);
    let (message, schema) = match form_of(request) {
        ElicitationKind::Sampling => return json!({ "method": SAMPLING, "params": details }),
        ElicitationKind::Own(schema) => (question, schema.clone()),
        ElicitationKind::Text => (
            question,
            json!({ "type": "object", "properties": { "answer": { "type": "string" } }, "required": ["answer"] }),
        ),
        ElicitationKind::Approval => {
            let approve = json!({ "type": "boolean", "title": "Approve", "default": true });
            (request.to_string(), json!({ "type": "object", "properties": { "approve": approve } }))
        }
    };
    let message = format!("{message}\n{}", request.note()).trim_end().to_owned();
    json!({ "method": "elicitation/create", "params": { "mode": "form", "message": message, "requestedSchema": schema } })
}

pub(super) fn input_requests(requests: &[Request]) -> Value {
    requests.iter().map(|request| (request.id(), input_request(request))).collect()
}

pub(super) fn answer(request: &Request, mut response: Value) -> Result<Answer, StoreError> {
    let form = form_of(request);
    let declined = Answer::Deny("the user has declined".to_owned());
    let content = match (&form, response["action"].as_str()) {
        (ElicitationKind::Sampling, _) => return Ok(Answer::Value(response)),
        (_, Some("accept")) => response["content"].take(),
        (_, Some("decline" | "cancel")) => return Ok(declined),
        _ => {
            return Err(StoreError::Value(
                "a response's `action` is `accept`, `decline` or `cancel`".to_owned(),
            ));
        }
    };
    Ok(match (form, &content["approve"], &content["answer"]) {
        (ElicitationKind::Approval, Value::Null | Value::Bool(true), _) => Answer::Approve,
        (ElicitationKind::Approval, ..) => declined,
        // A text such as `12` is first read as JSON. If the run then asks again, it is taken as it is.
        (ElicitationKind::Text, _, Value::String(text)) if request.note().is_empty() => {
            Answer::Value(typed_value(text).unwrap_or_else(|_| text.as_str().into()))
        }
        (ElicitationKind::Text, _, answer) => Answer::Value(answer.clone()),
        _ => Answer::Value(content),
    })
}
