//! One message of a conversation.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::depth::is_too_deep;
use super::{Document, Image, ToolCall};
use crate::core::encoding::codec::Encoded;

/// The entry of metadata that marks [`Message::advice`].
const ADVICE: &str = "jianmu.advice";

/// The entry of metadata that marks a reply which was stopped.
const CUT: &str = "jianmu.cut";

/// Who speaks in a [`Message`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// The host, giving instructions.
    System,
    /// The person, or whatever stands in for one.
    User,
    /// The model.
    Assistant,
    /// A tool, answering a call.
    Tool,
}

/// Why a tool call has no result, where that is not the tool's own error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CallEnding {
    /// A guard or a limit kept the call from running.
    Refused,
    /// The host denied the call.
    Denied,
    /// The agent was interrupted before the call started.
    NotRun,
    /// The call was cut off, and may have had its effect.
    Unknown,
}

/// One message of a conversation. Make one with [`user`](Self::user), [`assistant`](Self::assistant),
/// [`system`](Self::system) or [`tool_result`](Self::tool_result). A clone shares its content, so it is
/// cheap.
///
/// Its JSON form is a stored format, and leaves out what is empty:
///
/// ```
/// let json = serde_json::to_string(&jianmu::model::Message::user("Hello"))?;
/// assert_eq!(json, r#"{"role":"user","text":"Hello"}"#);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct Message(Arc<Content>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Content {
    role: Role,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    images: Vec<Image>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    documents: Vec<Document>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<ToolCall>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    call_id: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_error: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ending: Option<CallEnding>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    metadata: Map<String, Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    provider: Option<ProviderData>,
    #[serde(skip)]
    encoded: Encoded,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct ProviderData {
    source: String,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    data: Value,
}

impl Message {
    fn new(role: Role, text: String) -> Self {
        Self(Arc::new(Content {
            role,
            id: None,
            text,
            images: Vec::new(),
            documents: Vec::new(),
            tool_calls: Vec::new(),
            call_id: None,
            is_error: false,
            ending: None,
            metadata: Map::new(),
            provider: None,
            encoded: Encoded::default(),
        }))
    }

    fn edit(mut self, change: impl FnOnce(&mut Content)) -> Self {
        let content = Arc::make_mut(&mut self.0);
        content.encoded = Encoded::default();
        change(content);
        self
    }

    /// Instructions from the host.
    pub fn system(text: impl Into<String>) -> Self {
        Self::new(Role::System, text.into())
    }

    /// What the user says.
    pub fn user(text: impl Into<String>) -> Self {
        Self::new(Role::User, text.into())
    }

    /// A user message that holds another model's advice. It is marked, because it does not have the user's
    /// authority.
    pub(crate) fn advice(text: String) -> Self {
        Self::user(text).with_metadata(ADVICE, true)
    }

    pub(crate) fn is_advice(&self) -> bool {
        self.0.metadata.contains_key(ADVICE)
    }

    /// What the model says.
    pub fn assistant(text: impl Into<String>) -> Self {
        Self::new(Role::Assistant, text.into())
    }

    /// What the model had said when it was stopped.
    pub(crate) fn cut_reply(text: String) -> Self {
        Self::assistant(text).with_metadata(CUT, true)
    }

    /// Whether the message is only the start of a reply, because its turn was stopped or interrupted.
    pub fn is_cut(&self) -> bool {
        self.0.metadata.contains_key(CUT)
    }

    /// The result of `call`.
    pub fn tool_result(call: &ToolCall, text: impl Into<String>) -> Self {
        Self::new(Role::Tool, text.into()).edit(|it| it.call_id = Some(call.id().to_owned()))
    }

    /// Why `call` failed, or was not run.
    pub fn tool_error(call: &ToolCall, text: impl Into<String>) -> Self {
        Self::tool_result(call, text).edit(|it| it.is_error = true)
    }

    pub(crate) fn with_ending(self, ending: Option<CallEnding>) -> Self {
        self.edit(|it| it.ending = ending)
    }

    pub(crate) fn ending(&self) -> Option<CallEnding> {
        self.0.ending
    }

    /// Adds a picture. A system message may have none.
    #[must_use]
    pub fn with_image(self, image: Image) -> Self {
        self.edit(|it| it.images.push(image))
    }

    #[cfg(feature = "http")]
    pub(super) fn with_images(self, images: Vec<Image>) -> Self {
        self.edit(|it| it.images = images)
    }

    /// Adds a PDF. Only a user's message or a tool's result may have any.
    #[must_use]
    pub fn with_document(self, document: Document) -> Self {
        self.edit(|it| it.documents.push(document))
    }

    /// Sets the calls that an assistant message asks for.
    #[must_use]
    pub fn with_tool_calls(self, calls: Vec<ToolCall>) -> Self {
        self.edit(|it| it.tool_calls = calls)
    }

    /// Sets an id for the host's own use. No model sees it.
    #[must_use]
    pub fn with_id(self, id: impl Into<String>) -> Self {
        self.edit(|it| it.id = Some(id.into()))
    }

    /// Adds an entry for the host's own use. No model sees it.
    #[must_use]
    pub fn with_metadata(self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.edit(|it| {
            it.metadata.insert(name.into(), value.into());
        })
    }

    /// Attaches data that the server named `source` wants sent back with this message, such as signed
    /// reasoning. Only the author of a [`Provider`](super::Provider) needs this. A reply whose data nests
    /// over 32 levels deep is refused.
    #[must_use]
    pub fn with_provider_data(self, source: impl Into<String>, data: Value) -> Self {
        let source = source.into();
        self.edit(|it| it.provider = Some(ProviderData { source, data }))
    }

    /// Who speaks.
    pub fn role(&self) -> Role {
        self.0.role
    }

    /// The text, which never includes a model's reasoning.
    pub fn text(&self) -> &str {
        &self.0.text
    }

    /// The pictures, in order. In a reply, they are those that the model has made.
    pub fn images(&self) -> &[Image] {
        &self.0.images
    }

    /// The PDFs, in order.
    pub fn documents(&self) -> &[Document] {
        &self.0.documents
    }

    pub(crate) fn has_files(&self) -> bool {
        !self.0.images.is_empty() || !self.0.documents.is_empty()
    }

    /// The calls that the model asks for, in order.
    pub fn tool_calls(&self) -> &[ToolCall] {
        &self.0.tool_calls
    }

    /// The id of the call that a tool message answers.
    pub fn call_id(&self) -> Option<&str> {
        self.0.call_id.as_deref()
    }

    /// Whether this is a [`tool_error`](Self::tool_error).
    pub fn is_error(&self) -> bool {
        self.0.is_error
    }

    /// The id from [`with_id`](Self::with_id).
    pub fn id(&self) -> Option<&str> {
        self.0.id.as_deref()
    }

    /// The entries from [`with_metadata`](Self::with_metadata).
    pub fn metadata(&self) -> &Map<String, Value> {
        &self.0.metadata
    }

    /// The data that `source` attached. Any other source gets `None`.
    pub fn provider_data(&self, source: &str) -> Option<&Value> {
        let provider = self.0.provider.as_ref()?;
        (provider.source == source).then_some(&provider.data)
    }

    pub(crate) fn with_text(self, text: String) -> Self {
        self.edit(|it| it.text = text)
    }

    pub(crate) fn has_provider_data(&self) -> bool {
        self.0.provider.as_ref().is_some_and(|provider| !provider.data.is_null())
    }

    pub(crate) fn without_provider_data(self) -> Self {
        self.edit(|it| it.provider = None)
    }

    /// The message with `note` after its text, in place of its pictures and PDFs.
    pub(crate) fn without_files(self, note: &str) -> Self {
        self.edit(|it| {
            it.images.clear();
            it.documents.clear();
            it.text = format!("{}\n{note}", it.text).trim_start().to_owned();
        })
    }

    /// The stored form, less the host's id and metadata, and the provider's data.
    pub(crate) fn to_visible_json(&self) -> Value {
        let visible = Content {
            id: None,
            ending: None,
            metadata: Map::new(),
            provider: None,
            ..(*self.0).clone()
        };
        serde_json::to_value(visible).unwrap_or_default()
    }

    pub(super) fn provider_data_is_too_deep(&self) -> bool {
        self.0.provider.as_ref().is_some_and(|provider| is_too_deep(&provider.data))
    }

    /// Whether both are clones of one message.
    pub(crate) fn ptr_eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Serialize for Message {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.encoded.serialize(&*self.0, serializer)
    }
}

impl fmt::Debug for Message {
    /// Shows the stored form, which leaves out the many fields that are empty.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = serde_json::to_string(self).map_err(|_| fmt::Error)?;
        write!(f, "Message({json})")
    }
}
