//! What a model answers: whole, and piece by piece.

use serde::{Deserialize, Serialize};

use super::{Message, Usage};

/// A model's finished answer: the assistant's [`message`](Self::message), and what it cost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    message: Message,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    usage: Option<Usage>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    model: Option<String>,
}

impl Reply {
    /// Wraps an assistant message.
    pub fn new(message: Message) -> Self {
        Self { message, usage: None, model: None }
    }

    /// Records what the reply cost.
    #[must_use]
    pub fn with_usage(mut self, usage: Usage) -> Self {
        self.usage = Some(usage);
        self
    }

    /// Records the server's own name for the model that answered.
    #[must_use]
    pub fn with_model(mut self, name: impl Into<String>) -> Self {
        self.model = Some(name.into());
        self
    }

    pub(super) fn with_text(mut self, text: String) -> Self {
        self.message = self.message.with_text(text);
        self
    }

    /// The server's own name for the model that answered, which may give its version.
    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// The message to add to the history.
    pub fn message(&self) -> &Message {
        &self.message
    }

    /// Takes the message out of the reply.
    pub fn into_message(self) -> Message {
        self.message
    }

    /// What the reply cost, failed attempts included. `None` means unknown, not free.
    pub fn usage(&self) -> Option<Usage> {
        self.usage
    }
}

/// A piece of a reply that is still arriving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delta<'a> {
    /// More of the answer.
    Text(&'a str),
    /// More of the model's reasoning, which is no part of the answer.
    Reasoning(&'a str),
    /// Throw away the pieces so far: that attempt has failed, and another follows.
    Discard,
}

/// Where a provider reports [`Delta`]s. Pass `&mut |_| {}` to ignore them.
pub type DeltaSink<'a> = &'a mut (dyn FnMut(Delta<'_>) + Send);
