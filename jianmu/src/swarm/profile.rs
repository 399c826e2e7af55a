//! Who an agent is, and the order to spawn one.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Role;
use crate::budget::{Budget, Limits};
use crate::mail::Address;

/// An agent's id, and the key that tells it from any other that has had that id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Name {
    pub id: Arc<str>,
    pub key: Arc<str>,
}

/// What an agent was spawned as. A clone shares it.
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
    /// Where in its parent's work an attached child was spawned.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub scope: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<Box<Limits>>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub metadata: Map<String, Value>,
}

/// What an agent is to its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ParentLink {
    Detached,
    Attached,
    /// Attached, and awaited by a leaf, which supplies its role and needs no notice.
    Leaf,
}

impl Profile {
    /// Its id, which is its address.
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

    /// Whether it is killed when its parent ends or starts afresh.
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

    /// Whether any process that has its role may claim it. A leaf's child runs where its leaf does.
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

/// An order to spawn an agent, with options.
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
}

impl Spawn {
    /// An agent of `role`, with an id such as `worker-7`, and detached: it outlives its parent.
    pub fn new(role: impl Into<String>, task: impl Serialize) -> Self {
        let task =
            crate::core::encoding::codec::exact_value(&task).map_err(|error| error.to_string());
        let (id, budget, metadata, channels) = Default::default();
        Self {
            role: role.into(),
            own_role: None,
            parent: None,
            task,
            link: ParentLink::Detached,
            or_existing: false,
            id,
            budget,
            metadata,
            channels,
        }
    }

    /// As [`new`](Self::new), for a role that the swarm need not know. An attached swarm refuses it, since a resume
    /// could not find the role again.
    pub fn of(role: Role, task: impl Serialize) -> Self {
        let order = Self::new(role.name.clone(), task);
        Self { own_role: Some(Arc::new(role)), ..order }
    }

    /// Makes it a child of the agent `id`, which must be alive, and gets the notice of its end. It is for the host:
    /// an agent is the parent of those that it spawns.
    pub fn parent(self, id: impl Into<String>) -> Self {
        Self { parent: Some(id.into()), ..self }
    }

    /// Sets its id. A blank one is as none. An id stays taken after its agent has ended, unless that was
    /// killed or [forgotten](super::Swarm::forget).
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()).filter(|id| !id.trim().is_empty()), ..self }
    }

    /// If its id is taken, gives the agent that has it, alive or ended, in place of an error. A host that
    /// may have spawned it before a restart needs this.
    pub fn or_existing(self) -> Self {
        Self { or_existing: true, ..self }
    }

    /// Makes it be killed when its parent ends, or makes another attempt at the work that spawned it. The host
    /// must name a [`parent`](Self::parent).
    pub fn attached(self) -> Self {
        Self { link: ParentLink::Attached, ..self }
    }

    /// Gives it a budget of its own, with the name and limits of `budget`. Only a restart after a success renews
    /// that.
    pub fn own_budget(self, budget: &Budget) -> Self {
        Self { budget: Some(budget.limits().into()), ..self }
    }

    /// Keeps a value of the host's in its profile.
    pub fn metadata(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.metadata.insert(name.into(), value.into());
        self
    }

    /// Makes it a member of a group, or a subscriber of a topic, from its start.
    pub fn subscribe(mut self, channel: Address) -> Self {
        self.channels.push(channel);
        self
    }
}
