//! What every HTTP protocol shares: addresses, secrets, rules, framing, limits, failures and retries.

mod body;
mod client;
mod counts;
mod credentials;
mod endpoint;
mod exchange;
mod failure;
mod ids;
mod limits;
mod loose;
mod options;
mod pictures;
mod prompt;
mod retry;
mod rules;
pub(super) mod schema;
mod secrets;
mod sse;

pub(super) use body::{Body, as_text, cannot_send};
pub(super) use client::{Client, complete};
pub(super) use counts::Counts;
pub(super) use endpoint::{Endpoint, Protocol, with_path};
pub(super) use exchange::{Decoder, Progress};
pub(super) use failure::{
    error_in, error_of, filtered, nameless_call, refused, reported_failure, truncated,
};
pub(super) use ids::{UsedIds, returned_name, wire_id};
use limits::Limits;
pub(super) use limits::check_count;
pub(super) use loose::{List, Loose, items_of, text_of};
pub(super) use options::{Options, option_methods};
pub(super) use prompt::{SystemPrompt, is_empty_reply, require_a_prompt, thinking_budget};
pub(super) use rules::{OutputControl, Rules, ThinkingControl};
pub(super) use secrets::Secrets;
