//! Getting an order to an agent, whether it is in this process, in another, or only in the store.

use std::sync::Arc;

use super::local::LocalAgent;
use crate::host::Listener;
use crate::store::StoreError;
use crate::swarm::core::{Core, POLL};
use crate::swarm::profile::Name;
use crate::swarm::retry::retry_store;
use crate::swarm::roster::records::{Kill, Live};

impl Core {
    /// Stores a change to an agent's orders, and has the agent look at them. Gives `None` if it has ended.
    pub async fn order(
        &self,
        agent: &Name,
        change: impl Fn(&mut Live),
    ) -> Result<Option<Live>, StoreError> {
        let numbered = |live: &mut Live| {
            change(live);
            live.orders.version += 1;
        };
        let Some(live) = self.roster.change(agent, numbered).await? else { return Ok(None) };
        if let Some(local) = self.local(agent) {
            local.take_orders(live.orders);
        }
        self.wake(agent).await.map(|()| Some(live))
    }

    /// Makes an agent's tree tick.
    pub async fn wake(&self, agent: &Name) -> Result<(), StoreError> {
        if let Some(local) = self.local(agent) {
            local.wake();
        }
        if !self.settings.is_durable {
            return Ok(());
        }
        self.settings.store.wake(&self.run_id(agent), true).await
    }

    /// Has an agent killed, and does not wait for that.
    pub async fn kill(self: &Arc<Self>, agent: &Name, kill: Kill) -> Result<(), StoreError> {
        if !self.settings.is_durable {
            self.local(agent).inspect(|local| local.kill(kill));
            return Ok(());
        }
        let order = |live: &mut Live| live.orders.killed = live.orders.killed.max(Some(kill));
        let Some(live) = self.order(agent, order).await? else { return Ok(()) };
        // In a cluster, a leaf's child may be running beside its parent in another process.
        let may_be_elsewhere = self.settings.is_clustered && kill != Kill::WithParent;
        if live.profile.is_queued() || !may_be_elsewhere {
            self.revive(&live).await?;
        }
        Ok(())
    }

    /// Makes sure that some process runs an agent, even if it has been set aside.
    pub async fn revive(self: &Arc<Self>, Live { profile, .. }: &Live) -> Result<(), StoreError> {
        self.enqueue(profile).await?;
        if self.is_manual() || !profile.is_queued() {
            self.host_unclaimed(profile.name(), None).await?;
        }
        Ok(())
    }

    /// Takes in the orders that are stored for an agent while it is here. It never returns.
    pub(super) async fn follow_orders(
        self: Arc<Self>,
        agent: Arc<LocalAgent>,
        listener: Arc<Listener>,
    ) {
        let interval = (self.settings.is_clustered && !listener.is_told()).then_some(POLL * 2);
        loop {
            listener.news(interval).await;
            if let Some(live) =
                Box::pin(retry_store(|| self.roster.live_as(agent.profile.name()))).await
            {
                agent.take_orders(live.orders);
            }
        }
    }
}
