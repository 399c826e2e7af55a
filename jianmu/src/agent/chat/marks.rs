//! What ties a chat to those of its tool calls that the journal remembers.

use serde::{Deserialize, Serialize};

use super::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::agent) struct CallMarks {
    /// The number by which the journal knows the chat, while one of its calls is under way or set aside. Otherwise 0.
    #[serde(skip_serializing_if = "is_default")]
    pub number: u64,
    /// The idempotency keys of the present turn's finished calls that the journal keeps for another attempt.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kept: Vec<String>,
}
