//! Sources of tools that hold something open.

use async_trait::async_trait;

use super::ToolSet;
use crate::core::BoxError;

/// A source of tools that are known only at run time, such as a set of MCP servers.
#[async_trait]
pub trait ToolProvider: Send + Sync + 'static {
    /// The tools that it offers now. If they change later, or differ from agent to agent, return a set
    /// that is [`following`](ToolSet::following) a source.
    async fn tools(&self) -> Result<ToolSet, BoxError>;

    /// Releases what it holds. Tools that it gave out may fail afterwards.
    async fn close(&self) {}
}
