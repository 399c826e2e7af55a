//! An agent as another agent's tool.

use async_trait::async_trait;
use serde_json::Value;
use tracing::Instrument;

use super::chat::Chat;
use super::config::Agent;
use super::converse::converse;
use crate::core::BoxError;
use crate::journal::ctx::Ctx;
use crate::model::{Message, ToolSpec};
use crate::tool::binding::Binding;
use crate::tool::function::argument;
use crate::tool::schema::Parameters;
use crate::tool::{Tool, ToolOutput, ToolSet};

impl Agent {
    /// Makes this agent a tool for another agent. The tool has one parameter, `task`, and each call starts a
    /// new conversation.
    ///
    /// The agent runs inside its caller: it is halted with the caller, and counts against the caller's
    /// budgets. Each of its model calls and tool calls is journaled. An approval or question in it suspends
    /// the whole run. Its events have the caller's path followed by `/name`. If it fails, the caller's model
    /// reads the error as the tool's result.
    pub fn into_tool(self, name: &str, description: &str) -> ToolSet {
        let parameters = Parameters::default().with::<String>(
            "task",
            "What to do, with all that is needed to do it.",
            true,
        );
        ToolSet::new()
            .with(AgentTool { spec: parameters.into_spec(name, description), agent: self })
    }
}

struct AgentTool {
    spec: ToolSpec,
    agent: Agent,
}

#[async_trait]
impl Tool for AgentTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn call(&self, arguments: &Value, cx: &Ctx) -> Result<String, BoxError> {
        Ok(self.call_with_files(arguments, cx).await?.text().to_owned())
    }

    async fn call_with_files(&self, arguments: &Value, cx: &Ctx) -> Result<ToolOutput, BoxError> {
        let agent = &self.agent;
        let cx = &cx.nested(self.spec.name());
        let mut chat = Chat::new();
        chat.enter_turn(&argument::<String>(arguments, "task")?);
        let span = tracing::info_span!(
            target: "jianmu",
            "invoke_agent",
            otel.name = format!("invoke_agent {}", self.spec.name()),
            gen_ai.operation.name = "invoke_agent",
            gen_ai.agent.name = self.spec.name(),
        );
        let read =
            |reply: &Message| Ok(ToolOutput::beside_files_of(reply, reply.text().to_owned()));
        Ok(converse(&mut chat, agent, None, read, cx).instrument(span).await?)
    }

    fn is_journaled(&self) -> bool {
        true
    }

    fn __binding(&self) -> Binding {
        Binding::of_all(&self.agent.0.tools)
    }
}
