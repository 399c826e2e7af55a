//! Sources of tools that hold something open.

use async_trait::async_trait;

use super::ToolSet;
use crate::core::BoxError;

/// Something that offers tools and must be closed afterwards, such as a set of MCP servers. Give an agent the
/// set that [`tools`](Self::tools) returns.
#[async_trait]
pub trait ToolProvider: Send + Sync + 'static {
    /// The tools that the provider offers now. If they can change later, or differ from agent to agent,
    /// return a set that is [`following`](ToolSet::following) a source.
    async fn tools(&self) -> Result<ToolSet, BoxError>;

    /// Releases the provider's processes and connections. Its tools may fail afterwards.
    async fn close(&self) {}
}
