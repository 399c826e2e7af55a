//! Builds an agent's request from its chat, and gets the reply through its hooks.

use std::borrow::Cow;

use super::chat::Chat;
use super::config::{Agent, Config};
use super::context::Window;
use super::error::AgentError;
use super::model_call::Ask;
use super::prompt::Prompt;
use super::stream::Stream;
use super::tool_choice;
use super::unbilled::Unbilled;
use crate::budget::Budgets;
use crate::core::BoxError;
use crate::core::event::{Event, EventKind};
use crate::journal::ctx::Ctx;
use crate::model::attempts::{Attempts, usage_of};
use crate::model::json_answer::describe_schema;
use crate::model::thought::ends_in_thought;
use crate::model::{
    Delta, Message, ModelError, ModelErrorKind, ModelRequest, Reply, Role, ToolChoice, Usage,
};

const ANSWER_NOW: &str = "Your reply was empty. Give your answer now, from the results above.";
const FILES_LEFT_OUT: &str = "[Here were pictures or PDFs, which you cannot be shown.]";

/// All that one call needs, but its chat.
#[derive(Clone, Copy)]
pub(super) struct Sending<'a> {
    pub agent: &'a Agent,
    pub ask: Ask<'a>,
    pub withholds_tools: bool,
    pub budgets: &'a Budgets,
    pub stream: &'a Stream<'a>,
    pub cx: &'a Ctx,
}

/// What is to be sent, before the hooks have seen it.
pub(super) fn build_prompt<'a>(
    chat: &'a Chat,
    agent: &'a Config,
    ask: Ask<'a>,
    offers_tools: bool,
    cx: &Ctx,
) -> Prompt<'a> {
    let mut prompt = Prompt {
        instructions: Cow::from(&agent.instructions),
        messages: chat.context().view(chat),
        tools: ask.tools.into(),
        settings: tool_choice::for_call(agent, chat.rounds(), offers_tools).0,
    };
    if !chat.notes().is_empty() {
        prompt.instructions_mut().extend(["\n\n", chat.notes()]);
    }
    if let Some(context) = &agent.context {
        context(&mut prompt, cx);
    }
    prompt
}

/// Sends the chat, counts what that cost, and returns the reply as the hooks have left it.
pub(super) async fn complete(
    chat: &mut Chat,
    sending: Sending<'_>,
    window: &mut Window,
) -> Result<(Message, Option<Usage>), AgentError> {
    let Sending { ask, withholds_tools, cx, .. } = sending;
    let agent = &*sending.agent.0;
    let offers_tools = !withholds_tools && !ask.tools.is_empty();
    let choice = tool_choice::for_call(agent, chat.rounds(), offers_tools).1;
    let mut prompt = build_prompt(chat, agent, ask, offers_tools, cx);
    for hook in &agent.hooks {
        if let Err(error) = hook.before(&mut prompt, cx).await {
            return Err(hook_failed(error, agent, cx).await);
        }
    }
    if let Some(schema) = ask.schema {
        prompt.instructions_mut().extend(["\n\n", &describe_schema(schema)]);
    }
    let Prompt { instructions, messages, tools, settings } = &prompt;
    let is_whole = std::ptr::eq(&**messages, chat.messages());
    let mut request = ModelRequest::new(messages)
        .after_answered(if is_whole { chat.memo.answered } else { 0 })
        .with_instructions(instructions.trim_start())
        .with_tools(tools)
        .with_tool_choice(choice.unwrap_or(&ToolChoice::Auto))
        .with_settings(settings);
    if withholds_tools {
        request = request.withholding_tools();
    }
    if let Some(schema) = ask.schema.filter(|_| request.tools().is_empty()) {
        request = request.with_described_schema(schema);
    }

    cx.emit(|| sending.stream.started(agent, messages.len(), request.tools().len()));
    let result = persevere(request, chat, sending).await;
    let result = result.and_then(|reply| window.check_reply(reply, request, chat, sending.agent));
    let usage = usage_of(&result);
    if is_whole && result.is_ok() {
        chat.memo.answered = chat.messages().len();
    }
    chat.count_round(usage);
    match after_hooks(result, agent, cx).await {
        Ok(reply) => Ok((reply, usage)),
        Err(error) => {
            sending.stream.clear();
            cx.emit(|| EventKind::ModelFailed { error: error.to_string() });
            Err(error)
        }
    }
}

/// Asks the model, and asks again where a tool's result or an earlier turn's file may be all that stands in
/// the way. Those stay in the chat, so a failure would come back in every later turn.
async fn persevere(
    first: ModelRequest<'_>,
    chat: &Chat,
    Sending { agent, budgets, stream, cx, .. }: Sending<'_>,
) -> Result<Reply, ModelError> {
    let agent = &*agent.0;
    let is_result = |message: &Message| message.role() == Role::Tool;
    let mut listener = |delta: Delta<'_>| stream.send(delta);
    let mut attempts = Attempts::new(&mut listener);
    let mut changed: Option<Vec<Message>> = None;
    let mut is_asking_for_answer = false;
    loop {
        let mut request =
            changed.as_deref().map_or(first, |messages| first.with_messages(messages));
        if is_asking_for_answer && !request.tools().is_empty() {
            request = request.withholding_tools();
        }
        cx.shared.events.send_request(|| Event::new(cx.path(), requested(agent, request)));
        let mut unbilled = Unbilled::new(request, &agent.model, budgets, cx);
        let mut report = |delta: Delta<'_>| {
            unbilled.add(&delta);
            attempts.report(delta);
        };
        let result = agent.model.traced(request, &mut report, &|| cx.shared.traces_content()).await;
        unbilled.dismiss();
        budgets.add_tokens(usage_of(&result), cx);
        let error = match result.and_then(require_an_answer) {
            Ok(reply) => return attempts.conclude(Ok(reply)),
            Err(error) => error,
        };
        if error.kind() == ModelErrorKind::Empty && chat.turn().iter().any(is_result) {
            attempts.write_off(&error);
            if is_asking_for_answer || budgets.check_tokens(cx).is_err() {
                return attempts.conclude(Ok(Reply::new(Message::assistant(""))));
            }
            is_asking_for_answer = true;
            changed = Some([request.messages(), &[Message::user(ANSWER_NOW)]].concat());
        } else if error.kind() == ModelErrorKind::InvalidRequest
            && let Some(messages) = without_lasting_files(request.messages(), chat.turn().first())
        {
            // Servers have too many words for a file that they cannot fetch or read to know them all.
            tracing::warn!(%error, "asking again, without the files of results and earlier turns");
            attempts.write_off(&error);
            changed = Some(messages);
        } else {
            return attempts.conclude(Err(error));
        }
    }
}

/// The messages with a note in place of each file but those of the turn's `prompt`, unless there is no such file.
fn without_lasting_files(messages: &[Message], prompt: Option<&Message>) -> Option<Vec<Message>> {
    let loses_files = |message: &Message| message.has_files() && prompt != Some(message);
    let in_words = |message: &Message| match message.clone() {
        message if loses_files(&message) => message.without_files(FILES_LEFT_OUT),
        message => message,
    };
    messages.iter().any(loses_files).then(|| messages.iter().map(in_words).collect())
}

/// Reasoning that breaks off is no answer, though some servers call such a reply complete.
fn require_an_answer(reply: Reply) -> Result<Reply, ModelError> {
    let message = reply.message();
    if message.tool_calls().is_empty() && ends_in_thought(message.text()) {
        let cause = "the model's reply ends inside its reasoning; raise `max_tokens`";
        let error = ModelError::new(ModelErrorKind::Truncated, cause);
        return Err(reply.usage().into_iter().fold(error, ModelError::with_usage));
    }
    Ok(reply)
}

async fn after_hooks(
    result: Result<Reply, ModelError>,
    agent: &Config,
    cx: &Ctx,
) -> Result<Message, AgentError> {
    if let Some(usage) = usage_of(&result) {
        for hook in &agent.hooks {
            hook.on_usage(usage, cx).await;
        }
    }
    let mut reply = match result {
        Ok(reply) => reply.into_message(),
        Err(error) => {
            tell_hooks(&error, agent, cx).await;
            return Err(AgentError::Model(error));
        }
    };
    for hook in &agent.hooks {
        if let Err(error) = hook.after(&mut reply, cx).await {
            return Err(hook_failed(error, agent, cx).await);
        }
    }
    Ok(reply)
}

async fn hook_failed(error: BoxError, agent: &Config, cx: &Ctx) -> AgentError {
    let failure = AgentError::Hook(error);
    tell_hooks(&ModelError::new(ModelErrorKind::Hook, failure.to_string()), agent, cx).await;
    failure
}

async fn tell_hooks(error: &ModelError, agent: &Config, cx: &Ctx) {
    for hook in &agent.hooks {
        hook.on_error(error, cx).await;
    }
}

fn requested(agent: &Config, request: ModelRequest<'_>) -> EventKind {
    EventKind::ModelRequest {
        model: agent.model.name().to_owned(),
        instructions: request.instructions().unwrap_or_default().to_owned(),
        messages: request.messages().iter().map(Message::to_visible_json).collect(),
    }
}
