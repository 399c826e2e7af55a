//! What a model answers: whole, and piece by piece.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::Message;

/// A finished answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    message: Message,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    usage: Option<Usage>,
}

impl Reply {
    /// Wraps an assistant message.
    pub fn new(message: Message) -> Self {
        Self { message, usage: None }
    }

    /// Records what the reply cost.
    #[must_use]
    pub fn with_usage(mut self, usage: Usage) -> Self {
        self.usage = Some(usage);
        self
    }

    /// The message to add to the history.
    pub fn message(&self) -> &Message {
        &self.message
    }

    /// Gives up the message.
    pub fn into_message(self) -> Message {
        self.message
    }

    /// What the reply cost, failed attempts included. `None` means unknown, not free.
    pub fn usage(&self) -> Option<Usage> {
        self.usage
    }
}

/// Tokens spent. Sums saturate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    input: u64,
    output: u64,
}

impl Usage {
    /// `input` tokens read and `output` tokens written.
    pub const fn new(input: u64, output: u64) -> Self {
        Self { input, output }
    }

    /// Tokens read, cached ones included.
    pub fn input(self) -> u64 {
        self.input
    }

    /// Tokens written, reasoning included.
    pub fn output(self) -> u64 {
        self.output
    }

    /// Tokens read and written.
    pub fn total(self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

/// The sum of whichever are known.
pub(super) fn add_known(first: Option<Usage>, second: Option<Usage>) -> Option<Usage> {
    first.into_iter().chain(second).reduce(|mut sum, usage| {
        sum += usage;
        sum
    })
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.output = self.output.saturating_add(other.output);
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
    /// The pieces so far are void: another attempt follows.
    Discard,
}

/// Where a provider reports [`Delta`]s. Pass `&mut |_| {}` to ignore them.
pub type DeltaSink<'a> = &'a mut (dyn FnMut(Delta<'_>) + Send);
