//! Waiting for an agent's end, wherever the agent is.

use std::sync::{Arc, Mutex};

use tokio::sync::Notify;
use tokio::time::sleep;

use crate::core::future::first;
use crate::core::lock;
use crate::host::Recorder;
use crate::store::StoreError;
use crate::swarm::core::{Core, POLL};
use crate::swarm::profile::Name;
use crate::swarm::retry::retry_store;
use crate::swarm::roster::records::Ended;
use crate::swarm::routing::participant::Participant;
use crate::swarm::{Awaited, SwarmError};
use crate::tree::Backoff;

/// What this process tells those who wait on one agent. It lasts while the agent comes into memory and leaves it.
#[derive(Default)]
pub(in crate::swarm) struct AgentNews {
    /// Set if the agent has ended in this process.
    pub ended: Mutex<Option<Arc<Ended>>>,
    /// Told when the agent's record in the roster may have changed.
    pub changed: Notify,
    /// Told when its mailbox has been pruned, or shut.
    pub room: Notify,
}

impl AgentNews {
    pub fn ended(&self) -> Option<Arc<Ended>> {
        lock(&self.ended).clone()
    }

    pub fn tell_all(&self) {
        self.changed.notify_waiters();
        self.room.notify_waiters();
    }
}

impl Core {
    pub fn news_of(&self, agent: &Name) -> Arc<AgentNews> {
        if self.settings.is_durable {
            return self.news.get_or_default(&agent.key);
        }
        self.local(agent).map(|local| local.mailbox.news.clone()).unwrap_or_default()
    }

    /// How the roster says that `agent` has ended. Gives `None` while the agent is alive and not stuck.
    async fn stored_ending(
        &self,
        agent: &Name,
    ) -> Result<Option<Result<Arc<Ended>, SwarmError>>, StoreError> {
        // While a snapshot is restored, the roster is in between.
        let _turn =
            if self.settings.is_clustered { None } else { Some(self.roster.writing.lock().await) };
        if let Some(live) = self.roster.live_as(agent).await? {
            let stuck = live.stuck.filter(|_| live.orders.killed.is_none());
            return Ok(stuck.map(|stuck| Err(stuck.error().into())));
        }
        let ended =
            self.roster.ended(&agent.id).await?.filter(|ended| ended.profile.name() == agent);
        let unknown = || SwarmError::UnknownRecipient(agent.id.to_string().into());
        Ok(Some(ended.map(Arc::new).ok_or_else(unknown)))
    }
}

impl Participant {
    /// Waits until `agent` has ended, or is stuck. `awaited` is what the wait counts as, if anything.
    pub async fn ending_of(
        &self,
        agent: &Name,
        news: &AgentNews,
        awaited: Option<Awaited>,
        recorder: Option<&Recorder>,
    ) -> Result<Arc<Ended>, SwarmError> {
        let (core, mailbox) = (&*self.core, &*self.mailbox);
        let _watching = core.settings.is_durable.then(|| mailbox.watching(agent));
        // The end of an agent in another process takes queries to see, and a reply seldom takes long.
        let mut may_look = awaited.is_some() || !core.settings.is_clustered;
        let mut looks = if may_look { 0 } else { 3 };
        loop {
            let changed = news.changed.notified();
            if let Some(ended) = news.ended() {
                return Ok(ended);
            }
            core.check_open()?;
            let is_elsewhere = core.local(agent).is_none();
            if is_elsewhere
                && std::mem::replace(&mut may_look, true)
                && let Some(ending) = Box::pin(retry_store(|| core.stored_ending(agent))).await
            {
                return ending;
            }
            looks += 1;
            let _waiting = awaited.clone().map(|awaited| mailbox.waiting(awaited));
            if is_elsewhere && core.settings.is_clustered {
                let pause = sleep(Backoff::doubling(POLL / 4).up_to(POLL * 5).after(looks));
                Box::pin(mailbox.parkable(recorder, first(changed, pause))).await;
            } else {
                mailbox.parkable(recorder, changed).await;
            }
        }
    }
}
