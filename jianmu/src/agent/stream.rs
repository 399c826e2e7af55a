//! The pieces of a reply as they come: events for listeners, and a copy for a conversation whose turn may be stopped.

use std::sync::{Arc, Mutex};

use super::chat::Chat;
use super::config::Config;
use super::turns::turn::{OpenTurn, Streaming};
use crate::core::event::EventKind;
use crate::core::lock;
use crate::journal::ctx::Ctx;
use crate::journal::shared::Shared;
use crate::model::Delta;

/// The text of the reply that a conversation's model is giving. It outlasts a halt of that call.
#[derive(Default)]
pub(super) struct Streamed(Mutex<String>);

impl Streamed {
    /// Gives `None` if no reply has been streamed since the run was loaded.
    pub fn take(shared: &Shared) -> Option<String> {
        shared.extension::<Self>().map(|streamed| std::mem::take(&mut *lock(&streamed.0)))
    }
}

/// Where the pieces of one round go.
pub(super) struct Stream<'a> {
    is_quiet: bool,
    streamed: Option<Arc<Streamed>>,
    /// The position that the reply will have in its transcript.
    position: usize,
    cx: &'a Ctx,
}

impl<'a> Stream<'a> {
    pub fn new(chat: &Chat, agent: &Config, cx: &'a Ctx) -> Self {
        let turn = OpenTurn::of_chat(chat, &cx.shared).filter(|_| {
            // A hook may be there to take something out of the reply.
            !agent.is_quiet && !agent.hooks.iter().any(|hook| hook.changes_replies())
        });
        let streamed = turn.map(|mut turn| {
            turn.streaming =
                Some(Streaming { path: cx.path(), after: cx.shared.events.last_number() });
            turn.keep(&cx.shared);
            let streamed = Arc::<Streamed>::default();
            cx.shared.set_extension(streamed.clone());
            streamed
        });
        let position = chat.archived() + chat.messages().len();
        Self { is_quiet: agent.is_quiet, streamed, position, cx }
    }

    pub fn started(&self, agent: &Config, messages: usize, tools: usize) -> EventKind {
        let position = self.streamed.as_ref().map(|_| self.position);
        EventKind::ModelStarted { model: agent.model.name().to_owned(), messages, tools, position }
    }

    pub fn send(&self, delta: Delta<'_>) {
        match (delta, &self.streamed) {
            (Delta::Text(text), Some(streamed)) => lock(&streamed.0).push_str(text),
            (Delta::Discard, _) => self.clear(),
            _ => {}
        }
        if !self.is_quiet {
            self.cx.emit(|| match delta {
                Delta::Text(text) => EventKind::Text { text: text.to_owned() },
                Delta::Reasoning(text) => EventKind::Reasoning { text: text.to_owned() },
                Delta::Discard => EventKind::Discard {},
            });
        }
    }

    /// Says that the text so far is void.
    pub fn clear(&self) {
        if let Some(streamed) = &self.streamed {
            lock(&streamed.0).clear();
        }
    }

    /// Says that the round has ended by itself, so that nothing of it is a cut reply.
    pub fn end(&self) {
        if self.streamed.is_some() {
            self.clear();
            OpenTurn::edit(&self.cx.shared, |turn| turn.streaming = None);
        }
    }
}
