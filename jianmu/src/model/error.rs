//! Why a model call failed.

use std::error::Error;
use std::time::Duration;

use super::Usage;
use crate::core::failure::{UNMENDABLE, Unmendable};

/// The cause of a [`ModelError`], for code that must act on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ModelErrorKind {
    /// The model is not set up to be called.
    Config,
    /// The request is invalid, by jianmu's own checks or by the server's.
    InvalidRequest,
    /// The server could not be reached.
    Connection,
    /// The server did not accept the key.
    Auth,
    /// Too many requests for now.
    RateLimit,
    /// The account has no credit left.
    Quota,
    /// The server reported a fault of its own, or of the model.
    Provider,
    /// A token limit cut the reply.
    Truncated,
    /// The model or a content filter declined to answer.
    Refused,
    /// The connection ended before the reply did.
    Incomplete,
    /// No token came within the time allowed.
    Stalled,
    /// The request does not fit the model's context window.
    ContextOverflow,
    /// The server's answer does not follow the protocol.
    Protocol,
    /// The reply has neither text nor tool calls.
    Empty,
    /// An event, or the whole reply, is over a limit on its size, depth or duration.
    TooLarge,
    /// A [`ModelHook`](crate::agent::ModelHook) failed. Only `on_error` is given this kind.
    Hook,
}

/// A failed model call. [`kind`](Self::kind) says why it failed. Do not act on any text that was streamed
/// before the error.
///
/// A `retry` does not try again after an error of the kind `Auth`, `Quota` or `Config`.
#[derive(Debug)]
pub struct ModelError {
    kind: ModelErrorKind,
    message: String,
    status: Option<u16>,
    request_id: Option<String>,
    usage: Option<Box<Usage>>,
    retry_after: Option<Duration>,
    should_retry: Option<bool>,
    source: Option<Box<dyn Error + Send + Sync>>,
}

impl std::fmt::Display for ModelError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for ModelError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match &self.source {
            Some(source) => Some(&**source),
            None => self.is_unmendable().then_some(&UNMENDABLE),
        }
    }
}

impl ModelError {
    fn is_unmendable(&self) -> bool {
        matches!(self.kind, ModelErrorKind::Auth | ModelErrorKind::Quota | ModelErrorKind::Config)
    }

    /// Makes an error. `message` should name the cause, and must hold no secret.
    pub fn new(kind: ModelErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            status: None,
            request_id: None,
            usage: None,
            retry_after: None,
            should_retry: None,
            source: None,
        }
    }

    /// Records the HTTP status.
    #[must_use]
    pub fn with_status(mut self, status: u16) -> Self {
        self.status = Some(status);
        self
    }

    /// Records the server's id for the request.
    #[must_use]
    pub fn with_request_id(mut self, id: impl Into<String>) -> Self {
        self.request_id = Some(id.into());
        self
    }

    /// Records what the failed attempt cost.
    #[must_use]
    pub fn with_usage(mut self, usage: Usage) -> Self {
        self.usage = Some(Box::new(usage));
        self
    }

    /// Records the underlying error.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        let source = source.into();
        self.source =
            Some(if self.is_unmendable() { Unmendable(Some(source)).into() } else { source });
        self
    }

    /// Records how long the server asked to be left alone.
    #[must_use]
    pub fn with_retry_after(mut self, wait: Duration) -> Self {
        self.retry_after = Some(wait);
        self
    }

    /// Records the server's word on whether to try again.
    #[cfg(feature = "http")]
    pub(super) fn with_should_retry(mut self, should_retry: bool) -> Self {
        self.should_retry = Some(should_retry);
        self
    }

    /// Says which model it is about.
    #[cfg(feature = "local")]
    pub(super) fn about(mut self, model: &str) -> Self {
        self.message.insert_str(0, &format!("{model}: "));
        self
    }

    /// Adds a remark to the message.
    pub(super) fn noting(mut self, remark: &str) -> Self {
        self.message += &format!(" ({remark})");
        self
    }

    /// Whether the request was refused as invalid, in any of these lower-case words.
    #[cfg(feature = "http")]
    pub(super) fn refuses(&self, words: &[&str]) -> bool {
        let message = self.message.to_ascii_lowercase();
        self.kind == ModelErrorKind::InvalidRequest && words.iter().any(|it| message.contains(it))
    }

    /// The cause.
    pub fn kind(&self) -> ModelErrorKind {
        self.kind
    }

    /// The HTTP status, if a response came. It is 200 for a failure inside a stream.
    pub fn status(&self) -> Option<u16> {
        self.status
    }

    /// The server's id for the request, to quote to its operator.
    pub fn request_id(&self) -> Option<&str> {
        self.request_id.as_deref()
    }

    /// What the failed attempts cost, if the server said.
    pub fn usage(&self) -> Option<Usage> {
        self.usage.as_deref().copied()
    }

    /// How long the server asked to be left alone, if it said.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// Whether the same request may succeed if it is sent again, by the server's word or by kind.
    pub fn is_transient(&self) -> bool {
        use ModelErrorKind::{Connection, Incomplete, Provider, RateLimit, Stalled};
        let by_kind = matches!(self.kind, Connection | RateLimit | Provider | Incomplete | Stalled);
        self.should_retry.unwrap_or(by_kind)
    }
}

/// The start of someone else's text, on one line and short enough to quote in a message.
pub(super) fn excerpt(text: &str) -> String {
    one_line(text, 400)
}

/// The first `chars` characters of someone else's text, on one line.
pub(super) fn one_line(text: &str, chars: usize) -> String {
    crate::text::shorten(text.trim(), chars).replace(char::is_control, " ")
}
