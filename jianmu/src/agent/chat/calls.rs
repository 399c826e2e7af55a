//! The tool calls of a chat's last reply. Each gets exactly one result, and the results join the messages in call order.

use serde::{Deserialize, Serialize};

use super::Chat;
use crate::model::{CallEnding, Message, Role, ToolCall};

pub(super) const NOT_RUN: &str = "Error: this call was not run, because the agent was interrupted.";
pub(super) const UNKNOWN: &str =
    "Error: this call was interrupted while it ran, so its outcome is unknown.";

/// A tool call whose result is not yet among the messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum OpenCall {
    Waiting,
    Begun,
    /// The call has its result, which waits for the result of an earlier call.
    Finished(Message),
}

impl Chat {
    /// The calls of the last reply that have no result yet.
    pub fn pending_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.unfinished().map(|(_, call)| call)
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
    pub(super) fn settled(&self) -> usize {
        self.last_calls().len().saturating_sub(self.open.len())
    }

    /// The pending calls, with their positions in the reply.
    pub(in crate::agent) fn unfinished(&self) -> impl Iterator<Item = (usize, &ToolCall)> {
        let open = self.last_calls().iter().enumerate().skip(self.settled()).zip(&self.open);
        open.filter(|(_, state)| !matches!(state, OpenCall::Finished(_))).map(|(call, _)| call)
    }

    fn open_call(&mut self, index: usize) -> Option<&mut OpenCall> {
        let index = index.checked_sub(self.settled())?;
        self.open.get_mut(index)
    }

    /// Notes that the call may now have an effect. Gives whether the chat has changed.
    pub(in crate::agent) fn begin_call(&mut self, index: usize) -> bool {
        match self.open_call(index) {
            Some(call @ OpenCall::Waiting) => {
                *call = OpenCall::Begun;
                true
            }
            _ => false,
        }
    }

    /// Stores a call's result. Results join the messages in call order, so this one may have to wait.
    pub(in crate::agent) fn finish_call(&mut self, index: usize, result: Message) {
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
    pub(in crate::agent) fn close_calls(&mut self) {
        self.close_calls_as(NOT_RUN, UNKNOWN);
        self.add_asides();
    }

    pub(super) fn close_calls_as(&mut self, not_run: &str, unknown: &str) {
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

    /// The journal's name for the call at `index` of the last reply. It is made from the call's position,
    /// because a provider's ids need not be unique or stable.
    pub(in crate::agent) fn effect_name(&self, index: usize) -> String {
        format!(
            "call{}.{index}",
            self.archived() + self.messages.len().saturating_sub(self.settled())
        )
    }
}
