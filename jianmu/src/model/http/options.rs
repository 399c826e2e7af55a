//! The settings that every client's builder has.

use secrecy::{ExposeSecret, SecretString};

use super::Limits;
use super::retry::Retries;

#[derive(Clone, Debug)]
pub(in crate::model) struct Options {
    /// Secret too, since some gateways take their key in the URL. `None` is the maker's own.
    pub base_url: Option<SecretString>,
    pub key: Option<SecretString>,
    pub limits: Limits,
    pub retries: Retries,
    pub stream: bool,
}

impl Options {
    pub fn new() -> Self {
        let (limits, retries) = Default::default();
        Self { base_url: None, key: None, limits, retries, stream: true }
    }

    pub fn set_key(&mut self, key: String) {
        let key = SecretString::from(key);
        let key = key.expose_secret().trim();
        self.key = (!key.is_empty()).then(|| key.into());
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
