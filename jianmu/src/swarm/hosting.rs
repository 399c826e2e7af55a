//! Taking agents into this process, and letting them go.

use std::future::poll_fn;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::Notify;

use super::core::{Core, POLL};
use super::desk::Desk;
use super::life::Life;
use super::member::{KILL, Links, Member, PAUSE, STILL, WOKEN};
use super::patience::patiently;
use super::profile::Bond;
use super::profile::Name;
use super::role::Body;
use super::roster::{Ended, Live};
use super::{Profile, Role, SwarmError};
use crate::core::future::first;
use crate::core::lock;
use crate::store::{Hold, StoreError};
use crate::tick::watch::spans::SpawnedIn;
use crate::tree::Backoff;

impl Core {
    /// Runs an agent of the roster in this process. With no `role`, it waits for its leaf to bring one.
    pub fn host(
        self: &Arc<Self>,
        Live { profile, paused, .. }: Live,
        role: Option<Role>,
        body: Option<Box<dyn Body>>,
        hold: Option<Arc<dyn Hold>>,
    ) {
        let Name { id, key } = profile.name().clone();
        let member = Arc::new(Member {
            desk: Arc::new(Desk::new(self, key, Some(id.clone()))),
            profile,
            ended: OnceLock::new(),
            changed: Notify::new(),
            orders: (WOKEN | if paused { PAUSE } else { 0 }).into(),
            life: Mutex::default(),
            links: Links {
                hold: hold.as_ref().map(Arc::downgrade),
                spawner: SpawnedIn::here(),
                ..Links::default()
            }
            .into(),
        });
        *lock(&member.life) = Some(Box::pin(
            Life { core: self.clone(), member: member.clone(), hold }
                .live(role.map(Box::new), body),
        ));
        if self.settings.is_clustered {
            self.list_desk(&member.desk);
        }
        lock(&self.members).insert(id, member.clone());
        if self.check_open().is_err() {
            member.release();
        } else if self.is_manual.load(Ordering::Acquire) {
            self.stepper.notify_one();
        } else {
            self.launch(member);
        }
    }

    pub fn launch(self: &Arc<Self>, member: Arc<Member>) {
        let (core, mut is_known) = (self.clone(), false);
        self.runtime.spawn(poll_fn(move |task| {
            if !std::mem::replace(&mut is_known, true) {
                member.listen(task.waker());
            }
            member.poll(&core, task)
        }));
    }

    /// Takes it off the list of this process's agents, unless another of its id is there already.
    pub fn dismiss(&self, member: &Arc<Member>) {
        let members = &mut *lock(&self.members);
        if members.get(member.profile.id()).is_some_and(|listed| Arc::ptr_eq(listed, member)) {
            members.remove(member.profile.id());
        }
    }

    /// Gives up every agent, and leaves it as it is stored. Gives those whose runners are not dropped yet.
    pub fn release_all(&self) -> Vec<Arc<Member>> {
        let members = Vec::from_iter(lock(&self.members).drain().map(|(_, member)| member));
        members.into_iter().filter(|member| !member.release()).collect()
    }

    /// Waits until the agent has ended, wherever it runs.
    pub async fn ending_of(&self, agent: &Name) -> Result<Arc<Ended>, SwarmError> {
        let mut looks = 0;
        loop {
            if let Some(member) = self.member(agent)
                && let Some(ended) = member.ending().await?
            {
                return Ok(ended);
            }
            self.check_open()?;
            if let Some(ended) = Box::pin(patiently(|| self.stored_ending(agent))).await {
                return ended;
            }
            looks += 1;
            if self.member(agent).is_none() {
                Box::pin(tokio::time::sleep(
                    Backoff::doubling(POLL / 4).up_to(POLL * 5).after(looks),
                ))
                .await;
            }
        }
    }

    /// `None` while it is alive.
    async fn stored_ending(
        &self,
        agent: &Name,
    ) -> Result<Option<Result<Arc<Ended>, SwarmError>>, StoreError> {
        // While a snapshot is restored, the roster is in between.
        let _turn =
            if self.settings.is_clustered { None } else { Some(self.roster.writing.lock().await) };
        if self.roster.live(&agent.id).await?.is_some_and(|live| live.profile.name() == agent) {
            return Ok(None);
        }
        let ended =
            self.roster.ended(&agent.id).await?.filter(|ended| ended.profile.name() == agent);
        Ok(Some(
            ended
                .map(Arc::new)
                .ok_or_else(|| SwarmError::UnknownRecipient(agent.id.to_string().into())),
        ))
    }
}

impl Core {
    pub(super) async fn profile_of(&self, id: &str) -> Result<Option<Profile>, SwarmError> {
        // In this order, an agent that ends in between is found.
        Ok(match self.roster.live(id).await? {
            Some(live) => Some(live.profile),
            None => self.roster.ended(id).await?.map(|ended| ended.profile),
        })
    }

    pub(super) async fn profiles(&self) -> Result<Vec<Profile>, SwarmError> {
        Ok(self.roster.all_live().await?.into_iter().map(|live| live.profile).collect())
    }

    /// Runs the stored agents. If one's role is missing, none is started.
    pub(super) async fn load(self: &Arc<Self>) -> Result<(), SwarmError> {
        let agents = self.roster.all_live().await?;
        self.last_number.fetch_max(self.roster.spawned().await?, Ordering::Relaxed);
        if self.settings.is_clustered {
            // They may be from before the swarm was clustered, or their spawner may have died half-way.
            for agent in agents.iter().filter(|agent| self.is_roaming(&agent.profile)) {
                self.enqueue(&agent.profile).await?;
            }
            return Ok(());
        }
        if let Some(agent) = agents.first() {
            self.check_no_cluster(&agent.profile).await?;
        }
        let role_of = |profile: &Profile| {
            (profile.0.bond != Bond::Leaf).then(|| self.role(profile.role()).cloned()).transpose()
        };
        let roles =
            agents.iter().map(|agent| role_of(&agent.profile)).collect::<Result<Vec<_>, _>>()?;
        // A kill may have come between a parent's end and that of a child which it had just spawned.
        let keys = std::collections::HashSet::<_>::from_iter(
            agents.iter().map(|agent| agent.profile.name().key.clone()),
        );
        let is_orphan = |agent: &Profile| {
            agent.is_attached()
                && agent.0.parent.as_ref().is_some_and(|parent| !keys.contains(&parent.key))
        };
        // None runs until all are here, so that each finds its children.
        self.is_frozen.store(true, Ordering::Release);
        for (agent, role) in agents.into_iter().zip(roles) {
            let orphan = is_orphan(&agent.profile).then(|| agent.profile.name().clone());
            self.host(agent, role, None, None);
            orphan.and_then(|name| self.member(&name)).inspect(|member| member.mark(KILL));
        }
        self.thaw();
        Ok(())
    }

    /// A cluster takes no hold on the swarm's name, but shows by its hold on an agent.
    async fn check_no_cluster(&self, agent: &Profile) -> Result<(), SwarmError> {
        // The runners of a swarm that has just been dropped may take a moment to go.
        for _ in 0..20 {
            match self.settings.store.hold(&self.run_id(agent.name())).await {
                Err(StoreError::Held(_)) => tokio::time::sleep(POLL).await,
                other => return Ok(other.map(drop)?),
            }
        }
        Err(SwarmError::Invalid(format!(
            "another process runs agents of the swarm `{}`; to share it, make all `clustered()`",
            self.settings.name
        )))
    }

    pub(super) async fn drain(&self) {
        let mut drains = tokio::task::JoinSet::new();
        for member in self.all_members() {
            let Some(run) = member.run() else { continue };
            // One that is paused or between two runs is not driven, and stands as it is stored.
            let is_undriven = async move {
                while !member.has(STILL)
                    && member.ended.get().is_none()
                    && !member.is_between_runs()
                {
                    tokio::time::sleep(POLL / 10).await;
                }
            };
            drains.spawn(async move { first(run.journal.drain(&run.waker), is_undriven).await });
        }
        while drains.join_next().await.is_some() {}
    }

    pub(super) fn thaw(&self) {
        self.is_frozen.store(false, Ordering::Release);
        self.all_members().iter().for_each(|member| member.wake());
    }
}
