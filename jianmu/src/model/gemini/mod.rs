//! Gemini's own protocol, `generateContent`.

mod builder;
mod decode;
mod encode;

use std::borrow::Cow;

use async_trait::async_trait;

pub use builder::GeminiBuilder;

use self::decode::CandidateDecoder;
use super::http::{self, Client, Endpoint, Protocol, Secrets};
use super::{DeltaSink, Message, ModelError, ModelRequest, Provider, Reply};

pub(super) const PROTOCOL: Protocol = Protocol {
    tag: "gemini",
    maker: "Google",
    home: "https://generativelanguage.googleapis.com",
    fixed_headers: &[],
    key_header: "x-goog-api-key",
    key_variable: "GEMINI_API_KEY",
    url_variable: "GEMINI_BASE_URL",
};

/// What Google's documents give as the signature of a call that Gemini did not make.
pub(super) const PLACEHOLDER_SIGNATURE: &str = "skip_thought_signature_validator";

/// In a message's provider data: the signature that came with its text.
const TEXT_SIGNATURE: &str = "signature";
/// In a message's provider data: each call's `id` and `signature` from the server, by its id in the message.
const CALLS: &str = "calls";
/// In a message's provider data: the signature of each of its pictures, or `null`.
const IMAGE_SIGNATURES: &str = "images";

/// A client for any server that speaks Gemini's own protocol.
///
/// Calls need a Tokio runtime with its I/O and time drivers, as `#[tokio::main]` gives.
///
/// ```
/// use jianmu::model::{Gemini, Model};
///
/// let model: Model = Gemini::builder("gemini-3.6-flash").api_key("your key").build()?.into();
/// assert_eq!(model.name(), "gemini-3.6-flash");
/// # Ok::<(), jianmu::model::ModelError>(())
/// ```
#[derive(Debug)]
pub struct Gemini {
    endpoint: Endpoint,
}

impl Gemini {
    /// Starts to configure a client for the model that the server knows as `model`.
    pub fn builder(model: impl Into<String>) -> GeminiBuilder {
        GeminiBuilder::new(model.into())
    }
}

/// A tool's name as Gemini takes it. One that starts with a digit or a dash gets an underscore first, and so
/// does any that it could then be taken for.
fn wire_name<'a>(name: impl Into<Cow<'a, str>>) -> Cow<'a, str> {
    let name = name.into();
    if name
        .trim_start_matches('_')
        .starts_with(|first: char| first.is_ascii_digit() || first == '-')
    {
        format!("_{name}").into()
    } else {
        name
    }
}

impl Client for Gemini {
    type Decoder<'a> = CandidateDecoder<'a>;

    fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    fn encode(&self, request: ModelRequest<'_>) -> Result<Vec<u8>, ModelError> {
        self.body(request)
    }

    fn decoder<'a>(&'a self, request: ModelRequest<'a>, secrets: Secrets) -> CandidateDecoder<'a> {
        CandidateDecoder::new(&self.endpoint, request, secrets)
    }

    fn takes_back_pictures(&self, reply: &Message) -> bool {
        reply.provider_data(&self.endpoint.source).is_some()
    }
}

#[async_trait]
impl Provider for Gemini {
    fn name(&self) -> &str {
        &self.endpoint.model
    }

    fn protocol(&self) -> &str {
        "gcp.gemini"
    }

    async fn complete(
        &self,
        request: ModelRequest<'_>,
        deltas: DeltaSink<'_>,
    ) -> Result<Reply, ModelError> {
        http::complete(self, request, deltas).await
    }
}
