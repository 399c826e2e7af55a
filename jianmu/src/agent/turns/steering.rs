//! Messages that join a turn which is under way.

use super::OnMessage;
use super::signals::{Say, Waiting};
use super::turn::OpenTurn;
use crate::agent::model_call::{Ask, Purpose, round};
use crate::agent::{Agent, AgentError, Chat};
use crate::core::event::TurnEnding;
use crate::core::future::yield_once;
use crate::journal::ctx::Ctx;
use crate::journal::shared::Shared;

/// The turn, and the messages that are to steer it and that `chat` does not have yet, if there are any.
pub(super) fn new_steers(chat: &Chat, shared: &Shared) -> Option<(OpenTurn, Vec<Waiting<Say>>)> {
    if !Waiting::<Say>::exists(shared) {
        return None;
    }
    let turn = OpenTurn::of_chat(chat, shared).filter(|turn| turn.ending.is_none())?;
    let is_steering = turn.on_message == OnMessage::Steer;
    let mut waiting = if is_steering || !turn.steers.is_empty() {
        Waiting::<Say>::all(shared)
    } else {
        Vec::new()
    };
    waiting.retain(|say| {
        if turn.is_steered_by(say) {
            chat.position_of(say.signal.id()).is_none()
        } else {
            is_steering && say.signal.flaw().is_none()
        }
    });
    (!waiting.is_empty()).then_some((turn, waiting))
}

/// A round of a conversation's chat. The model reads the steering messages that wait.
pub(in crate::agent) async fn steered_round(
    chat: &mut Chat,
    agent: &Agent,
    ask: Ask<'_>,
    cx: &Ctx,
) -> Result<(), AgentError> {
    // The turn is being halted in this very tick, so a call would only void what has been streamed.
    if cx.is_beaten() {
        yield_once().await;
    }
    let mut was_steered = chat.set_steered(false) || ask.purpose == Purpose::Aside;
    let mut added = add_steers(chat, &cx.shared);
    loop {
        // Those that were to follow the answer have been withdrawn or refused.
        let has_nothing_to_answer = chat.last_answer().is_some() || ask.purpose == Purpose::Aside;
        if was_steered && added.is_empty() && has_nothing_to_answer {
            return Ok(());
        }
        let error = match round(chat, agent, ask, cx).await {
            Err(error) if error.is_overflow() => error,
            other => break other?,
        };
        let Some(say) =
            added.pop().filter(|say| chat.take_back(|last| last.id() == Some(say.signal.id())))
        else {
            return Err(error);
        };
        finish_steer(say, TurnEnding::Refused(error.to_string()), &cx.shared);
        was_steered = true;
    }
    let is_steered = chat.last_answer().is_some() && new_steers(chat, &cx.shared).is_some();
    chat.set_steered(is_steered);
    Ok(())
}

fn add_steers(chat: &mut Chat, shared: &Shared) -> Vec<Waiting<Say>> {
    let Some((mut turn, steers)) = new_steers(chat, shared) else { return Vec::new() };
    for say in &steers {
        if !turn.is_steered_by(say) {
            turn.steers.push((say.position, say.signal.id().to_owned()));
            turn.announce(&say.signal, shared);
        }
        chat.steer(say.signal.0.clone());
    }
    turn.keep(shared);
    steers
}

/// Ends a steering message before its turn ends.
pub(super) fn finish_steer(say: Waiting<Say>, ending: TurnEnding, shared: &Shared) {
    OpenTurn::edit(shared, |turn| {
        turn.steers.retain(|(position, _)| *position != say.position);
        turn.report(say.take(shared).id(), ending, shared);
    });
}
