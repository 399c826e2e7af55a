//! The tool calls that a chat has made inside a saga step. If the saga undoes one, the model must be told, or it would
//! take the call's result to stand. The same holds for a call that an error handler has undone.

use serde::{Deserialize, Serialize};

use super::Chat;
use crate::journal::ctx::Ctx;
use crate::model::{Message, ToolCall};
use crate::tool::checked::digest_of;

const UNDONE: &str = "The work of these tool calls of yours has since been undone, so their results no longer hold. \
    If that work is still wanted, make the calls again.";

/// A call that has succeeded inside a saga step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct UndoableCall {
    idempotency_key: String,
    /// The position of its reply in the transcript.
    pub reply: usize,
    /// Its position in that reply.
    index: usize,
}

impl Chat {
    /// Notes that a saga may undo the pending call at `index` of the last reply.
    pub(in crate::agent) fn note_undoable(&mut self, index: usize, idempotency_key: String) {
        let reply = self.archived() + self.messages.len().saturating_sub(self.settled() + 1);
        self.undoable.push(UndoableCall { idempotency_key, reply, index });
    }

    /// Asks the host about each call of this turn that an error handler may have undone, and tells the model of those that
    /// do not stand.
    pub(in crate::agent) async fn settle_doubted_calls(&mut self, cx: &Ctx) {
        while let Some(call) = cx.doubted_call(&self.marks.kept) {
            let is_doubted =
                |it: &&ToolCall| Some(digest_of(&call.tool, it.arguments())) == call.input;
            let arguments =
                self.successful_calls().find(is_doubted).map(|it| it.arguments().clone());
            if !Box::pin(cx.ask_if_call_stands(&call, arguments.unwrap_or_default())).await {
                self.uncount_effect(&call.tool);
                self.push(Message::advice(format!("{UNDONE}\n- `{}`", call.tool)));
            }
        }
    }

    fn uncount_effect(&mut self, name: &str) {
        self.effects.retain(|tool, calls| {
            *calls = calls.saturating_sub(tool.eq_ignore_ascii_case(name).into());
            *calls > 0
        });
    }

    /// Adds a message that names the calls which have been undone since the last such message, if there are any.
    pub(in crate::agent) fn tell_of_undone_calls(&mut self, cx: &Ctx) {
        if self.undoable.is_empty() {
            return;
        }
        let keys = cx.shared.journal.undone_calls();
        let undone = self.undoable.extract_if(.., |call| keys.contains(&call.idempotency_key));
        let mut list = String::new();
        for UndoableCall { reply, index, .. } in Vec::from_iter(undone) {
            let Some(reply) = reply.checked_sub(self.archived()) else { continue };
            let Some(call) = self.messages.get(reply).and_then(|it| it.tool_calls().get(index))
            else {
                continue;
            };
            list += &format!("\n- `{}` with {}", call.name(), call.arguments());
            if reply > self.turn_start() {
                let tool = call.name().to_owned();
                self.uncount_effect(&tool);
            }
        }
        if !list.is_empty() {
            self.push(Message::advice(format!("{UNDONE}{list}")));
        }
    }
}
