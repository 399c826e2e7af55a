//! What all parts of one swarm share.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Notify;

use super::builder::Settings;
use super::desk::Desk;
use super::member::Member;
use super::monitor::Monitor;
use super::profile::Name;
use super::roster::Roster;
use super::{Limit, SwarmError, ToolOrigin};
use crate::core::event::{Event, EventKind};
use crate::core::lock;
use crate::tool::ToolSet;

/// How often what has no way to tell us of a change is looked at.
pub(super) const POLL: Duration = Duration::from_millis(100);

pub(super) struct Core {
    pub settings: Settings,
    pub tools: ToolSet,
    pub tool_origins: Vec<ToolOrigin>,
    pub roster: Roster,

    pub monitor: Monitor,
    pub runtime: Handle,
    /// The agents that run in this process.
    pub members: Mutex<HashMap<Arc<str>, Arc<Member>>>,
    /// The host's desk, and those of runs that are no agents, by key. In a cluster, the agents' too.
    pub guests: Mutex<HashMap<Arc<str>, Weak<Desk>>>,
    pub is_manual: AtomicBool,
    /// While it is set, no agent is polled.
    pub is_frozen: AtomicBool,
    pub is_closed: AtomicBool,
    /// Set while it closes, when it claims no more agents.
    pub is_draining: AtomicBool,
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
        settings.budget = settings.budget.map(|budget| budget.of_swarm(monitor.charged.clone()));
        Ok(Arc::new(Self {
            roster: Roster::new(&settings),
            is_manual: settings.is_manual.into(),
            settings,
            tools,
            tool_origins,

            monitor,
            runtime,
            members: Mutex::default(),
            guests: Mutex::default(),
            is_frozen: false.into(),
            is_closed: false.into(),
            is_draining: false.into(),
            stepper: Notify::new(),
            last_number: 0.into(),
        }))
    }

    /// One that no other process or start has.
    pub fn new_key(&self) -> Arc<str> {
        format!("{:016x}", crate::core::unique()).into()
    }

    pub fn mailbox(&self, key: &str) -> String {
        format!("{}/{key}", self.settings.name)
    }

    pub fn run_id(&self, agent: &Name) -> String {
        format!("{}/{}/{}", self.settings.name, agent.id, agent.key)
    }

    pub fn member(&self, agent: &Name) -> Option<Arc<Member>> {
        lock(&self.members)
            .get(&agent.id)
            .filter(|member| member.profile.name().key == agent.key)
            .cloned()
    }

    pub fn list_desk(&self, desk: &Arc<Desk>) {
        let guests = &mut *lock(&self.guests);
        // The map is swept when it would otherwise grow.
        if guests.len() == guests.capacity() {
            guests.retain(|_, desk| desk.strong_count() > 0);
        }
        guests.insert(desk.key.clone(), Arc::downgrade(desk));
    }

    /// In the order of their spawning.
    pub fn all_members(&self) -> Vec<Arc<Member>> {
        let mut members = Vec::from_iter(lock(&self.members).values().cloned());
        members.sort_by_key(|member| member.profile.0.serial);
        members
    }

    pub fn check_open(&self) -> Result<(), SwarmError> {
        if self.is_closed.load(Ordering::Acquire) { Err(SwarmError::Closed) } else { Ok(()) }
    }

    pub fn check_alone(&self, what: &str) -> Result<(), SwarmError> {
        if self.settings.is_clustered {
            Err(SwarmError::Invalid(format!("one process of a cluster cannot {what}")))
        } else {
            Ok(())
        }
    }

    pub fn check_attached(&self, what: &str) -> Result<(), SwarmError> {
        if self.settings.is_durable {
            Ok(())
        } else {
            Err(SwarmError::Invalid(format!("{what} needs a swarm that is attached to a store")))
        }
    }

    pub fn emit(&self, agent: Option<&Arc<str>>, kind: impl FnOnce() -> EventKind) {
        self.settings.events.send(|| Event::new(String::new(), kind()).of(agent.cloned()));
    }

    pub fn reached(&self, agent: Option<&Arc<str>>, limit: Limit, value: u64) -> SwarmError {
        self.emit(agent, || EventKind::LimitReached { limit: limit.to_string() });
        SwarmError::Limit { limit, value }
    }
}
