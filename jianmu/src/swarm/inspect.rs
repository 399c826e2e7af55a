//! What Studio reads of a swarm.

use std::sync::{Arc, Weak};

use serde::Serialize;

use super::facade::Owner;
use super::{AgentHandle, Awaited, Swarm, SwarmError};
use crate::core::board::Board;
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
    pub(crate) fn downgrade(&self) -> WeakSwarm {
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
            let member = self.core().member(agent.profile.name());
            let waits = member.as_ref().and_then(|member| member.awaited()).unwrap_or_default();
            let run = member.as_ref().and_then(|member| member.run());
            AgentRow {
                id: agent.profile.id().to_owned(),
                role: agent.profile.role().to_owned(),
                parent: agent.profile.parent().map(String::from),
                waits: waits.iter().map(Awaited::to_string).collect(),
                paused: agent.paused,
                asks: run.is_some_and(|run| run.journal.has_open_requests()),
                here: member.is_some(),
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
        let run = self.local()?.run()?;
        let (tree, is_new) = (run.tree.get()?, run.board.get().is_none());
        let board = run.board.get_or_init(|| Board::new(tree)).clone();
        if is_new {
            run.waker.wake_by_ref();
        }
        Some(board)
    }
}
