//! What a chat keeps while a conversation has it.

use serde::{Deserialize, Serialize};

use super::calls::{NOT_RUN, UNKNOWN};
use super::{Chat, Memo, OpenCall, is_default};
use crate::model::{Message, Role};

const WAITING: &str = "This call has no result yet: it waits for a person's approval or answer, and you cannot withdraw it. \
    You cannot use tools until then.";
const CARRY_ON: &str = "The calls that were waiting have ended, and their results are above. Tell the user the outcome, and \
    do anything else that they have asked for meanwhile.";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Conversing {
    /// The id of the message whose turn is under way.
    #[serde(skip_serializing_if = "is_default")]
    serving: Option<String>,
    /// Whether a steering message waited when the last reply came, so that the reply does not end the turn.
    #[serde(skip_serializing_if = "is_default")]
    pub is_steered: bool,
    /// What has been said while calls were open. Servers take nothing between a call and its result, so it joins the
    /// messages after the results.
    #[serde(skip_serializing_if = "is_default")]
    asides: Vec<Message>,
    #[serde(skip_serializing_if = "is_default")]
    archive: Option<Archive>,
}

/// The chat's first messages, which are in its run's store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::agent) struct Archive {
    pub count: usize,
    /// The name of the last page, which names the one before it.
    pub last_page: String,
}

impl Chat {
    /// The text of the message that has begun the latest turn. It is empty if there is none.
    pub fn said(&self) -> &str {
        let position = self.serving().and_then(|id| self.position_of(id));
        let message = self.messages.get(position.unwrap_or_else(|| self.turn_start()));
        message.filter(|message| message.role() == Role::User).map_or("", Message::text)
    }

    pub(in crate::agent) fn serving(&self) -> Option<&str> {
        self.conversing.serving.as_deref()
    }

    pub(in crate::agent) fn position_of(&self, id: &str) -> Option<usize> {
        self.messages.iter().rposition(|message| message.id() == Some(id))
    }

    /// Begins the turn of a conversation's message.
    pub(in crate::agent) fn serve(&mut self, message: Message) {
        self.conversing.serving = message.id().map(String::from);
        // A responder that release 0.1.0 stored may have this very prompt open, without an id.
        let open_prompt = self.prompt.and_then(|index| self.messages.get_mut(index));
        match open_prompt.filter(|open| open.id().is_none() && open.text() == message.text()) {
            Some(open) => *open = message,
            None => self.begin_turn(message),
        }
    }

    /// Ends that turn, and leaves the chat ready for any next message.
    pub(in crate::agent) fn stop_serving(&mut self) {
        self.close_calls_as(NOT_RUN, UNKNOWN);
        self.messages.append(&mut self.conversing.asides);
        (self.conversing.serving, self.conversing.is_steered) = (None, false);
        self.end_turn();
    }

    pub(in crate::agent) fn steer(&mut self, message: Message) {
        self.push(message);
        self.rounds = 0;
    }

    /// Gives what it was before.
    pub(in crate::agent) fn set_steered(&mut self, is_steered: bool) -> bool {
        std::mem::replace(&mut self.conversing.is_steered, is_steered)
    }

    /// Removes the last message if `is_it` says so. Says whether it has.
    pub(crate) fn take_back(&mut self, is_it: impl FnOnce(&Message) -> bool) -> bool {
        let is_in_view = self.archived() + self.messages.len() > self.context.end();
        let is_removed = is_in_view && self.messages.pop_if(|last| is_it(last)).is_some();
        if is_removed {
            self.memo = Memo::default();
            self.prompt = self.prompt.filter(|prompt| *prompt < self.messages.len());
        }
        is_removed
    }

    /// A copy that can be sent to a model while this chat's calls wait for the host.
    pub(in crate::agent) fn while_calls_wait(&self) -> Self {
        let mut copy = self.clone();
        copy.close_calls_as(WAITING, WAITING);
        copy.messages.append(&mut copy.conversing.asides);
        copy.usage = Default::default();
        copy.earlier_tokens = 0;
        copy
    }

    pub(in crate::agent) fn keep_asides(&mut self, messages: &[Message]) {
        self.conversing.asides.extend_from_slice(messages);
    }

    pub(in crate::agent) fn asides(&self) -> &[Message] {
        &self.conversing.asides
    }

    /// All the messages that it holds, each with the position that it has, or will have, in its transcript.
    pub(crate) fn placed_messages(&self) -> impl Iterator<Item = (usize, &Message)> {
        let results = self.open.iter().map(|call| match call {
            OpenCall::Finished(result) => Some(result),
            _ => None,
        });
        let all =
            self.messages.iter().map(Some).chain(results).chain(self.asides().iter().map(Some));
        (self.archived()..).zip(all).filter_map(|(position, message)| Some((position, message?)))
    }

    /// Moves the asides among the messages, once no call is open.
    pub(super) fn add_asides(&mut self) {
        if self.open.is_empty() && !self.conversing.asides.is_empty() {
            self.messages.append(&mut self.conversing.asides);
            self.messages.push(Message::advice(CARRY_ON.to_owned()));
        }
    }

    pub(in crate::agent) fn archive(&self) -> Option<&Archive> {
        self.conversing.archive.as_ref()
    }

    /// How many messages come before the first that it holds.
    pub(crate) fn archived(&self) -> usize {
        self.archive().map_or(0, |archive| archive.count)
    }

    /// Drops the messages that `archive` has taken over. No turn may be under way.
    pub(in crate::agent) fn set_archive(&mut self, archive: Archive) {
        let count = archive.count.saturating_sub(self.archived()).min(self.messages.len());
        self.messages.drain(..count);
        self.messages.shrink_to_fit();
        self.undoable.retain(|call| call.reply >= archive.count);
        (self.conversing.archive, self.prompt, self.memo) = (Some(archive), None, Memo::default());
    }
}
