//! Who an agent is, and the order to spawn one.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::budget::{Budget, Limits};
use crate::mail::Address;

/// An agent's id, and the key that tells it from any other that has had that id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    pub bond: Bond,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<Box<Limits>>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub metadata: Map<String, Value>,
}

/// What an agent is to its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Bond {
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
        self.0.parent.is_some() && self.0.bond != Bond::Detached
    }

    /// How many ancestors it has.
    pub fn depth(&self) -> u32 {
        self.0.depth
    }

    /// What [`Spawn::metadata`] gave it.
    pub fn metadata(&self) -> &Map<String, Value> {
        &self.0.metadata
    }

    pub(super) fn name(&self) -> &Name {
        &self.0.name
    }
}

/// An order to spawn an agent, with options.
#[derive(Clone, Debug)]
#[must_use]
pub struct Spawn {
    pub(super) role: String,
    pub(super) task: Result<Value, String>,
    pub(super) id: Option<String>,
    pub(super) or_existing: bool,
    pub(super) bond: Bond,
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
            task,
            bond: Bond::Detached,
            or_existing: false,
            id,
            budget,
            metadata,
            channels,
        }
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

    /// Makes it be killed when the agent that spawns it ends or starts afresh.
    pub fn attached(self) -> Self {
        Self { bond: Bond::Attached, ..self }
    }

    /// Gives each of its runs a budget of its own, with the name and limits of `budget`.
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
