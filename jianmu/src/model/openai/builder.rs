//! Configuring an [`OpenAi`] client.

use super::{Dialect, OpenAi, PROTOCOL};
use crate::model::ModelError;
use crate::model::http::{Endpoint, Options, option_methods};

/// Configures an [`OpenAi`] client. It reads no environment variable of its own.
#[derive(Clone, Debug)]
#[must_use]
pub struct OpenAiBuilder {
    options: Options,
    dialect: Dialect,
}

impl OpenAiBuilder {
    pub(super) fn new(model: String) -> Self {
        Self {
            options: Options::new(),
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
        self.options.base_url = Some(url.into().into());
        self
    }

    option_methods!();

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
    /// [`Config`](crate::model::ModelErrorKind::Config) if the model's name is blank, the URL or the key is
    /// invalid, or the server is OpenAI's own and there is no key.
    pub fn build(self) -> Result<OpenAi, ModelError> {
        let mut dialect = self.dialect;
        let endpoint = Endpoint::new(&PROTOCOL, &dialect.model, &self.options)?;
        if endpoint.is_home() {
            let field = &mut dialect.max_tokens_field;
            field.get_or_insert_with(|| "max_completion_tokens".to_owned());
        }
        Ok(OpenAi { source: endpoint.source(&dialect.model), endpoint, dialect })
    }
}
