//! The Chat Completions protocol, spoken by OpenAI and by most other servers.

mod builder;
mod calls;
mod decode;
mod encode;
mod reasoning;
mod schema;

use async_trait::async_trait;
use serde_json::Value;

pub use builder::OpenAiBuilder;

use super::http::Endpoint;
use super::{DeltaSink, ModelError, ModelRequest, Provider, Reply};

pub(super) const KEY_VARIABLE: &str = "OPENAI_API_KEY";
pub(super) const URL_VARIABLE: &str = "OPENAI_BASE_URL";

/// A streaming client for any server that speaks OpenAI's Chat Completions protocol.
///
/// Calls need a Tokio runtime with its I/O and time drivers, as `#[tokio::main]` gives.
///
/// ```
/// use std::time::Duration;
/// use jianmu::model::{Model, OpenAi};
///
/// let model: Model = OpenAi::builder("qwen3:8b")
///     .base_url("http://localhost:11434/v1")
///     .first_token_timeout(Duration::from_secs(60))
///     .build()?
///     .into();
/// assert_eq!(model.name(), "qwen3:8b");
/// # Ok::<(), jianmu::model::ModelError>(())
/// ```
#[derive(Debug)]
pub struct OpenAi {
    endpoint: Endpoint,
    dialect: Dialect,
    /// Tags this server's and model's data on messages. It is stored, so it holds no secret.
    source: String,
}

/// The ways in which requests to one server differ from those to another.
#[derive(Clone, Debug)]
struct Dialect {
    model: String,
    max_tokens_field: Option<String>,
    stream_options: bool,
    return_provider_data: bool,
    strict_schemas: bool,
}

impl OpenAi {
    /// Starts to configure a client for the model that the server knows as `model`.
    pub fn builder(model: impl Into<String>) -> OpenAiBuilder {
        OpenAiBuilder::new(model.into())
    }
}

#[async_trait]
impl Provider for OpenAi {
    fn name(&self) -> &str {
        &self.dialect.model
    }

    async fn complete(
        &self,
        request: ModelRequest<'_>,
        deltas: DeltaSink<'_>,
    ) -> Result<Reply, ModelError> {
        let decoder = decode::ChatDecoder::new(self, request.messages());
        self.endpoint.exchange(self.encode(request), decoder, deltas).await
    }
}

/// A field's text. Servers write "absent" as no field, as null and as `""`.
fn text_of(field: &Value) -> Option<&str> {
    field.as_str().filter(|text| !text.is_empty())
}

/// A field's items: none, unless it is a list.
fn items_of(field: &Value) -> &[Value] {
    field.as_array().map_or(&[], Vec::as_slice)
}
