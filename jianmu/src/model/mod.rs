//! Messages, and the providers that answer them.
//!
//! A [`Model`] turns a [`ModelRequest`] into a [`Reply`], and reports text as it arrives.
//!
//! ```
//! use jianmu::model::{Message, Model, ModelRequest, Scripted};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), jianmu::model::ModelError> {
//! let model = Model::new(Scripted::new().text("Foggy, 12 °C."));
//! let history = [Message::user("How is the weather in Lima?")];
//! let request = ModelRequest::new(&history).with_instructions("Be brief.");
//! let reply = model.complete(request, &mut |_| {}).await?;
//! assert_eq!(reply.message().text(), "Foggy, 12 °C.");
//! # Ok(())
//! # }
//! ```

#[cfg(feature = "http")]
mod anthropic;
pub(crate) mod attempts;
mod call;
pub(crate) mod depth;
#[cfg(feature = "http")]
mod env;
mod error;
mod fallback;
#[cfg(feature = "http")]
mod gemini;
mod handle;
#[cfg(feature = "http")]
mod http;
pub(crate) mod json_answer;
#[cfg(feature = "local")]
mod local;
mod media;
mod message;
#[cfg(feature = "http")]
mod openai;
mod provider;
mod reply;
mod request;
mod scripted;
mod settings;
pub(crate) mod size;
mod span;
pub(crate) mod spec;
pub(crate) mod thought;
pub(crate) mod usage;

#[cfg(feature = "http")]
pub use anthropic::{Anthropic, AnthropicBuilder};
pub use call::ToolCall;
pub use error::{ModelError, ModelErrorKind};
#[cfg(feature = "http")]
pub use gemini::{Gemini, GeminiBuilder};
pub use handle::Model;
#[cfg(feature = "local")]
pub use local::Local;
pub use media::{Document, Image};
pub(crate) use message::CallEnding;
pub use message::{Message, Role};
#[cfg(feature = "http")]
pub use openai::{OpenAi, OpenAiBuilder};
pub use provider::Provider;
pub use reply::{Delta, DeltaSink, Reply};
pub use request::{ModelRequest, ToolChoice};
pub use scripted::{RecordedRequest, Scripted};
pub use settings::{Effort, Settings};
pub use spec::ToolSpec;
pub use usage::{Prices, Usage};
