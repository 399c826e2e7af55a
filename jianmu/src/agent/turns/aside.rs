//! Answering the user while the model's tool calls wait for an approval or an answer.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::signals::{Say, Waiting};
use super::steering::{finish_steer, new_steers, steered_round};
use super::turn::OpenTurn;
use crate::agent::model_call::{Ask, Purpose};
use crate::agent::stream::Streamed;
use crate::agent::{Agent, AgentError, Chat};
use crate::core::event::{EventKind, TurnEnding};
use crate::journal::ctx::Ctx;
use crate::model::{Message, Role};

type Answering = Pin<Box<dyn Future<Output = (Chat, Result<(), AgentError>)> + Send>>;

#[derive(Default)]
pub(in crate::agent) enum Aside {
    #[default]
    Idle,
    /// The model answers in a copy of the chat, which had so many messages.
    Answering(Answering, usize),
    /// Its call has failed. The messages wait for the turn's next round.
    Failed,
}

impl Aside {
    /// Answers the steering messages that wait. Says whether it has changed the chat.
    pub fn poll(
        &mut self,
        chat: &mut Chat,
        (agent, cx): (&Agent, &Ctx),
        may_start: &mut dyn FnMut() -> bool,
        task: &mut Context<'_>,
    ) -> bool {
        let mut has_written = false;
        loop {
            let is_due = matches!(self, Self::Idle) && new_steers(chat, &cx.shared).is_some();
            if is_due && only_asks(cx) && may_start() {
                let copy = chat.while_calls_wait();
                let count = copy.messages().len();
                *self = Self::Answering(Box::pin(answer(copy, agent.clone(), cx.copy())), count);
            }
            let Self::Answering(answering, count) = self else { return has_written };
            let Poll::Ready((copy, result)) = answering.as_mut().poll(task) else {
                return has_written;
            };
            chat.add_usage(copy.usage());
            has_written = true;
            let said = copy.messages().get(*count..).unwrap_or_default();
            *self = match result {
                Ok(()) if said.last().is_none_or(|reply| !reply.text().trim().is_empty()) => {
                    keep(said, chat, cx);
                    Self::Idle
                }
                _ => Self::Failed,
            };
        }
    }

    /// Drops an answer that is under way, since the calls have ended. The turn's next round answers instead.
    pub fn abandon(&mut self, cx: &Ctx) {
        if let Self::Answering(..) = std::mem::take(self) {
            Streamed::take(&cx.shared);
            OpenTurn::edit(&cx.shared, |turn| turn.streaming = None);
            cx.emit(|| EventKind::Discard {});
        }
    }
}

/// Whether the leaf of `cx` waits for nothing but approvals and answers.
fn only_asks(cx: &Ctx) -> bool {
    let waiting = cx.shared.journal.waiting(cx.entry, None);
    waiting.is_parked && (waiting.is_held || !waiting.asking.is_empty())
}

async fn answer(mut chat: Chat, agent: Agent, cx: Ctx) -> (Chat, Result<(), AgentError>) {
    let agent = agent.narrowed(&chat);
    let result = steered_round(
        &mut chat,
        &agent,
        Ask::new(Purpose::Aside, agent.0.tools.specs(), None),
        &cx,
    )
    .await;
    (chat, result)
}

/// Puts the messages and their answer in the chat, and tells their senders.
fn keep(said: &[Message], chat: &mut Chat, cx: &Ctx) {
    let Some(reply) = said.last().filter(|last| last.role() == Role::Assistant) else { return };
    chat.keep_asides(said);
    for say in Waiting::<Say>::all(&cx.shared) {
        if said.iter().any(|message| message.id() == Some(say.signal.id())) {
            finish_steer(say, TurnEnding::Answered(reply.text().to_owned()), &cx.shared);
        }
    }
}
