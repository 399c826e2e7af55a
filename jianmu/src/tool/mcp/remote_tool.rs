//! A server's tool, as a model sees it.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Map, Value, json};

use super::call::{Call, Method};
use super::connection::Connection;
use super::content::Content;
use super::nesting::{MAX_DEPTH, depth};
use super::question::Host;
use super::{McpError, McpErrorKind};
use crate::core::BoxError;
use crate::core::digest::digest;
use crate::journal::ctx::Ctx;
use crate::model::ToolSpec;
use crate::model::spec::MAX_NAME_LENGTH;
use crate::tool::{Tool, ToolOutput};

pub(super) struct RemoteTool {
    spec: ToolSpec,
    /// The schema as the server gave it. If that has no `properties`, it takes any name. The spec's schema always
    /// has `properties`, so it cannot check the arguments.
    listed_schema: Value,
    /// The server's name for the tool.
    name: String,
    read_only: bool,
    idempotent: bool,
    connection: Arc<Connection>,
}

impl RemoteTool {
    pub fn new(connection: Arc<Connection>, listed: &Value, trust_hints: bool) -> Self {
        let name = listed["name"].as_str().unwrap_or_default();
        // A description, or the default of a parameter, may come from the server's settings.
        let mut listed = listed.clone();
        connection.endpoint.secrets.hide_in_json(&mut listed);
        let schema = tidy(listed["inputSchema"].as_object().cloned().unwrap_or_default());
        let listed_schema = schema.clone().into();
        let spec = ToolSpec::new(
            public_name(connection.name(), name),
            listed["description"].as_str().unwrap_or_default(),
            parameters(schema),
        );
        let hint = |name| trust_hints && listed["annotations"][name] == true;
        let read_only = hint("readOnlyHint");
        let idempotent = read_only || hint("idempotentHint");
        Self { spec, listed_schema, name: name.to_owned(), read_only, idempotent, connection }
    }

    /// Where it comes from, for a warning.
    pub fn source(&self) -> String {
        let name: String = self.name.escape_debug().take(128).collect();
        format!("`{name}` of `{}`", self.connection.name())
    }

    /// Refuses a tool that would make every request to the model fail.
    pub fn check(&self) -> Result<(), String> {
        if self.name.is_empty() {
            return Err("it has no name".to_owned());
        }
        if depth(self.spec.parameters()) > MAX_DEPTH {
            return Err(format!("its schema nests over {MAX_DEPTH} levels deep"));
        }
        self.spec.check().map_err(|error| error.to_string())
    }

    async fn content(&self, arguments: &Value, cx: &Ctx) -> Result<Content, BoxError> {
        if !arguments.is_object() {
            return Err("the arguments must be a JSON object".into());
        }
        let host = Host { cx, tool: self.spec.name(), arguments, is_idempotent: self.idempotent };
        let params = json!({ "name": self.name, "arguments": arguments });
        let result =
            Call::new(&self.connection, Method::CallTool, params, Some(host)).result().await?;
        let secrets = &self.connection.endpoint.secrets;
        let mut content = Content::of_result(&result, secrets);
        let has_content = result.get("content").or(result.get("structuredContent")).is_some();
        let is_known = |key: &String| matches!(&**key, "_meta" | "resultType" | "isError");
        if !has_content && result.as_object().is_some_and(|it| !it.keys().all(is_known)) {
            // The server has put its answer where the protocol has no place for one.
            content = Content::of_blocks(&[result.to_string().into()], secrets);
        }
        // A failure must not pass for a success because a server misspells it.
        if ["isError", "is_error"].iter().any(|key| result[key] == true || result[key] == "true") {
            let text = secrets.hide(&content.text());
            return Err(McpError::new(McpErrorKind::Tool, self.connection.name(), text).into());
        }
        Ok(content)
    }
}

#[async_trait]
impl Tool for RemoteTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn call(&self, arguments: &Value, cx: &Ctx) -> Result<String, BoxError> {
        Ok(self.content(arguments, cx).await?.text())
    }

    async fn call_with_files(&self, arguments: &Value, cx: &Ctx) -> Result<ToolOutput, BoxError> {
        Ok(self.content(arguments, cx).await?.into_output())
    }

    fn check_arguments(&self, arguments: &mut Value) -> Result<(), BoxError> {
        crate::tool::arguments::check_by_schema(&self.listed_schema, arguments)
    }

    fn is_idempotent(&self) -> bool {
        self.idempotent
    }

    fn is_read_only(&self) -> bool {
        self.read_only
    }
}

/// The schema without what some languages write for an empty member, such as `null`.
fn tidy(mut schema: Map<String, Value>) -> Map<String, Value> {
    schema.retain(|key, value| match key.as_str() {
        "properties" => value.is_object(),
        "required" => value.is_array(),
        _ => !value.is_null(),
    });
    if let Some(kind) = schema.get_mut("type")
        && kind.as_array().is_some_and(|kinds| kinds.iter().any(|kind| kind == "object"))
    {
        *kind = "object".into();
    }
    schema
}

/// Some model servers insist on both `type` and `properties`.
fn parameters(mut schema: Map<String, Value>) -> Value {
    schema.entry("type").or_insert("object".into());
    schema.entry("properties").or_insert(json!({}));
    schema.into()
}

/// Depends on nothing but the two names, so that stored runs and approvals find the tool again.
fn public_name(server: &str, tool: &str) -> String {
    let full = format!("{server}__{tool}");
    let legal = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    let name: String = full.chars().map(legal).collect();
    // Without a hash, names that are cut short or not in Latin letters would all look alike.
    if name.len() <= MAX_NAME_LENGTH && full.is_ascii() {
        return name;
    }
    let hash = digest([full.as_bytes()]) as u32;
    format!("{}_{hash:08x}", &name[..name.len().min(MAX_NAME_LENGTH - 9)])
}
