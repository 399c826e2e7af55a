//! Writes a request as Gemini's protocol wants it.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{CALLS, Gemini, IMAGE_SIGNATURES, PLACEHOLDER_SIGNATURE, TEXT_SIGNATURE, wire_name};
use crate::model::http::{
    Body, SystemPrompt, ThinkingControl, cannot_send, require_a_prompt, returned_name, schema,
    thinking_budget,
};
use crate::model::{Effort, Message, ModelError, ModelRequest, Role, ToolCall, ToolChoice};

#[derive(Serialize)]
struct Content<'a> {
    role: &'static str,
    parts: Vec<Part<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Part<'a> {
    #[serde(flatten)]
    data: Data<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thought_signature: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Data<'a> {
    Text(&'a str),
    #[serde(rename = "inlineData")]
    Bytes {
        mime_type: &'a str,
        data: &'a str,
    },
    #[serde(rename = "fileData")]
    Link {
        mime_type: &'static str,
        file_uri: String,
    },
    FunctionCall {
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<&'a str>,
        name: Cow<'a, str>,
        args: &'a Value,
    },
    FunctionResponse {
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<&'a str>,
        name: Cow<'a, str>,
        response: Outcome<'a>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        parts: Vec<Part<'a>>,
    },
}

impl<'a> From<Data<'a>> for Part<'a> {
    fn from(data: Data<'a>) -> Self {
        Self { data, thought_signature: None }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome<'a> {
    Output(&'a str),
    Error(&'a str),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Tools<'a> {
    function_declarations: Vec<Declaration<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Declaration<'a> {
    name: Cow<'a, str>,
    description: &'a str,
    parameters_json_schema: &'a RawValue,
}

impl Gemini {
    pub(super) fn body(&self, request: ModelRequest<'_>) -> Result<Vec<u8>, ModelError> {
        require_a_prompt(request)?;
        let settings = request.settings();
        let may_ask_for_json = request.tools().is_empty() || self.endpoint.rules.mixes_parts;
        let output = request.output_schema().filter(|_| may_ask_for_json);
        let enforced = output.and_then(schema::gemini_output);
        let system = SystemPrompt { with_system_messages: true, with_schema: enforced.is_none() };

        let mut body = Body::new(settings);
        let instructions = system.text(request).map(|text| json!({ "parts": [{ "text": text }] }));
        body.optional("systemInstruction", instructions);
        body.field("contents", self.contents(request.messages()));
        if !request.tools().is_empty() {
            let declarations = request.tools().iter().map(|tool| Declaration {
                name: wire_name(tool.name()),
                description: tool.description(),
                parameters_json_schema: schema::gemini_parameters(tool),
            });
            body.field("tools", [Tools { function_declarations: declarations.collect() }]);
            body.group("toolConfig", [("functionCallingConfig", calling_config(request))]);
        }
        body.group(
            "generationConfig",
            [
                ("temperature", settings.get_temperature().into()),
                ("topP", settings.get_top_p().into()),
                ("topK", settings.get_top_k().into()),
                ("maxOutputTokens", settings.get_max_tokens().into()),
                ("thinkingConfig", self.thinking_config(settings.get_reasoning_effort())?),
                ("responseMimeType", output.map(|_| "application/json").into()),
                ("responseJsonSchema", enforced.into()),
            ],
        );
        body.finish()
    }

    fn thinking_config(&self, effort: Option<Effort>) -> Result<Value, ModelError> {
        let level = match effort {
            None => return Ok(Value::Null),
            Some(Effort::None) => return Ok(json!({ "thinkingBudget": 0 })),
            Some(effort) if self.endpoint.rules.thinking == ThinkingControl::Budget => {
                let budget = thinking_budget(effort);
                return Ok(json!({ "thinkingBudget": budget, "includeThoughts": true }));
            }
            Some(Effort::Minimal) => "MINIMAL",
            Some(Effort::Low) => "LOW",
            Some(Effort::Medium) => "MEDIUM",
            Some(Effort::High) => "HIGH",
            Some(Effort::XHigh) => "XHIGH",
            Some(Effort::Max) => {
                return Err(cannot_send(
                    "Gemini's protocol has no effort `Max`; its most is `XHigh`",
                ));
            }
        };
        Ok(json!({ "thinkingLevel": level, "includeThoughts": true }))
    }

    fn contents<'a>(&self, messages: &'a [Message]) -> Vec<Content<'a>> {
        let mut contents = Vec::with_capacity(messages.len());
        // Each message, with the results that follow it.
        for round in messages.chunk_by(|_, next| next.role() == Role::Tool) {
            let [message, results @ ..] = round else { continue };
            match message.role() {
                Role::User => {
                    let text = text_part(message);
                    add(&mut contents, "user", file_parts(message).chain(text).collect());
                }
                Role::Assistant => {
                    let data = message.provider_data(&self.endpoint.source).unwrap_or(&Value::Null);
                    add(&mut contents, "model", self.reply_parts(message, data));
                    self.add_results(&mut contents, message.tool_calls(), results, data);
                }
                Role::System | Role::Tool => {}
            }
        }
        contents
    }

    fn reply_parts<'a>(&self, message: &'a Message, data: &'a Value) -> Vec<Part<'a>> {
        let thought_signature = data[TEXT_SIGNATURE].as_str();
        let mut parts =
            Vec::from_iter(text_part(message).map(|it| Part { thought_signature, ..it }));
        for (index, picture) in file_parts(message).enumerate() {
            let thought_signature = data[IMAGE_SIGNATURES][index].as_str();
            parts.push(Part { thought_signature, ..picture });
        }
        for (index, call) in message.tool_calls().iter().enumerate() {
            let given = &data[CALLS][call.id()];
            let needs_signature = index == 0 && self.endpoint.rules.needs_call_signature;
            let placeholder = needs_signature.then_some(PLACEHOLDER_SIGNATURE);
            let (id, name) = (given["id"].as_str(), wire_name(returned_name(call)));
            parts.push(Part {
                data: Data::FunctionCall { id, name, args: call.arguments() },
                thought_signature: given["signature"].as_str().or(placeholder),
            });
        }
        parts
    }

    /// A call may have no id, so results go in the order of their calls.
    fn add_results<'a>(
        &self,
        contents: &mut Vec<Content<'a>>,
        calls: &'a [ToolCall],
        results: &'a [Message],
        data: &'a Value,
    ) {
        let (mut responses, mut later_files) = (Vec::new(), Vec::new());
        for call in calls {
            let Some(result) = results.iter().find(|it| it.call_id() == Some(call.id())) else {
                continue;
            };
            // A result can hold bytes but no link, and on older models neither.
            let fits_inside = |part: &Part<'_>| {
                self.endpoint.rules.mixes_parts && matches!(part.data, Data::Bytes { .. })
            };
            let (parts, later): (Vec<_>, Vec<_>) = file_parts(result).partition(fits_inside);
            later_files.extend(later);
            let text = result.text();
            responses.push(Part::from(Data::FunctionResponse {
                id: data[CALLS][call.id()]["id"].as_str(),
                name: wire_name(returned_name(call)),
                response: if result.is_error() {
                    Outcome::Error(text)
                } else {
                    Outcome::Output(text)
                },
                parts,
            }));
        }
        add(contents, "user", responses);
        if !later_files.is_empty() {
            later_files.insert(0, Data::Text("The files from those results:").into());
            add(contents, "user", later_files);
        }
    }
}

/// Joins neighbours of one role, but leaves results a turn of their own, as the server wants.
fn add<'a>(contents: &mut Vec<Content<'a>>, role: &'static str, parts: Vec<Part<'a>>) {
    let holds_results = |content: &Content<'_>| {
        matches!(content.parts.first(), Some(Part { data: Data::FunctionResponse { .. }, .. }))
    };
    match contents.last_mut() {
        _ if parts.is_empty() => {}
        Some(last) if last.role == role && !holds_results(last) => last.parts.extend(parts),
        _ => contents.push(Content { role, parts }),
    }
}

/// A message's text, unless it is empty, which the server refuses.
fn text_part(message: &Message) -> Option<Part<'_>> {
    (!message.text().is_empty()).then(|| Data::Text(message.text()).into())
}

fn file_parts(message: &Message) -> impl Iterator<Item = Part<'_>> {
    let images = message.images().iter().map(|image| match image.as_base64() {
        Some((mime_type, data)) => Data::Bytes { mime_type, data },
        None => Data::Link { mime_type: image_type(&image.to_url()), file_uri: image.to_url() },
    });
    let documents = message.documents().iter().map(|document| match document.as_base64() {
        Some((mime_type, data)) => Data::Bytes { mime_type, data },
        None => Data::Link { mime_type: "application/pdf", file_uri: document.to_url() },
    });
    images.chain(documents).map(Part::from)
}

/// The protocol demands a link's media type, which only the link's ending can tell.
fn image_type(url: &str) -> &'static str {
    let path = url.split(['?', '#']).next().unwrap_or(url);
    match path.rsplit('.').next().unwrap_or_default().to_ascii_lowercase().as_str() {
        "png" => "image/png",
        "webp" => "image/webp",
        "gif" => "image/gif",
        _ => "image/jpeg",
    }
}

fn calling_config(request: ModelRequest<'_>) -> Value {
    match request.tool_choice() {
        ToolChoice::Auto => Value::Null,
        ToolChoice::None => json!({ "mode": "NONE" }),
        ToolChoice::Required => json!({ "mode": "ANY" }),
        ToolChoice::Named(name) => {
            json!({ "mode": "ANY", "allowedFunctionNames": [wire_name(name)] })
        }
    }
}
