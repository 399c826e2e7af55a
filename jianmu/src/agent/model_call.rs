//! One round of an agent: its limits, its place in the journal, and its reply's place in the chat.

use std::borrow::Cow;
use std::pin::pin;

use serde_json::Value;

use super::chat::Chat;
use super::config::{Agent, Config, TURN_BUDGET};
use super::context::{Window, with_recall};
use super::error::AgentError;
use super::model_record::{Lookup, RecordedReply, input_of, intent, look_up, record_error};
use super::model_request::{Sending, complete};
use super::stream::Stream;
use super::turns::steering::steered_round;
use super::unbilled::charge_killed_call;
use crate::budget::{BudgetSpent, Budgets};
use crate::core::encoding::json::Json;
use crate::core::event::EventKind;
use crate::journal::ctx::Ctx;
use crate::journal::effect::Effect;
use crate::journal::effect::{Begun, Cleared};
use crate::model::{Delta, Message, ToolSpec, Usage};

const LAND: &str = "You cannot use any more tools. From what you have found so far, give your best final answer now, and say what is missing.";

/// What a call asks of the model.
#[derive(Clone, Copy)]
pub(super) struct Ask<'a> {
    pub tools: &'a [ToolSpec],
    pub schema: Option<&'a Value>,
    pub purpose: Purpose,
    /// The call's name in the journal.
    pub name: &'a str,
}

impl<'a> Ask<'a> {
    pub fn new(purpose: Purpose, tools: &'a [ToolSpec], schema: Option<&'a Value>) -> Self {
        Self { tools, schema, purpose, name: "model" }
    }

    /// A summary is charged as the call that it makes room for.
    fn is_charged_after_kill(self, budgets: &Budgets) -> bool {
        !budgets.0.is_empty() && self.purpose != Purpose::Summary
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// A round of the tool loop. The turn's limit on rounds, and soft landing, apply.
    Turn,
    /// The one question of an `ask` node.
    Question,
    /// An answer to the user, while the turn's calls wait for the host. Tools are withheld.
    Aside,
    /// A summary for compaction. Tools are withheld, and no listener gets the text.
    Summary,
}

/// A round of the tool loop.
pub(super) async fn turn_round(
    chat: &mut Chat,
    agent: &Agent,
    schema: Option<&Value>,
    cx: &Ctx,
) -> Result<(), AgentError> {
    chat.close_calls();
    chat.tell_of_undone_calls(cx);
    chat.settle_doubted_calls(cx).await;
    let agent = agent.with_current_tools(cx).await?;
    let agent = agent.narrowed(chat);
    let ask = Ask::new(Purpose::Turn, agent.0.tools.specs(), schema);
    if chat.serving().is_some() {
        return Box::pin(steered_round(chat, &agent, ask, cx)).await;
    }
    round(chat, &agent, ask, cx).await
}

/// Sends the chat, and adds the reply to it. A failed call adds only what it cost.
pub(super) async fn round(
    chat: &mut Chat,
    agent: &Agent,
    ask: Ask<'_>,
    cx: &Ctx,
) -> Result<(), AgentError> {
    let result = try_round(chat, agent, ask, cx).await;
    cx.note_model_call(result.is_err());
    result
}

async fn try_round(
    chat: &mut Chat,
    agent: &Agent,
    ask: Ask<'_>,
    cx: &Ctx,
) -> Result<(), AgentError> {
    let config = &*agent.0;
    if let Some(flaw) = &config.flaw {
        return Err(AgentError::Config(flaw.clone()));
    }
    chat.close_calls();
    if chat.messages().is_empty() {
        return Err(AgentError::NoMessages);
    }
    let input = cx.run_id().map(|_| input_of(chat, config, cx));
    let mut effect = cx.effect_of_attempt(ask.name, input);
    let watch = effect.watch();
    watch.over(pin!(replay_or_call(effect, input, chat, agent, ask, cx))).await
}

/// Adds the model's reply to `chat`. `effect` is the call, and `input` tells it from other calls in its place.
async fn replay_or_call(
    effect: Effect<'_>,
    input: Option<u64>,
    chat: &mut Chat,
    agent: &Agent,
    ask: Ask<'_>,
    cx: &Ctx,
) -> Result<(), AgentError> {
    let config = &*agent.0;
    let mut call = look_up(effect).await?;

    let budgets = Budgets::new(&config.budgets, cx);
    if let Some((budget, model)) = budgets.with_cost_limit().zip(config.model.without_prices()) {
        return Err(AgentError::Config(format!(
            "the budget `{budget}` limits cost, but the model `{model}` has no prices; \
             give it `Model::prices`"
        )));
    }
    if let Lookup::New(cleared) = &mut call {
        cleared.mark_model_call(ask.is_charged_after_kill(&budgets));
        if cleared.is_resumed() {
            charge_killed_call(chat, config, ask, &budgets, cx).await;
        }
    }
    budgets.refresh(cx).await;
    let lands = match &call {
        Lookup::New(_) => must_land(chat, config, ask, &budgets, cx)?,
        Lookup::Recorded(RecordedReply(_, _, lands, _)) => *lands,
    };
    if lands {
        chat.land(LAND);
    }
    let has_no_calls = lands || matches!(ask.purpose, Purpose::Aside | Purpose::Summary);
    // Some servers call no tool once a schema is enforced. So with tools it is only described, until an
    // answer fails to parse.
    let withholds_tools = has_no_calls || (ask.schema.is_some() && chat.repairs() > 0);
    cx.reset_call_keys().await;
    let stream = Stream::new(chat, config, cx);
    let sending = Sending { agent, ask, withholds_tools, budgets: &budgets, stream: &stream, cx };
    let (message, usage) = match call {
        Lookup::Recorded(RecordedReply(message, usage, _, context)) => {
            let tools = if withholds_tools { 0 } else { ask.tools.len() };
            cx.emit(|| stream.started(config, chat.messages().len(), tools));
            if !message.text().is_empty() {
                stream.send(Delta::Text(message.text()));
            }
            if let Some(context) = context {
                chat.set_context(*context);
            }
            chat.count_round(usage);
            (message, usage)
        }
        Lookup::New(cleared) => {
            let key = cleared.key_for_replay();
            let sent = send_within_window(chat, sending, cleared, input).await;
            let Sent { begun, message, usage, has_compacted } = sent.inspect_err(|error| {
                stream.end();
                key.into_iter().for_each(|key| record_error(cx, key, error));
            })?;
            let message = if has_no_calls { message.with_tool_calls(Vec::new()) } else { message };
            let context = has_compacted.then(|| Box::new(chat.context().clone()));
            cx.note_new_reply();
            let ended = begun.succeed("model", || {
                Json::of(&RecordedReply(message.clone(), usage, lands, context))
            });
            // A reply that asks for tools is committed with the first one's intent.
            if let Some(ended) = ended.ok().filter(|_| message.tool_calls().is_empty()) {
                ended.stored().await;
            }
            (message, usage)
        }
    };
    stream.end();
    cx.emit(|| EventKind::ModelFinished {
        text: if ask.purpose == Purpose::Summary {
            String::new()
        } else {
            message.text().to_owned()
        },
        calls: message.tool_calls().len(),
        input_tokens: usage.map(Usage::input),
        output_tokens: usage.map(Usage::output),
        cached_tokens: usage.map(Usage::cached),
        reasoning_tokens: usage.map(Usage::reasoning),
        cost: usage.and_then(Usage::cost),
    });
    chat.push(message);
    Ok(())
}

/// A call that has its reply, which is not recorded yet.
struct Sent<'a> {
    begun: Begun<'a>,
    message: Message,
    usage: Option<Usage>,
    has_compacted: bool,
}

/// Makes the call. It compacts the chat first if that is near the window, and again after each overflow.
async fn send_within_window<'a>(
    chat: &mut Chat,
    sending: Sending<'a>,
    mut cleared: Cleared<'a>,
    input: Option<u64>,
) -> Result<Sent<'a>, AgentError> {
    let Sending { agent, ask, cx, .. } = sending;
    let mut window = Window::new(chat, agent);
    let mut has_compacted = window.make_room(chat, agent, ask, cx).await?;
    loop {
        let agent = &*with_recall(Cow::Borrowed(agent), chat);
        let ask =
            if ask.tools.is_empty() { ask } else { Ask { tools: agent.0.tools.specs(), ..ask } };
        window.prepare(chat, agent, ask, cx);
        let begun = cleared.begin(intent()).await;
        let error = match complete(chat, Sending { agent, ask, ..sending }, &mut window).await {
            Ok((message, usage)) => {
                window.note_success(chat, agent, usage.map_or(0, Usage::input));
                return Ok(Sent { begun, message, usage, has_compacted });
            }
            Err(error) => error,
        };
        // A summary is an effect of its own, which a shutdown may hold back, so this one must not be under way.
        drop(begun);
        if !(error.is_overflow() && window.shrink(chat, agent, ask, cx)) {
            return Err(error);
        }
        if window.make_room(chat, agent, ask, cx).await? {
            has_compacted = true;
        } else if !window.doubts_overflow() {
            return Err(error);
        }
        window.forget_sizes();
        chat.uncount_round();
        cx.uncount_use(ask.name, 0);
        let Lookup::New(again) = look_up(cx.effect_of_attempt(ask.name, input)).await? else {
            return Err(error);
        };
        cleared = again;
        cleared.mark_model_call(ask.is_charged_after_kill(sending.budgets));
    }
}

/// Whether the turn's next round would fail at a limit, or be a soft landing.
pub(super) fn is_at_limit(chat: &Chat, agent: &Agent, cx: &Ctx) -> bool {
    let agent = &*agent.narrowed(chat);
    limit_reached(chat, &agent.0, true, &Budgets::new(&agent.0.budgets, cx), cx).is_some()
}

fn limit_reached(
    chat: &Chat,
    agent: &Config,
    is_turn: bool,
    budgets: &Budgets,
    cx: &Ctx,
) -> Option<AgentError> {
    let of_turn =
        || BudgetSpent::check(TURN_BUDGET, "tokens", chat.turn_tokens(), agent.max_turn_tokens);
    match budgets.check_tokens(cx).and_then(|()| of_turn()) {
        Err(spent) => Some(AgentError::Budget(spent)),
        Ok(()) => (is_turn && chat.rounds() >= agent.max_rounds)
            .then_some(AgentError::RoundLimit(agent.max_rounds)),
    }
}

/// Whether this call must be a soft landing, because a limit has been reached. If the turn cannot land
/// softly, the limit is the error.
fn must_land(
    chat: &Chat,
    agent: &Config,
    ask: Ask<'_>,
    budgets: &Budgets,
    cx: &Ctx,
) -> Result<bool, AgentError> {
    let Some(limit) = limit_reached(chat, agent, ask.purpose == Purpose::Turn, budgets, cx) else {
        return Ok(false);
    };
    // A turn that has done nothing has nothing to sum up, and landing it would overspend without end.
    if agent.soft_landing
        && ask.purpose == Purpose::Turn
        && chat.rounds() > 0
        && !chat.was_cut_short()
    {
        Ok(true)
    } else {
        Err(limit)
    }
}
