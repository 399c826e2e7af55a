//! A swarm, as its host holds it.

use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokio::task::AbortHandle;

use super::core::Core;
use super::limits::{check_channel, check_name};
use super::roster::records::Kill;
use super::roster::{GROUP, UNSETTLED};
use super::routing::participant::Participant;
use super::routing::sending::Letter;
use super::supervision::local::LocalAgent;
use super::{
    Address, AgentHandle, DeadLetter, GroupProfile, MailId, Profile, Spawn, SwarmBuilder,
    SwarmError, ToolOrigin,
};
use crate::core::event::EventKind;
use crate::core::future::first;
use crate::core::hub::Events;
use crate::core::lock;
use crate::core::request::Request;
use crate::store::Hold;

/// How long `close` waits for each of its last calls to the store, which may be unreachable.
const CLOSE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);

/// A running swarm: agents that send each other mail. [`Swarm::builder`] makes one, and the [module](super)
/// has an example. Clones share the swarm.
///
/// The agents stop when the last clone, and the last of the host's [`AgentHandle`]s, are dropped. In a
/// durable swarm they stay as they were last stored, and carry on at its next start. To let them finish the
/// effects that are under way, call [`close`](Self::close).
#[derive(Clone)]
pub struct Swarm(pub(super) Arc<Owner>);

/// What the host's handles share. Dropping it stops the swarm.
pub(super) struct Owner {
    host: Participant,
    /// Shows other processes that this one runs the swarm.
    hold: Mutex<Option<Box<dyn Hold>>>,
    monitor: AbortHandle,
}

impl Owner {
    /// Stops the swarm. Gives the agents that were being polled, whose runners are not dropped yet.
    fn stop(&self) -> Vec<Arc<LocalAgent>> {
        let core = &self.host.core;
        core.is_closed.store(true, Ordering::Release);
        self.monitor.abort();
        core.stop_claiming();
        let polled = core.release_all();
        for news in core.news.values() {
            news.tell_all();
        }
        // These runs refer to the swarm, so keeping them would keep it alive for ever.
        let unsettled = std::mem::take(&mut *lock(&core.unsettled));
        drop(unsettled);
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
    /// Starts a builder for a swarm that has no roles yet, and is kept in memory.
    pub fn builder() -> SwarmBuilder {
        SwarmBuilder::new()
    }

    pub(super) async fn open(core: Arc<Core>) -> Result<Self, SwarmError> {
        let key = core.new_key();
        let opened = async {
            core.roster.head().await?;
            let hold = core.enter(&key).await?;
            if let Some(budget) = &core.settings.budget {
                core.roster.share_spending(budget).await?;
            }
            let _turn = core.roster.writing.lock().await;
            core.load().await.map(|()| Some(hold))
        };
        match opened.await {
            Ok(hold) => {
                let monitor = core.runtime.spawn(core.clone().watch()).abort_handle();
                Ok(Self(Arc::new(Owner {
                    host: Participant::guest(&core, key, false),
                    hold: hold.into(),
                    monitor,
                })))
            }
            Err(error) => {
                core.release_all();
                core.settings.providers.close().await;
                Err(error)
            }
        }
    }

    pub(super) fn core(&self) -> &Arc<Core> {
        &self.0.host.core
    }

    fn handle_of(&self, profile: Profile) -> AgentHandle {
        let mut agent = AgentHandle::new(self.0.host.clone(), profile);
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
    /// As [`spawn`](Self::spawn), or if the id is taken.
    pub async fn spawn_with(&self, order: Spawn) -> Result<AgentHandle, SwarmError> {
        Ok(self.handle_of(self.0.host.spawn(&order, None).await?))
    }

    /// The agent of this id, alive or ended. A swarm with no store remembers the last 10,000 that ended.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn agent(&self, id: &str) -> Result<Option<AgentHandle>, SwarmError> {
        Ok(self.core().profile_of(id).await?.map(|profile| self.handle_of(profile)))
    }

    /// The agents that are alive, in the order of their spawning.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn agents(&self) -> Result<Vec<AgentHandle>, SwarmError> {
        let profiles = self.core().profiles().await?.into_iter();
        Ok(profiles.map(|profile| self.handle_of(profile)).collect())
    }

    /// The ids of a group's members, or of a topic's subscribers.
    ///
    /// # Errors
    ///
    /// If `channel` is neither, or the store fails.
    pub async fn members(&self, channel: &Address) -> Result<Vec<String>, SwarmError> {
        check_channel(channel)?;
        let members = self.core().roster.subscribers(channel).await?;
        Ok(members.iter().map(|agent| agent.id.to_string()).collect())
    }

    /// The group of this name. Gives `None` if it has neither members nor metadata.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn group(&self, name: &str) -> Result<Option<GroupProfile>, SwarmError> {
        let roster = &self.core().roster;
        let members = self.members(&Address::group(name)).await?;
        let metadata: Map<_, _> =
            roster.read(roster.key(GROUP, name)).await?.value.unwrap_or_default();
        let exists = !(members.is_empty() && metadata.is_empty());
        Ok(exists.then(|| GroupProfile { id: name.to_owned(), members, metadata }))
    }

    /// Stores the host's own values with a group, in place of any earlier ones. They are kept even when the
    /// group has no members.
    ///
    /// # Errors
    ///
    /// If the name or the values are past the limits of a message, or the store fails.
    pub async fn set_group_metadata(
        &self,
        name: &str,
        metadata: Map<String, Value>,
    ) -> Result<(), SwarmError> {
        check_name("the name of a group", name)?;
        self.core().payload(&metadata)?;
        Ok(self.core().roster.put(GROUP, name, Some(&metadata).filter(|it| !it.is_empty())).await?)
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
        Ok(self.0.host.send(Letter::To(to.into()), self.core().payload(payload), None).await?.0)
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
        self.0.host.request(agent, self.core().payload(payload), None).await
    }

    /// Every request that waits for an answer, each with the agent on which to call `resolve`. That includes
    /// the unknown outcomes of agents that have ended.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn requests(&self) -> Result<Vec<(AgentHandle, Request)>, SwarmError> {
        let mut all = Vec::new();
        for agent in self.agents().await? {
            all.extend(agent.requests().await?.into_iter().map(|request| (agent.clone(), request)));
        }
        for profile in self.core().roster.all::<Profile>(UNSETTLED).await? {
            let agent = self.handle_of(profile);
            all.extend(
                agent.unknown_outcomes().await?.into_iter().map(|request| (agent.clone(), request)),
            );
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
        Ok(settings.mail_store.dead_letters(&settings.name, agent, limit).await?)
    }

    /// A reader of the events from now on: the swarm's own, and those inside each agent.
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
    /// If the agent has an unknown outcome that is still open, or the store fails.
    pub async fn forget(&self, id: &str) -> Result<bool, SwarmError> {
        let core = self.core();
        let Some(ended) = core.roster.ended(id).await? else { return Ok(false) };
        if let Some(request) =
            self.handle_of(ended.profile.clone()).unknown_outcomes().await?.first()
        {
            return Err(SwarmError::Invalid(format!(
                "the agent `{id}` still asks \"{request}\"; resolve that first"
            )));
        }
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
            for agent in &agents {
                self.core().kill(agent.profile().name(), Kill::ByHandle).await?;
            }
            for agent in agents {
                agent.kill().await?;
            }
        }
    }

    /// Stops the swarm, and closes its tool providers. A durable swarm's agents finish the effects that are
    /// under way, and carry on at its next start or in another process. In any other swarm, the agents are
    /// killed.
    pub async fn close(&self) {
        let core = self.core();
        if core.check_open().is_err() {
            return;
        }
        if !core.settings.is_durable {
            let _ = self.kill_all().await;
        } else if !core.is_manual() {
            let limit = core.settings.host_limits.grace.saturating_add(CLOSE_TIMEOUT);
            first(core.drain(), tokio::time::sleep(limit)).await;
        }
        for agent in self.0.stop() {
            while !agent.release() {
                tokio::task::yield_now().await;
            }
        }
        let tidy = async {
            if let Some(budget) = &core.settings.budget {
                let _ = core.roster.share_spending(budget).await;
            }
            let mailbox = core.mailbox_name(&self.0.host.mailbox.key);
            let _ = core.settings.mail_store.remove_through(&mailbox, u64::MAX).await;
        };
        first(tidy, tokio::time::sleep(CLOSE_TIMEOUT)).await;
        lock(&self.0.hold).take();
        first(core.settings.store.flush(), tokio::time::sleep(CLOSE_TIMEOUT)).await;
        core.settings.providers.close().await;
    }
}

impl fmt::Debug for Swarm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Swarm").field("name", &self.core().settings.name).finish_non_exhaustive()
    }
}
