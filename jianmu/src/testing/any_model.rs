//! A stand-in for a model, which makes every choice that is open to one.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use super::choices::{Disturbance, Site};
use super::sample::samples;
use super::world::World;
use crate::core::simulation;
use crate::model::{
    Delta, DeltaSink, Message, ModelError, ModelErrorKind, ModelRequest, Provider, Reply, Role,
    ToolCall, ToolChoice,
};

const FAIL: usize = 1;
const STALL: usize = 2;
const LATE: usize = 3;

/// A model for [`explore`](super::explore), which tries each thing that it can do: answer, call any tool
/// that is offered, be late, fail or stall. It is a stand-in, and understands nothing.
///
/// Arguments and typed answers are made from their schemas, one for each choice of an enum or a `bool`,
/// unless you list them.
///
/// ```
/// use jianmu::testing::AnyModel;
///
/// let model = AnyModel::new().arguments("refund", [serde_json::json!({ "cents": 900 })]);
/// let agent = jianmu::agent::Agent::new(model);
/// ```
#[derive(Clone, Debug)]
pub struct AnyModel {
    arguments: Vec<(String, Value)>,
    answers: Vec<String>,
    max_calls: usize,
}

impl Default for AnyModel {
    fn default() -> Self {
        Self { arguments: Vec::new(), answers: Vec::new(), max_calls: 2 }
    }
}

impl AnyModel {
    /// A model with no arguments and no answers listed.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lists the arguments that it may call `tool` with.
    #[must_use]
    pub fn arguments(mut self, tool: &str, arguments: impl IntoIterator<Item = Value>) -> Self {
        self.arguments.extend(arguments.into_iter().map(|it| (tool.to_owned(), it)));
        self
    }

    /// Lists the answers that it may give.
    #[must_use]
    pub fn answers(mut self, answers: impl IntoIterator<Item: Into<String>>) -> Self {
        self.answers.extend(answers.into_iter().map(Into::into));
        self
    }

    /// Sets how many tool calls it may make after a user's message, before it only answers. Default: 2.
    #[must_use]
    pub fn max_calls(mut self, calls: usize) -> Self {
        self.max_calls = calls;
        self
    }

    fn possible_answers(&self, request: ModelRequest<'_>) -> Vec<String> {
        match request.output_schema() {
            _ if !self.answers.is_empty() => self.answers.clone(),
            Some(schema) => samples(schema).iter().map(Value::to_string).collect(),
            None => vec!["A stand-in's answer.".to_owned()],
        }
    }

    fn possible_calls<'a>(&self, request: ModelRequest<'a>) -> Vec<(&'a str, Value)> {
        let turn = request.messages().iter().rev().take_while(|it| it.role() != Role::User);
        let has_room = turn.flat_map(Message::tool_calls).count() < self.max_calls;
        let mut calls = Vec::new();
        for tool in request.tools() {
            let is_allowed = match request.tool_choice() {
                ToolChoice::Auto => has_room,
                ToolChoice::Required => true,
                ToolChoice::Named(name) => name == tool.name(),
                ToolChoice::None => false,
            };
            let listed = self.arguments.iter().filter(|(name, _)| name == tool.name());
            let mut arguments = Vec::from_iter(listed.map(|(_, arguments)| arguments.clone()));
            if arguments.is_empty() {
                arguments = samples(tool.parameters());
            }
            calls.extend(arguments.into_iter().filter(|_| is_allowed).map(|it| (tool.name(), it)));
        }
        calls
    }
}

#[async_trait]
impl Provider for AnyModel {
    fn name(&self) -> &str {
        "any"
    }

    async fn complete(
        &self,
        request: ModelRequest<'_>,
        deltas: DeltaSink<'_>,
    ) -> Result<Reply, ModelError> {
        let world = simulation::current()
            .and_then(|it| (it as Arc<dyn Any + Send + Sync>).downcast::<World>().ok());
        let Some(world) = world else {
            return Err(ModelError::new(
                ModelErrorKind::Config,
                "`AnyModel` works only inside `explore`",
            ));
        };
        let must_call =
            matches!(request.tool_choice(), ToolChoice::Required | ToolChoice::Named(_));
        let answers = if must_call { Vec::new() } else { self.possible_answers(request) };
        let calls = self.possible_calls(request).into_iter().map(|(name, arguments)| {
            Message::assistant("").with_tool_calls(vec![ToolCall::new(name, arguments)])
        });
        let mut replies = Vec::from_iter(answers.into_iter().map(Message::assistant).chain(calls));

        let failure = Some(Disturbance::ModelFailure);
        match world.choose(
            Site::Model,
            [(FAIL, failure), (STALL, failure), (LATE, Some(Disturbance::LateResult))],
        ) {
            FAIL => {
                world.tell(|| "* the model's server fails".to_owned());
                return Err(ModelError::new(
                    ModelErrorKind::Provider,
                    "the explorer made this call fail",
                ));
            }
            STALL => {
                world.tell(|| "* the model stalls".to_owned());
                world.sleep_past_next_timer().await;
                return Err(ModelError::new(
                    ModelErrorKind::Stalled,
                    "the explorer made this call stall",
                ));
            }
            LATE => {
                world.tell(|| "* the model's reply is late".to_owned());
                world.sleep_past_next_timer().await;
            }
            _ => {}
        }
        let reply =
            replies.swap_remove(world.choose(Site::Reply, (1..replies.len()).map(|it| (it, None))));
        world.tell(|| match reply.tool_calls().first() {
            Some(call) => format!("the model calls `{}` with {}", call.name(), call.arguments()),
            None => format!("the model answers {:?}", reply.text()),
        });
        deltas(Delta::Text(reply.text()));
        Ok(Reply::new(reply))
    }
}
