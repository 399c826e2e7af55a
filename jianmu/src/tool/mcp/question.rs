//! A server's elicitation, as a request of the run.

use serde_json::{Map, Value, json};

use super::endpoint::Endpoint;
use crate::core::catching::StoredError;
use crate::core::encoding::json::Json;
use crate::core::safety::Safety;
use crate::journal::ctx::Ctx;
use crate::journal::effect::{Found, Intent};
use crate::journal::question::Question;
use crate::tool::arguments::conform::{Conversions, conform};

/// The run in which a tool is called.
#[derive(Clone, Copy)]
pub(super) struct Host<'a> {
    pub cx: &'a Ctx,
    /// The name by which the run knows the tool.
    pub tool: &'a str,
    pub arguments: &'a Value,
    pub is_idempotent: bool,
}

/// Puts an elicitation to the host, until an answer fits its form. Gives the result for the server.
pub(super) async fn ask(host: Host<'_>, server: &Endpoint, params: &Value) -> Value {
    let mut question = json!({ "server": server.name, "message": params["message"] });
    let is_link = params["mode"] == "url";
    let schema = &params["requestedSchema"];
    if is_link {
        // The host may open it, so it must not be a script or a local file.
        let url = params["url"].as_str().and_then(|url| reqwest::Url::parse(url).ok());
        let Some(url) = url.filter(|url| matches!(url.scheme(), "http" | "https")) else {
            return json!({ "action": "decline" });
        };
        question["url"] = url.as_str().into();
    } else {
        question["schema"] = schema.clone();
    }
    server.secrets.hide_in_json(&mut question);
    let read = |answer: &Json| {
        if is_link {
            return Ok(json!({ "action": "accept" }));
        }
        let content = fill_in(schema, answer.decode().unwrap_or_default())?;
        Ok(json!({ "action": "accept", "content": content }))
    };
    let answer = Question::new(host.cx, "question", host.tool, &question).answer(read);
    host.cx.parked(answer).await.unwrap_or_else(|_| json!({ "action": "decline" }))
}

impl Host<'_> {
    /// Asks what is to become of a call that was waiting at a question when its process ended. Gives `None`
    /// if it is to be sent again, and else its result or why it has none.
    pub async fn settle_interrupted(self, round: usize) -> Option<Result<Value, String>> {
        if self.is_idempotent {
            return None;
        }
        let name = format!("interrupted {round}");
        let intent =
            Intent { details: self.arguments, ..Intent::plain(self.tool, Safety::AtMostOnce) };
        let was_asked = self.cx.progress_of(&name).is_some();
        let effect = self.cx.effect_of_attempt(&name, None);
        let note = "the call was cut off while the server waited for an answer; \
                    if it is sent again, the server gets the answer that was given";
        let found = async {
            if was_asked { effect.look_up(intent).await } else { effect.doubt(intent, note).await }
        };
        match self.cx.parked(found).await {
            // The call around this has begun again, and so covers what is sent now.
            Found::Cleared(_) => None,
            Found::Succeeded(recorded) => {
                let result = &recorded.result;
                let text = result.decode().unwrap_or_else(|_| result.text().to_owned());
                Some(Ok(json!({ "content": [{ "type": "text", "text": text }] })))
            }
            Found::Denied(reason)
            | Found::Refused(reason)
            | Found::Failed(StoredError { message: reason, .. }) => {
                Some(Err(format!("was cut off, and the host gave it up: {reason}")))
            }
        }
    }
}

/// The answer with the form's defaults added, if it fits the form as arguments must fit a tool's schema.
fn fill_in(schema: &Value, answer: Value) -> Result<Value, String> {
    let fields = schema["properties"].as_object().cloned().unwrap_or_default();
    let mut content = match answer {
        Value::Object(content) => content,
        // A form with no fields asks only for consent.
        Value::Bool(true) if fields.is_empty() => Map::new(),
        _ if fields.is_empty() => return Err("it must be `true`; to refuse, deny it".to_owned()),
        _ => return Err("it must be an object with the form's fields".to_owned()),
    };
    content.retain(|_, value| !value.is_null());
    for (name, field) in fields {
        if let Some(default) = field.get("default") {
            content.entry(name).or_insert_with(|| default.clone());
        }
    }
    let mut content = content.into();
    let flaws = conform(&mut content, schema, Conversions::Unambiguous);
    match flaws.first() {
        Some(flaw) => Err(flaw.to_string()),
        None => Ok(content),
    }
}
