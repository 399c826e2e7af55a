//! The tools that a swarm gives its agents, and where each comes from.

use std::collections::HashMap;
use std::sync::Arc;

use super::{SwarmError, tools};
use crate::core::failure::error_chain;
use crate::tool::{ToolProvider, ToolSet};

/// Where one of a swarm's tools comes from. See [`Swarm::explain_tools`](super::Swarm::explain_tools).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolOrigin {
    /// The tool's name.
    pub tool: String,
    /// Its provider, or `swarm`.
    pub provider: String,
    /// The earlier providers whose tools of this name it replaces.
    pub replaces: Vec<String>,
}

#[derive(Clone, Default)]
pub(super) struct Providers {
    pub list: Vec<(String, Arc<dyn ToolProvider>)>,
    pub swarm_tools: Option<Vec<String>>,
}

impl Providers {
    /// Asks each provider for its tools. If one fails, all are closed.
    pub async fn open(&self) -> Result<(ToolSet, Vec<ToolOrigin>), SwarmError> {
        let gathered = self.gather().await;
        if gathered.is_err() {
            self.close().await;
        }
        gathered
    }

    async fn gather(&self) -> Result<(ToolSet, Vec<ToolOrigin>), SwarmError> {
        let mut sets = vec![("swarm", self.own_tools()?)];
        for (name, provider) in &self.list {
            let failed = |reason| SwarmError::Provider { provider: name.clone(), reason };
            sets.push((
                name,
                provider.tools().await.map_err(|error| failed(error_chain(&*error)))?,
            ));
        }
        let mut origins: Vec<ToolOrigin> = Vec::new();
        for (provider, tool) in
            sets.iter().flat_map(|(name, set)| set.iter().map(move |tool| (name, tool)))
        {
            let name = tool.spec().name();
            let earlier = origins.iter().position(|origin| origin.tool.eq_ignore_ascii_case(name));
            let earlier = earlier.map(|index| origins.remove(index));
            let replaces = earlier
                .into_iter()
                .flat_map(|origin| origin.replaces.into_iter().chain([origin.provider]));
            origins.push(ToolOrigin {
                tool: name.into(),
                provider: (*provider).into(),
                replaces: replaces.collect(),
            });
        }
        let all = sets.into_iter().fold(ToolSet::new(), |all, (_, set)| all.and(set));
        Ok((all.changed(last_of_each_name), origins))
    }

    fn own_tools(&self) -> Result<ToolSet, SwarmError> {
        let all = tools();
        let Some(names) = &self.swarm_tools else { return Ok(all) };
        all.only(names).map_err(SwarmError::Invalid)
    }

    pub async fn close(&self) {
        for (_, provider) in self.list.iter().rev() {
            provider.close().await;
        }
    }
}

/// Keeps only the last tool of each name.
fn last_of_each_name(tools: ToolSet) -> ToolSet {
    let mut later = HashMap::<_, usize>::new();
    for spec in tools.specs() {
        *later.entry(spec.name().to_ascii_lowercase()).or_default() += 1;
    }
    tools.filter(|spec| {
        let later = later.entry(spec.name().to_ascii_lowercase()).or_insert(1);
        *later -= 1;
        *later == 0
    })
}
