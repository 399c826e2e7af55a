//! The part of a chat that its model is sent. The chat itself stays whole.
//!
//! [`window`] says when the view is too large, and [`compact`] makes it smaller. Between two compactions the view only
//! grows at its end, so prompt caches and signed reasoning stay valid.

mod compact;
mod recall;
mod summary;
mod window;

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub(super) use self::recall::with_recall;
use self::window::LastCall;
pub(super) use self::window::Window;
use super::chat::{Chat, is_default};
use crate::model::Message;

/// How a chat has been compacted for its model.
///
/// Positions here count from the chat's very first message, even if that is archived.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Context {
    /// How many of the first messages `summary` stands for.
    #[serde(skip_serializing_if = "is_default")]
    summarised: usize,
    #[serde(skip_serializing_if = "is_default")]
    summary: Option<Message>,
    /// The summarised messages that are still sent: system messages, the turn's prompt, its open skills and its last results.
    #[serde(skip_serializing_if = "is_default")]
    kept: Vec<Message>,
    /// How many bytes are sent of the tool result at each of these positions.
    #[serde(skip_serializing_if = "is_default")]
    shortened: BTreeMap<usize, usize>,
    /// How many bytes of a message one call of `recall_result` gives.
    #[serde(skip_serializing_if = "is_default")]
    page_bytes: usize,
    /// The size of each model's context window in tokens, by the model's name, as learnt from overflows.
    #[serde(skip_serializing_if = "is_default")]
    windows: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "is_default")]
    last_call: Option<LastCall>,
}

impl Context {
    pub fn summarised(&self) -> usize {
        self.summarised
    }

    /// The position after the last message that is summarised or shortened.
    pub fn end(&self) -> usize {
        self.shortened.keys().next_back().map_or(self.summarised, |last| last + 1)
    }

    /// The messages that the model is sent.
    pub fn view<'a>(&self, chat: &'a Chat) -> Cow<'a, [Message]> {
        if self.end() == 0 {
            return chat.messages().into();
        }
        let rest = self.rest(chat).map(|(position, message)| self.shown(position, message));
        self.summary.iter().chain(&self.kept).cloned().chain(rest).collect()
    }

    /// The messages that the summary does not stand for, each with its position.
    fn rest<'a>(&self, chat: &'a Chat) -> impl Iterator<Item = (usize, &'a Message)> + use<'a> {
        (chat.archived()..)
            .zip(chat.messages())
            .skip(self.summarised.saturating_sub(chat.archived()))
    }

    /// The message at `position`, as the model sees it.
    fn shown(&self, position: usize, message: &Message) -> Message {
        match self.shortened.get(&position) {
            Some(bytes) => recall::shortened(position, message, *bytes),
            None => message.clone(),
        }
    }
}

/// The longest start of `text` that has at most so many bytes.
fn start_of(text: &str, bytes: usize) -> &str {
    let end = (0..=bytes.min(text.len())).rfind(|end| text.is_char_boundary(*end));
    &text[..end.unwrap_or(0)]
}
