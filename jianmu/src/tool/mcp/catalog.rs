//! The tools of all the servers, under names that do not clash.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures_util::future::join_all;
use serde_json::Value;

use super::connection::Connection;
use super::remote_tool::RemoteTool;
use super::server::ToolFilter;
use super::{McpError, McpErrorKind};
use crate::core::{BoxError, lock};
use crate::journal::ctx::Ctx;
use crate::tool::{Tool, ToolSet, ToolSource};

/// A server that started, and how its tools are offered.
pub(super) struct Member {
    pub connection: Arc<Connection>,
    pub filter: ToolFilter,
    pub trusts_hints: bool,
}

pub(super) struct Catalog {
    /// Sorted by name, so that the tools come in the same order on every start.
    members: Vec<Member>,
    /// `None` once the servers are closed.
    offered: Mutex<Option<Offered>>,
}

struct Offered {
    tools: ToolSet,
    /// Each server's list, as it was when `tools` was made.
    lists: Vec<Arc<Vec<Value>>>,
}

impl Catalog {
    /// Adds the tools that cannot be offered to `left_out`.
    pub fn new(members: Vec<Member>, left_out: &mut Vec<McpError>) -> Self {
        let offered = Mutex::new(Some(offer(&members, left_out)));
        Self { members, offered }
    }

    pub fn connections(&self) -> impl Iterator<Item = &Arc<Connection>> {
        self.members.iter().map(|member| &member.connection)
    }

    pub fn connection(&self, server: &str) -> Result<&Arc<Connection>, McpError> {
        self.connections().find(|connection| connection.name() == server).ok_or_else(|| {
            let names = Vec::from_iter(self.connections().map(|it| it.name())).join(", ");
            let why = format!("no server of this name is connected; those that are: {names}");
            McpError::new(McpErrorKind::Config, server, why)
        })
    }

    /// The tools, after any list that has changed is read again.
    pub async fn current(&self) -> ToolSet {
        join_all(self.connections().map(Connection::refresh_tools)).await;
        let mut offered = lock(&self.offered);
        let Some(offered) = &mut *offered else { return ToolSet::new() };
        let mut lists = self.connections().zip(&offered.lists);
        if !lists.all(|(connection, list)| Arc::ptr_eq(&connection.tools(), list)) {
            let mut left_out = Vec::new();
            *offered = offer(&self.members, &mut left_out);
            left_out.iter().for_each(|warning| tracing::warn!("{warning}"));
        }
        offered.tools.clone()
    }

    pub async fn close(&self) {
        *lock(&self.offered) = None;
        join_all(self.connections().map(|connection| connection.close())).await;
    }
}

/// What an agent asks for the tools before each round.
pub(super) struct CatalogSource(pub Arc<Catalog>);

#[async_trait]
impl ToolSource for CatalogSource {
    async fn tools(&self, _: &Ctx) -> Result<ToolSet, BoxError> {
        Ok(self.0.current().await)
    }
}

fn offer(members: &[Member], left_out: &mut Vec<McpError>) -> Offered {
    let mut offered = Offered { tools: ToolSet::new(), lists: Vec::new() };
    let mut taken = HashMap::new();
    for Member { connection, filter, trusts_hints } in members {
        let list = connection.tools();
        let names = Vec::from_iter(list.iter().map(|it| it["name"].as_str().unwrap_or_default()));
        for name in filter.misses(&names) {
            let why = format!(
                "`tools` or `disabledTools` names `{name}`, but the server has no such tool"
            );
            left_out.push(McpError::new(McpErrorKind::Config, connection.name(), why));
        }
        for (listed, _) in list.iter().zip(&names).filter(|(_, name)| filter.allows(name)) {
            let tool = RemoteTool::new(connection.clone(), listed, *trusts_hints);
            match claim_name(&tool, &mut taken) {
                Ok(()) => offered.tools = offered.tools.with(tool),
                Err((kind, why)) => {
                    let message = format!("the tool {} was left out: {why}", tool.source());
                    left_out.push(McpError::new(kind, connection.name(), message));
                }
            }
        }
        offered.lists.push(list);
    }
    offered
}

/// `taken` has the source of each name that is in use.
fn claim_name(
    tool: &RemoteTool,
    taken: &mut HashMap<String, String>,
) -> Result<(), (McpErrorKind, String)> {
    tool.check().map_err(|why| (McpErrorKind::Protocol, why))?;
    let name = tool.spec().name();
    if let Some(first) = taken.get(&name.to_ascii_lowercase()) {
        return Err((McpErrorKind::Clash, format!("{first} already has the name `{name}`")));
    }
    taken.insert(name.to_ascii_lowercase(), tool.source());
    Ok(())
}
