//! A server's prompts.

use serde_json::{Map, Value, json};

use super::call::{Call, Method};
use super::content::{Content, blocks_in};
use super::listing::List;
use super::secrets::Secrets;
use super::{Mcp, McpError};
use crate::model::Message;

/// A template of messages that a server offers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PromptTemplate {
    name: String,
    description: String,
    arguments: Vec<PromptArgument>,
}

/// A value that a [`PromptTemplate`] takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PromptArgument {
    name: String,
    description: String,
    is_required: bool,
}

impl PromptTemplate {
    /// The name to give to [`Mcp::prompt`].
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it is for. It may be empty.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// The values that it takes.
    pub fn arguments(&self) -> &[PromptArgument] {
        &self.arguments
    }
}

impl PromptArgument {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it means. It may be empty.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// Whether it must be given.
    pub fn is_required(&self) -> bool {
        self.is_required
    }
}

impl Mcp {
    /// The prompts of `server`.
    ///
    /// # Errors
    ///
    /// If no such server is connected, or it fails.
    pub async fn prompts(&self, server: &str) -> Result<Vec<PromptTemplate>, McpError> {
        let listed = self.catalog.connection(server)?.list(List::Prompts).await?;
        Ok(listed.iter().filter_map(template_of).collect())
    }

    /// The messages of the prompt `name`, filled in with `arguments`. Each is a user's or an assistant's,
    /// so a server cannot add a system message.
    ///
    /// # Errors
    ///
    /// If no such server is connected, it fails, or it asks a question, which only a run can answer.
    pub async fn prompt(
        &self,
        server: &str,
        name: &str,
        arguments: &[(&str, &str)],
    ) -> Result<Vec<Message>, McpError> {
        let arguments = arguments.iter().map(|(name, value)| ((*name).to_owned(), json!(value)));
        let params = json!({ "name": name, "arguments": Map::from_iter(arguments) });
        let connection = self.catalog.connection(server)?;
        let call = Call::new(connection, Method::GetPrompt, params, None);
        let result = call.result().await?;
        let messages = blocks_in(&result["messages"]).iter();
        Ok(messages.map(|message| message_of(message, &connection.endpoint.secrets)).collect())
    }
}

fn template_of(listed: &Value) -> Option<PromptTemplate> {
    let description = |of: &Value| of["description"].as_str().unwrap_or_default().to_owned();
    let arguments = blocks_in(&listed["arguments"]).iter().filter_map(|argument| {
        Some(PromptArgument {
            name: argument["name"].as_str()?.to_owned(),
            description: description(argument),
            is_required: argument["required"] == true,
        })
    });
    Some(PromptTemplate {
        name: listed["name"].as_str()?.to_owned(),
        description: description(listed),
        arguments: arguments.collect(),
    })
}

fn message_of(message: &Value, secrets: &Secrets) -> Message {
    let content = Content::of_blocks(blocks_in(&message["content"]), secrets);
    if message["role"] == "assistant" {
        // Models' servers take no files in an assistant's message.
        Message::assistant(content.text())
    } else {
        content.into_user_message()
    }
}
