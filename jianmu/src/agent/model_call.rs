//! One call of an agent's model.

use std::borrow::Cow;

use serde_json::Value;

use super::chat::Chat;
use super::config::Agent;
use super::error::AgentError;
use crate::engine::ctx::Ctx;
use crate::engine::durable::codec::digest;
use crate::engine::event::EventKind;
use crate::engine::journal::effect::{Intent, Safety, Start};
use crate::model::{
    Delta, Message, Model, ModelError, ModelErrorKind, ModelRequest, Reply, ToolSpec, Usage,
};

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
    let result = complete(&agent.model, request, cx).await;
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

/// Calls the model, unless this very call has a recorded reply.
async fn complete(model: &Model, request: ModelRequest<'_>, cx: &Ctx) -> Result<Reply, ModelError> {
    // Only a node that runs again from its top replays, so the history's length and end tell calls apart.
    let (length, last) =
        (request.messages().len() as u64, request.messages().last().map_or("", Message::text));
    let input = cx.run_id().map(|_| {
        digest([
            &length.to_le_bytes(),
            last.as_bytes(),
            request.get_instructions().unwrap_or_default().as_bytes(),
        ])
    });
    let mut effect = cx.effect("model", input);
    let intent =
        Intent { name: "model", details: &Value::Null, safety: Safety::Harmless, approval: None };
    if let Start::Done(recorded) = effect.start(intent).await
        && let Ok((message, usage)) =
            serde_json::from_str::<(Message, Option<Usage>)>(recorded.get())
    {
        if !message.text().is_empty() {
            cx.emit(|| event(Delta::Text(message.text())));
        }
        return Ok(usage.into_iter().fold(Reply::new(message), Reply::with_usage));
    }

    let reply = model.complete(request, &mut |delta| cx.emit(|| event(delta))).await?;
    let unstorable = |error| {
        ModelError::new(ModelErrorKind::TooLarge, format!("the reply cannot be stored: {error}"))
    };
    effect.finish(Ok(&(reply.message(), reply.usage()))).map_err(unstorable)?;
    // A reply that asks for tools is committed with the first one's intent.
    if reply.message().tool_calls().is_empty() {
        effect.stored(false).await;
    }
    Ok(reply)
}

fn event(delta: Delta<'_>) -> EventKind {
    match delta {
        Delta::Text(text) => EventKind::Text { text: text.to_owned() },
        Delta::Reasoning(text) => EventKind::Reasoning { text: text.to_owned() },
        Delta::Discard => EventKind::Discard {},
    }
}
