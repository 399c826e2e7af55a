//! What Studio reads of a swarm.

use std::sync::{Arc, Weak};

use serde::Serialize;

use super::core::MAX_BOARDS;
use super::facade::Owner;
use super::{AgentHandle, Awaited, Swarm, SwarmError};
use crate::core::board::Board;
use crate::core::lock;
use crate::store::Store;

/// A reference to a swarm that does not keep it running.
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
    /// What the agent waits for. It is empty while the agent works, or runs in another process.
    waits: Vec<String>,
    paused: bool,
    asks: bool,
    here: bool,
}

impl Swarm {
    /// Makes the swarm's agents keep boards from now on, for a viewer.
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
    /// The agent's board, if it runs in this process. The board is filled from the agent's next tick.
    pub(crate) fn board(&self) -> Option<Arc<Board>> {
        self.local()?.link()?.board()
    }

    /// The agent's board as it was when the agent ended or left memory, if that is still kept.
    pub(crate) fn last_board(&self) -> Option<Arc<Board>> {
        let boards = lock(self.core().boards.get()?);
        let found = boards.iter().find(|(key, _)| *key == self.profile().name().key);
        found.map(|(_, board)| board.clone())
    }
}
