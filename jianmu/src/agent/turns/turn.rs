//! The turn that is under way, as a note in the run's journal.

use serde::{Deserialize, Serialize};

use super::OnMessage;
use super::signals::{Say, Stop, Waiting};
use crate::agent::Chat;
use crate::core::event::{Event, EventKind, TurnEnding};
use crate::core::failure::Failure;
use crate::journal::ctx::Ctx;
use crate::journal::shared::Shared;
use crate::model::{Message, ModelError, ModelErrorKind, Role};

pub(crate) const NOTE: &str = "/turn";

pub(crate) const BUSY: &str = "the conversation is in the middle of a turn";
const MAIL_GIVEN_UP: &str = "the agent has failed, and has gone on to other mail";

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct OpenTurn {
    /// The id of the message that has begun it.
    pub message: String,
    /// The path of the node that has opened it.
    pub path: String,
    /// The number of the last event before it.
    #[serde(default)]
    pub after: u64,
    pub on_message: OnMessage,
    /// The position in the inbox and the id of each steering message that a model has been sent. Those stay in the
    /// inbox until the turn ends, because a model call that is halted leaves nothing in the chat.
    pub steers: Vec<(u64, String)>,
    pub streaming: Option<Streaming>,
    /// How it ends, if that is known and is no success.
    pub ending: Option<TurnEnding>,
    /// Whether it has failed because a prompt did not fit the model's window.
    has_overflowed: bool,
}

/// Where among the run's events the reply is that the model is giving.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Streaming {
    pub path: String,
    /// The number of the last event before it.
    pub after: u64,
}

impl OpenTurn {
    pub fn get(shared: &Shared) -> Option<Self> {
        shared.journal.note(NOTE)
    }

    /// The same, if `chat` is the conversation's.
    pub fn of_chat(chat: &Chat, shared: &Shared) -> Option<Self> {
        let message = chat.serving()?;
        Self::get(shared).filter(|turn| turn.message == message)
    }

    pub fn keep(&self, shared: &Shared) {
        shared.journal.set_note(NOTE.to_owned(), self);
    }

    pub fn edit(shared: &Shared, change: impl FnOnce(&mut Self)) {
        if let Some(mut turn) = Self::get(shared) {
            change(&mut turn);
            turn.keep(shared);
        }
    }

    /// Begins the turn of the oldest message that can have one. Says whether there was such a message.
    pub(super) fn begin(chat: &mut Chat, path: String, shared: &Shared) -> bool {
        let mut turn = Self { path, ..Self::default() };
        // With no note, the run was cancelled or restarted in the middle of that turn.
        if let Some(message) = chat.serving() {
            turn.report(message, TurnEnding::Stopped, shared);
            chat.stop_serving();
        }
        turn.take_stops(shared);
        while let Some(say) = Waiting::<Say>::first(1, shared).pop().map(|it| it.take(shared)) {
            if let Some(flaw) = say.flaw() {
                turn.report(say.id(), TurnEnding::Refused(flaw.to_owned()), shared);
                continue;
            }
            turn.serve(say, chat, shared);
            return true;
        }
        false
    }

    /// Begins the turn of a message that has come as a swarm's mail. Mail that comes again goes on with its turn.
    pub fn begin_for_mail(say: Say, chat: &mut Chat, cx: &Ctx) {
        let (path, shared) = (cx.path(), &*cx.shared);
        match Self::get(shared) {
            Some(turn) if turn.message == say.id() => return,
            Some(mut turn) => {
                turn.ending.get_or_insert(TurnEnding::Failed(MAIL_GIVEN_UP.to_owned()));
                turn.end(chat, String::new(), shared);
            }
            None => {}
        }
        Self { path, ..Self::default() }.serve(say, chat, shared);
    }

    /// Has the present turn end as refused, because its message has been taken out of the chat.
    pub fn refuse(failure: &Failure, cx: &Ctx) {
        let ending = TurnEnding::Refused(failure.message().to_owned());
        Self::edit(&cx.shared, |turn| turn.ending = Some(ending));
    }

    fn serve(mut self, say: Say, chat: &mut Chat, shared: &Shared) {
        self.after = shared.events.last_number();
        self.announce(&say, shared);
        self.message = say.id().to_owned();
        self.keep(shared);
        chat.serve(say.0);
    }

    /// Acts on the signals that have come during the turn. Says whether the turn is to be halted.
    pub(super) fn hear(&mut self, shared: &Shared) -> bool {
        self.take_stops(shared);
        let is_left_alone = self.on_message == OnMessage::Queue || self.ending.is_some();
        let mut waiting = if is_left_alone { Vec::new() } else { Waiting::<Say>::all(shared) };
        waiting.retain(|say| !self.is_steered_by(say));
        for say in waiting {
            if let Some(why) =
                say.signal.flaw().or((self.on_message == OnMessage::Refuse).then_some(BUSY))
            {
                self.report(say.take(shared).id(), TurnEnding::Refused(why.to_owned()), shared);
            } else if self.on_message == OnMessage::Interrupt {
                self.ending = Some(TurnEnding::Interrupted);
            }
        }
        if self.ending.is_some() {
            self.keep(shared);
        }
        self.ending.is_some()
    }

    fn take_stops(&mut self, shared: &Shared) {
        for Stop { message } in Waiting::<Stop>::all(shared).into_iter().map(|it| it.take(shared)) {
            let is_own =
                message == self.message || self.steers.iter().any(|(_, id)| *id == message);
            if is_own && !message.is_empty() {
                self.ending.get_or_insert(TurnEnding::Stopped);
            } else if let Some(say) =
                Waiting::<Say>::all(shared).into_iter().find(|it| it.signal.id() == message)
            {
                self.report(say.take(shared).id(), TurnEnding::Stopped, shared);
            }
        }
    }

    pub(super) fn is_steered_by(&self, say: &Waiting<Say>) -> bool {
        self.steers.iter().any(|(position, id)| *position == say.position && id == say.signal.id())
    }

    pub(super) fn fail(&mut self, failure: &Failure) {
        if self.ending.is_none() {
            self.ending = Some(TurnEnding::Failed(failure.message().to_owned()));
            self.has_overflowed = is_overflow(failure);
        }
    }

    /// Ends the turn. `cut` is what had been streamed of a reply that was halted.
    pub(super) fn end(self, chat: &mut Chat, cut: String, shared: &Shared) {
        let start = chat.position_of(&self.message).unwrap_or(0);
        let mut replies = chat.messages()[start..].iter().filter(|it| it.role() == Role::Assistant);
        let answer = replies.next_back().map_or("", Message::text).to_owned();
        chat.stop_serving();
        let ending = match self.ending.clone() {
            None => TurnEnding::Answered(answer),
            Some(TurnEnding::Failed(why))
                if self.has_overflowed
                    && chat.take_back(|last| last.id() == Some(&self.message)) =>
            {
                TurnEnding::Refused(why)
            }
            Some(ending) => ending,
        };
        self.report(&self.message, ending.clone(), shared);
        let is_halted = matches!(ending, TurnEnding::Stopped | TurnEnding::Interrupted);
        let steers = if self.steers.is_empty() { Vec::new() } else { Waiting::<Say>::all(shared) };
        for say in steers.into_iter().filter(|say| self.is_steered_by(say)) {
            let is_in_chat = chat.position_of(say.signal.id()).is_some();
            // Any other has had no answer, and waits for a turn of its own.
            if is_in_chat || is_halted {
                let say = say.take(shared);
                self.report(say.id(), ending.clone(), shared);
                if !is_in_chat {
                    chat.push(say.0);
                }
            }
        }
        if !cut.trim().is_empty() && !matches!(ending, TurnEnding::Answered(_)) {
            chat.push(Message::cut_reply(cut));
        }
        shared.journal.remove_note(NOTE);
    }

    pub(super) fn announce(&self, say: &Say, shared: &Shared) {
        let (message, text) = (say.id().to_owned(), say.0.text().to_owned());
        shared
            .events
            .send(|| Event::new(self.path.clone(), EventKind::MessageTaken { message, text }));
    }

    /// Tells the sender of `message` what has come of it. The event is stored with the next commit.
    pub(super) fn report(&self, message: &str, ending: TurnEnding, shared: &Shared) {
        shared.journal.flush(true);
        let kind = EventKind::TurnEnded { message: message.to_owned(), ending };
        shared.events.send_stored(Event::new(self.path.clone(), kind));
    }
}

pub(crate) fn is_overflow(failure: &Failure) -> bool {
    failure
        .downcast_ref::<ModelError>()
        .is_some_and(|it| it.kind() == ModelErrorKind::ContextOverflow)
}
