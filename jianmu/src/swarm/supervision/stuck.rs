//! Retrying stuck agents: one release of the program may be able to load an agent that another release could not.

use std::sync::Arc;
use std::time::Duration;

use crate::core::lock;
use crate::store::StoreError;
use crate::swarm::core::Core;
use crate::swarm::profile::Name;
use crate::swarm::roster::STUCK;
use crate::swarm::roster::records::{Live, Stuck};

/// How often a process of a cluster looks for agents that others have set aside.
const INTERVAL: Duration = Duration::from_secs(2);

/// Whether another release may be able to run the agent.
fn is_unfit(stuck: &mut Stuck) -> bool {
    !matches!(stuck, Stuck::Crashes(_))
}

fn clear_unfit(live: &mut Live) {
    live.stuck.take_if(is_unfit);
}

impl Core {
    /// At the swarm's start, tries again every stuck agent that this release may be able to load. The caller has the turn to write.
    pub(super) async fn retry_stuck(&self) -> Result<(), StoreError> {
        for agent in self.roster.all::<Name>(STUCK).await? {
            if let Some(live) = self.if_unfit(&agent).await? {
                self.enqueue(&live.profile).await?;
                self.roster.change_in_turn(&agent, clear_unfit).await?;
            }
        }
        Ok(())
    }

    /// The record of `agent`, if it is stuck because its run could not be loaded, and this process has its role.
    async fn if_unfit(&self, agent: &Name) -> Result<Option<Live>, StoreError> {
        let mut live = self.roster.live_as(agent).await?;
        Ok(live.take_if(|live| {
            live.stuck.as_mut().is_some_and(is_unfit) && self.role(live.profile.role()).is_ok()
        }))
    }

    /// Notes that this process cannot take up the agent as it is stored now.
    pub(super) async fn note_unfit(&self, agent: &Name) -> Result<(), StoreError> {
        let step = self.stored_step(agent).await?;
        lock(&self.unfit_agents).insert(self.run_id(agent), step);
        Ok(())
    }

    async fn stored_step(&self, agent: &Name) -> Result<u64, StoreError> {
        Ok(self.settings.store.run(&self.run_id(agent)).await?.map_or(0, |run| run.step))
    }

    /// In a rolling deploy, an old process can set an agent aside after the new ones have started. So each process
    /// of a cluster tries each stuck agent once itself. It never returns.
    pub(super) async fn keep_retrying_stuck(self: &Arc<Self>) {
        if !self.settings.is_clustered {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(INTERVAL).await;
            if let Err(error) = self.retry_those_of_others().await {
                tracing::warn!(%error, "stuck agents are looked at again later");
            }
        }
    }

    async fn retry_those_of_others(self: &Arc<Self>) -> Result<(), StoreError> {
        for agent in self.roster.all::<Name>(STUCK).await? {
            let step = self.stored_step(&agent).await?;
            let run = self.run_id(&agent);
            let is_known = lock(&self.unfit_agents).get(&run) == Some(&step);
            if !is_known
                && let Some(live) = self.if_unfit(&agent).await?.filter(|it| it.profile.is_queued())
                && let Some(held) =
                    self.host.take_back(&run, &self.queue(live.profile.role())).await?
            {
                self.clone().take_over(held).await;
            }
        }
        Ok(())
    }
}
