//! Taking agents into this process's memory, and letting them go.

use std::collections::hash_map::Entry;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::local::{LocalAgent, Phase};
use super::supervisor::{Stored, Supervisor};
use crate::core::future::first;
use crate::core::lock;
use crate::host::{HeldRun, HostedRun, Listener, SpawnedIn};
use crate::store::{Release, StoreError, Topic};
use crate::swarm::core::{Core, POLL};
use crate::swarm::profile::Name;
use crate::swarm::retry::retry_store;
use crate::swarm::roster::records::{FORMAT, Live};
use crate::swarm::{Profile, Role, SwarmError};

/// An agent on its way into memory.
pub(super) struct Arrival {
    pub live: Live,
    pub role: Arc<Role>,
    /// The agent's run, if the spawn has made that already.
    pub run: Option<HostedRun>,
    /// In a durable swarm, its hold, if that has been taken already.
    pub held: Option<HeldRun>,
    /// In a durable swarm, a listener for the agent's orders. It began before `live` was read, so it misses none.
    pub listener: Option<Listener>,
}

impl Core {
    pub(super) fn listen_for_orders(&self, agent: &Name) -> Option<Listener> {
        let listen = || Listener::new(&*self.settings.store, &self.run_id(agent), Topic::Inbox);
        self.settings.is_durable.then(listen)
    }

    /// Runs an agent of the roster in this process, unless it is here already.
    pub(super) fn host(self: &Arc<Self>, Arrival { live, role, run, held, listener }: Arrival) {
        let agent = Arc::new(LocalAgent::new(self, live.profile, live.orders));
        let run = run.map(Arc::new);
        agent.status().run = run.as_ref().map(Arc::downgrade).unwrap_or_default();
        let is_held = held.is_some();
        let supervisor = Supervisor {
            core: self.clone(),
            agent: agent.clone(),
            role,
            earlier: live.earlier,
            spawner: SpawnedIn::here(),
            stored: listener.map(|listener| {
                Box::new(Stored { held, listener: listener.into(), parked: live.parked })
            }),
        };
        agent.set_task(supervisor.into_task(run));
        let displaced = match lock(&self.local_agents).entry(agent.profile.name().id.clone()) {
            Entry::Occupied(other)
                if !is_held && other.get().profile.name() == agent.profile.name() =>
            {
                Some(agent.clone())
            }
            // This process has lost the other's run, and not noticed yet; or the other has ended.
            Entry::Occupied(mut other) => Some(other.insert(agent.clone()))
                .filter(|it| it.profile.name() == agent.profile.name()),
            Entry::Vacant(free) => {
                free.insert(agent.clone());
                None
            }
        };
        if let Some(displaced) = displaced {
            displaced.release();
            if Arc::ptr_eq(&displaced, &agent) {
                return;
            }
        }
        if self.settings.is_clustered {
            self.mailboxes.insert(&agent.mailbox.key, &agent.mailbox);
        }
        if self.check_open().is_err() {
            self.give_up(&agent);
        } else if self.is_manual() {
            self.stepper.notify_one();
        } else {
            self.launch(agent);
        }
    }

    /// Runs an agent that no claim will bring here. With no `role`, it can only be killed.
    pub async fn host_unclaimed(
        self: &Arc<Self>,
        agent: &Name,
        role: Option<Arc<Role>>,
    ) -> Result<(), StoreError> {
        if self.local(agent).is_some() || !self.settings.is_durable {
            return Ok(());
        }
        let listener = self.listen_for_orders(agent);
        let Some(live) = self.roster.live_as(agent).await? else { return Ok(()) };
        let registered =
            || self.role(live.profile.role()).ok().filter(|_| live.profile.is_queued()).cloned();
        let role = role
            .or_else(registered)
            .unwrap_or_else(|| Arc::new(Role::stand_in(live.profile.role())));
        let run = role.make_run(&live.profile, self).ok();
        self.host(Arrival { live, role, run, held: None, listener });
        Ok(())
    }

    pub fn launch(self: &Arc<Self>, agent: Arc<LocalAgent>) {
        let (core, mut is_known) = (self.clone(), false);
        self.runtime.spawn(poll_fn(move |context| {
            if !std::mem::replace(&mut is_known, true) {
                agent.listen(context.waker());
            }
            agent.poll(&core, context)
        }));
    }

    /// Takes `agent` off the list of this process's agents, unless another agent with the same id has replaced it.
    pub(super) fn dismiss(&self, agent: &Arc<LocalAgent>) {
        let agents = &mut *lock(&self.local_agents);
        if agents.get(agent.profile.id()).is_some_and(|listed| Arc::ptr_eq(listed, agent)) {
            agents.remove(agent.profile.id());
        }
    }

    /// Drops an agent from memory, and leaves it as it is stored.
    pub(super) fn give_up(&self, agent: &Arc<LocalAgent>) {
        self.dismiss(agent);
        agent.release();
        self.monitor.note_activity();
    }

    /// Gives up every agent. Gives those whose runners are not dropped yet.
    pub fn release_all(&self) -> Vec<Arc<LocalAgent>> {
        let agents = Vec::from_iter(lock(&self.local_agents).drain().map(|(_, agent)| agent));
        agents.into_iter().filter(|agent| !agent.release()).collect()
    }

    /// From now on, takes in the agents that are due.
    pub fn start_claiming(self: &Arc<Self>) {
        if self.settings.is_durable && !self.is_manual() {
            let core = self.clone();
            let claiming = async move {
                let queues = core.queues();
                let serving = core.host.serve(&queues, |held| core.clone().take_over(held));
                first(serving, core.keep_retrying_stuck()).await
            };
            if let Some(earlier) = lock(&self.claiming).replace(self.runtime.spawn(claiming)) {
                earlier.abort();
            }
        }
    }

    /// Aborts the task that claims agents, and gives its handle, with which to wait for its end.
    pub fn stop_claiming(&self) -> Option<tokio::task::JoinHandle<()>> {
        lock(&self.claiming).take().inspect(|claiming| claiming.abort())
    }

    pub(super) async fn take_over(self: Arc<Self>, mut held: HeldRun) {
        let Some(agent) = self.agent_of_run(&held.id) else {
            return held.release(Release::Done).await;
        };
        let listener = self.listen_for_orders(&agent);
        let mut live = retry_store(|| self.roster.live_as(&agent)).await;
        if live.as_ref().is_some_and(|live| live.stuck.is_some()) {
            live = retry_store(|| self.roster.change(&agent, |live| live.stuck = None)).await;
        }
        match live.and_then(|live| Some((self.role(live.profile.role()).ok()?.clone(), live))) {
            Some((role, live)) => {
                self.host(Arrival { live, role, run: None, held: Some(held), listener })
            }
            // Its last owner died just after it had ended, or its spawner just before it was listed.
            None => {
                held.exempt();
                self.clean_up_after_end(&agent).await;
                held.release(Release::Done).await;
                self.monitor.note_activity();
            }
        }
    }

    pub async fn enqueue(&self, agent: &Profile) -> Result<(), StoreError> {
        if !agent.is_queued() {
            return Ok(());
        }
        self.settings.store.enqueue(&self.run_id(agent.name()), &self.queue(agent.role())).await
    }

    /// Readies the stored agents to carry on. If one's role is missing, nothing is changed. The caller has the
    /// turn to write.
    pub async fn load(self: &Arc<Self>) -> Result<(), SwarmError> {
        let head = self.roster.head().await?;
        self.last_number.fetch_max(head.spawned, Ordering::Relaxed);
        let is_old = head.format < FORMAT;
        let agents =
            if is_old || self.is_manual() { self.roster.all_live().await? } else { Vec::new() };
        let queued = || agents.iter().map(|agent| &agent.profile).filter(|agent| agent.is_queued());
        if !self.settings.is_clustered {
            for role in head.roles.keys().map(String::as_str).chain(queued().map(Profile::role)) {
                self.role(role)?;
            }
        }
        if is_old {
            for agent in queued() {
                self.enqueue(agent).await?;
            }
            self.roster.upgrade(&agents).await?;
        }
        // This release may be able to load the agents that an earlier release could not.
        self.retry_stuck().await?;
        if self.is_manual() {
            for agent in queued() {
                self.host_unclaimed(agent.name(), None).await?;
            }
        }
        self.start_claiming();
        Ok(())
    }

    /// Has every agent handed over to its store, once its effects under way have ended.
    pub async fn drain(&self) {
        self.host.stop();
        while !lock(&self.local_agents).is_empty() {
            tokio::time::sleep(POLL / 20).await;
            for agent in self.all_local() {
                if agent.unless_polled(|_| agent.status().phase) == Some(Phase::Between) {
                    self.give_up(&agent);
                }
            }
        }
        self.stop_claiming();
        self.host.all_released().await;
    }

    pub fn thaw(&self) {
        self.is_frozen.store(false, Ordering::Release);
        for agent in self.all_local() {
            agent.wake();
        }
    }

    pub async fn profile_of(&self, id: &str) -> Result<Option<Profile>, SwarmError> {
        // In this order, an agent that ends in between is found.
        Ok(match self.roster.live(id).await? {
            Some(live) => Some(live.profile),
            None => self.roster.ended(id).await?.map(|ended| ended.profile),
        })
    }

    pub async fn profiles(&self) -> Result<Vec<Profile>, SwarmError> {
        Ok(self.roster.all_live().await?.into_iter().map(|live| live.profile).collect())
    }
}
