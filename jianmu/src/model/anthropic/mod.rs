//! Anthropic's Messages protocol.

mod blocks;
mod builder;
mod decode;
mod encode;
mod output;

use async_trait::async_trait;

pub use builder::AnthropicBuilder;

use super::http::{Endpoint, Protocol};
use super::{DeltaSink, ModelError, ModelRequest, Provider, Reply};

pub(super) const PROTOCOL: Protocol = Protocol {
    maker: "Anthropic",
    home: "https://api.anthropic.com",
    path: "/v1/messages",
    fixed_headers: &[("anthropic-version", "2023-06-01")],
    key_header: "x-api-key",
    key_prefix: "",
    key_variable: "ANTHROPIC_API_KEY",
    url_variable: "ANTHROPIC_BASE_URL",
};

/// A client for any server that speaks Anthropic's Messages protocol.
///
/// Calls need a Tokio runtime with its I/O and time drivers, as `#[tokio::main]` gives.
///
/// ```
/// use jianmu::model::{Anthropic, Model};
///
/// let model: Model =
///     Anthropic::builder("qwen3:8b").base_url("http://localhost:11434").build()?.into();
/// assert_eq!(model.name(), "qwen3:8b");
/// # Ok::<(), jianmu::model::ModelError>(())
/// ```
#[derive(Debug)]
pub struct Anthropic {
    endpoint: Endpoint,
    model: String,
    prompt_caching: bool,
    /// Tags this server's and model's data on messages.
    source: String,
}

impl Anthropic {
    /// Starts to configure a client for the model that the server knows as `model`.
    pub fn builder(model: impl Into<String>) -> AnthropicBuilder {
        AnthropicBuilder::new(model.into())
    }
}

#[async_trait]
impl Provider for Anthropic {
    fn name(&self) -> &str {
        &self.model
    }

    fn protocol(&self) -> &str {
        "anthropic"
    }

    async fn complete(
        &self,
        request: ModelRequest<'_>,
        deltas: DeltaSink<'_>,
    ) -> Result<Reply, ModelError> {
        let output = output::OutputTool::of(request);
        let decoder = || decode::MessageDecoder::new(self, request.messages(), output.as_ref());
        self.endpoint.complete(self.encode(request, output.as_ref()), decoder, deltas).await
    }
}
