//! Stand-ins for a model, which need no server and no runtime.

use crate::core::lock;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

use super::{
    Delta, DeltaSink, Message, Model, ModelError, ModelErrorKind, ModelRequest, Provider, Reply,
    Settings, ToolCall, ToolChoice, ToolSpec,
};

/// A model that plays a script, one step for each request, and records what it is asked.
///
/// Clones share the script and the recorded requests, so keep a clone to call [`requests`](Self::requests) on
/// afterwards. A request that comes after the last step fails.
///
/// ```
/// use jianmu::model::{Model, Scripted};
///
/// let script = Scripted::new()
///     .call("get_weather", serde_json::json!({ "city": "Lima" }))
///     .text("It is foggy in Lima.");
/// let model = Model::new(script.clone());
/// assert_eq!(model.name(), "scripted");
/// assert!(script.requests().is_empty());
/// ```
#[derive(Clone, Debug, Default)]
pub struct Scripted(Arc<Mutex<Script>>);

#[derive(Debug, Default)]
struct Script {
    steps: VecDeque<ScriptStep>,
    requests: Vec<RecordedRequest>,
    /// The pause before each word.
    pace: Option<Duration>,
}

#[derive(Debug)]
enum ScriptStep {
    Reply(Reply),
    Fail(ModelError),
    Stall,
}

impl Scripted {
    /// An empty script.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an answer, which is streamed word by word.
    #[must_use]
    pub fn text(self, text: impl Into<String>) -> Self {
        self.reply(Reply::new(Message::assistant(text)))
    }

    /// Adds a reply that calls one tool.
    #[must_use]
    pub fn call(self, name: impl Into<String>, arguments: Value) -> Self {
        let calls = vec![ToolCall::new(name, arguments)];
        self.reply(Reply::new(Message::assistant("").with_tool_calls(calls)))
    }

    /// Adds any reply, such as one with several calls or with usage.
    #[must_use]
    pub fn reply(self, reply: Reply) -> Self {
        self.then(ScriptStep::Reply(reply))
    }

    /// Adds a failure.
    #[must_use]
    pub fn fail(self, error: ModelError) -> Self {
        self.then(ScriptStep::Fail(error))
    }

    /// Adds a step that never answers. The next request gets the next step.
    #[must_use]
    pub fn stall(self) -> Self {
        self.then(ScriptStep::Stall)
    }

    /// Makes the model wait this long before each word of every reply, so that a test can stop a run in the
    /// middle of a reply. The model then needs a Tokio runtime.
    #[must_use]
    pub fn pace(self, pause: Duration) -> Self {
        self.script().pace = Some(pause);
        self
    }

    /// Every request so far, oldest first.
    pub fn requests(&self) -> Vec<RecordedRequest> {
        self.script().requests.clone()
    }

    fn then(self, step: ScriptStep) -> Self {
        self.script().steps.push_back(step);
        self
    }

    fn script(&self) -> MutexGuard<'_, Script> {
        lock(&self.0)
    }

    fn next_step(&self, request: ModelRequest<'_>) -> ScriptStep {
        let mut script = self.script();
        script.requests.push(RecordedRequest::new(request));
        script.steps.pop_front().unwrap_or_else(|| {
            let message = format!(
                "the scripted model has no step left for request {}; add one to its script",
                script.requests.len()
            );
            ScriptStep::Fail(ModelError::new(ModelErrorKind::Config, message))
        })
    }
}

#[async_trait]
impl Provider for Scripted {
    fn name(&self) -> &str {
        "scripted"
    }

    async fn complete(
        &self,
        request: ModelRequest<'_>,
        deltas: DeltaSink<'_>,
    ) -> Result<Reply, ModelError> {
        let pace = self.script().pace;
        match self.next_step(request) {
            ScriptStep::Reply(reply) => {
                for word in words(&reply) {
                    if let Some(pause) = pace {
                        tokio::time::sleep(pause).await;
                    }
                    deltas(Delta::Text(word));
                }
                Ok(reply)
            }
            ScriptStep::Fail(error) => Err(error),
            ScriptStep::Stall => std::future::pending().await,
        }
    }
}

/// A request as a [`Scripted`] model received it.
#[derive(Clone, Debug, PartialEq)]
pub struct RecordedRequest {
    instructions: Option<String>,
    messages: Vec<Message>,
    tools: Vec<ToolSpec>,
    tool_choice: ToolChoice,
    settings: Settings,
    output_schema: Option<Value>,
}

impl RecordedRequest {
    fn new(request: ModelRequest<'_>) -> Self {
        Self {
            instructions: request.instructions().map(str::to_owned),
            messages: request.messages().to_vec(),
            tools: request.tools().to_vec(),
            tool_choice: request.tool_choice().clone(),
            settings: request.settings().clone(),
            output_schema: request.output_schema().cloned(),
        }
    }

    /// The system prompt, if there was one.
    pub fn instructions(&self) -> Option<&str> {
        self.instructions.as_deref()
    }

    /// The conversation.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// The tools on offer.
    pub fn tools(&self) -> &[ToolSpec] {
        &self.tools
    }

    /// Whether a tool had to be called.
    pub fn tool_choice(&self) -> &ToolChoice {
        &self.tool_choice
    }

    /// The sampling settings.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The schema asked for, if any.
    pub fn output_schema(&self) -> Option<&Value> {
        self.output_schema.as_ref()
    }
}

impl Model {
    /// A model that answers with a function, streams its text word by word, and records nothing.
    ///
    /// ```
    /// use jianmu::model::{Message, Model, Reply};
    ///
    /// let counter = Model::from_fn(|request| {
    ///     let text = format!("{} messages so far", request.messages().len());
    ///     Ok(Reply::new(Message::assistant(text)))
    /// });
    /// assert_eq!(counter.name(), "function");
    /// ```
    ///
    /// This one calls a tool, and then answers with the tool's result:
    ///
    /// ```
    /// use jianmu::model::{Message, Model, Reply, Role, ToolCall};
    /// use jianmu::serde_json::json;
    ///
    /// let clerk = Model::from_fn(|request| {
    ///     let call = ToolCall::new("price", json!({ "product": "tea" }));
    ///     Ok(Reply::new(match request.messages().last() {
    ///         Some(result) if result.role() == Role::Tool => Message::assistant(result.text()),
    ///         _ => Message::assistant("").with_tool_calls(vec![call]),
    ///     }))
    /// });
    /// ```
    pub fn from_fn<F>(answer: F) -> Self
    where
        F: Fn(&ModelRequest<'_>) -> Result<Reply, ModelError> + Send + Sync + 'static,
    {
        Self::new(Function(answer))
    }
}

struct Function<F>(F);

#[async_trait]
impl<F> Provider for Function<F>
where
    F: Fn(&ModelRequest<'_>) -> Result<Reply, ModelError> + Send + Sync + 'static,
{
    fn name(&self) -> &str {
        "function"
    }

    async fn complete(
        &self,
        request: ModelRequest<'_>,
        deltas: DeltaSink<'_>,
    ) -> Result<Reply, ModelError> {
        let reply = (self.0)(&request)?;
        for word in words(&reply) {
            deltas(Delta::Text(word));
        }
        Ok(reply)
    }
}

fn words(reply: &Reply) -> impl Iterator<Item = &str> {
    reply.message().text().split_inclusive(char::is_whitespace)
}
