//! What is about to be sent to a model, and the hooks that may change it.

use std::borrow::Cow;

use async_trait::async_trait;

use crate::core::BoxError;
use crate::journal::ctx::Ctx;
use crate::model::{Message, ModelError, Role, Settings, ToolSpec, Usage};

/// What one model call will send. [`Agent::context`](super::Agent::context) and [`ModelHook::before`] get it.
/// A change affects that call only, and leaves the chat as it is.
#[derive(Debug)]
pub struct Prompt<'a> {
    pub(super) instructions: Cow<'a, str>,
    pub(super) messages: Cow<'a, [Message]>,
    pub(super) tools: Cow<'a, [ToolSpec]>,
    pub(super) settings: Cow<'a, Settings>,
}

impl Prompt<'_> {
    /// The system prompt.
    pub fn instructions(&self) -> &str {
        &self.instructions
    }

    /// The system prompt, to change.
    pub fn instructions_mut(&mut self) -> &mut String {
        self.instructions.to_mut()
    }

    /// The history.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// The history, to change. If a tool call is left without its result, the node fails.
    pub fn messages_mut(&mut self) -> &mut Vec<Message> {
        self.messages.to_mut()
    }

    /// The tools that are offered, unless the call is a soft landing or a repair, which withholds them.
    pub fn tools(&self) -> &[ToolSpec] {
        &self.tools
    }

    /// The tools that are offered, to change. Removing a tool only hides it from the model. To keep it from
    /// being run, use a guard.
    pub fn tools_mut(&mut self) -> &mut Vec<ToolSpec> {
        self.tools.to_mut()
    }

    /// The temperature and the like, to change.
    pub fn settings_mut(&mut self) -> &mut Settings {
        self.settings.to_mut()
    }

    /// Keeps about the last `count` messages, and never separates a tool call from its result.
    ///
    /// Earlier turns are dropped whole. If the present turn alone is too long, its older rounds are
    /// dropped. System messages, that turn's user message and its last round are always kept.
    pub fn keep_last(&mut self, count: usize) {
        let Some(earliest) =
            self.messages.len().checked_sub(count).filter(|earliest| *earliest > 0)
        else {
            return;
        };
        let has_role = |role| move |message: &Message| message.role() == role;
        let messages = &self.messages;
        let window = &messages[earliest..];
        let start = window
            .iter()
            .position(has_role(Role::User))
            .or_else(|| window.iter().position(has_role(Role::Assistant)));
        let last_round =
            || messages.iter().rposition(|message| message.role() != Role::Tool).unwrap_or(0);
        let start = start.map_or_else(last_round, |start| earliest + start);
        let question = messages.iter().rposition(has_role(Role::User));
        let kept = messages.iter().enumerate().filter(|(index, message)| {
            *index >= start || Some(*index) == question || message.role() == Role::System
        });
        self.messages = kept.map(|(_, message)| message.clone()).collect();
    }
}

/// Watches or rewrites an agent's model calls. An error fails the node, fatally.
#[async_trait]
#[allow(unused_variables)]
pub trait ModelHook: Send + Sync + 'static {
    /// Is called before each model call, after [`Agent::context`](super::Agent::context). It may change what
    /// is sent.
    async fn before(&self, prompt: &mut Prompt<'_>, cx: &Ctx) -> Result<(), BoxError> {
        Ok(())
    }

    /// Is called with each reply, and may change it before it is stored. See also
    /// [`changes_replies`](Self::changes_replies).
    async fn after(&self, reply: &mut Message, cx: &Ctx) -> Result<(), BoxError> {
        Ok(())
    }

    /// Whether `after` may change or refuse a reply. If this is true of any hook, the user of a conversation
    /// gets each reply only when it is whole, and a reply that is stopped midway is not kept. Elsewhere, a
    /// reply's text is streamed before `after` sees it.
    fn changes_replies(&self) -> bool {
        true
    }

    /// Is called before `after` or `on_error`, with what all of the call's attempts used, if the server
    /// reported that.
    async fn on_usage(&self, usage: Usage, cx: &Ctx) {}

    /// Is called when a model call has failed, after its retries and any fallback. It is also called when any
    /// of the agent's hooks has failed, with an error of the kind
    /// [`Hook`](crate::model::ModelErrorKind::Hook).
    async fn on_error(&self, error: &ModelError, cx: &Ctx) {}
}
