//! Who an agent is, and the order to spawn one.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Role;
use super::supervision::takeover::EarlierChild;
use crate::budget::{Budget, Limits};
use crate::mail::{Address, MailId};

/// An agent's id, and a unique key that tells it from any other agent that has had the same id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Name {
    pub id: Arc<str>,
    pub key: Arc<str>,
}

/// The facts about an agent that were fixed when it was spawned: its id, role, task and parent. It is cheap
/// to clone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Profile(pub(super) Arc<Identity>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Identity {
    #[serde(flatten)]
    pub name: Name,
    pub role: String,
    pub task: Value,
    /// How many agents were spawned before it.
    pub serial: u64,
    pub depth: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<Name>,
    #[serde(rename = "bond")]
    pub link: ParentLink,
    #[serde(flatten)]
    pub spawned_in: ParentsWork,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<Box<Limits>>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub metadata: Map<String, Value>,
}

/// Where in its parent's work an attached child was spawned.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ParentsWork {
    /// The scope of the spawn in the parent's journal.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub scope: String,
    /// The mail that the parent had in hand.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mail: Option<MailId>,
    /// Whether each attempt at that work spawns a child of its own.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_for_one_attempt: bool,
}

/// How an agent is tied to its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ParentLink {
    Detached,
    Attached,
    /// Attached, and awaited by a leaf, which supplies its role and needs no notice.
    Leaf,
}

impl Profile {
    /// The agent's id, which is also its address.
    pub fn id(&self) -> &str {
        &self.0.name.id
    }

    /// The name of its role.
    pub fn role(&self) -> &str {
        &self.0.role
    }

    /// Its task.
    pub fn task(&self) -> &Value {
        &self.0.task
    }

    /// The id of the agent that spawned it, if one did.
    pub fn parent(&self) -> Option<&str> {
        self.0.parent.as_ref().map(|parent| &*parent.id)
    }

    /// Whether the agent is killed when its parent ends, or gives up the work that spawned it.
    pub fn is_attached(&self) -> bool {
        self.0.parent.is_some() && self.0.link != ParentLink::Detached
    }

    /// How many ancestors it has.
    pub fn depth(&self) -> u32 {
        self.0.depth
    }

    /// What [`Spawn::metadata`] gave it.
    pub fn metadata(&self) -> &Map<String, Value> {
        &self.0.metadata
    }

    /// A budget with the name and the limits that [`Spawn::own_budget`] gave it, and with nothing spent.
    pub fn budget(&self) -> Option<Budget> {
        self.0.budget.as_deref().map(|limits| Budget::from_limits(limits).apart_from_run())
    }

    /// Whether any process that has the agent's role may claim it. A leaf's child runs only where its leaf
    /// does.
    pub(super) fn is_queued(&self) -> bool {
        self.0.link != ParentLink::Leaf
    }

    pub(super) fn name(&self) -> &Name {
        &self.0.name
    }
}

/// A group, as [`Swarm::group`](super::Swarm::group) gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupProfile {
    /// Its name.
    pub id: String,
    /// The ids of its present members.
    pub members: Vec<String>,
    /// What [`Swarm::set_group_metadata`](super::Swarm::set_group_metadata) gave it.
    pub metadata: Map<String, Value>,
}

/// The options for spawning an agent. Give it to [`Swarm::spawn_with`](super::Swarm::spawn_with) or
/// [`Ctx::spawn_with`](crate::Ctx::spawn_with).
#[derive(Clone, Debug)]
#[must_use]
pub struct Spawn {
    pub(super) role: String,
    /// A role that the swarm need not know.
    pub(super) own_role: Option<Arc<Role>>,
    pub(super) parent: Option<String>,
    pub(super) task: Result<Value, String>,
    pub(super) id: Option<String>,
    pub(super) or_existing: bool,
    pub(super) link: ParentLink,
    pub(super) budget: Option<Box<Limits>>,
    pub(super) metadata: Map<String, Value>,
    pub(super) channels: Vec<Address>,
    /// The child whose records the new agent takes over.
    pub(super) earlier: Option<EarlierChild>,
}

impl Spawn {
    /// Starts the options for an agent of `role`. By default the agent gets an id such as `worker-7`, and is
    /// detached: it outlives its parent.
    pub fn new(role: impl Into<String>, task: impl Serialize) -> Self {
        let task =
            crate::core::encoding::codec::exact_value(&task).map_err(|error| error.to_string());
        Self {
            role: role.into(),
            own_role: None,
            parent: None,
            task,
            link: ParentLink::Detached,
            or_existing: false,
            id: None,
            budget: None,
            metadata: Map::new(),
            channels: Vec::new(),
            earlier: None,
        }
    }

    /// As [`new`](Self::new), for a role that the swarm need not know. An attached swarm refuses it, since a resume
    /// could not find the role again.
    pub fn of(role: Role, task: impl Serialize) -> Self {
        let order = Self::new(role.name.clone(), task);
        Self { own_role: Some(Arc::new(role)), ..order }
    }

    /// Makes the new agent a child of the agent `id`, which must be alive, and which gets a notice when the
    /// child ends. Only the host needs this: an agent is always the parent of those that it spawns.
    pub fn parent(self, id: impl Into<String>) -> Self {
        Self { parent: Some(id.into()), ..self }
    }

    /// Sets the agent's id. A blank id is ignored. An id stays taken after its agent has ended, unless that
    /// agent was killed or [forgotten](super::Swarm::forget).
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()).filter(|id| !id.trim().is_empty()), ..self }
    }

    /// If the id is taken, gives the agent that has it, alive or ended, instead of an error. Use this if the
    /// host may already have spawned the agent before a restart.
    pub fn or_existing(self) -> Self {
        Self { or_existing: true, ..self }
    }

    /// Ties the agent to its parent: it is killed when the parent ends, or gives up the work that spawned it. Another
    /// attempt at that work gets the same agent. If that agent has failed or been killed, and is a function that has had no
    /// mail, the attempt gets a new agent which takes over its records.
    ///
    /// When the host spawns it, the host must name a [`parent`](Self::parent).
    pub fn attached(self) -> Self {
        Self { link: ParentLink::Attached, ..self }
    }

    /// Gives the agent a budget of its own, with the name and limits of `budget` and nothing spent. The
    /// budget is renewed only when the agent restarts after a success.
    pub fn own_budget(self, budget: &Budget) -> Self {
        Self { budget: Some(budget.limits().into()), ..self }
    }

    /// Stores a value of the host's own in the agent's [`Profile`].
    pub fn metadata(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.metadata.insert(name.into(), value.into());
        self
    }

    /// Makes the agent a member of a group, or a subscriber of a topic, from its start.
    pub fn subscribe(mut self, channel: Address) -> Self {
        self.channels.push(channel);
        self
    }
}
