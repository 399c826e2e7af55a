//! A conversation with a model: its messages, and the counts of its latest turn.

mod calls;
mod conversing;
mod copying;
mod marks;
mod merge;
mod undoing;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::calls::OpenCall;
pub(super) use self::conversing::Archive;
use self::conversing::Conversing;
use self::copying::Memo;
use self::marks::CallMarks;
use self::undoing::UndoableCall;
use super::context::Context;
use crate::core::list::List;
use crate::model::{Message, Role, ToolCall, Usage};

/// A conversation with a model: its messages, its open tool calls, and what it has cost.
///
/// Keep a `Chat` in a key of the state, and pass it as `&mut chat` to [`react`](super::react) or another
/// agent node. It is stored with the state, so the conversation survives a restart.
///
/// Every tool call gets exactly one result, in call order, before any other message. A message that the host
/// adds during a model call is kept, and comes before the reply. A clone shares the messages, so it is cheap.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Chat {
    #[serde(skip_serializing_if = "String::is_empty")]
    notes: String,
    // What changes on every round comes last, so that a checkpoint differs only at its end.
    messages: List<Message>,
    /// The last reply's calls whose results are not yet among the messages.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    open: Vec<OpenCall>,
    /// The position of a prompt that has no answer yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt: Option<usize>,
    /// How many calls of each tool that is not read-only have succeeded in the latest turn.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    effects: BTreeMap<Arc<str>, u32>,
    /// The calls that a saga may undo, until the model has been told that it has.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    undoable: Vec<UndoableCall>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) marks: CallMarks,
    /// How many model calls the latest turn has made.
    rounds: u32,
    /// How often the latest turn has asked again for an answer that parses.
    repairs: u32,
    usage: Usage,
    /// The tokens that had been used when the latest turn began.
    earlier_tokens: u64,
    /// Whether the latest turn has ended in a soft landing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    cut_short: bool,
    /// Why a result policy has failed the turn, until the node has reported it.
    #[serde(skip_serializing_if = "Option::is_none")]
    stop: Option<String>,
    /// The team member that the model has handed the chat to, until a node has acted on that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) handoff: Option<Value>,
    /// How the history has been compacted for the model.
    #[serde(skip_serializing_if = "is_default")]
    context: Context,
    #[serde(skip_serializing_if = "is_default")]
    conversing: Conversing,
    #[serde(skip)]
    pub(super) memo: Memo,
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Each tool call among `messages` that has a result, with that result.
pub(super) fn answered_calls(messages: &[Message]) -> impl Iterator<Item = (&ToolCall, &Message)> {
    let replies = messages.iter().enumerate();
    replies.flat_map(|(at, reply)| reply.tool_calls().iter().zip(&messages[at + 1..]))
}

impl Chat {
    /// An empty conversation.
    pub fn new() -> Self {
        Self::default()
    }

    /// The messages, oldest first. The agent's instructions are not among them.
    ///
    /// A stored [`conversation`](super::conversation) moves those that have been summarised to its store.
    /// [`transcript`](Self::transcript) gives them all.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// The text that is added after the agent's instructions in each model call. It is empty at first.
    pub fn notes(&self) -> &str {
        &self.notes
    }

    /// Replaces the [`notes`](Self::notes). Use them to show the model something that should not stay in the
    /// history, such as a profile or the results of a search.
    pub fn set_notes(&mut self, notes: impl Into<String>) {
        self.notes = notes.into();
    }

    /// How many model calls the latest turn has made.
    pub fn rounds(&self) -> u32 {
        self.rounds
    }

    /// The name of each tool that has had effects in the latest turn, with its number of calls. A call counts
    /// if it succeeded and its tool is not read-only. A tree can use this to check that an agent has done
    /// what it claims.
    pub fn tool_effects(&self) -> impl Iterator<Item = (&str, u32)> {
        self.effects.iter().map(|(tool, calls)| (&**tool, *calls))
    }

    /// The tool calls that have succeeded since the user's last message.
    pub(super) fn successful_calls(&self) -> impl Iterator<Item = &ToolCall> {
        let prompt =
            self.messages.iter().rposition(|it| it.role() == Role::User && !it.is_advice());
        let answered = answered_calls(&self.messages[prompt.unwrap_or(0)..]);
        answered.filter(|(_, result)| !result.is_error()).map(|(call, _)| call)
    }

    pub(super) fn count_effect(&mut self, tool: &str) {
        if let Some(calls) = self.effects.get_mut(tool) {
            *calls = calls.saturating_add(1);
        } else {
            self.effects.insert(tool.into(), 1);
        }
    }

    /// The tokens that all the chat's model calls have used, as the servers reported them.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// Whether the latest turn ran out of rounds or tokens, and ended in a soft landing.
    pub fn was_cut_short(&self) -> bool {
        self.cut_short
    }

    /// Adds a message. A tool result answers the pending call that has its id. Any other message first closes
    /// the pending calls: each gets an error that says that it was not run, or that its outcome is unknown.
    pub fn push(&mut self, message: Message) {
        let settled = self
            .unfinished()
            .find(|(_, call)| message.call_id() == Some(call.id()))
            .map(|(index, _)| index);
        match settled {
            Some(index) => self.finish_call(index, message),
            None => {
                self.close_calls();
                self.open.resize(message.tool_calls().len(), OpenCall::Waiting);
                self.messages.push(message);
            }
        }
    }

    /// Starts a new turn: closes any pending calls, adds `prompt`, and resets the count of rounds.
    /// [`push`](Self::push) does not reset that count.
    ///
    /// A [`react`](super::react) whose prompt is the same text then continues from this message. Use that to
    /// give `react` a prompt with images.
    pub fn begin_turn(&mut self, prompt: Message) {
        self.close_calls();
        self.prompt = Some(self.messages.len());
        self.push(prompt);
        self.effects.clear();
        self.marks.kept.clear();
        self.reset_counts();
    }

    /// Like [`begin_turn`](Self::begin_turn), but a prompt that is still waiting for its answer is not added
    /// again.
    pub(crate) fn enter_turn(&mut self, prompt: &str) {
        match self.prompt.and_then(|index| self.messages.get(index)) {
            Some(open) if open.text() == prompt => {
                self.close_calls();
                self.reset_counts();
            }
            _ => self.begin_turn(Message::user(prompt)),
        }
    }

    fn reset_counts(&mut self) {
        self.rounds = 0;
        self.repairs = 0;
        self.cut_short = false;
        self.stop = None;
        self.earlier_tokens = self.usage.total();
    }

    /// The latest turn's messages, without a last reply whose calls are still open.
    pub(super) fn turn(&self) -> &[Message] {
        let start = self.turn_start();
        let open_reply = if self.open.is_empty() { 0 } else { self.settled() + 1 };
        self.messages.get(start..self.messages.len().saturating_sub(open_reply)).unwrap_or_default()
    }

    /// The position of the latest turn's prompt.
    pub(super) fn turn_start(&self) -> usize {
        let last_prompt =
            || self.messages.iter().rposition(|it| it.role() == Role::User && !it.is_advice());
        self.prompt.or_else(last_prompt).unwrap_or(0)
    }

    pub(super) fn context(&self) -> &Context {
        &self.context
    }

    /// Only for a change that does not alter what the model is sent. Otherwise use `set_context`.
    pub(super) fn context_mut(&mut self) -> &mut Context {
        &mut self.context
    }

    pub(super) fn set_context(&mut self, context: Context) {
        self.context = context;
        self.memo.measured = Default::default();
    }

    pub(super) fn turn_tokens(&self) -> u64 {
        self.usage.total().saturating_sub(self.earlier_tokens)
    }

    pub(super) fn cut_short(&mut self) {
        self.cut_short = true;
    }

    /// Begins a soft landing: adds `request`, which asks the model for a last answer.
    pub(super) fn land(&mut self, request: &str) {
        self.cut_short();
        self.push(Message::user(request));
    }

    pub(super) fn stop_turn(&mut self, reason: String) {
        self.stop = Some(reason);
    }

    pub(super) fn take_stop(&mut self) -> Option<String> {
        self.stop.take()
    }

    pub(super) fn end_turn(&mut self) {
        self.prompt = None;
        self.marks.kept.clear();
    }

    /// Whether a turn has begun whose answer no node has taken yet.
    pub(super) fn is_in_turn(&self) -> bool {
        self.prompt.is_some()
    }

    /// The last message, if it is a reply that asks for no tool, and no steering message waits.
    pub(super) fn answer(&self) -> Option<&Message> {
        self.last_answer().filter(|_| !self.conversing.is_steered)
    }

    pub(super) fn last_answer(&self) -> Option<&Message> {
        self.messages
            .last()
            .filter(|last| last.role() == Role::Assistant && last.tool_calls().is_empty())
    }

    pub(super) fn count_round(&mut self, usage: Option<Usage>) {
        self.rounds = self.rounds.saturating_add(1);
        self.add_usage(usage.unwrap_or_default());
    }

    /// Takes back a round that is made again.
    pub(super) fn uncount_round(&mut self) {
        self.rounds = self.rounds.saturating_sub(1);
    }

    pub(super) fn add_usage(&mut self, usage: Usage) {
        self.usage += usage;
    }

    /// How often this turn has asked again for an answer that parses.
    pub(super) fn repairs(&self) -> u32 {
        self.repairs
    }

    pub(super) fn ask_for_repair(&mut self, request: String) {
        self.repairs += 1;
        self.push(Message::user(request));
    }
}

impl FromIterator<Message> for Chat {
    fn from_iter<I: IntoIterator<Item = Message>>(messages: I) -> Self {
        let mut chat = Self::new();
        for message in messages {
            chat.push(message);
        }
        chat
    }
}
