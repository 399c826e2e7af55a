//! The settings that every client's builder has.

use secrecy::{ExposeSecret, SecretString};

use super::Limits;
use super::credentials::Key;
use super::retry::Retries;

#[derive(Clone, Debug)]
pub(in crate::model) struct Options {
    /// Secret too, since some gateways take their key in the URL. `None` is the maker's own.
    pub base_url: Option<SecretString>,
    pub key: Option<Key>,
    /// `None` is the protocol's own.
    pub key_header: Option<String>,
    pub headers: Vec<(String, SecretString)>,
    pub limits: Limits,
    pub retries: Retries,
    pub stream: bool,
}

impl Options {
    pub fn new() -> Self {
        let (limits, retries) = Default::default();
        let headers = Vec::new();
        Self { base_url: None, key: None, key_header: None, headers, limits, retries, stream: true }
    }

    pub fn set_key(&mut self, key: String) {
        let key = SecretString::from(key);
        let key = key.expose_secret().trim();
        self.key = (!key.is_empty()).then(|| Key::Fixed(key.into()));
    }

    pub fn set_key_source<F>(&mut self, fetch: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<String, crate::core::BoxError>> + Send + 'static,
    {
        self.key = Some(Key::Fetched(std::sync::Arc::new(move || Box::pin(fetch()))));
    }
}

/// The methods of a builder that has a field `options`.
macro_rules! option_methods {
    () => {
        /// Sets the key, without any space around it. Local servers need none.
        pub fn api_key(mut self, key: impl Into<String>) -> Self {
            self.options.set_key(key.into());
            self
        }

        /// Has `fetch` give the key, for one that expires.
        ///
        /// It is called before each request, so it should keep a key for as long as that is good. After
        /// a 401, the request is made once more.
        pub fn api_key_from<F>(mut self, fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
        where
            F: Future<Output = Result<String, $crate::core::BoxError>> + Send + 'static,
        {
            self.options.set_key_source(fetch);
            self
        }

        /// Names the header that carries the key, such as Azure's `api-key`. In `authorization`, the key
        /// follows `Bearer`. Default: the protocol's own.
        pub fn api_key_header(mut self, name: impl Into<String>) -> Self {
            self.options.key_header = Some(name.into());
            self
        }

        /// Adds a header to every request, such as `anthropic-beta`. Errors hide its value as they do a
        /// key, unless its name has `beta`, `version`, `referer`, `title` or `user-agent` in it.
        pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
            self.options.headers.push((name.into(), value.into().into()));
            self
        }

        /// Limits the time to connect. Default: 10 seconds.
        pub fn connect_timeout(mut self, limit: std::time::Duration) -> Self {
            self.options.limits.connect = limit;
            self
        }

        /// Limits the time from the start of a call to its first token. Default: 10 minutes.
        pub fn first_token_timeout(mut self, limit: std::time::Duration) -> Self {
            self.options.limits.first_token = limit;
            self
        }

        /// Limits the time between tokens; keep-alives do not count. Default: 2 minutes.
        ///
        /// While a server may be holding back reasoning or a call, `first_token_timeout` applies, if longer.
        pub fn between_tokens_timeout(mut self, limit: std::time::Duration) -> Self {
            self.options.limits.between_tokens = limit;
            self
        }

        /// Limits the time from a reply's first token to its last. Default: 1 hour.
        pub fn reply_timeout(mut self, limit: std::time::Duration) -> Self {
            self.options.limits.reply = limit;
            self
        }

        /// Limits the size of one event, or of an unstreamed reply. Default: 8 MiB.
        pub fn max_event_bytes(mut self, limit: usize) -> Self {
            self.options.limits.event_bytes = limit;
            self
        }

        /// Limits the size of a whole response, framing included. Default: 128 MiB.
        pub fn max_reply_bytes(mut self, limit: usize) -> Self {
            self.options.limits.reply_bytes = limit;
            self
        }

        /// Whether to have replies streamed. Default: on.
        ///
        /// A reply that is not streamed sends no deltas, and must come within `first_token_timeout`.
        pub fn stream(mut self, on: bool) -> Self {
            self.options.stream = on;
            self
        }

        /// Sets how often a call is repeated after a transient failure. Default: 2.
        pub fn max_retries(mut self, retries: u32) -> Self {
            self.options.retries.count = retries;
            self
        }

        /// Limits the wait that a server may ask for. Default: 2 minutes.
        ///
        /// If it asks for more, the call fails at once with the wait attached.
        pub fn max_retry_after(mut self, limit: std::time::Duration) -> Self {
            self.options.retries.longest_wait = limit;
            self
        }

        /// Sets the pauses between attempts, where the server asks for none.
        /// Default: doubling from 0.5 to 8 seconds. Jitter takes up to a quarter off each.
        pub fn retry_backoff(mut self, backoff: impl Into<$crate::tree::Backoff>) -> Self {
            self.options.retries.backoff = backoff.into();
            self
        }
    };
}

pub(in crate::model) use option_methods;
