//! A server's resources: for the host to read, and as two tools for a model.

use std::sync::Arc;

use async_trait::async_trait;
use serde::Serialize;
use serde_json::{Value, json};

use super::call::{Call, Method};
use super::catalog::Catalog;
use super::connection::Connection;
use super::content::{Content, blocks_in};
use super::listing::List;
use super::question::Host;
use super::{Mcp, McpError};
use crate::core::BoxError;
use crate::journal::ctx::Ctx;
use crate::model::ToolSpec;
use crate::tool::{Tool, ToolOutput, ToolSet};

/// Something that a server offers for reading, such as a file or a record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Resource {
    uri: String,
    name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    description: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    media_type: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_template: bool,
}

impl Resource {
    /// The URI to give to [`Mcp::read_resource`]. A template's URI has parts to fill in, as in
    /// `orders://{id}`.
    pub fn uri(&self) -> &str {
        &self.uri
    }

    /// Its short name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it holds. It may be empty.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// Its media type, such as `text/markdown`.
    pub fn media_type(&self) -> Option<&str> {
        self.media_type.as_deref()
    }

    /// Whether it stands for many resources, whose URIs follow an RFC 6570 template.
    pub fn is_template(&self) -> bool {
        self.is_template
    }

    fn of(listed: &Value) -> Option<Self> {
        let text = |key| listed[key].as_str().map(String::from);
        Some(Self {
            uri: text("uri").or(text("uriTemplate"))?,
            name: text("name").unwrap_or_default(),
            description: text("description").unwrap_or_default(),
            media_type: text("mimeType"),
            is_template: text("uri").is_none(),
        })
    }
}

impl Mcp {
    /// The resources of `server`, and then its templates.
    ///
    /// # Errors
    ///
    /// If no such server is connected, or it fails.
    pub async fn resources(&self, server: &str) -> Result<Vec<Resource>, McpError> {
        list(self.catalog.connection(server)?).await
    }

    /// Reads a resource: its text, pictures and PDFs. Other binary content is only named.
    ///
    /// # Errors
    ///
    /// If no such server is connected, it fails, or it asks a question, which only a run can answer.
    pub async fn read_resource(&self, server: &str, uri: &str) -> Result<ToolOutput, McpError> {
        Ok(read(self.catalog.connection(server)?, uri, None).await?.into_output())
    }

    /// Two read-only tools, `list_resources` and `read_resource`, that let a model read any resource of
    /// any of the servers.
    pub fn resource_tools(&self) -> ToolSet {
        let servers = Vec::from_iter(self.servers());
        if servers.is_empty() {
            return ToolSet::new();
        }
        let server = json!({ "type": "string", "enum": servers });
        let uri =
            json!({ "type": "string", "description": "A listed URI, or a template filled in." });
        let tool = |name, description, properties: Value| {
            let required =
                Vec::from_iter(properties.as_object().into_iter().flat_map(|it| it.keys()));
            let schema =
                json!({ "type": "object", "properties": properties, "required": required });
            ResourceTool {
                spec: ToolSpec::new(name, description, schema),
                catalog: self.catalog.clone(),
            }
        };
        ToolSet::new()
            .with(tool(LIST, "Lists the resources of an MCP server.", json!({ "server": server })))
            .with(tool(
                READ,
                "Reads a resource of an MCP server.",
                json!({ "server": server, "uri": uri }),
            ))
    }
}

const LIST: &str = "list_resources";
const READ: &str = "read_resource";

async fn list(connection: &Arc<Connection>) -> Result<Vec<Resource>, McpError> {
    let mut listed = connection.list(List::Resources).await?;
    listed.extend(connection.list(List::ResourceTemplates).await?);
    Ok(listed.iter().filter_map(Resource::of).collect())
}

async fn read(
    connection: &Arc<Connection>,
    uri: &str,
    host: Option<Host<'_>>,
) -> Result<Content, McpError> {
    let call = Call::new(connection, Method::ReadResource, json!({ "uri": uri }), host);
    Ok(Content::of_blocks(
        blocks_in(&call.result().await?["contents"]),
        &connection.endpoint.secrets,
    ))
}

struct ResourceTool {
    spec: ToolSpec,
    catalog: Arc<Catalog>,
}

#[async_trait]
impl Tool for ResourceTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn call(&self, arguments: &Value, cx: &Ctx) -> Result<String, BoxError> {
        Ok(self.call_with_files(arguments, cx).await?.text().to_owned())
    }

    async fn call_with_files(&self, arguments: &Value, cx: &Ctx) -> Result<ToolOutput, BoxError> {
        let server = arguments["server"].as_str().ok_or("`server` must be a string")?;
        let connection = self.catalog.connection(server)?;
        if self.spec.name() == LIST {
            return Ok(serde_json::to_string(&list(connection).await?)?.into());
        }
        let uri = arguments["uri"].as_str().ok_or("`uri` must be a string")?;
        let host = Host { cx, tool: READ, arguments, is_idempotent: true };
        Ok(read(connection, uri, Some(host)).await?.into_output())
    }

    fn is_read_only(&self) -> bool {
        true
    }
}
