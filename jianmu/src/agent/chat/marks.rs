//! What ties a chat to those of its tool calls that the journal remembers.

use serde::{Deserialize, Serialize};

use super::is_default;

/// How many kept calls a chat still lists after it has moved messages to its archive.
const MAX_KEPT_AFTER_ARCHIVING: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::agent) struct CallMarks {
    /// The number by which the journal knows the chat, while one of its calls is under way or set aside. Otherwise 0.
    #[serde(skip_serializing_if = "is_default")]
    pub number: u64,
    /// The idempotency keys of the chat's finished calls that the journal keeps for an attempt with another chat.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kept: Vec<String>,
}

impl CallMarks {
    /// Keeps the list from growing for ever in a conversation that never ends.
    pub(super) fn drop_oldest(&mut self) {
        self.kept.drain(..self.kept.len().saturating_sub(MAX_KEPT_AFTER_ARCHIVING));
    }
}
