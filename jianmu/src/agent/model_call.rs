//! One call of an agent's model.

use std::borrow::Cow;

use serde_json::Value;

use super::chat::Chat;
use super::config::Agent;
use super::error::AgentError;
use crate::engine::ctx::Ctx;
use crate::engine::event::EventKind;
use crate::model::{Delta, ModelRequest, Reply, ToolSpec, Usage};

/// Sends the chat, and adds the reply to it. A failed call adds only what it cost.
pub(super) async fn round(
    chat: &mut Chat,
    agent: &Agent,
    tools: &[ToolSpec],
    schema: Option<&Value>,
    cx: &Ctx,
) -> Result<(), AgentError> {
    let agent = &*agent.0;
    if let Some(flaw) = &agent.flaw {
        return Err(AgentError::Config(flaw.clone()));
    }
    chat.close_calls();
    if chat.messages().is_empty() {
        return Err(AgentError::NoMessages);
    }
    cx.reset_call_keys().await;

    // Some servers call no tool once a schema is enforced. So with tools it is only described, until
    // an answer fails to parse.
    let tools = if schema.is_some() && chat.repairs() > 0 { &[] } else { tools };
    let instructions = match schema {
        Some(schema) => Cow::from(format!(
            "{}\n\nGive your final answer as JSON alone, in this schema:\n{schema}",
            agent.instructions
        )),
        None => Cow::from(&agent.instructions),
    };
    let mut request = ModelRequest::new(chat.messages())
        .instructions(instructions.trim_start())
        .tools(tools)
        .settings(&agent.settings);
    if let Some(schema) = schema.filter(|_| tools.is_empty()) {
        request = request.output_schema(schema);
    }

    cx.emit(|| EventKind::ModelStarted {
        model: agent.model.name().to_owned(),
        messages: chat.messages().len(),
        tools: tools.len(),
    });
    let result = agent.model.complete(request, &mut |delta| cx.emit(|| event(delta))).await;
    chat.count_round(result.as_ref().map_or_else(|error| error.usage(), Reply::usage));
    let reply = result.inspect_err(|_| cx.emit(|| EventKind::Discard {}))?;
    cx.emit(|| EventKind::ModelFinished {
        text: reply.message().text().to_owned(),
        calls: reply.message().tool_calls().len(),
        input_tokens: reply.usage().map(Usage::input),
        output_tokens: reply.usage().map(Usage::output),
    });
    chat.push(reply.into_message());
    Ok(())
}

fn event(delta: Delta<'_>) -> EventKind {
    match delta {
        Delta::Text(text) => EventKind::Text { text: text.to_owned() },
        Delta::Reasoning(text) => EventKind::Reasoning { text: text.to_owned() },
        Delta::Discard => EventKind::Discard {},
    }
}
