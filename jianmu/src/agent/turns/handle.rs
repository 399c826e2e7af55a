//! Talking to a stored conversation, from any process.

use std::sync::Arc;

use serde::Serialize;

use super::signals::{Say, Stop};
use super::turn::{NOTE, OpenTurn};
use crate::core::event::{EventKind, TurnEnding};
use crate::core::signal::{InboxEntry, SentSignal, Signal, SignalError};
use crate::host::RunLink;
use crate::host::follow::StoredEvents;
use crate::host::handle::RunHandle;
use crate::host::worker::{EncodedState, Worker, encode_state};
use crate::journal::lasting::StoredLasting;
use crate::model::Message;
use crate::store::StoreError;

/// A handle to a stored run whose tree has a [`conversation`](super::conversation). [`Worker::conversation`]
/// gives one.
///
/// Send the user's message with [`say`](Self::say), which gives a [`Turn`]. Then await [`Turn::ending`] for
/// the answer, or read [`Turn::events`] to stream it. Some worker must be running for the turn to make
/// progress.
#[derive(Clone, Debug)]
pub struct Conversation {
    run: RunHandle,
    worker: Worker,
    tree: String,
    first_state: Option<Arc<EncodedState>>,
}

/// A handle to one message and to the turn that answers it. [`Conversation::say`] gives one. Dropping it does
/// not stop the turn.
#[derive(Clone, Debug)]
pub struct Turn {
    run: RunHandle,
    message: String,
    /// The number of an event that is older than the message.
    pub(crate) after: u64,
}

impl Worker {
    /// The conversation `id`, which need not exist yet. This worker need not be running, and needs `tree` only to open
    /// a new conversation.
    pub fn conversation(&self, tree: &str, id: impl Into<String>) -> Conversation {
        Conversation {
            run: self.handle(id),
            worker: self.clone(),
            tree: tree.to_owned(),
            first_state: None,
        }
    }
}

impl Conversation {
    /// Sets the state that the run starts with, if [`say`](Self::say) creates it. By default that is the
    /// state of the tree's runner.
    #[must_use]
    pub fn opening_with(self, state: impl Serialize) -> Self {
        self.opening_encoded(Some(encode_state(&state)))
    }

    pub(crate) fn opening_encoded(self, state: Option<EncodedState>) -> Self {
        Self { first_state: state.map(Arc::new), ..self }
    }

    /// The conversation's run, from which you can read its state, its requests and its events.
    pub fn run(&self) -> &RunHandle {
        &self.run
    }

    /// Sends the user's message, and first creates the conversation if it does not exist. The message is
    /// stored when this returns.
    ///
    /// If the conversation has already had a message with the same id, this one is dropped, and the [`Turn`]
    /// is that of the earlier message. So to try again safely after an error, make a [`Say`] first and send a
    /// clone of it each time.
    ///
    /// # Errors
    ///
    /// If the message is empty or is not a user's message, and otherwise as [`Worker::start_or_send`].
    pub async fn say(&self, message: impl Into<Say>) -> Result<Turn, StoreError> {
        self.say_once(message.into()).await.map(|(turn, _)| turn)
    }

    /// Also gives whether the message is new.
    pub(crate) async fn say_once(&self, say: Say) -> Result<(Turn, bool), StoreError> {
        if let Some(flaw) = say.flaw() {
            return Err(StoreError::Value(flaw.to_owned()));
        }
        let signal = SentSignal::of(&say)?;
        let may_open = || self.worker.check_received(&self.tree, self.run.id(), &signal);
        let run = match self.run.check_received(&signal).await {
            Err(StoreError::Signal(SignalError::NoSuchRun(_))) => {
                may_open()?;
                self.open().await?;
                self.run.check_received(&signal).await?
            }
            // A process may have died while it opened the conversation, before that was in a queue.
            Ok(run) if run.queue.is_none() && run.step == 1 && may_open().is_ok() => {
                self.open().await.map(|()| run)?
            }
            other => other?,
        };
        let is_new = self.run.deliver(signal, Some(&format!("say/{}", say.id()))).await?;
        let after = if is_new { run.last_event } else { 0 };
        Ok((Turn { run: self.run.clone(), message: say.id().to_owned(), after }, is_new))
    }

    async fn open(&self) -> Result<(), StoreError> {
        self.worker
            .submit_encoded(&self.tree, self.run.id(), self.first_state.as_deref())
            .await
            .map(drop)
    }

    /// Stops the turn that is under way, or else that of the oldest message that waits. Gives `false` if there is none.
    /// If that turn ends meanwhile, nothing is stopped.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn stop(&self) -> Result<bool, StoreError> {
        stop_present_turn(&self.run).await
    }
}

pub(crate) async fn stop_present_turn(run: &RunHandle) -> Result<bool, StoreError> {
    match unended_messages(run).await?.into_iter().next() {
        Some(message) => run.send(Stop { message }).await.map(|()| true),
        None => Ok(false),
    }
}

/// The same, for a run that is in no store.
pub(crate) fn stop_unstored_turn(run: &RunLink) -> Result<bool, StoreError> {
    let Some(turn) = OpenTurn::get(run.shared()) else { return Ok(false) };
    run.shared().add_signal(SentSignal::of(&Stop::new(turn.message))?, None)
}

/// The ids of the message whose turn is under way, and of those that wait.
async fn unended_messages(run: &RunHandle) -> Result<Vec<String>, StoreError> {
    // A message moves from the inbox to the turn, so in this order none is missed.
    let waiting = StoredInbox::of(run).await?.messages;
    let turn = StoredLasting::load(run.store(), run.id()).await?.note::<OpenTurn>(NOTE)?;
    let waiting = waiting.iter().filter_map(Message::id).map(String::from);
    Ok(turn.map(|turn| turn.message).into_iter().chain(waiting).collect())
}

/// What a stored conversation has been sent, and has not taken yet.
#[derive(Default)]
pub(crate) struct StoredInbox {
    pub messages: Vec<Message>,
    pub has_stop: bool,
}

impl StoredInbox {
    pub async fn of(run: &RunHandle) -> Result<Self, StoreError> {
        let mut inbox = Self::default();
        for (position, entry) in run.store().inbox(run.id(), 0).await? {
            let InboxEntry::Signal(signal) = InboxEntry::from_bytes(run.id(), position, &entry)?
            else {
                continue;
            };
            inbox.has_stop |= signal.name == Stop::NAME;
            if signal.name == Say::NAME {
                inbox.messages.extend(signal.value.decode::<Message>().ok());
            }
        }
        Ok(inbox)
    }
}

impl Turn {
    /// The message's id.
    pub fn id(&self) -> &str {
        &self.message
    }

    /// The conversation's events, starting from before this message was sent. The events of this turn begin
    /// with the message's [`MessageTaken`](EventKind::MessageTaken), and end with its
    /// [`TurnEnded`](EventKind::TurnEnded).
    pub fn events(&self) -> StoredEvents {
        self.run.events(self.after)
    }

    /// Stops this turn, or withdraws the message if it still waits. It does nothing once the turn has ended.
    ///
    /// # Errors
    ///
    /// As [`RunHandle::send`].
    pub async fn stop(&self) -> Result<(), StoreError> {
        self.run.send(Stop::new(&self.message)).await
    }

    /// Waits until the turn has ended, and gives the answer or the reason why there is none.
    ///
    /// # Errors
    ///
    /// [`SignalError::NoReply`], if the run ends first. Also if the run is set aside, the event has been pruned, or the
    /// store fails.
    pub async fn ending(&self) -> Result<TurnEnding, StoreError> {
        let (mut events, mut last_chance) = (self.events(), u64::MAX);
        while let Some(event) = events.recv().await? {
            match event.kind() {
                EventKind::TurnEnded { message, ending } if *message == self.message => {
                    return Ok(ending.clone());
                }
                EventKind::Missed { .. }
                    if !unended_messages(&self.run).await?.contains(&self.message) =>
                {
                    last_chance = self.run.info().await?.last_event;
                }
                _ if event.number() >= last_chance => {
                    return Err(StoreError::NotFound(
                        "the turn has ended, and its events have been pruned".to_owned(),
                    ));
                }
                _ => {}
            }
        }
        Err(SignalError::NoReply(self.run.id().to_owned()).into())
    }
}
