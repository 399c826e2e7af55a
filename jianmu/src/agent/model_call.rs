//! One round of an agent: its limits, its place in the journal, and its reply's place in the chat.

use serde_json::Value;

use super::chat::Chat;
use super::config::{Agent, Config, TURN_BUDGET};
use super::error::AgentError;
use super::model_request::{complete, started, stream};
use crate::budget::{BudgetSpent, Budgets};
use crate::core::digest::digest;
use crate::core::encoding::json::Json;
use crate::core::event::EventKind;
use crate::core::safety::Safety;
use crate::journal::ctx::Ctx;
use crate::journal::effect::{Cleared, Found, Intent};
use crate::model::{Delta, Message, ToolSpec, Usage};

const LAND: &str = "You cannot use any more tools. From what you have found so far, give your best final answer now, and say what is missing.";

/// What a call asks of the model.
#[derive(Clone, Copy)]
pub(super) struct Ask<'a> {
    pub tools: &'a [ToolSpec],
    pub schema: Option<&'a Value>,
    /// Whether the turn's limit on rounds, and soft landing, apply.
    pub is_turn: bool,
}

enum Call<'a> {
    New(Cleared<'a>),
    /// The reply from before a resume, what it cost, and whether it was a soft landing.
    Recorded((Message, Option<Usage>, bool)),
}

/// A round of the tool loop.
pub(super) async fn turn_round(
    chat: &mut Chat,
    agent: &Agent,
    schema: Option<&Value>,
    cx: &Ctx,
) -> Result<(), AgentError> {
    chat.close_calls();
    let agent = agent.with_current_tools(cx).await?;
    let agent = agent.for_turn(chat);
    round(chat, &agent, Ask { tools: agent.0.tools.specs(), schema, is_turn: true }, cx).await
}

/// Sends the chat, and adds the reply to it. A failed call adds only what it cost.
pub(super) async fn round(
    chat: &mut Chat,
    agent: &Agent,
    ask: Ask<'_>,
    cx: &Ctx,
) -> Result<(), AgentError> {
    let agent = &*agent.0;
    if let Some(flaw) = &agent.flaw {
        return Err(AgentError::Config(flaw.clone()));
    }
    chat.close_calls();
    let Some(last) = chat.messages().last() else { return Err(AgentError::NoMessages) };

    // Only a node that runs again from its top replays, so the history's length and end tell calls apart.
    let length = chat.messages().len() as u64;
    let input = cx.run_id().map(|_| {
        digest([&length.to_le_bytes(), last.text().as_bytes(), agent.instructions.as_bytes()])
    });
    let intent = Intent::plain("model", Safety::Harmless);
    let call = match cx.effect_of_attempt("model", input).look_up(intent).await {
        Found::Cleared(cleared) => Call::New(cleared),
        Found::Succeeded(recorded) => match recorded.result.decode() {
            Ok(reply) => Call::Recorded(reply),
            Err(_) => Call::New(recorded.discard()),
        },
        _ => return Err(AgentError::Config("the record of a model call is damaged".to_owned())),
    };

    let budgets = Budgets::new(&agent.budgets, cx);
    if let Some((budget, model)) = budgets.with_cost_limit().zip(agent.model.without_prices()) {
        return Err(AgentError::Config(format!(
            "the budget `{budget}` limits cost, but the model `{model}` has no prices; \
             give it `Model::prices`"
        )));
    }
    budgets.refresh(cx).await;
    let lands = match &call {
        Call::New(_) => must_land(chat, agent, ask, &budgets, cx)?,
        Call::Recorded((.., lands)) => *lands,
    };
    if lands {
        chat.land(LAND);
    }
    // Some servers call no tool once a schema is enforced. So with tools it is only described, until an
    // answer fails to parse.
    let withholds_tools = lands || (ask.schema.is_some() && chat.repairs() > 0);
    cx.reset_call_keys().await;
    let (message, usage) = match call {
        Call::Recorded((message, usage, _)) => {
            let tools = if withholds_tools { 0 } else { ask.tools.len() };
            cx.emit(|| started(agent, chat.messages().len(), tools));
            if !message.text().is_empty() {
                stream(Delta::Text(message.text()), agent, cx);
            }
            chat.count_round(usage);
            (message, usage)
        }
        Call::New(cleared) => {
            let begun = cleared.begin(intent).await;
            let (message, usage) =
                complete(chat, agent, ask, withholds_tools, &budgets, cx).await?;
            let message = if lands { message.with_tool_calls(Vec::new()) } else { message };
            let ended = begun.succeed("model", || Json::of(&(&message, usage, lands)));
            // A reply that asks for tools is committed with the first one's intent.
            if let Some(ended) = ended.ok().filter(|_| message.tool_calls().is_empty()) {
                ended.stored().await;
            }
            (message, usage)
        }
    };
    cx.emit(|| EventKind::ModelFinished {
        text: message.text().to_owned(),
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

/// Whether the turn's next round would fail at a limit, or land.
pub(super) fn is_at_limit(chat: &Chat, agent: &Agent, cx: &Ctx) -> bool {
    let agent = &*agent.for_turn(chat);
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

/// Whether a limit has been reached, and this call is to be the last. With no soft landing, that fails.
fn must_land(
    chat: &Chat,
    agent: &Config,
    ask: Ask<'_>,
    budgets: &Budgets,
    cx: &Ctx,
) -> Result<bool, AgentError> {
    let Some(limit) = limit_reached(chat, agent, ask.is_turn, budgets, cx) else {
        return Ok(false);
    };
    // A turn that has done nothing has nothing to sum up, and landing it would overspend without end.
    if agent.soft_landing && ask.is_turn && chat.rounds() > 0 && !chat.was_cut_short() {
        Ok(true)
    } else {
        Err(limit)
    }
}
