//! What an MCP server offers, and the runs that its calls become.

use std::fmt;
use std::sync::Arc;

use jianmu_macros::{State, node, tree};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::agent::AgentError;
use crate::core::BoxError;
use crate::core::encoding::codec::decode;
use crate::core::failure::{error_chain, find};
use crate::host::worker::{EncodedState, Worker, encode_state};
use crate::journal::ctx::Ctx;
use crate::model::{ModelError, ToolSpec};
use crate::run::runner::Runner;
use crate::store::StoreError;
use crate::tool::arguments::check_by_schema;
use crate::tool::attempts::ToolPanic;
use crate::tool::leaf::call_shared_with_files;
use crate::tool::schema::schema_of;
use crate::tool::{ToolOutput, ToolPolicy, ToolSet};

/// Starts the message of a failed run, if the rest is the called tool's own error. A stored failure keeps no type, so
/// only its text can carry this mark.
pub(super) const TOOL_ERROR: &str = "the tool says: ";

type ToolsOf = dyn Fn(&str) -> ToolSet + Send + Sync;
type FirstState = dyn Fn(Value, &str) -> serde_json::Result<EncodedState> + Send + Sync;
type ResultOf = dyn Fn(&[u8]) -> serde_json::Result<Value> + Send + Sync;

/// The tools of an MCP server. Give them to [`Worker::mcp_tools`], which runs their calls, and to
/// [`Server::mcp`](super::Server::mcp).
///
/// For an agent, offer [`Agent::into_tool`](crate::agent::Agent::into_tool).
#[derive(Clone)]
#[must_use]
pub struct McpTools {
    pub(super) name: Arc<str>,
    sets: Vec<Arc<ToolsOf>>,
    trees: Vec<Arc<OfferedTree>>,
    policy: Option<ToolPolicy>,
}

/// The error of [`McpTools::tree`]. To mend it, put the input in a struct, such as `struct Input { cents: u32 }`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the arguments of the tool `{tool}` must be a struct with named fields")]
pub struct InputNotAnObject {
    tool: String,
}

/// A worker's tree that is offered as a tool.
struct OfferedTree {
    spec: ToolSpec,
    output_schema: Value,
    first_state: Box<FirstState>,
    result: Box<ResultOf>,
}

/// The state of the run of one call of a tool.
#[derive(State, Default, Serialize, Deserialize)]
struct Call {
    caller: String,
    tool: String,
    arguments: Map<String, Value>,
    output: Option<ToolOutput>,
}

#[node]
async fn call_tool(
    caller: &str,
    tool: &str,
    arguments: &Map<String, Value>,
    offer: &McpTools,
    cx: &Ctx,
) -> Result<ToolOutput, BoxError> {
    let tools = offer.tools_for(caller);
    let tool = tools.shared(tool).ok_or_else(|| tools.lacks(tool))?;
    call_shared_with_files(tool, arguments.clone(), cx).await.map_err(mark_tool_error)
}

/// Marks `error` as meant for the caller, unless it tells of the server's own bugs, models, stores or MCP servers.
fn mark_tool_error(error: BoxError) -> BoxError {
    #[cfg(feature = "mcp")]
    {
        use crate::tool::mcp::{McpError, McpErrorKind};
        if find::<McpError>(&*error).is_some_and(|error| error.kind() != McpErrorKind::Tool) {
            return error;
        }
    }
    let is_private = find::<ToolPanic>(&*error).is_some()
        || find::<AgentError>(&*error).is_some()
        || find::<ModelError>(&*error).is_some()
        || find::<StoreError>(&*error).is_some();
    if is_private { error } else { format!("{TOOL_ERROR}{}", error_chain(&*error)).into() }
}

impl Worker {
    /// Registers the tree that runs the calls of `tools`.
    pub fn mcp_tools(self, tools: &McpTools) -> Self {
        let offer = tools.clone();
        self.tree(&tools.own_tree(), move || {
            let tree = tree! { <Call> call_tool(caller, tool, arguments, offer = offer.clone()) -> output };
            let runner = Runner::new(tree, Call::default());
            match &offer.policy { Some(policy) => runner.extension(policy.clone()), None => runner }
        })
    }
}

impl McpTools {
    /// No tools yet, of the server that clients know as `name`.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), sets: Vec::new(), trees: Vec::new(), policy: None }
    }

    /// Offers these tools to all callers.
    pub fn tools(self, tools: ToolSet) -> Self {
        self.tools_of(move |_| tools.clone())
    }

    /// Offers each caller the tools that `tools_of` makes from its name, which a `#[bind]` parameter can take.
    pub fn tools_of(mut self, tools_of: impl Fn(&str) -> ToolSet + Send + Sync + 'static) -> Self {
        self.sets.push(Arc::new(tools_of));
        self
    }

    /// Sets the guards, hooks and limits for the calls of those tools.
    pub fn policy(self, policy: ToolPolicy) -> Self {
        Self { policy: Some(policy), ..self }
    }

    /// Offers the worker's tree `name` as a tool. `first_state` makes a run's state from the arguments and the caller's
    /// name, and `result` picks from its last state what the caller gets. The schemas come from their types.
    ///
    /// # Errors
    ///
    /// If `Input` is not read from a JSON object, as a struct with named fields is. MCP allows no other arguments.
    pub fn tree<Input, S, Output>(
        mut self,
        name: &str,
        description: &str,
        first_state: impl Fn(Input, &str) -> S + Send + Sync + 'static,
        result: impl Fn(S) -> Output + Send + Sync + 'static,
    ) -> Result<Self, InputNotAnObject>
    where
        Input: DeserializeOwned + JsonSchema,
        S: Serialize + DeserializeOwned,
        Output: Serialize + JsonSchema,
    {
        let input_schema = schema_of::<Input>();
        if input_schema["type"] != "object" {
            return Err(InputNotAnObject { tool: name.to_owned() });
        }
        self.trees.push(Arc::new(OfferedTree {
            spec: ToolSpec::new(name, description, input_schema),
            output_schema: schema_of::<Output>(),
            first_state: Box::new(move |arguments, caller| {
                Ok(encode_state(&first_state(Input::deserialize(arguments)?, caller)))
            }),
            result: Box::new(move |state| serde_json::to_value(result(decode(state)?))),
        }));
        Ok(self)
    }

    pub(super) fn own_tree(&self) -> String {
        format!("mcp-{}", self.name)
    }

    /// A tree hides a tool of its name.
    fn tools_for(&self, caller: &str) -> ToolSet {
        let all = self.sets.iter().fold(ToolSet::new(), |all, tools_of| all.and(tools_of(caller)));
        all.filter(|tool| self.trees.iter().all(|tree| tree.spec.name() != tool.name()))
    }

    /// What `tools/list` gives `caller`.
    pub(super) fn list(&self, caller: &str) -> Vec<Value> {
        let describe = |spec: &ToolSpec| json!({ "name": spec.name(), "description": spec.description(), "inputSchema": spec.parameters() });
        let mut listed = Vec::new();
        for tool in self.tools_for(caller).iter() {
            let mut json = describe(tool.spec());
            json["annotations"] = json!({ "readOnlyHint": tool.is_read_only(), "idempotentHint": tool.is_idempotent() });
            listed.push(json);
        }
        for tree in &self.trees {
            let mut json = describe(&tree.spec);
            if tree.output_schema["type"] == "object" {
                json["outputSchema"] = tree.output_schema.clone();
            }
            listed.push(json);
        }
        listed
    }

    /// The tree and the first state of a call's run, or why its arguments are refused. Gives `None` if there is no such tool.
    pub(super) fn prepare(
        &self,
        caller: &str,
        tool: &str,
        arguments: Map<String, Value>,
    ) -> Option<Result<(String, EncodedState), BoxError>> {
        let Some(tree) = self.trees.iter().find(|tree| tree.spec.name() == tool) else {
            self.tools_for(caller).get(tool)?;
            let call =
                Call { caller: caller.to_owned(), tool: tool.to_owned(), arguments, output: None };
            return Some(Ok((self.own_tree(), encode_state(&call))));
        };
        let mut arguments = Value::Object(arguments);
        let checked = check_by_schema(tree.spec.parameters(), &mut arguments);
        Some(checked.and_then(|()| Ok((tool.to_owned(), (tree.first_state)(arguments, caller)?))))
    }

    /// The result of a run of `tree` that has succeeded with this `state`.
    pub(super) fn result(&self, tree: &str, state: &[u8]) -> serde_json::Result<Value> {
        let Some(tree) = self.trees.iter().find(|it| it.spec.name() == tree) else {
            return Ok(
                json!({ "content": content(&decode::<Call>(state)?.output.unwrap_or_default()) }),
            );
        };
        let value = (tree.result)(state)?;
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        let mut result = json!({ "content": content(&text.into()) });
        if value.is_object() {
            result["structuredContent"] = value;
        }
        Ok(result)
    }
}

fn content(output: &ToolOutput) -> Vec<Value> {
    let has_files = !output.images().is_empty() || !output.documents().is_empty();
    let text = (!output.text().is_empty() || !has_files)
        .then(|| json!({ "type": "text", "text": output.text() }));
    let link = |url: String| json!({ "type": "resource_link", "uri": url, "name": url });
    let images = output.images().iter().map(|image| match image.as_base64() {
        Some((media_type, data)) => {
            let kind = if media_type.starts_with("audio/") { "audio" } else { "image" };
            json!({ "type": kind, "data": data, "mimeType": media_type })
        }
        None => link(image.to_url()),
    });
    let documents = output.documents().iter().map(|document| match document.as_base64() {
        Some((media_type, data)) => {
            let name = percent_encoding::utf8_percent_encode(document.name(), percent_encoding::NON_ALPHANUMERIC);
            json!({ "type": "resource", "resource": { "uri": format!("file:///{name}"), "mimeType": media_type, "blob": data } })
        }
        None => link(document.to_url()),
    });
    text.into_iter().chain(images).chain(documents).collect()
}

impl fmt::Debug for McpTools {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpTools").field("name", &self.name).finish_non_exhaustive()
    }
}
