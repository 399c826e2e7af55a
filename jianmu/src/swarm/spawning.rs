//! Spawning: a ticket that a resume finds again, then the roster, then the agent's life.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use super::core::Core;
use super::limits::{check_depth, check_name};
use super::patience::until_answered;
use super::profile::{Identity, Name};
use super::role::Body;
use super::roster::Admitted;
use super::seat::Seat;
use super::{AgentHandle, Limit, Profile, Role, Spawn, SwarmError};
use crate::core::event::EventKind;
use crate::journal::ctx::Ctx;

use crate::mail::Address;

/// How far a stored run's spawn has come.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Ticket {
    /// An agent of this name may exist.
    Named(Name),
    Settled(Result<Profile, SwarmError>),
}

pub(super) fn check_channel(channel: &Address) -> Result<(), SwarmError> {
    match channel {
        Address::Group(name) | Address::Topic(name) => {
            check_name("the name of a group or a topic", name)
        }
        other => Err(SwarmError::Invalid(format!("{other} is not a group or a topic"))),
    }
}

impl Seat {
    /// `own_role` is that of a leaf, which the swarm need not know.
    pub async fn spawn(
        &self,
        order: Spawn,
        own_role: Option<Role>,
        cx: Option<&Ctx>,
    ) -> Result<AgentHandle, SwarmError> {
        let spawned = match cx.filter(|cx| cx.run_id().is_some()) {
            Some(cx) => self.spawn_durably(&order, own_role.as_ref(), cx).await,
            None => self.spawn_now(&order, own_role.as_ref()).await,
        };
        let agent = AgentHandle::new(self.clone(), spawned?);
        // After a resume, the child of a leaf waits for that to bring its role.
        if let Some(role) = own_role {
            self.core.adopt(agent.profile().name(), role).await;
        }
        Ok(agent)
    }

    async fn spawn_now(
        &self,
        order: &Spawn,
        own_role: Option<&Role>,
    ) -> Result<Profile, SwarmError> {
        self.count_spawn()?;
        loop {
            match self.create(self.name(order), order, own_role).await {
                Err(SwarmError::DuplicateId(_)) if order.id.is_none() => {}
                created => return created,
            }
        }
    }

    async fn spawn_durably(
        &self,
        order: &Spawn,
        own_role: Option<&Role>,
        cx: &Ctx,
    ) -> Result<Profile, SwarmError> {
        let slot = cx.slot("spawn");
        let mut ticket = match slot.get().await {
            Some(ticket) => ticket,
            None => self.count_spawn().map_or_else(
                |error| Ticket::Settled(Err(error)),
                |()| Ticket::Named(self.name(order)),
            ),
        };
        loop {
            slot.put(&ticket);
            let name = match ticket {
                Ticket::Named(name) => name,
                Ticket::Settled(spawned) => return spawned,
            };
            self.desk.stored().await;
            ticket = match until_answered(|| self.create(name.clone(), order, own_role)).await {
                Err(SwarmError::DuplicateId(_)) if order.id.is_none() => {
                    Ticket::Named(self.name(order))
                }
                created => Ticket::Settled(created),
            };
        }
    }

    fn count_spawn(&self) -> Result<(), SwarmError> {
        let (Some(parent), settings) = (&self.profile, &self.core.settings) else { return Ok(()) };
        let reached = |limit, value| Err(self.core.reached(self.desk.id.as_ref(), limit, value));
        if parent.depth() >= settings.max_depth {
            return reached(Limit::Depth, settings.max_depth.into());
        }
        if self.desk.papers().ledger.spawned >= settings.max_spawns {
            return reached(Limit::Spawns, settings.max_spawns);
        }
        self.desk.write(|ledger| ledger.spawned += 1);
        Ok(())
    }

    fn name(&self, order: &Spawn) -> Name {
        let numbered = || {
            format!("{}-{}", order.role, self.core.last_number.fetch_add(1, Ordering::Relaxed) + 1)
        };
        Name { id: order.id.clone().unwrap_or_else(numbered).into(), key: self.core.new_key() }
    }

    async fn create(
        &self,
        name: Name,
        order: &Spawn,
        own_role: Option<&Role>,
    ) -> Result<Profile, SwarmError> {
        let core = self.core.clone();
        core.check_open()?;
        let role = own_role.map_or_else(|| core.role(&order.role), Ok)?.clone();
        check_name("an agent's id", &name.id)?;
        check_depth("the metadata", &order.metadata.clone().into())?;
        let mut channels = Vec::new();
        for channel in &order.channels {
            check_channel(channel)?;
            channels.extend((!channels.contains(channel)).then(|| channel.clone()));
        }
        let task = order.task.as_ref().map_err(|why| {
            SwarmError::Invalid(format!("the task cannot be turned into JSON: {why}"))
        })?;
        let draft = Profile(Arc::new(Identity {
            name,
            role: order.role.clone(),
            task: core.payload(task)?,
            serial: 0,
            depth: self.profile.as_ref().map_or(0, |parent| parent.depth() + 1),
            parent: self.profile.as_ref().map(|parent| parent.name().clone()),
            bond: order.bond,
            budget: order.budget.clone(),
            metadata: order.metadata.clone(),
        }));
        let body = role.body(&draft, &core)?;
        let admission = core.clone().admit(draft, channels, role, body);
        let admitted = match core.settings.is_durable {
            // A spawner that is halted must not leave an agent listed that nothing runs.
            true => core
                .runtime
                .spawn(tracing::Instrument::in_current_span(admission))
                .await
                .unwrap_or(Err(SwarmError::Closed)),
            false => admission.await,
        };
        match admitted {
            Err(SwarmError::Limit { limit, value }) => {
                Err(core.reached(self.desk.id.as_ref(), limit, value))
            }
            Err(SwarmError::DuplicateId(id)) if order.or_existing && order.id.is_some() => {
                core.profile_of(&id).await?.ok_or(SwarmError::DuplicateId(id))
            }
            other => other,
        }
    }
}

impl Role {
    pub(super) fn body(&self, profile: &Profile, core: &Core) -> Result<Box<dyn Body>, SwarmError> {
        (self.make)(profile, core).map_err(|error| {
            SwarmError::Invalid(format!("the role `{}` cannot make this agent: {error}", self.name))
        })
    }
}

impl Core {
    async fn adopt(self: &Arc<Self>, child: &Name, role: Role) {
        if let Some(member) = self.member(child) {
            member.adopt(role);
        } else if self.settings.is_clustered {
            let live = super::patience::patiently(|| self.roster.live(&child.id)).await;
            live.filter(|live| live.profile.name() == child)
                .into_iter()
                .for_each(|live| self.host(live, Some(role.clone()), None, None));
        }
    }

    pub fn role(&self, name: &str) -> Result<&Role, SwarmError> {
        let roles = &self.settings.roles;
        roles.get(name).ok_or_else(|| SwarmError::UnknownRole {
            role: name.to_owned(),
            known: roles.keys().cloned().collect(),
        })
    }

    async fn admit(
        self: Arc<Self>,
        draft: Profile,
        channels: Vec<Address>,
        role: Role,
        body: Box<dyn Body>,
    ) -> Result<Profile, SwarmError> {
        let turn = self.roster.writing.lock().await;
        self.check_open()?;
        let (live, body) =
            match self.roster.admit(&draft.0, &channels, self.settings.max_agents).await? {
                Admitted::New(live) => {
                    let parent = live.profile.parent().map(String::from);
                    self.emit(Some(&draft.name().id), || EventKind::AgentSpawned {
                        role: role.name.clone(),
                        parent,
                    });
                    (live, Some(body))
                }
                // It may have been listed, and no more.
                Admitted::Earlier(profile) => match self.roster.live(profile.id()).await? {
                    Some(live)
                        if live.profile.name() == profile.name()
                            && self.member(profile.name()).is_none() =>
                    {
                        (live, None)
                    }
                    _ => return Ok(profile),
                },
            };
        let profile = live.profile.clone();
        if self.settings.is_clustered {
            // Other processes number their agents too.
            self.last_number.fetch_max(profile.0.serial, Ordering::Relaxed);
        }
        if self.is_roaming(&profile) {
            drop(turn);
            super::patience::patiently(|| self.enqueue(&profile)).await;
        } else {
            self.host(live, Some(role), body, None);
        }
        Ok(profile)
    }
}
