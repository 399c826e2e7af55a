//! A swarm, as its host holds it.

use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::task::AbortHandle;

use super::core::Core;
use super::outbox::Letter;
use super::seat::Seat;
use super::{
    Address, AgentHandle, DeadLetter, MailId, Spawn, SwarmBuilder, SwarmError, ToolOrigin,
};
use crate::core::event::{EventKind, Events};
use crate::core::future::first;
use crate::core::lock;
use crate::core::request::Request;
use crate::store::Hold;

/// How long `close` waits for each of its last calls to a store that may be away.
const FAREWELL: std::time::Duration = std::time::Duration::from_secs(5);

/// Agents that send each other mail. Clones share it.
///
/// When the last clone and the last of the host's [`AgentHandle`]s are dropped, its agents stop: a durable
/// swarm's as they are stored, to carry on at its next start.
#[derive(Clone)]
pub struct Swarm(pub(super) Arc<Owner>);

pub(super) struct Owner {
    pub seat: Seat,
    /// Keeps other processes from starting the same swarm.
    hold: Mutex<Option<Box<dyn Hold>>>,
    monitor: AbortHandle,
}

impl Owner {
    /// Gives the agents whose runners are not dropped yet.
    fn stop(&self) -> Vec<Arc<super::member::Member>> {
        let core = &self.seat.core;
        core.is_closed.store(true, Ordering::Release);
        self.monitor.abort();
        let polled = core.release_all();
        core.monitor.idle.notify_waiters();
        core.stepper.notify_waiters();
        polled
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Swarm {
    /// A swarm with no roles yet, in memory.
    pub fn builder() -> SwarmBuilder {
        SwarmBuilder::new()
    }

    pub(super) async fn open(core: Arc<Core>) -> Result<Self, SwarmError> {
        let opened = async {
            let hold = match core.settings.is_clustered {
                true => None,
                false => Some(core.settings.store.hold(&core.settings.name).await?),
            };
            if let Some(budget) = &core.settings.budget {
                core.roster.share_spending(budget).await?;
            }
            core.load().await.map(|()| hold)
        };
        match opened.await {
            Ok(hold) => {
                let monitor = core.runtime.spawn(core.clone().watch()).abort_handle();
                Ok(Self(Arc::new(Owner {
                    seat: Seat::guest(&core, core.new_key()),
                    hold: hold.into(),
                    monitor,
                })))
            }
            Err(error) => {
                core.settings.providers.close().await;
                Err(error)
            }
        }
    }

    pub(super) fn core(&self) -> &Arc<Core> {
        &self.0.seat.core
    }

    fn owned(&self, mut agent: AgentHandle) -> AgentHandle {
        agent.owner = Some(self.0.clone());
        agent
    }

    /// Spawns an agent of `role`, with `task`.
    ///
    /// # Errors
    ///
    /// If there is no such role, the task does not fit it, a limit is reached, or the store fails.
    pub async fn spawn(&self, role: &str, task: impl Serialize) -> Result<AgentHandle, SwarmError> {
        self.spawn_with(Spawn::new(role, task)).await
    }

    /// As [`spawn`](Self::spawn), with options.
    ///
    /// # Errors
    ///
    /// The same, or if the id is taken.
    pub async fn spawn_with(&self, order: Spawn) -> Result<AgentHandle, SwarmError> {
        Ok(self.owned(self.0.seat.spawn(order, None, None).await?))
    }

    /// The agent of this id, alive or ended. A swarm with no store remembers the last 10,000 that ended.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn agent(&self, id: &str) -> Result<Option<AgentHandle>, SwarmError> {
        Ok(self
            .core()
            .profile_of(id)
            .await?
            .map(|profile| self.owned(AgentHandle::new(self.0.seat.clone(), profile))))
    }

    /// The agents that are alive, in the order of their spawning.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn agents(&self) -> Result<Vec<AgentHandle>, SwarmError> {
        let profiles = self.core().profiles().await?.into_iter();
        Ok(profiles
            .map(|profile| self.owned(AgentHandle::new(self.0.seat.clone(), profile)))
            .collect())
    }

    /// The ids of a group's members, or of a topic's subscribers.
    ///
    /// # Errors
    ///
    /// If `channel` is neither, or the store fails.
    pub async fn members(&self, channel: &Address) -> Result<Vec<String>, SwarmError> {
        super::spawning::check_channel(channel)?;
        let members = self.core().roster.subscribers(channel).await?;
        Ok(members.iter().map(|agent| agent.id.to_string()).collect())
    }

    /// The swarm tools and those of its providers, for a role that makes an [`Agent`](crate::agent::Agent) itself.
    pub fn tools(&self) -> &crate::tool::ToolSet {
        &self.core().tools
    }

    /// Sends `payload` to an agent, a group or a topic, with no sender, and waits while a mailbox is full.
    ///
    /// # Errors
    ///
    /// If there is no such recipient, the payload is too large, or the store fails.
    pub async fn send(
        &self,
        to: impl Into<Address>,
        payload: impl Serialize,
    ) -> Result<MailId, SwarmError> {
        self.0.seat.post(Letter::To(to.into()), self.core().payload(payload), None).await
    }

    /// Sends `payload` to one agent, and waits for its reply.
    ///
    /// # Errors
    ///
    /// As [`Ctx::request`](crate::Ctx::request).
    pub async fn request<T: DeserializeOwned>(
        &self,
        agent: &str,
        payload: impl Serialize,
    ) -> Result<T, SwarmError> {
        self.0.seat.request(agent, self.core().payload(payload), None).await
    }

    /// Every approval and question that waits for an answer, with the agent to resolve it by.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn requests(&self) -> Result<Vec<(AgentHandle, Request)>, SwarmError> {
        let mut all = Vec::new();
        for agent in self.agents().await? {
            all.extend(agent.requests().await?.into_iter().map(|request| (agent.clone(), request)));
        }
        Ok(all)
    }

    /// The latest `limit` dead letters, of all agents or of one, oldest first.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn dead_letters(
        &self,
        agent: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadLetter>, SwarmError> {
        let settings = &self.core().settings;
        Ok(settings.mailboxes.dead_letters(&settings.name, agent, limit).await?)
    }

    /// A reader of all that happens from now on: to the agents, and inside them.
    pub fn events(&self) -> Events {
        self.core().settings.events.subscribe()
    }

    /// Tells the listeners something of your own, as [`EventKind::Custom`].
    pub fn announce(&self, name: &str, payload: impl Into<Value>) {
        self.core()
            .emit(None, || EventKind::Custom { name: name.to_owned(), payload: payload.into() });
    }

    /// The tools that the agents of [`Role::agent`](super::Role::agent) get, and where each comes from.
    pub fn explain_tools(&self) -> &[ToolOrigin] {
        &self.core().tool_origins
    }

    /// Removes an agent that has ended, with its result and its run, and frees its id. Gives `false` if there
    /// is no such agent. A parent that is resumed can no longer join it.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn forget(&self, id: &str) -> Result<bool, SwarmError> {
        let core = self.core();
        let Some(ended) = core.roster.ended(id).await? else { return Ok(false) };
        core.settings.store.delete(&core.run_id(ended.profile.name())).await?;
        core.roster.forget(ended.profile.name()).await?;
        Ok(true)
    }

    /// Kills every agent, and waits until none is alive.
    ///
    /// # Errors
    ///
    /// If the store fails, or the swarm is closed first.
    pub async fn kill_all(&self) -> Result<(), SwarmError> {
        loop {
            let agents = self.agents().await?;
            if agents.is_empty() {
                return Ok(());
            }
            agents.iter().for_each(AgentHandle::kill_soon);
            for agent in agents {
                agent.kill().await?;
            }
        }
    }

    /// Stops the swarm, and closes its tool providers. A durable swarm's agents finish the effects that are
    /// under way, and carry on at its next start or in another process; any other's are killed.
    pub async fn close(&self) {
        let core = self.core();
        if core.check_open().is_err() {
            return;
        }
        if !core.settings.is_durable {
            let _ = self.kill_all().await;
        } else if !core.is_manual.load(Ordering::Acquire) {
            core.is_draining.store(true, Ordering::Release);
            first(core.drain(), tokio::time::sleep(core.settings.grace)).await;
        }
        for member in self.0.stop() {
            while !member.release() {
                tokio::task::yield_now().await;
            }
        }
        let tidy = async {
            if let Some(budget) = &core.settings.budget {
                let _ = core.roster.share_spending(budget).await;
            }
            let _ =
                core.settings.mailboxes.remove_through(&self.0.seat.desk.mailbox, u64::MAX).await;
        };
        first(tidy, tokio::time::sleep(FAREWELL)).await;
        lock(&self.0.hold).take();
        first(core.settings.store.flush(), tokio::time::sleep(FAREWELL)).await;
        core.settings.providers.close().await;
    }
}

impl fmt::Debug for Swarm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Swarm").field("name", &self.core().settings.name).finish_non_exhaustive()
    }
}
