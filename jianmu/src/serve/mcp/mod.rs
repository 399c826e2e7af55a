//! An MCP server, through rmcp. Each call of a tool is a stored run, so it has the guards, the approvals and the journal of any.

mod call;
mod elicitation;
mod handler;
mod http;
mod offer;

use axum::Router;
use rmcp::ServiceExt;

use self::handler::Handler;
pub use self::offer::{InputNotAnObject, McpTools};
use super::Server;

impl Server {
    /// The route for MCP's Streamable HTTP, to `nest` under a path. The worker must have been given the
    /// [same tools](crate::Worker::mcp_tools).
    pub fn mcp<T: Clone + Send + Sync + 'static>(&self, tools: &McpTools) -> Router<T> {
        self.guarded(http::routes(self.clone(), tools.clone()))
    }

    /// Serves MCP on standard input and output, until the client closes those. The program that has started this one is
    /// the caller, whose name is `local`. Nothing else may print to standard output.
    ///
    /// # Errors
    ///
    /// If the client does not open the connection as MCP says.
    pub async fn mcp_on_stdio(&self, tools: &McpTools) -> std::io::Result<()> {
        let handler = Handler::new(self.clone(), tools.clone(), "local".to_owned());
        let service =
            handler.serve(rmcp::transport::stdio()).await.map_err(std::io::Error::other)?;
        service.waiting().await.map(drop).map_err(std::io::Error::other)
    }
}
