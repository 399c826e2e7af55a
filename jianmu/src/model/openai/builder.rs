//! Configuring an [`OpenAi`] client.

use std::time::Duration;

use reqwest::header::AUTHORIZATION;
use secrecy::{ExposeSecret, SecretString};

use super::{Dialect, KEY_VARIABLE, OpenAi, URL_VARIABLE};
use crate::model::http::{Endpoint, Limits, Protocol};
use crate::model::{ModelError, ModelErrorKind};

const OPENAI_BASE_URL: &str = "https://api.openai.com/v1";
const OPENAI_AUTHORITY: &str = "api.openai.com:443";
const PROTOCOL: Protocol = Protocol {
    path: "/chat/completions",
    key_header: AUTHORIZATION,
    key_prefix: "Bearer ",
    key_variable: KEY_VARIABLE,
    url_variable: URL_VARIABLE,
};

/// Configures an [`OpenAi`] client. It reads no environment variable of its own.
#[derive(Clone, Debug)]
#[must_use]
pub struct OpenAiBuilder {
    /// Secret too, since some gateways take their key in the URL.
    base_url: SecretString,
    api_key: Option<SecretString>,
    limits: Limits,
    dialect: Dialect,
}

impl OpenAiBuilder {
    pub(super) fn new(model: String) -> Self {
        Self {
            base_url: OPENAI_BASE_URL.into(),
            api_key: None,
            limits: Limits::default(),
            dialect: Dialect {
                model,
                max_tokens_field: None,
                stream_options: true,
                return_provider_data: true,
                strict_schemas: false,
            },
        }
    }

    /// Sets the URL that `/chat/completions` is appended to. Default: `https://api.openai.com/v1`.
    pub fn base_url(mut self, url: impl Into<String>) -> Self {
        self.base_url = url.into().into();
        self
    }

    /// Sets the key, without any space around it. Local servers need none.
    pub fn api_key(mut self, key: impl Into<String>) -> Self {
        let key = SecretString::from(key.into());
        let key = key.expose_secret().trim();
        self.api_key = (!key.is_empty()).then(|| key.into());
        self
    }

    /// Limits the time to connect. Default: 10 seconds.
    pub fn connect_timeout(mut self, limit: Duration) -> Self {
        self.limits.connect = limit;
        self
    }

    /// Limits the time from the start of a call to its first token. Default: 10 minutes.
    pub fn first_token_timeout(mut self, limit: Duration) -> Self {
        self.limits.first_token = limit;
        self
    }

    /// Limits the time between tokens; keep-alives do not count. Default: 2 minutes.
    pub fn between_tokens_timeout(mut self, limit: Duration) -> Self {
        self.limits.between_tokens = limit;
        self
    }

    /// Limits the size of one event, or of a reply that is not streamed. Default: 8 MiB.
    pub fn max_event_bytes(mut self, limit: usize) -> Self {
        self.limits.event_bytes = limit;
        self
    }

    /// Limits the size of a whole response, framing included. Default: 128 MiB.
    pub fn max_reply_bytes(mut self, limit: usize) -> Self {
        self.limits.reply_bytes = limit;
        self
    }

    /// Names the field that carries the token limit.
    /// Default: `max_completion_tokens` for OpenAI's own server, `max_tokens` for any other.
    pub fn max_tokens_field(mut self, name: impl Into<String>) -> Self {
        self.dialect.max_tokens_field = Some(name.into());
        self
    }

    /// Whether to ask for usage through `stream_options`, which a few servers refuse. Default: on.
    pub fn stream_options(mut self, on: bool) -> Self {
        self.dialect.stream_options = on;
        self
    }

    /// Whether to send back the reasoning and signatures that came with tool calls. Default: on.
    ///
    /// They only ever go to the server and model that made them.
    pub fn return_provider_data(mut self, on: bool) -> Self {
        self.dialect.return_provider_data = on;
        self
    }

    /// Whether to use OpenAI's strict mode for tools and structured output. Default: off.
    ///
    /// Strict mode makes every property required and forbids any others.
    pub fn strict_schemas(mut self, on: bool) -> Self {
        self.dialect.strict_schemas = on;
        self
    }

    /// Makes the client. No server is contacted.
    ///
    /// # Errors
    ///
    /// [`Config`](ModelErrorKind::Config) if the model's name is blank, the URL or the key is
    /// invalid, or the server is OpenAI's own and there is no key.
    pub fn build(self) -> Result<OpenAi, ModelError> {
        let mut dialect = self.dialect;
        if dialect.model.trim().is_empty() {
            let message = "the model's name is empty";
            return Err(ModelError::new(ModelErrorKind::Config, message));
        }
        let (url, key) = (self.base_url.expose_secret(), self.api_key.as_ref());
        let endpoint = Endpoint::new(PROTOCOL, url, key, self.limits)?;
        let authority = endpoint.authority();
        if authority == OPENAI_AUTHORITY {
            if key.is_none() {
                let message = format!(
                    "OpenAI's server needs a key: set {KEY_VARIABLE}, or set {URL_VARIABLE} to \
                     use another server (on a builder, `api_key` and `base_url`)"
                );
                return Err(ModelError::new(ModelErrorKind::Config, message));
            }
            let field = &mut dialect.max_tokens_field;
            field.get_or_insert_with(|| "max_completion_tokens".to_owned());
        }
        Ok(OpenAi { source: format!("openai:{}@{authority}", dialect.model), endpoint, dialect })
    }
}
