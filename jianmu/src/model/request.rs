//! What a model is asked, and the checks that come before asking.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Message, ModelError, ModelErrorKind, Role, Settings, ToolCall, ToolSpec};

/// Whether the model may, must or must not call a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// It must call some tool.
    Required,
    /// It must call none. Some local servers ignore this; offering no tools always works.
    None,
    /// It must call this tool.
    Named(String),
}

/// One request to a model. Start with [`new`](Self::new), add to it with the `with_` methods, and pass it to
/// [`Model::complete`](super::Model::complete). It borrows everything, so making one copies no history.
#[derive(Clone, Copy, Debug)]
pub struct ModelRequest<'a> {
    messages: &'a [Message],
    instructions: Option<&'a str>,
    tools: &'a [ToolSpec],
    tool_choice: &'a ToolChoice,
    settings: &'a Settings,
    output_schema: Option<&'a Value>,
    /// Whether the instructions already describe the output schema, and the caller will look for the JSON.
    is_schema_described: bool,
    /// Tools that earlier requests of the conversation offered, and this one does not.
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    withheld_tools: &'a [ToolSpec],
    /// How many messages at the start have been checked in an earlier request, and need no second check.
    checked: usize,
}

impl<'a> ModelRequest<'a> {
    /// Makes a request for the reply that follows `messages`.
    pub fn new(messages: &'a [Message]) -> Self {
        static NOTHING_SET: Settings = Settings::new();
        Self {
            messages,
            instructions: None,
            tools: &[],
            tool_choice: &ToolChoice::Auto,
            settings: &NOTHING_SET,
            output_schema: None,
            is_schema_described: false,
            withheld_tools: &[],
            checked: 0,
        }
    }

    /// Sets the system prompt, which goes before the messages. Empty text means none.
    #[must_use]
    pub fn with_instructions(mut self, instructions: &'a str) -> Self {
        self.instructions = Some(instructions).filter(|text| !text.is_empty());
        self
    }

    /// Offers tools.
    #[must_use]
    pub fn with_tools(mut self, tools: &'a [ToolSpec]) -> Self {
        self.tools = tools;
        self
    }

    /// Says whether a tool must be called. To demand a call and offer no tool is an error.
    #[must_use]
    pub fn with_tool_choice(mut self, choice: &'a ToolChoice) -> Self {
        self.tool_choice = choice;
        self
    }

    /// Sets how the reply is sampled.
    #[must_use]
    pub fn with_settings(mut self, settings: &'a Settings) -> Self {
        self.settings = settings;
        self
    }

    /// Asks for text that is JSON following `schema`. The caller checks that it does.
    #[must_use]
    pub fn with_output_schema(mut self, schema: &'a Value) -> Self {
        self.output_schema = Some(schema);
        self
    }

    /// The conversation so far.
    pub fn messages(&self) -> &'a [Message] {
        self.messages
    }

    /// The system prompt, if there is one.
    pub fn instructions(&self) -> Option<&'a str> {
        self.instructions
    }

    /// The tools on offer.
    pub fn tools(&self) -> &'a [ToolSpec] {
        self.tools
    }

    /// Whether a tool must be called.
    pub fn tool_choice(&self) -> &'a ToolChoice {
        self.tool_choice
    }

    /// How the reply is sampled.
    pub fn settings(&self) -> &'a Settings {
        self.settings
    }

    /// The schema that the reply's text must follow, if any.
    pub fn output_schema(&self) -> Option<&'a Value> {
        self.output_schema
    }

    /// Notes that the first `count` messages were in a request that was answered, so that they are not
    /// checked again.
    pub(crate) fn after_answered(self, count: usize) -> Self {
        Self { checked: count, ..self }
    }

    /// The same request about other messages.
    pub(crate) fn with_messages(self, messages: &'a [Message]) -> Self {
        Self { messages, checked: 0, ..self }
    }

    /// Asks for JSON that follows `schema`, which the instructions already describe.
    pub(crate) fn with_described_schema(self, schema: &'a Value) -> Self {
        Self { output_schema: Some(schema), is_schema_described: true, ..self }
    }

    /// The output schema, unless the instructions describe it.
    pub(super) fn undescribed_schema(&self) -> Option<&'a Value> {
        self.output_schema.filter(|_| !self.is_schema_described)
    }

    #[cfg(feature = "http")]
    pub(super) fn without_output_schema(self) -> Self {
        Self { output_schema: None, ..self }
    }

    /// Offers no tools. A server whose signed reasoning depends on the tools is still sent them, with calls
    /// forbidden.
    pub(crate) fn withholding_tools(self) -> Self {
        Self { tools: &[], withheld_tools: self.tools, tool_choice: &ToolChoice::Auto, ..self }
    }

    #[cfg(feature = "http")]
    pub(super) fn withheld_tools(&self) -> &'a [ToolSpec] {
        self.withheld_tools
    }

    /// Refuses a request that any server would refuse. Here the error can still name the cause.
    pub(super) fn check(&self) -> Result<(), ModelError> {
        check_messages(self.messages, self.checked)?;
        check_tools(self.tools, self.tool_choice)?;
        check_settings(self.settings)
    }
}

/// Checks the messages from position `from` on. Each may hold only what its role allows, and each tool call
/// must have exactly one result, before any other message.
fn check_messages(messages: &[Message], from: usize) -> Result<(), ModelError> {
    let mut unanswered: Vec<&ToolCall> = Vec::new();
    for (index, message) in messages.iter().enumerate().skip(from) {
        if message.role() != Role::Assistant && !message.tool_calls().is_empty() {
            return invalid(format!(
                "message {index} has tool calls, but is not an assistant message"
            ));
        }
        if message.role() == Role::System && message.has_files() {
            return invalid(format!("message {index} has images or PDFs, but is a system message"));
        }
        if message.role() == Role::Assistant && !message.documents().is_empty() {
            return invalid(format!("message {index} has PDFs, but is an assistant message"));
        }
        if message.role() == Role::Tool {
            let id = message.call_id().unwrap_or_default();
            let Some(position) = unanswered.iter().position(|call| call.id() == id) else {
                return invalid(format!(
                    "message {index} is a result for the call `{id}`, which is not waiting for one"
                ));
            };
            unanswered.remove(position);
        } else if unanswered.is_empty() {
            unanswered.extend(message.tool_calls());
        } else {
            break;
        }
    }
    match unanswered.first() {
        None => Ok(()),
        Some(call) => invalid(format!(
            "the call `{}` to `{}` has no result directly after its assistant message",
            call.id(),
            call.name()
        )),
    }
}

fn check_tools(tools: &[ToolSpec], choice: &ToolChoice) -> Result<(), ModelError> {
    let offers = |tools: &[ToolSpec], name: &str| tools.iter().any(|tool| tool.name() == name);
    for (index, tool) in tools.iter().enumerate() {
        tool.check()?;
        if offers(&tools[..index], tool.name()) {
            return invalid(format!("two tools are named `{}`", tool.name()));
        }
    }
    match choice {
        ToolChoice::Named(name) if !offers(tools, name) => {
            invalid(format!("the tool choice `{name}` is not among the tools"))
        }
        ToolChoice::Required if tools.is_empty() => {
            invalid("the tool choice demands a call, but no tool is offered".to_owned())
        }
        _ => Ok(()),
    }
}

fn check_settings(settings: &Settings) -> Result<(), ModelError> {
    for (name, value) in
        [("temperature", settings.get_temperature()), ("top_p", settings.get_top_p())]
    {
        if let Some(value) = value.filter(|value| !value.is_finite()) {
            return invalid(format!("`{name}` must be a finite number, not {value}"));
        }
    }
    Ok(())
}

fn invalid(message: String) -> Result<(), ModelError> {
    Err(ModelError::new(ModelErrorKind::InvalidRequest, message))
}
