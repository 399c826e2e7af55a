//! Tools, resources and prompts from Model Context Protocol servers, over stdio or streamable HTTP.
//!
//! ```no_run
//! use jianmu::tool::ToolProvider;
//! use jianmu::tool::mcp::Mcp;
//!
//! # async fn example() -> Result<(), jianmu::BoxError> {
//! let mcp = Mcp::builder().config_file("mcp.json")?.connect().await;
//! for warning in mcp.left_out() {
//!     eprintln!("{warning}");
//! }
//! let tools = mcp.tools().await?;
//! // Give `tools` to an agent, and run it.
//! mcp.close().await;
//! # Ok(())
//! # }
//! ```

mod builder;
mod call;
mod catalog;
mod child;
mod config;
mod connection;
mod content;
mod endpoint;
mod error;
mod handshake;
mod inbox;
mod listing;
mod nesting;
mod oauth;
mod prompts;
mod question;
mod remote_tool;
mod request;
mod resources;
mod secrets;
mod server;
mod session;
mod wire;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;

pub use self::builder::McpBuilder;
use self::catalog::{Catalog, CatalogSource};
pub use self::error::{McpError, McpErrorKind};
pub use self::oauth::{OAuthClient, SignIn};
pub use self::prompts::{PromptArgument, PromptTemplate};
pub use self::resources::Resource;
pub use self::server::{HttpServer, StdioServer};
use super::{ToolProvider, ToolSet};
use crate::core::BoxError;

/// Connections to MCP servers. [`Mcp::builder`] makes one, and [`tools`](ToolProvider::tools) gives their
/// tools for an agent. Each tool is named `server__tool`. If a server changes its list of tools, the agent
/// sees that in its next round.
///
/// [`close`](ToolProvider::close) lets the servers exit in good order. Without it, they are killed once
/// this value and the tools that it gave out have been dropped.
pub struct Mcp {
    catalog: Arc<Catalog>,
    left_out: Vec<McpError>,
}

impl Mcp {
    /// Starts a builder that has no servers yet.
    pub fn builder() -> McpBuilder {
        McpBuilder::new()
    }

    /// The names of the servers that started, sorted.
    pub fn servers(&self) -> impl Iterator<Item = &str> {
        self.catalog.connections().map(|connection| connection.name())
    }

    /// The entries, servers and tools that were left out at the start, and why. They are also logged, as
    /// are tools that are left out later.
    pub fn left_out(&self) -> &[McpError] {
        &self.left_out
    }
}

#[async_trait]
impl ToolProvider for Mcp {
    async fn tools(&self) -> Result<ToolSet, BoxError> {
        Ok(self.catalog.current().await.following(CatalogSource(self.catalog.clone())))
    }

    async fn close(&self) {
        self.catalog.close().await;
    }
}

impl fmt::Debug for Mcp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mcp")
            .field("servers", &Vec::from_iter(self.servers()))
            .field("left_out", &self.left_out)
            .finish_non_exhaustive()
    }
}
