//! A request as the text that the model reads, through the model's own chat template.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind};
use serde_json::{Value, json};

use super::bad_model;
use super::reader::{CALL_END, CALL_START};
use super::session::Question;
use super::vocabulary::Vocabulary;
use crate::core::failure::error_chain;
use crate::model::error::excerpt;
use crate::model::http::schema::parameters;
use crate::model::{Message, ModelError, ModelErrorKind, Role, ToolCall};

/// The template for a model that has none of its own, if its vocabulary has ChatML's tokens.
const CHAT_ML: &str = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n\
    {% endfor %}<|im_start|>assistant{{ '\n' }}";

/// How many instructions a template may run. It is enough for thousands of messages, and stops an endless loop.
const FUEL: u64 = 50_000_000;

/// How a model writes its tool calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    /// The model's template knows tools, and puts each call between its own tags, as Qwen's does.
    EachTagged,
    /// The model's template knows no tools. The model is asked for one tagged list, which SmolLM2 was trained to write.
    OneList,
}

pub(super) struct Template {
    environment: Environment<'static>,
    pub dialect: Dialect,
    /// The tokens that start and end a text.
    tokens: [Option<String>; 2],
}

impl Template {
    pub fn new(
        source: Option<String>,
        tokens: [Option<String>; 2],
        vocabulary: &Vocabulary,
    ) -> Result<Self, ModelError> {
        let source = source.or_else(|| vocabulary.has("<|im_start|>").then(|| CHAT_ML.into()));
        let source = source
            .ok_or_else(|| bad_model("it has no chat template; use an instruction-tuned model"))?;
        let dialect =
            if source.contains(CALL_START) { Dialect::EachTagged } else { Dialect::OneList };
        let mut environment = Environment::new();
        environment.set_syntax(
            SyntaxConfig::builder()
                .trim_blocks(true)
                .lstrip_blocks(true)
                .build()
                .map_err(bad_model)?,
        );
        environment.set_fuel(Some(FUEL));
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        // Jinja's own `tojson` would escape for HTML, which is not what models were trained on.
        environment.add_filter("tojson", |value: minijinja::Value| {
            spaced(&serde_json::to_value(value).unwrap_or_default())
        });
        environment.add_function("raise_exception", |why: String| {
            Err::<(), _>(minijinja::Error::new(ErrorKind::InvalidOperation, why))
        });
        environment
            .add_template_owned("chat", source)
            .map_err(|error| bad_model(format!("its chat template is unreadable: {error}")))?;
        Ok(Self { environment, dialect, tokens })
    }

    pub fn render(
        &self,
        question: &Question,
        vocabulary: &Vocabulary,
    ) -> Result<String, ModelError> {
        let tools = question.tools.iter().map(|tool| {
            let function = json!({ "name": tool.name(), "description": tool.description(), "parameters": parameters(tool) });
            json!({ "type": "function", "function": function })
        });
        let (mut messages, mut tools) = match self.dialect {
            Dialect::EachTagged => {
                (question.messages.iter().map(native).collect(), tools.collect())
            }
            Dialect::OneList => (plain(&question.messages, tools.collect()), json!([])),
        };
        vocabulary.escape_controls(&mut messages);
        vocabulary.escape_controls(&mut tools);
        let context = json!({
            "messages": messages,
            "tools": Some(tools).filter(|tools| *tools != json!([])),
            "bos_token": self.tokens[0],
            "eos_token": self.tokens[1],
            "add_generation_prompt": true,
            "enable_thinking": false,
        });
        self.environment.get_template("chat").and_then(|it| it.render(Serde(context))).map_err(
            |error| {
                let message =
                    format!("its chat template refuses these messages: {}", error_chain(&error));
                ModelError::new(ModelErrorKind::InvalidRequest, message)
            },
        )
    }
}

fn function(call: &ToolCall) -> Value {
    json!({ "name": call.name(), "arguments": call.arguments() })
}

fn native(message: &Message) -> Value {
    let mut turn = json!({ "role": message.role(), "content": message.text() });
    if !message.tool_calls().is_empty() {
        let call = |call| json!({ "type": "function", "function": function(call) });
        turn["tool_calls"] = message.tool_calls().iter().map(call).collect();
    }
    turn
}

/// The conversation as text alone: tools in the instructions, and their results as the user's words.
fn plain(messages: &[Message], tools: Value) -> Value {
    let mut turns = Vec::<(Role, String)>::new();
    for message in messages {
        let role = message.role();
        let mut text = message.text().to_owned();
        if !message.tool_calls().is_empty() {
            let calls = message.tool_calls().iter().map(function).collect();
            text += &format!("{CALL_START}{}{CALL_END}", spaced(&calls));
        }
        if role == Role::Tool {
            text = format!("The tool returned:\n{}\n", text.trim_end());
        }
        match turns.last_mut() {
            Some((Role::Tool, results)) if role == Role::Tool => *results += &format!("\n{text}"),
            _ => turns.push((role, text)),
        }
    }
    if tools != json!([]) {
        let offer = format!(
            "You have access to the following tools:\n<tools>{}</tools>\n\n\
             To call tools, reply in this format and with no other text:\n\
             {CALL_START}[{{\"name\": \"tool_name\", \"arguments\": {{\"argument\": \"value\"}}}}]{CALL_END}",
            spaced(&tools)
        );
        match turns.first_mut() {
            Some((Role::System, instructions)) => *instructions += &format!("\n\n{offer}"),
            _ => turns.insert(0, (Role::System, offer)),
        }
    }
    let mut question = String::new();
    let turn = |(role, text): (Role, String)| {
        if role == Role::User {
            question = excerpt(&text);
        }
        match role {
            // Without the question, a small model retells the result.
            Role::Tool => {
                json!({ "role": "user", "content": format!("{text}\nUse this to answer my question in plain words: {question}") })
            }
            _ => json!({ "role": role, "content": text }),
        }
    };
    turns.into_iter().map(turn).collect()
}

/// Writes JSON with a space after each `,` and `:`, as Python and the models do. An earlier call then becomes the same
/// tokens that the model wrote it in.
fn spaced(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(spaced)).join(", ")),
        Value::Object(fields) => {
            let fields =
                fields.iter().map(|(name, value)| format!("{}: {}", json!(name), spaced(value)));
            format!("{{{}}}", Vec::from_iter(fields).join(", "))
        }
        _ => value.to_string(),
    }
}
