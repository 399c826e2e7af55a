//! One caller's conversation, as its store has it.

use std::mem::discriminant;
use std::sync::Arc;

use axum::http::StatusCode;
use serde_json::Value;

use super::Service;
use super::input::{ClientAnswer, Response};
use super::transcript::{Item, UserMessage, items};
use crate::agent::turns::handle::StoredInbox;
use crate::agent::turns::turn::{NOTE, OpenTurn};
use crate::agent::{Chat, Conversation, Say, Stop};
use crate::core::encoding::document::STATE;
use crate::core::event::{EventKind, TurnEnding};
use crate::core::request::{Answer, AnswerError, Request};
use crate::host::handle::RunHandle;
use crate::journal::lasting::StoredLasting;
use crate::model::Message;
use crate::run::archive::document;
use crate::serve::limits::check_name;
use crate::serve::refusal::Refusal;
use crate::store::{RunInfo, StoreError};
use crate::text::shorten;

pub(super) struct Thread {
    pub service: Arc<Service>,
    caller: String,
    conversation: Conversation,
}

/// A conversation after one step.
pub(super) struct Snapshot {
    pub items: Vec<Item>,
    /// What callers see of the state.
    pub state: Option<Value>,
    pub turn: Option<OpenTurn>,
    chat: Chat,
    has_archive: bool,
}

/// A conversation as it stands now.
pub(super) struct Present {
    pub info: RunInfo,
    pub snapshot: Snapshot,
    /// The messages that are not in the chat yet.
    pub waiting: Vec<UserMessage>,
}

/// What only a conversation's events say.
pub(super) struct EventSummary {
    pub asked: Vec<PastRequest>,
    /// How the last turn ended, unless another turn has begun since.
    pub last_ending: Option<TurnEnding>,
}

/// A request that the run has made.
pub(super) struct PastRequest {
    pub request: Request,
    /// The id of the message whose turn has made the request.
    pub message: String,
    pub answer: Option<Answer>,
}

impl Thread {
    pub fn new(service: Arc<Service>, caller: String, id: &str) -> Result<Self, Refusal> {
        check_name("a conversation's id", id)?;
        Ok(Self { conversation: service.conversation(&caller, id), service, caller })
    }

    pub fn run(&self) -> &RunHandle {
        self.conversation.run()
    }

    pub fn is_for_caller(&self, request: &Request) -> bool {
        self.service.server.is_for_caller(&self.caller, request)
    }

    pub async fn snapshot(&self, step: u64) -> Result<Snapshot, StoreError> {
        let (store, id) = (self.run().store(), self.run().id());
        let document = match document(store, id, Some(step)).await {
            // The step has just been pruned.
            Err(StoreError::NotFound(_)) => document(store, id, None).await,
            other => other,
        }?;
        let (chat, state) = (self.service.read_state)(document.get(STATE).unwrap_or_default())
            .map_err(|error| {
                StoreError::Value(format!(
                    "the state of the run `{id}` is not of the type that is served: {error}"
                ))
            })?;
        let turn = StoredLasting::new(document).note(NOTE)?;
        let has_archive = chat.archived() == 0;
        let items = items(chat.placed_messages(), &*self.service.shows_tool);
        Ok(Snapshot { items, state, turn, chat, has_archive })
    }

    /// The inbox that goes with the snapshot of `step`. Gives `None` if a later step may have taken something from it.
    pub async fn inbox_at(&self, step: u64) -> Result<Option<StoredInbox>, StoreError> {
        let inbox = StoredInbox::of(self.run()).await?;
        Ok((self.run().info().await?.step == step).then_some(inbox))
    }

    /// Gives `None` if nothing has been said to it yet.
    pub async fn present(&self) -> Result<Option<Present>, StoreError> {
        // A message moves from the inbox to the chat, so in this order none is missed.
        let inbox = StoredInbox::of(self.run()).await?;
        let Some(info) = self.run().store().run(self.run().id()).await? else { return Ok(None) };
        let snapshot = self.snapshot(info.step).await?;
        Ok(Some(Present { info, waiting: snapshot.waiting(inbox), snapshot }))
    }

    /// Stores the message, unless its id is known. If it is new, gives the number of an event before it.
    pub async fn say(&self, message: Message) -> Result<Option<u64>, Refusal> {
        let say = Say::from(message.clone());
        if let Some(flaw) = say.flaw() {
            return Err(Refusal::bad(flaw));
        }
        let id = say.id().to_owned();
        if let (turn, true) = self.conversation.say_once(say).await? {
            return Ok(Some(turn.after));
        }
        let Some(mut present) = self.present().await? else { return Ok(None) };
        if present.find(&id).is_none() {
            present.snapshot.add_archive(self).await?;
        }
        let why = match present.find(&id) {
            Some(stored) if has_same_content(&stored.message, &message) => return Ok(None),
            Some(_) => "a stored message cannot be edited; send the new text as a new message",
            None => {
                "the message with that id was withdrawn or refused; send this one under a new id"
            }
        };
        Err(Refusal::new(StatusCode::CONFLICT, why))
    }

    /// Says whether there was anything to stop.
    pub async fn stop(&self, message: Option<String>) -> Result<bool, StoreError> {
        let unended = self.present().await?.map(|present| present.unended()).unwrap_or_default();
        let wanted = |id: &String| message.as_ref().is_none_or(|message| message == id);
        match unended.into_iter().find(wanted) {
            Some(message) => self.run().send(Stop::new(message)).await.map(|()| true),
            None => Ok(false),
        }
    }

    /// Gives the answers to open requests, if all of them fit, and says which those were. Clients repeat old answers,
    /// which are passed over.
    pub async fn answer(
        &self,
        responses: Vec<Response>,
    ) -> Result<Vec<(Request, Answer)>, Refusal> {
        if responses.is_empty() {
            return Ok(Vec::new());
        }
        let mut open = self.run().requests().await?;
        let mut answers = Vec::new();
        for Response { request, given } in responses {
            let Some(index) = open.iter().position(|it| it.id() == request) else { continue };
            let request = open.remove(index);
            let answer = self.callers_answer(&request, given)?;
            request.admit(&answer, None, true).map_err(StoreError::from)?;
            answers.push((request, answer));
        }
        for (request, answer) in &answers {
            self.run().resolve(request.id(), answer.clone()).await?;
        }
        Ok(answers)
    }

    fn callers_answer(&self, request: &Request, given: ClientAnswer) -> Result<Answer, Refusal> {
        if !self.is_for_caller(request) {
            return Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "only an operator can answer that request",
            ));
        }
        given.into_answer(request)
    }

    /// A client whose stream broke answers again. Any other answer to a request that is not open is refused.
    pub async fn check_is_repeat(
        &self,
        Response { request, given }: Response,
    ) -> Result<(), Refusal> {
        let find = async || {
            let info = self.run().store().run(self.run().id()).await?;
            let past = self.summarise_events(info.map_or(0, |info| info.last_event)).await?;
            let asked = past.asked.into_iter().find(|asked| asked.request.id() == request);
            asked.ok_or_else(|| {
                StoreError::from(AnswerError::NotOpen(shorten(&request, 100).into()))
            })
        };
        let asked = find().await?;
        let answer = self.callers_answer(&asked.request, given)?;
        let taken = match asked.answer {
            Some(taken) => taken,
            // The store knows an answer until the run has acted on it, and the events know it from then on.
            None => match self.run().resolve(&request, answer.clone()).await {
                Ok(()) => return Ok(()),
                Err(refusal) => find().await?.answer.ok_or(refusal)?,
            },
        };
        // Events do not hold an answer's value.
        if discriminant(&taken) != discriminant(&answer) {
            return Err(StoreError::from(AnswerError::AlreadyAnswered(request)).into());
        }
        Ok(())
    }

    /// What its stored events say, up to the event `last`.
    pub async fn summarise_events(&self, last: u64) -> Result<EventSummary, StoreError> {
        let mut last_ending = None;
        let mut events = self.run().events(0);
        let mut asked = Vec::<PastRequest>::new();
        let mut turn = String::new();
        while let Some(event) = events.recv_up_to(last).await? {
            match event.kind() {
                EventKind::MessageTaken { message, .. } => {
                    turn = message.clone();
                    last_ending = None;
                }
                EventKind::TurnEnded { ending, .. } => last_ending = Some(ending.clone()),
                EventKind::Requested { request } => {
                    asked.push(PastRequest {
                        request: request.clone(),
                        message: turn.clone(),
                        answer: None,
                    });
                }
                EventKind::Answered { request, answer, .. } => {
                    if let Some(asked) = asked.iter_mut().rfind(|it| it.request.id() == request) {
                        asked.answer = Some(answer.clone());
                    }
                }
                _ => {}
            }
        }
        Ok(EventSummary { asked, last_ending })
    }
}

fn has_same_content(a: &Message, b: &Message) -> bool {
    a.text() == b.text() && a.images() == b.images() && a.documents() == b.documents()
}

impl Snapshot {
    pub fn find(&self, id: &str) -> Option<&UserMessage> {
        self.items.iter().filter_map(Item::as_user_message).rfind(|said| said.id() == id)
    }

    /// The messages of `inbox` that are not in its chat.
    pub fn waiting(&self, inbox: StoredInbox) -> Vec<UserMessage> {
        let waiting =
            inbox.messages.into_iter().map(|message| UserMessage { position: usize::MAX, message });
        waiting.filter(|said| self.find(said.id()).is_none()).collect()
    }

    /// The position of the first message that the state holds.
    pub fn start(&self) -> usize {
        self.chat.archived()
    }

    /// The position after its last message.
    pub fn end(&self) -> usize {
        self.chat.placed_messages().last().map_or(self.start(), |(position, _)| position + 1)
    }

    /// Adds the older messages, which have left the state.
    pub async fn add_archive(&mut self, thread: &Thread) -> Result<(), StoreError> {
        if !std::mem::replace(&mut self.has_archive, true) {
            let archived = self.chat.archived_messages(thread.run()).await?;
            let messages = archived.iter().enumerate().chain(self.chat.placed_messages());
            self.items = items(messages, &*thread.service.shows_tool);
        }
        Ok(())
    }
}

impl Present {
    pub fn find(&self, id: &str) -> Option<&UserMessage> {
        self.snapshot.find(id).or_else(|| self.waiting.iter().find(|said| said.id() == id))
    }

    /// The ids of the messages that have not ended, oldest first.
    pub fn unended(&self) -> Vec<String> {
        let turn = self.snapshot.turn.iter();
        let in_turn =
            turn.flat_map(|it| [&it.message].into_iter().chain(it.steers.iter().map(|(_, id)| id)));
        let mut ids = Vec::from_iter(in_turn.cloned());
        let waiting =
            self.waiting.iter().map(UserMessage::id).filter(|id| !ids.iter().any(|it| it == id));
        ids.extend(Vec::from_iter(waiting.map(String::from)));
        ids.retain(|_| !self.info.status.has_finished());
        ids
    }
}
