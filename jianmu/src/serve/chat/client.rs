//! What the client of one stream has been sent, and the updates that bring it up to date.

use std::collections::{BTreeSet, VecDeque};

use serde_json::Value;

use super::draft::{Draft, Drafts};
use super::transcript::{Call, CallId, CallResult, CallerRequest, Item, Reply, UserMessage};
use crate::core::event::TurnEnding;

/// What a client is told. A reply is named by its position.
pub(super) enum Update {
    /// All that the client should have so far, in place of what it has.
    History(Vec<Item>),
    State(Value),
    Status(Status),
    Reasoning(usize, String),
    Text(usize, String),
    /// The reply is whole, and makes these calls.
    Replied(Vec<Call>),
    /// The client must drop what it has been sent of the reply.
    Withdrawn,
    Result(CallId, CallResult),
    End(End),
}

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    /// The message waits for another turn to end.
    Queued,
    Working,
    /// A request is open that the caller may not answer.
    WaitingForOperator,
}

pub(super) struct End {
    /// `None` if the turn goes on once the `asks` are answered.
    pub ending: Option<TurnEnding>,
    pub asks: Vec<CallerRequest>,
    /// The position of the first reply that the stream has covered, if it has covered any.
    pub first_reply: Option<usize>,
}

#[derive(Default)]
pub(super) struct Client {
    /// The updates that the client has not been given yet.
    pub updates: VecDeque<Update>,
    /// The position from which the stream brings the replies. It is unknown until the stream's message is in the chat.
    pub first_reply: Option<usize>,
    /// The positions of the whole replies that the client has, from `first_reply` on.
    pub replies: BTreeSet<usize>,
    results: BTreeSet<CallId>,
    /// The position of the reply that is being written, and the part of it that the client has.
    draft: Option<(usize, Draft)>,
    /// Whether the protocol can replace the client's history.
    takes_history: bool,
    /// Whether the client's history lacks something that the stream does not bring, or has withdrawn text.
    is_history_stale: bool,
    was_queued: bool,
    state: Option<Value>,
    status: Option<Status>,
}

impl Client {
    pub fn new(takes_history: bool) -> Self {
        Self { takes_history, is_history_stale: true, ..Self::default() }
    }

    /// Whether it must be sent its history before any more of a reply.
    pub fn needs_history(&self) -> bool {
        self.takes_history && self.is_history_stale
    }

    /// Notes where the stream's message is in the chat.
    pub fn begin_after(&mut self, position: usize) {
        if self.first_reply.is_none() {
            self.first_reply = Some(position + 1);
            self.is_history_stale |= self.was_queued;
        }
    }

    /// Sends the `items` that the stream does not bring, or has brought already, and the messages that are `waiting`.
    /// `own` is the id of the stream's message.
    pub fn send_history(&mut self, items: &[Item], waiting: Vec<UserMessage>, own: &str) {
        self.take_draft_back();
        let is_streamed = |position| self.first_reply.is_some_and(|first| position >= first);
        let mut history = Vec::new();
        for mut item in items.iter().cloned() {
            if let Item::Reply(reply) = &mut item
                && is_streamed(reply.position)
            {
                if !self.replies.contains(&reply.position) {
                    break;
                }
                for call in reply.calls.iter_mut().filter(|call| !self.results.contains(&call.id)) {
                    call.result = None;
                }
            }
            history.push(item);
        }
        // A client appends what is new to it, so an earlier turn's reply would come after the queued message.
        let own = history
            .iter()
            .position(|item| item.as_user_message().is_some_and(|said| said.id() == own));
        if let Some(own) = own.filter(|_| std::mem::take(&mut self.was_queued)) {
            self.updates.push_back(Update::History(history[..own].to_vec()));
        }
        history.extend(waiting.into_iter().map(Item::UserMessage));
        self.updates.push_back(Update::History(history));
        self.is_history_stale = false;
    }

    pub fn send_state(&mut self, state: &Option<Value>) {
        if *state != self.state {
            self.state.clone_from(state);
            self.updates.extend(state.clone().map(Update::State));
        }
    }

    pub fn send_status(&mut self, status: Status) {
        self.was_queued |= status == Status::Queued;
        if self.status.replace(status).unwrap_or(Status::Working) != status {
            self.updates.push_back(Update::Status(status));
        }
    }

    /// Sends the stored replies and results before the position `end` that it lacks.
    pub fn send_replies(&mut self, items: &[Item], end: usize, drafts: &mut Drafts) {
        let Some(first) = self.first_reply else { return };
        let covered = items.iter().filter(|item| (first..end).contains(&item.position()));
        for Reply { position, text, calls, .. } in covered.filter_map(Item::as_reply) {
            if !self.replies.contains(position) {
                let draft = drafts.all.get(position).cloned().unwrap_or_default();
                self.send_missing_text(*position, &Draft { text: text.clone(), ..draft });
                if self.needs_history() {
                    return;
                }
                self.draft = None;
                self.replies.insert(*position);
                self.updates.push_back(Update::Replied(calls.clone()));
            }
            for call in calls {
                if let Some(result) = call.result.as_ref().filter(|_| self.results.insert(call.id))
                {
                    self.updates.push_back(Update::Result(call.id, result.clone()));
                }
            }
        }
    }

    /// Sends what is new of the oldest reply that is not stored yet.
    pub fn send_draft(&mut self, drafts: &mut Drafts) {
        let oldest_wanted = self.replies.last().map(|last| last + 1).max(self.first_reply);
        drafts.all.retain(|position, _| Some(*position) >= oldest_wanted);
        if let Some((position, draft)) = drafts.all.first_key_value() {
            self.send_missing_text(*position, draft);
        }
    }

    /// Sends the part of `draft`, the reply at `position`, that the client lacks.
    fn send_missing_text(&mut self, position: usize, draft: &Draft) {
        let goes_on = |(sent_at, sent): &(usize, Draft)| {
            *sent_at == position
                && draft.text.starts_with(&sent.text)
                && draft.reasoning.starts_with(&sent.reasoning)
        };
        if !self.draft.as_ref().is_none_or(goes_on) {
            self.take_draft_back();
        }
        if self.needs_history() {
            return;
        }
        let (_, sent) = self.draft.get_or_insert((position, Draft::default()));
        let new = |all: &str, sent: &mut String| {
            let new = all[sent.len()..].to_owned();
            sent.push_str(&new);
            Some(new).filter(|new| !new.is_empty())
        };
        self.updates.extend(
            new(&draft.reasoning, &mut sent.reasoning).map(|it| Update::Reasoning(position, it)),
        );
        self.updates.extend(new(&draft.text, &mut sent.text).map(|it| Update::Text(position, it)));
    }

    fn take_draft_back(&mut self) {
        let is_begun =
            |(_, sent): &(usize, Draft)| !sent.text.is_empty() || !sent.reasoning.is_empty();
        if self.draft.take().as_ref().is_some_and(is_begun) {
            self.is_history_stale = true;
            self.updates.push_back(Update::Withdrawn);
        }
    }

    /// Notes that the stream brings no more replies, so that a last history has all the `items`. Gives the position from
    /// which it has brought them.
    pub fn finish(&mut self, items: &[Item], is_refused: bool) -> Option<usize> {
        self.take_draft_back();
        let first_reply = self.first_reply.take();
        let last_said = items.iter().filter_map(Item::as_user_message).next_back();
        self.is_history_stale |= is_refused || last_said.map(|said| said.position) >= first_reply;
        first_reply
    }
}
