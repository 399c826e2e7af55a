//! The parts of a Chat Completions chunk that we read. Every field is optional, and may have any type.
//!
//! What few chunks have is boxed, since each token moves and drops a whole [`Chunk`].

use serde::Deserialize;
use serde_json::Value;

use crate::model::http::{List, Loose};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(in crate::model::openai) struct Chunk {
    pub(super) model: Value,
    pub(super) choices: List<Choice>,
    pub(super) usage: Option<Box<Loose<Counters>>>,
    pub(super) x_groq: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Choice {
    pub index: Value,
    pub delta: Loose<Change>,
    pub finish_reason: Value,
    /// The reason that the model's own server gave to OpenRouter.
    pub native_finish_reason: Value,
    pub usage: Option<Box<Loose<Counters>>>,
    pub error: Value,
    /// If this is `"error"`, the choice is one, and `message` tells of it.
    pub object: Value,
    pub message: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Counters {
    pub prompt_tokens: Value,
    pub completion_tokens: Value,
    pub total_tokens: Value,
    pub prompt_tokens_details: Loose<Details>,
    pub completion_tokens_details: Loose<Details>,
    /// DeepSeek's and Kimi's names for cached tokens.
    pub prompt_cache_hit_tokens: Value,
    pub cached_tokens: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Details {
    pub cached_tokens: Value,
    pub cache_write_tokens: Value,
    pub audio_tokens: Value,
    pub reasoning_tokens: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Change {
    pub content: Value,
    /// The pictures that a model has made, as gateways such as OpenRouter send them.
    pub images: Value,
    pub refusal: Value,
    pub reasoning_content: Value,
    pub reasoning: Value,
    pub reasoning_details: Value,
    pub tool_calls: List<Fragment>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Fragment {
    pub index: Value,
    pub id: Value,
    pub function: Loose<Function>,
    pub extra_content: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Function {
    pub name: Value,
    pub arguments: Value,
}
