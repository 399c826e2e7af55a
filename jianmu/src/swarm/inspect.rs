//! What Studio reads of a swarm.

use std::sync::{Arc, Weak};

use serde::Serialize;

use super::core::MAX_BOARDS;
use super::facade::Owner;
use super::{AgentHandle, Awaited, Swarm, SwarmError};
use crate::core::board::Board;
use crate::core::lock;
use crate::store::Store;

/// A swarm that is not kept running.
#[derive(Clone)]
pub(crate) struct WeakSwarm(Weak<Owner>);

impl WeakSwarm {
    pub fn upgrade(&self) -> Option<Swarm> {
        self.0.upgrade().map(Swarm)
    }
}

#[derive(Serialize)]
pub(crate) struct AgentRow {
    id: String,
    role: String,
    parent: Option<String>,
    /// Empty while it works, or runs in another process.
    waits: Vec<String>,
    paused: bool,
    asks: bool,
    here: bool,
}

impl Swarm {
    /// Has its agents show themselves on boards from now on.
    pub(crate) fn watch(&self) -> WeakSwarm {
        let core = self.core();
        core.boards.get_or_init(Default::default);
        for agent in core.all_local().iter().rev().take(MAX_BOARDS).rev() {
            core.keep_board(agent.profile.name(), || agent.link()?.board());
        }
        WeakSwarm(Arc::downgrade(&self.0))
    }

    pub(crate) fn name(&self) -> &str {
        &self.core().settings.name
    }

    /// How many agents are alive, and the first `limit` of them.
    pub(crate) async fn overview(
        &self,
        limit: usize,
    ) -> Result<(usize, Vec<AgentRow>), SwarmError> {
        let all = self.core().roster.all_live().await?;
        let rows = all.iter().take(limit).map(|agent| {
            let local = self.core().local(agent.profile.name());
            let is_clustered = self.core().settings.is_clustered;
            let waits = match &local {
                Some(local) => local.awaited().unwrap_or_default(),
                None if is_clustered => Vec::new(),
                None => agent.awaited(),
            };
            let run = local.as_ref().and_then(|local| local.link());
            AgentRow {
                id: agent.profile.id().to_owned(),
                role: agent.profile.role().to_owned(),
                parent: agent.profile.parent().map(String::from),
                waits: waits.iter().map(Awaited::to_string).collect(),
                paused: agent.orders.paused,
                asks: run.map_or_else(
                    || waits.contains(&Awaited::Answer),
                    |run| run.has_open_requests(),
                ),
                here: local.is_some() || !is_clustered,
            }
        });
        Ok((all.len(), rows.collect()))
    }

    /// The store, and the agent's run in it.
    pub(crate) fn home(&self, agent: &AgentHandle) -> Option<(Arc<dyn Store>, String)> {
        Some((self.core().settings.store.clone(), agent.run_id()?))
    }
}

impl AgentHandle {
    /// The board that it shows itself on from its next tick, if it runs in this process.
    pub(crate) fn board(&self) -> Option<Arc<Board>> {
        self.local()?.link()?.board()
    }

    /// The board as it has left it, if that is still kept.
    pub(crate) fn last_board(&self) -> Option<Arc<Board>> {
        let boards = lock(self.core().boards.get()?);
        let found = boards.iter().find(|(key, _)| *key == self.profile().name().key);
        found.map(|(_, board)| board.clone())
    }
}
