//! Writes a Chat Completions request.

use serde_json::{Value, json};

use super::OpenAi;
use crate::model::http::{request_body, schema, wire_id};
use crate::model::{Message, ModelRequest, Role, ToolChoice, ToolSpec};

/// In a message's provider data: fields to put back on the message.
pub(super) const MESSAGE_FIELDS: &str = "fields";
/// In a message's provider data: each call's `extra_content`, by id.
pub(super) const CALL_EXTRAS: &str = "calls";

impl OpenAi {
    pub(super) fn encode(&self, request: ModelRequest<'_>) -> Value {
        let (dialect, settings) = (&self.dialect, request.get_settings());
        let tools = request.get_tools().iter().map(|tool| self.tool(tool));
        let tools = Some(tools.collect::<Vec<_>>()).filter(|tools| !tools.is_empty());
        let tool_choice = tools.as_ref().map(|_| tool_choice(request.get_tool_choice()));
        let output = request.get_output_schema().map(|it| self.response_format(it));
        let stream = self.endpoint.stream;
        let stream_options =
            (stream && dialect.stream_options).then(|| json!({ "include_usage": true }));
        let max_tokens_field = dialect.max_tokens_field.as_deref().unwrap_or("max_tokens");

        let fields: [(&str, Value); _] = [
            ("model", dialect.model.as_str().into()),
            ("messages", self.messages(request).into()),
            ("stream", stream.into()),
            ("stream_options", stream_options.into()),
            ("tools", tools.into()),
            ("tool_choice", tool_choice.into()),
            ("response_format", output.into()),
            (max_tokens_field, settings.get_max_tokens().into()),
        ];
        request_body(fields, settings)
    }

    fn messages(&self, request: ModelRequest<'_>) -> Vec<Value> {
        let plain = |role: &str, text: &str| json!({ "role": role, "content": text });
        let instructions = request.get_instructions().map(|it| plain("system", it));
        let mut ids_are_native = false;
        let turns = request.messages().iter().map(|message| match message.role() {
            Role::System => plain("system", message.text()),
            Role::User => json!({ "role": "user", "content": user_content(message) }),
            Role::Assistant => {
                ids_are_native = message.provider_data(&self.source).is_some();
                self.assistant_message(message, ids_are_native)
            }
            Role::Tool => json!({
                "role": "tool",
                "tool_call_id": wire_id(message.call_id().unwrap_or_default(), ids_are_native),
                "content": message.text(),
            }),
        });
        instructions.into_iter().chain(turns).collect()
    }

    fn assistant_message(&self, message: &Message, ids_are_native: bool) -> Value {
        let data = message
            .provider_data(&self.source)
            .filter(|_| self.dialect.return_provider_data)
            .unwrap_or(&Value::Null);
        let mut fields = data[MESSAGE_FIELDS].as_object().cloned().unwrap_or_default();
        fields.insert("role".to_owned(), "assistant".into());
        if !message.text().is_empty() || message.tool_calls().is_empty() {
            fields.insert("content".to_owned(), message.text().into());
        }
        if !message.tool_calls().is_empty() {
            let calls = message.tool_calls().iter().map(|call| {
                let mut encoded = json!({
                    "id": wire_id(call.id(), ids_are_native),
                    "type": "function",
                    "function": { "name": call.name(), "arguments": call.arguments().to_string() },
                });
                if let Some(extra) = data[CALL_EXTRAS].get(call.id()) {
                    encoded["extra_content"] = extra.clone();
                }
                encoded
            });
            fields.insert("tool_calls".to_owned(), calls.collect());
        }
        fields.into()
    }

    fn tool(&self, tool: &ToolSpec) -> Value {
        let parameters = schema::parameters(tool.parameters());
        let mut function = self.named_schema(tool.name(), "parameters", parameters);
        if !tool.description().is_empty() {
            function["description"] = tool.description().into();
        }
        json!({ "type": "function", "function": function })
    }

    fn response_format(&self, output: &Value) -> Value {
        let output = self.named_schema("output", "schema", schema::inline_references(output));
        json!({ "type": "json_schema", "json_schema": output })
    }

    fn named_schema(&self, name: &str, field: &str, mut schema: Value) -> Value {
        let mut named = json!({ "name": name });
        if self.dialect.strict_schemas {
            schema::make_strict(&mut schema);
            named["strict"] = true.into();
        }
        named[field] = schema;
        named
    }
}

/// A plain string wherever that will do, since not every server takes a list.
fn user_content(message: &Message) -> Value {
    if message.images().is_empty() {
        return message.text().into();
    }
    let images = message.images().iter();
    let images =
        images.map(|it| json!({ "type": "image_url", "image_url": { "url": it.to_url() } }));
    let text = Some(message.text()).filter(|text| !text.is_empty());
    images.chain(text.map(|text| json!({ "type": "text", "text": text }))).collect()
}

fn tool_choice(choice: &ToolChoice) -> Value {
    match choice {
        // The default wherever tools are offered.
        ToolChoice::Auto => Value::Null,
        ToolChoice::Required => "required".into(),
        ToolChoice::None => "none".into(),
        ToolChoice::Named(name) => json!({ "type": "function", "function": { "name": name } }),
    }
}
