//! The nodes that talk to a model.

use jianmu_macros::node;

use super::chat::Chat;
use super::config::Agent;
use super::converse::converse;
use super::error::AgentError;
use super::model_call::{Ask, Purpose, round, turn_round};
use super::output::{self, Output};
use super::tool_choice;
use crate::core::failure::Fatal;
use crate::journal::ctx::Ctx;
use crate::model::Message;

/// Asks the agent's model one question, with no history, and none of the agent's own tools.
///
/// An agent that has skills may open and run those, in as many rounds as it needs.
///
/// The key's type says what is asked for: see [`Output`]. With `-> _` it is text.
///
/// # Errors
///
/// An [`AgentError`], if the call fails or the answer does not fit.
#[node(unused = String)]
pub async fn ask<T: Output>(prompt: &str, agent: &Agent, cx: &Ctx) -> Result<T, Fatal> {
    tool_choice::check(&agent.0)?;
    let mut chat = Chat::new();
    let schema = output::schema::<T>();
    let parse = |reply: &Message| output::parse_unkept(reply).map_err(|error| error.to_string());
    chat.enter_turn(prompt);
    if agent.0.narrow.is_some() {
        let agent = agent.clone().with(|agent| {
            agent.tools = Default::default();
            agent.tool_choice = None;
        });
        return Ok(Box::pin(converse(&mut chat, &agent, schema.as_ref(), parse, cx)).await?);
    }
    loop {
        round(&mut chat, agent, Ask::new(Purpose::Question, &[], schema.as_ref()), cx).await?;
        if chat.pending_calls().next().is_some() {
            return Err(AgentError::BadOutput(
                "it called a tool, though it was offered none".into(),
            )
            .into());
        }
        if let Some(answer) = take_parsed(&mut chat, agent, parse)? {
            return Ok(answer);
        }
    }
}

/// Closes any pending calls, adds `prompt` to the chat, and starts the count of rounds afresh.
///
/// If the same prompt is still waiting for its answer, as after a halt or a failure, it is not added
/// again. The node is async so that a turn begins only once the guards above it have passed.
#[node]
pub async fn begin_turn(chat: &mut Chat, prompt: &str) {
    chat.enter_turn(prompt);
}

/// Sends the chat and the agent's tools to the model, and adds its reply. Calls that it asks for
/// become pending, for [`run_tools`](super::run_tools).
///
/// # Errors
///
/// An [`AgentError`], if the call fails, the chat is empty, or a limit has been reached.
#[node]
pub async fn call_model(chat: &mut Chat, agent: &Agent, cx: &Ctx) -> Result<(), Fatal> {
    call_model_for::<String>(chat, agent, cx).await
}

/// Like [`call_model()`], but the model is asked to give its final answer as a `T`.
///
/// # Errors
///
/// As [`call_model()`].
#[node]
pub async fn call_model_for<T: Output>(
    chat: &mut Chat,
    agent: &Agent,
    cx: &Ctx,
) -> Result<(), Fatal> {
    tool_choice::check(&agent.0)?;
    Ok(turn_round(chat, agent, output::schema::<T>().as_ref(), cx).await?)
}

/// Ends the turn with the model's answer, if its last reply asked for no tool; otherwise it fails.
///
/// An answer that does not parse also fails, after adding a message that asks the model to mend it.
///
/// # Errors
///
/// [`AgentError::BadOutput`], once the agent's repairs are used up.
#[node(unused = String)]
pub fn take_answer<T: Output>(chat: &mut Chat, agent: &Agent) -> Result<Option<T>, Fatal> {
    Ok(take_parsed(chat, agent, |answer| output::parse(answer).map_err(|error| error.to_string()))?)
}

/// Takes the chat's answer, if there is one and `parse` accepts it. If `parse` refuses it, asks the model to
/// repair it.
pub(super) fn take_parsed<T>(
    chat: &mut Chat,
    agent: &Agent,
    parse: impl Fn(&Message) -> Result<T, String>,
) -> Result<Option<T>, AgentError> {
    match chat.answer().map(parse) {
        Some(Ok(answer)) => {
            chat.end_turn();
            Ok(Some(answer))
        }
        Some(Err(error)) if chat.repairs() < agent.0.max_repairs => {
            chat.ask_for_repair(format!(
                "That answer cannot be read: {error}. Answer again, with JSON alone, in the schema."
            ));
            Ok(None)
        }
        Some(Err(error)) => Err(AgentError::BadOutput(error)),
        None => Ok(None),
    }
}
