//! A whole call: a request in some protocol, sent again without what the server turns out to refuse.

use std::borrow::Cow;

use super::{Decoder, Endpoint, Secrets, pictures};
use crate::model::attempts::with_usage;
use crate::model::json_answer::describe_schema;
use crate::model::{
    DeltaSink, Message, ModelError, ModelErrorKind, ModelRequest, Reply, ToolCall, ToolChoice,
};

/// What a server says when it will not take back its reasoning: after a change of account, say, or
/// behind a gateway that changes the prompt.
const REASONING_REFUSED: &[&str] = &[
    "signature",
    "encrypted content",
    "encrypted_content",
    "bound to a different conversation",
    "of type 'reasoning'",
];

/// What a server says when it cannot force a call.
const CHOICE_REFUSED: &[&str] = &["tool_choice", "tool choice"];

/// What a server says when it cannot enforce a schema, or this schema.
const SCHEMA_REFUSED: &[&str] = &[
    "response_format",
    "response format",
    "json_schema",
    "text.format",
    "output_config",
    "output_format",
    "response mime type",
    "schema is too complex",
    "compiled grammar",
    "schemas contains too many",
    "schema produces a constraint",
];

/// One protocol's half of a client.
pub(in crate::model) trait Client: Sync {
    type Decoder<'a>: Decoder + Send
    where
        Self: 'a;

    fn endpoint(&self) -> &Endpoint;

    fn encode(&self, request: ModelRequest<'_>) -> Result<Vec<u8>, ModelError>;

    /// A decoder for one attempt at `request`. Its errors must not show `secrets`.
    fn decoder<'a>(&'a self, request: ModelRequest<'a>, secrets: Secrets) -> Self::Decoder<'a>;

    /// Whether the user has asked that the server enforce schemas.
    fn insists_on_schemas(&self) -> bool {
        false
    }

    /// Whether the server takes the pictures of this earlier reply in the reply itself.
    fn takes_back_pictures(&self, _reply: &Message) -> bool {
        false
    }
}

/// Answers `request`.
///
/// The rules cannot know every server. So a request that is refused for its stored reasoning is sent
/// again without that, and one that is refused for its schema or its tool choice asks for them in words.
pub(in crate::model) async fn complete(
    client: &impl Client,
    original: ModelRequest<'_>,
    deltas: DeltaSink<'_>,
) -> Result<Reply, ModelError> {
    let mut adapted = AdaptedRequest::new(original);
    pictures::move_to_user(&mut adapted.messages, |reply| client.takes_back_pictures(reply));
    if !client.endpoint().rules.forces_calls {
        adapted.ask_for_call_in_words();
    }
    loop {
        let request = adapted.request();
        let body = client.encode(request)?;
        let decoder = |secrets| client.decoder(request, secrets);
        let error = match client.endpoint().send(&body, decoder, deltas).await {
            Ok(reply) => return adapted.check(reply),
            Err(error) => error,
        };
        let has_changed = (error.refuses(REASONING_REFUSED) && adapted.drop_reasoning())
            || (error.refuses(CHOICE_REFUSED) && adapted.ask_for_call_in_words())
            || (error.refuses(SCHEMA_REFUSED)
                && !client.insists_on_schemas()
                && adapted.ask_for_schema_in_words());
        if !has_changed {
            return Err(error);
        }
        tracing::warn!(%error, "asking again, without what the server refused");
    }
}

/// A request, less what its server refuses. Each change is made once, and says whether it changed anything.
struct AdaptedRequest<'a> {
    original: ModelRequest<'a>,
    messages: Cow<'a, [Message]>,
    /// Instructions that describe the schema, once the server is not to enforce it.
    instructions: Option<String>,
    asks_for_call_in_words: bool,
}

impl<'a> AdaptedRequest<'a> {
    fn new(original: ModelRequest<'a>) -> Self {
        let messages = original.messages().into();
        Self { original, messages, instructions: None, asks_for_call_in_words: false }
    }

    fn request(&self) -> ModelRequest<'_> {
        let mut request = self.original.with_messages(&self.messages);
        if let Some(instructions) = &self.instructions {
            request = request.with_instructions(instructions).without_output_schema();
        }
        if self.asks_for_call_in_words {
            request = request.with_tool_choice(&ToolChoice::Auto);
        }
        request
    }

    fn drop_reasoning(&mut self) -> bool {
        if !self.messages.iter().any(Message::has_provider_data) {
            return false;
        }
        self.messages = self.messages.iter().cloned().map(Message::without_provider_data).collect();
        // A reply's pictures are refused without their signatures.
        pictures::move_to_user(&mut self.messages, |_| false);
        true
    }

    fn ask_for_schema_in_words(&mut self) -> bool {
        let request = self.request();
        if request.output_schema().is_none() {
            return false;
        }
        let written = request.instructions().map(str::to_owned);
        let parts = written.into_iter().chain(request.undescribed_schema().map(describe_schema));
        self.instructions = Some(Vec::from_iter(parts).join("\n\n"));
        true
    }

    fn ask_for_call_in_words(&mut self) -> bool {
        let words = match self.request().tool_choice() {
            ToolChoice::Required => "Call one of your tools now, before you answer.".to_owned(),
            ToolChoice::Named(name) => format!("Call the tool `{name}` now, before you answer."),
            ToolChoice::Auto | ToolChoice::None => return false,
        };
        self.messages.to_mut().push(Message::user(words));
        self.asks_for_call_in_words = true;
        true
    }

    /// Fails if the model was asked in words for a call, and has not made it.
    fn check(&self, reply: Reply) -> Result<Reply, ModelError> {
        let is_wanted = |call: &ToolCall| match self.original.tool_choice() {
            ToolChoice::Named(name) => call.name() == name,
            _ => true,
        };
        if !self.asks_for_call_in_words || reply.message().tool_calls().iter().any(is_wanted) {
            return Ok(reply);
        }
        let message = "the model did not make the call that the tool choice demands, and its server \
                       cannot force one";
        with_usage(Err(ModelError::new(ModelErrorKind::Provider, message)), reply.usage())
    }
}
