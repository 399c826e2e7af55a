//! The signals of a conversation, and looking at those that wait.

use serde::{Deserialize, Serialize};

use crate::core::signal::Signal;
use crate::core::unique;
use crate::journal::shared::Shared;
use crate::model::{Message, Role};

/// The signal that carries a user's message to a [`conversation`](super::conversation).
///
/// It is made from a text, or from a [`Message`], which may have files and an id of your own.
/// [`Conversation::say`](super::Conversation::say) sends it to a stored run, and `Handle::send` to a plain runner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Say(pub(super) Message);

impl Say {
    /// The message's id, by which events and a [`Stop`] name it.
    pub fn id(&self) -> &str {
        self.0.id().unwrap_or_default()
    }

    /// Why no conversation takes it, if none does.
    pub(crate) fn flaw(&self) -> Option<&'static str> {
        let Self(message) = self;
        if message.role() != Role::User || !message.tool_calls().is_empty() {
            Some("only a user's message can be said to a conversation")
        } else if message.text().trim().is_empty() && !message.has_files() {
            Some("the message is empty")
        } else {
            self.id().is_empty().then_some("the message's id is empty")
        }
    }
}

impl From<Message> for Say {
    fn from(message: Message) -> Self {
        match message.id() {
            Some(_) => Self(message),
            None => Self(message.with_id(format!("{:016x}", unique()))),
        }
    }
}

impl From<&str> for Say {
    fn from(text: &str) -> Self {
        Message::user(text).into()
    }
}

impl From<String> for Say {
    fn from(text: String) -> Self {
        Message::user(text).into()
    }
}

impl Signal for Say {
    const NAME: &'static str = "jianmu.Say";
    type Reply = ();
}

/// The signal that ends the turn of one message. It names the message, so it cannot end a later turn by
/// mistake. If the message is still waiting for its turn, it is withdrawn.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop {
    pub(super) message: String,
}

impl Stop {
    /// Stops the turn of the message that has this id.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into() }
    }
}

impl Signal for Stop {
    const NAME: &'static str = "jianmu.Stop";
    type Reply = ();
}

/// A signal that is still in the inbox.
pub(super) struct Waiting<T> {
    pub position: u64,
    pub signal: T,
}

impl<T: Signal> Waiting<T> {
    pub fn exists(shared: &Shared) -> bool {
        shared.with_inbox(|inbox| inbox.waiting(T::NAME).next().is_some())
    }

    /// The oldest `limit` of them. One that cannot be read is passed over, and stays in the store.
    pub fn first(limit: usize, shared: &Shared) -> Vec<Self> {
        let (mut readable, mut unreadable) = (Vec::new(), Vec::new());
        shared.with_inbox(|inbox| {
            for (position, sent) in inbox.waiting(T::NAME) {
                match sent.value.decode() {
                    Ok(signal) => readable.push(Self { position: *position, signal }),
                    Err(error) => unreadable.push((*position, error)),
                }
                if readable.len() == limit {
                    break;
                }
            }
        });
        for (position, error) in unreadable {
            shared.with_inbox(|inbox| inbox.remove(T::NAME, position));
            shared.report_unreadable(T::NAME, &error);
        }
        readable
    }

    pub fn all(shared: &Shared) -> Vec<Self> {
        Self::first(usize::MAX, shared)
    }

    /// Takes it out of the inbox, with the next commit.
    pub fn take(self, shared: &Shared) -> T {
        shared.with_inbox(|inbox| {
            if inbox.remove(T::NAME, self.position) {
                inbox.mark_taken(self.position);
            }
        });
        self.signal
    }
}
