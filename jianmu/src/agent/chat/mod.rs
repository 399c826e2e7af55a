//! A conversation, and the tool calls that are open in it.

mod conversing;
mod merge;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(super) use self::conversing::Archive;
use self::conversing::Conversing;
use super::context::Context;
use crate::core::list::List;
use crate::model::size::Size;
use crate::model::{CallEnding, Message, Role, ToolCall, Usage};

const NOT_RUN: &str = "Error: this call was not run, because the agent was interrupted.";
const UNKNOWN: &str = "Error: this call was interrupted while it ran, so its outcome is unknown.";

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

/// Cached facts about the messages, which spare each round a walk over the whole history. They are not
/// stored.
#[derive(Debug)]
pub(super) struct Memo {
    /// How many messages were in the last request that the model answered.
    pub answered: usize,
    /// How many messages of the model's view have been measured, and their size.
    pub measured: (usize, Size),
    /// Identifies this copy of the chat. While the id stays the same, messages are only appended.
    branch: u64,
    /// The branch that this chat was copied from, and how many messages that branch had then.
    fork: Option<(u64, usize)>,
}

impl Default for Memo {
    fn default() -> Self {
        static BRANCHES: AtomicU64 = AtomicU64::new(0);
        Self {
            answered: 0,
            measured: Default::default(),
            branch: BRANCHES.fetch_add(1, Ordering::Relaxed),
            fork: None,
        }
    }
}

impl Memo {
    /// How many messages this chat copied from the chat of `other`, if it is a copy of that chat.
    fn inherited(&self, other: &Self) -> Option<usize> {
        self.fork.filter(|(branch, _)| *branch == other.branch).map(|(_, count)| count)
    }
}

impl PartialEq for Memo {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// A tool call whose result is not yet among the messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum OpenCall {
    Waiting,
    Begun,
    /// The call has its result, which waits for the result of an earlier call.
    Finished(Message),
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

    /// The calls of the last reply that have no result yet.
    pub fn pending_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.unfinished().map(|(_, call)| call)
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

    /// All the tool calls of the last message that is not a tool result.
    fn last_calls(&self) -> &[ToolCall] {
        self.messages
            .iter()
            .rev()
            .find(|message| message.role() != Role::Tool)
            .map_or(&[], Message::tool_calls)
    }

    /// How many of [`last_calls`](Self::last_calls) already have their result among the messages.
    fn settled(&self) -> usize {
        self.last_calls().len().saturating_sub(self.open.len())
    }

    /// The pending calls, with their positions in the reply.
    pub(super) fn unfinished(&self) -> impl Iterator<Item = (usize, &ToolCall)> {
        let open = self.last_calls().iter().enumerate().skip(self.settled()).zip(&self.open);
        open.filter(|(_, state)| !matches!(state, OpenCall::Finished(_))).map(|(call, _)| call)
    }

    fn open_call(&mut self, index: usize) -> Option<&mut OpenCall> {
        let index = index.checked_sub(self.settled())?;
        self.open.get_mut(index)
    }

    /// Notes that the call may now have an effect. Gives whether the chat has changed.
    pub(super) fn begin_call(&mut self, index: usize) -> bool {
        match self.open_call(index) {
            Some(call @ OpenCall::Waiting) => {
                *call = OpenCall::Begun;
                true
            }
            _ => false,
        }
    }

    /// Stores a call's result. Results join the messages in call order, so this one may have to wait.
    pub(super) fn finish_call(&mut self, index: usize, result: Message) {
        if let Some(call) = self.open_call(index) {
            *call = OpenCall::Finished(result);
        }
        let ready =
            self.open.iter().take_while(|call| matches!(call, OpenCall::Finished(_))).count();
        self.messages.extend(self.open.drain(..ready).filter_map(|call| match call {
            OpenCall::Finished(result) => Some(result),
            _ => None,
        }));
        self.add_asides();
    }

    /// Gives every pending call a result, because servers refuse a history that lacks one.
    pub(super) fn close_calls(&mut self) {
        self.close_calls_as(NOT_RUN, UNKNOWN);
        self.add_asides();
    }

    fn close_calls_as(&mut self, not_run: &str, unknown: &str) {
        if self.open.is_empty() {
            return;
        }
        let calls = self.last_calls()[self.settled()..].to_vec();
        self.messages.extend(calls.iter().zip(self.open.drain(..)).map(
            |(call, state)| match state {
                OpenCall::Waiting => {
                    Message::tool_error(call, not_run).with_ending(Some(CallEnding::NotRun))
                }
                OpenCall::Begun => {
                    Message::tool_error(call, unknown).with_ending(Some(CallEnding::Unknown))
                }
                OpenCall::Finished(result) => result,
            },
        ));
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
        let last_prompt = || self.messages.iter().rposition(|message| message.role() == Role::User);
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

    /// The journal's name for the call at `index` of the last reply. It is made from the call's position,
    /// because a provider's ids need not be unique or stable.
    pub(super) fn effect_name(&self, index: usize) -> String {
        format!(
            "call{}.{index}",
            self.archived() + self.messages.len().saturating_sub(self.settled())
        )
    }

    pub(super) fn end_turn(&mut self) {
        self.prompt = None;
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

impl Clone for Chat {
    fn clone(&self) -> Self {
        let mut copy = Self::new();
        copy.clone_from(self);
        copy
    }

    /// An async node's buffer is an earlier copy of the same chat, so only the new messages are copied.
    fn clone_from(&mut self, source: &Self) {
        let Self {
            notes,
            messages,
            open,
            prompt,
            effects,
            rounds,
            repairs,
            usage,
            earlier_tokens,
            cut_short,
            stop,
            handoff,
            context,
            conversing,
            memo,
        } = source;
        let known = self.memo.inherited(memo).or(memo.inherited(&self.memo)).unwrap_or(0);
        let rest = self.messages[known..].iter().zip(&messages[known..]);
        let shared = known + rest.take_while(|(ours, theirs)| ours.ptr_eq(theirs)).count();
        let fork = Some((memo.branch, messages.len()));
        self.memo =
            Memo { answered: memo.answered, measured: memo.measured, fork, ..Memo::default() };
        self.messages.catch_up(messages, shared);
        self.open.clone_from(open);
        self.notes.clone_from(notes);
        self.handoff.clone_from(handoff);
        if self.context != *context {
            self.context.clone_from(context);
        }
        if self.conversing != *conversing {
            self.conversing.clone_from(conversing);
        }
        if self.effects != *effects {
            self.effects.clone_from(effects);
        }
        self.stop.clone_from(stop);
        self.earlier_tokens = *earlier_tokens;
        self.cut_short = *cut_short;
        self.prompt = *prompt;
        self.rounds = *rounds;
        self.repairs = *repairs;
        self.usage = *usage;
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
