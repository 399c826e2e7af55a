//! How large a request is, as far as one can tell without the model's tokenizer.

use std::io;
use std::iter::Sum;
use std::ops::Add;

use serde_json::Value;

use super::{Message, ModelRequest, ToolSpec};

/// About what tokenizers make of English text and of JSON.
pub(crate) const BYTES_PER_TOKEN: u64 = 4;

/// About what a picture or a page of a PDF costs.
const TOKENS_PER_FILE: u64 = 1000;

/// About what a chat template puts around each message.
const TOKENS_PER_MESSAGE: u64 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Size {
    bytes: u64,
    files: u64,
    messages: u64,
    /// The words of its prose. No tokenizer makes fewer tokens than that.
    pub words: u64,
}

impl Size {
    pub fn of_text(text: &str) -> Self {
        let words = text.split_whitespace().filter(|it| it.starts_with(char::is_alphanumeric));
        Self { bytes: text.len() as u64, words: words.count() as u64, ..Self::default() }
    }

    pub fn of_json(json: &Value) -> Self {
        let mut size = Self::default();
        // Counting cannot fail.
        let _ = serde_json::to_writer(&mut size, json);
        size
    }

    pub fn of_message(message: &Message) -> Self {
        let calls = message.tool_calls().iter().map(|call| Self::of_json(call.arguments()));
        let files = (message.images().len() + message.documents().len()) as u64;
        Self { files, messages: 1, ..Self::of_text(message.text()) + calls.sum() }
    }

    pub fn of_messages(messages: &[Message]) -> Self {
        messages.iter().map(Self::of_message).sum()
    }

    pub fn of_tools(tools: &[ToolSpec]) -> Self {
        let description =
            |tool: &ToolSpec| Self { bytes: tool.description().len() as u64, ..Self::default() };
        tools.iter().map(|tool| description(tool) + Self::of_json(tool.parameters())).sum()
    }

    pub fn of_request(request: ModelRequest<'_>) -> Self {
        Self::of_text(request.instructions().unwrap_or_default())
            + Self::of_messages(request.messages())
            + Self::of_tools(request.tools())
    }

    /// The tokens of its text and its files alone.
    pub fn content_tokens(self) -> u64 {
        self.bytes.div_ceil(BYTES_PER_TOKEN) + self.files * TOKENS_PER_FILE
    }

    pub fn tokens(self) -> u64 {
        self.content_tokens() + self.messages * TOKENS_PER_MESSAGE
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            files: self.files + other.files,
            messages: self.messages + other.messages,
            words: self.words + other.words,
        }
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), Self::add)
    }
}

impl io::Write for Size {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
