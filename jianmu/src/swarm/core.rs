//! What all parts of one swarm share.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{Notify, RwLock};
use tokio::task::JoinHandle;

use super::builder::Settings;
use super::monitor::Monitor;
use super::profile::Name;
use super::roster::{Roster, quoted};
use super::routing::mailbox::Mailbox;
use super::supervision::local::LocalAgent;
use super::supervision::news::AgentNews;
use super::weak_map::WeakMap;
use super::{Limit, Role, SwarmError, ToolOrigin};
use crate::core::board::Board;
use crate::core::event::{Event, EventKind};
use crate::core::lock;
use crate::host::{Host, RunLink};
use crate::tool::ToolSet;

/// How often to check something that cannot notify us of a change.
pub(super) const POLL: Duration = Duration::from_millis(100);

/// How many agents' boards are kept, beside those that a viewer asks for while their agents are in memory.
pub(super) const MAX_BOARDS: usize = 500;

type KeyedBoard = (Arc<str>, Arc<Board>);

pub(super) struct Core {
    pub settings: Settings,
    pub tools: ToolSet,
    pub tool_origins: Vec<ToolOrigin>,
    pub roster: Roster,
    pub monitor: Monitor,
    pub runtime: Handle,
    pub host: Arc<Host>,
    /// The task that claims the agents that are due.
    pub claiming: Mutex<Option<JoinHandle<()>>>,
    /// The agents that are in this process's memory, by id.
    pub local_agents: Mutex<HashMap<Arc<str>, Arc<LocalAgent>>>,
    /// The mailboxes of the host and of runs that are not agents, by key. In a cluster, also those of the
    /// local agents.
    pub mailboxes: WeakMap<Mailbox>,
    /// In a durable swarm, the means to tell those who wait for an agent about it, by the agent's key.
    pub news: WeakMap<AgentNews>,
    /// In a swarm with no store, the runs of ended agents whose unknown outcomes are open, by key.
    pub unsettled: Mutex<HashMap<Arc<str>, RunLink>>,
    /// The runs of the agents that this process has set aside, each with the step that it then had.
    pub unfit_agents: Mutex<HashMap<String, u64>>,
    /// Once a viewer watches the swarm: the boards of the latest agents, by key, oldest first.
    pub boards: OnceLock<Mutex<VecDeque<KeyedBoard>>>,
    /// Each spawn of a leaf's child holds this for reading until the child is listed, so a writer waits for them all.
    pub leaf_spawns: Arc<RwLock<()>>,
    /// Told when a reply to a child that has ended is kept for the next child.
    pub left_replies: Notify,
    pub is_manual: AtomicBool,
    /// While it is set, no agent is polled.
    pub is_frozen: AtomicBool,
    pub is_closed: AtomicBool,
    /// Told when an agent is woken in manual mode.
    pub stepper: Notify,
    /// The number in the last id that was made up.
    pub last_number: AtomicU64,
}

impl Core {
    pub async fn new(mut settings: Settings) -> Result<Arc<Self>, SwarmError> {
        let runtime = Handle::try_current()
            .map_err(|_| SwarmError::Invalid("a swarm needs a Tokio runtime".into()))?;
        let (tools, tool_origins) = settings.providers.open().await?;
        let monitor = Monitor::default();
        settings.budget = settings.budget.map(|budget| budget.of_swarm(monitor.spending.clone()));
        Ok(Arc::new(Self {
            roster: Roster::new(&settings),
            host: Host::new(settings.store.clone(), settings.host_limits),
            is_manual: settings.is_manual.into(),
            settings,
            tools,
            tool_origins,
            monitor,
            runtime,
            claiming: Mutex::default(),
            unfit_agents: Mutex::default(),
            local_agents: Mutex::default(),
            mailboxes: WeakMap::default(),
            news: WeakMap::default(),
            unsettled: Mutex::default(),
            boards: OnceLock::new(),
            leaf_spawns: Arc::default(),
            left_replies: Notify::new(),
            is_frozen: false.into(),
            is_closed: false.into(),
            stepper: Notify::new(),
            last_number: 0.into(),
        }))
    }

    /// A key that no other process or start has.
    pub fn new_key(&self) -> Arc<str> {
        format!("{:016x}", crate::core::unique()).into()
    }

    pub fn mailbox_name(&self, key: &str) -> String {
        format!("{}/{key}", self.settings.name)
    }

    pub fn run_id(&self, agent: &Name) -> String {
        format!("{}/{}/{}", self.settings.name, agent.id, agent.key)
    }

    /// The opposite of [`run_id`](Self::run_id).
    pub fn agent_of_run(&self, run: &str) -> Option<Name> {
        let (id, key) = run.get(self.settings.name.len() + 1..)?.rsplit_once('/')?;
        Some(Name { id: id.into(), key: key.into() })
    }

    pub fn queue(&self, role: &str) -> String {
        format!("swarm/{}/{role}", quoted(&self.settings.name))
    }

    /// The queues of the roles that this process has.
    pub fn queues(&self) -> Vec<String> {
        self.settings.roles.keys().map(|role| self.queue(role)).collect()
    }

    pub fn role(&self, name: &str) -> Result<&Arc<Role>, SwarmError> {
        let roles = &self.settings.roles;
        roles.get(name).ok_or_else(|| SwarmError::UnknownRole {
            role: name.to_owned(),
            known: roles.keys().cloned().collect(),
        })
    }

    pub fn local(&self, agent: &Name) -> Option<Arc<LocalAgent>> {
        lock(&self.local_agents)
            .get(&agent.id)
            .filter(|local| local.profile.name().key == agent.key)
            .cloned()
    }

    /// In the order of their spawning.
    pub fn all_local(&self) -> Vec<Arc<LocalAgent>> {
        let mut agents = Vec::from_iter(lock(&self.local_agents).values().cloned());
        agents.sort_by_key(|agent| agent.profile.0.serial);
        agents
    }

    /// If a viewer watches the swarm, has the agent show itself on a board, which outlasts it.
    pub fn keep_board(&self, agent: &Name, board: impl FnOnce() -> Option<Arc<Board>>) {
        let Some((boards, board)) = self.boards.get().and_then(|it| Some((it, board()?))) else {
            return;
        };
        let boards = &mut *lock(boards);
        boards.retain(|(key, _)| *key != agent.key);
        boards.drain(..(boards.len() + 1).saturating_sub(MAX_BOARDS));
        boards.push_back((agent.key.clone(), board));
    }

    pub fn is_manual(&self) -> bool {
        self.is_manual.load(Ordering::Acquire)
    }

    pub fn check_open(&self) -> Result<(), SwarmError> {
        if self.is_closed.load(Ordering::Acquire) { Err(SwarmError::Closed) } else { Ok(()) }
    }

    /// Fails in a clustered swarm, where one process cannot do `what`.
    pub fn check_alone(&self, what: &str) -> Result<(), SwarmError> {
        if self.settings.is_clustered {
            Err(SwarmError::Invalid(format!("one process of a cluster cannot {what}")))
        } else {
            Ok(())
        }
    }

    pub fn emit(&self, agent: Option<&Arc<str>>, kind: impl FnOnce() -> EventKind) {
        self.settings.events.send(|| Event::new(String::new(), kind()).of(agent.cloned()));
    }

    /// Emits the event for a limit that has been reached, and gives the error.
    pub fn reached(&self, agent: Option<&Arc<str>>, limit: Limit, value: u64) -> SwarmError {
        self.emit(agent, || EventKind::LimitReached { limit: limit.to_string() });
        SwarmError::Limit { limit, value }
    }
}
