//! A swarm's settings.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::core::Core;
use super::providers::Providers;
use super::{Profile, Restart, Role, RoleSet, Swarm, SwarmError};
use crate::agent::{Agent, Budget};
use crate::core::hub::{Events, Hub};
use crate::host::HostLimits;
use crate::store::{MailStore, Memory, Store};
use crate::tool::ToolProvider;

/// How many agents a process loads from the store at once. It is small, so that processes which are woken
/// together each get some agents.
const MAX_LOADING: usize = 16;

type ChangeAgent = dyn Fn(Agent, &Profile) -> Agent + Send + Sync;

#[derive(Clone)]
pub(super) struct Settings {
    pub name: String,
    pub roles: BTreeMap<String, Arc<Role>>,
    /// The names of the skills that name each role.
    pub skills_by_role: BTreeMap<String, Vec<String>>,
    /// Holds the list of agents, and if the swarm is durable, their runs.
    pub store: Arc<dyn Store>,
    pub mail_store: Arc<dyn MailStore>,
    pub is_durable: bool,
    pub is_manual: bool,
    pub is_clustered: bool,
    pub host_limits: HostLimits,
    pub events: Arc<Hub>,
    pub restart: Restart,
    pub budget: Option<Budget>,
    pub extensions: Vec<Arc<dyn Any + Send + Sync>>,
    pub agent_defaults: Vec<Arc<ChangeAgent>>,
    pub providers: Providers,
    pub max_agents: u64,
    pub max_spawns: u64,
    pub max_depth: u32,
    pub max_hops: u32,
    pub max_message_bytes: usize,
    pub max_deliveries: u32,
    pub mailbox_capacity: usize,
}

/// Sets up a [`Swarm`]. Add [`roles`](Self::roles), [`attach`](Self::attach) a store if the agents are to
/// survive a restart, and call [`start`](Self::start). To start the swarm again after it has been closed,
/// keep a clone.
#[must_use]
pub struct SwarmBuilder(Settings);

impl SwarmBuilder {
    pub(super) fn new() -> Self {
        Self(Settings {
            name: "swarm".into(),
            roles: BTreeMap::new(),
            skills_by_role: BTreeMap::new(),
            store: Arc::new(Memory::new()),
            mail_store: Arc::new(Memory::new()),
            is_durable: false,
            is_manual: false,
            is_clustered: false,
            host_limits: HostLimits { concurrency: MAX_LOADING, ..HostLimits::default() },
            events: Arc::default(),
            restart: Restart::default(),
            budget: None,
            extensions: Vec::new(),
            agent_defaults: Vec::new(),
            providers: Providers::default(),
            max_agents: 100_000,
            max_spawns: 100_000,
            max_depth: 16,
            max_hops: 100,
            max_message_bytes: 256 << 10,
            max_deliveries: 3,
            mailbox_capacity: 1024,
        })
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.0);
        self
    }

    /// Adds roles, or one [`Role`]. A name that is added again replaces the earlier one.
    pub fn roles(self, roles: impl Into<RoleSet>) -> Self {
        self.with(|swarm| {
            swarm
                .roles
                .extend(roles.into().0.into_iter().map(|role| (role.name.clone(), Arc::new(role))))
        })
    }

    /// Makes the swarm durable: its agents and mail are kept in `store`, under `name`. If the store already
    /// has a swarm of that name, its agents carry on.
    pub fn attach(self, store: impl Store + MailStore + Clone, name: impl Into<String>) -> Self {
        self.attach_apart(store.clone(), store, name)
    }

    /// As [`attach`](Self::attach), with the mail kept in a store of its own.
    pub fn attach_apart(
        self,
        store: impl Store,
        mailboxes: impl MailStore,
        name: impl Into<String>,
    ) -> Self {
        self.with(|swarm| {
            swarm.store = Arc::new(store);
            swarm.mail_store = Arc::new(mailboxes);
            swarm.name = name.into();
            swarm.is_durable = true;
        })
    }

    /// Lets any number of processes start this attached swarm at once. Each claims the agents that have
    /// something to do, and takes over those of a process that dies.
    pub fn clustered(self) -> Self {
        self.with(|swarm| swarm.is_clustered = true)
    }

    /// Sets how long [`Swarm::close`] waits for effects that are under way. The default is 30 seconds.
    pub fn grace(self, grace: Duration) -> Self {
        self.with(|swarm| swarm.host_limits.grace = grace)
    }

    /// Sets how often in a row an agent's process may die without the agent storing a step in between. After
    /// that, the mail that the agent was handling becomes a dead letter. If it was handling none, the agent
    /// is stuck. The default is 5; 0 means 1.
    pub fn max_crashes(self, crashes: u32) -> Self {
        self.with(|swarm| swarm.host_limits.max_crashes = crashes.max(1))
    }

    /// Makes agents advance only when the host steps them, in the order of their spawning. It is for tests.
    pub fn manual(self) -> Self {
        self.with(|swarm| swarm.is_manual = true)
    }

    /// Sets when agents are restarted, unless their role has a rule of its own. The default is
    /// [`Restart::on_failure`].
    pub fn restart(self, restart: Restart) -> Self {
        self.with(|swarm| swarm.restart = restart)
    }

    /// Makes every agent count against `budget`. A durable swarm stores what has been spent.
    pub fn budget(self, budget: Budget) -> Self {
        self.with(|swarm| swarm.budget = Some(budget))
    }

    /// Gives every agent's runner this [extension](crate::Runner::extension), such as a
    /// [`ToolPolicy`](crate::tool::ToolPolicy), in place of any of its own of that type.
    pub fn extension<T: Any + Send + Sync>(self, value: T) -> Self {
        self.with(|swarm| swarm.extensions.push(Arc::new(value)))
    }

    /// Passes the agent of every [`Role::agent`] and [`Role::responder`] through `change`, to give them all
    /// one context builder, hook or catalog of skills, or to give each the model that suits its profile.
    /// Several changes apply in order, at each spawn and each resume.
    pub fn agent_defaults(
        self,
        change: impl Fn(Agent, &Profile) -> Agent + Send + Sync + 'static,
    ) -> Self {
        self.with(|swarm| swarm.agent_defaults.push(Arc::new(change)))
    }

    /// Gives the agent of every [`Role::agent`] and [`Role::responder`] those of `skills` whose
    /// [`role`](crate::skill::Skill::role) is its own or is not set, in place of any skills that it had. The tool
    /// `list_agents` shows which skills name each role, so that a model can choose whom to spawn.
    #[cfg(feature = "skill")]
    pub fn skills(mut self, skills: impl Into<crate::skill::SkillSet>) -> Self {
        let skills = skills.into();
        for skill in skills.iter().filter(|skill| !skill.is_manual_only()) {
            if let Some(role) = skill.role() {
                self.0
                    .skills_by_role
                    .entry(role.to_owned())
                    .or_default()
                    .push(skill.name().to_owned());
            }
        }
        self.agent_defaults(move |agent, profile| agent.skills(skills.for_role(profile.role())))
    }

    /// Adds a provider's tools to the agent of every [`Role::agent`] and [`Role::responder`]. Providers are
    /// asked once, in order, when the swarm starts, and are closed in reverse order. Of two tools with one
    /// name, the later is used.
    pub fn tool_provider(self, name: impl Into<String>, provider: impl ToolProvider) -> Self {
        self.with(|swarm| swarm.providers.list.push((name.into(), Arc::new(provider))))
    }

    /// Gives the agent of every [`Role::agent`] and [`Role::responder`] only these of the [swarm
    /// tools](fn@super::tools). By default they get all.
    pub fn swarm_tools(self, names: &[&str]) -> Self {
        self.with(|swarm| {
            swarm.providers.swarm_tools =
                Some(names.iter().map(|name| (*name).to_owned()).collect())
        })
    }

    /// Caps the agents that are alive at once. The default is 100,000.
    pub fn max_agents(self, agents: u64) -> Self {
        self.with(|swarm| swarm.max_agents = agents)
    }

    /// Caps the agents that one agent spawns in its life. The default is 100,000.
    pub fn max_spawns(self, agents: u64) -> Self {
        self.with(|swarm| swarm.max_spawns = agents)
    }

    /// Caps how many ancestors an agent has. The default is 16.
    pub fn max_depth(self, ancestors: u32) -> Self {
        self.with(|swarm| swarm.max_depth = ancestors)
    }

    /// Caps [`Mail::hops`](super::Mail::hops). The default is 100.
    pub fn max_hops(self, hops: u32) -> Self {
        self.with(|swarm| swarm.max_hops = hops)
    }

    /// Caps a payload or a task, as JSON. The default is 256 KiB.
    pub fn max_message_bytes(self, bytes: usize) -> Self {
        self.with(|swarm| swarm.max_message_bytes = bytes)
    }

    /// Sets how often an agent may fail on one piece of mail before that mail becomes a dead letter. The
    /// default is 3.
    pub fn max_deliveries(self, failures: u32) -> Self {
        self.with(|swarm| swarm.max_deliveries = failures)
    }

    /// Sets how much mail one agent's mailbox holds. A sender waits while the mailbox is full. The default is
    /// 1,024 pieces.
    pub fn mailbox_capacity(self, pieces: usize) -> Self {
        self.with(|swarm| swarm.mailbox_capacity = pieces)
    }

    /// Like [`Swarm::events`], but subscribes before the start. Stored agents run as soon as the swarm
    /// starts, so a later reader would miss their first events.
    pub fn events(&self) -> Events {
        self.0.events.subscribe()
    }

    /// Starts the swarm, on the Tokio runtime that this is called on, and any agents that its store holds.
    ///
    /// # Errors
    ///
    /// If a setting is 0 that cannot be, a provider or the store fails, another process has the swarm, or
    /// a stored agent's role is missing. What is stored is then unchanged.
    pub async fn start(self) -> Result<Swarm, SwarmError> {
        let Settings { max_deliveries, mailbox_capacity, name, .. } = &self.0;
        if *max_deliveries == 0 || *mailbox_capacity == 0 {
            return Err(SwarmError::Invalid(
                "`max_deliveries` and `mailbox_capacity` must be at least 1".into(),
            ));
        }
        if self.0.is_clustered && (self.0.is_manual || !self.0.is_durable) {
            return Err(SwarmError::Invalid(
                "a clustered swarm must be attached to a store, and cannot be manual".into(),
            ));
        }
        super::limits::check_name("a swarm's name", name)?;
        Swarm::open(Core::new(self.0).await?).await
    }
}

/// A clone has the same roles, settings and store, but events of its own.
impl Clone for SwarmBuilder {
    fn clone(&self) -> Self {
        let mut settings = Settings { events: Arc::default(), ..self.0.clone() };
        if !settings.is_durable {
            settings.store = Arc::new(Memory::new());
            settings.mail_store = Arc::new(Memory::new());
        }
        Self(settings)
    }
}

impl fmt::Debug for SwarmBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SwarmBuilder").field("roles", &self.0.roles.keys()).finish_non_exhaustive()
    }
}
