//! The values of a swarm's records.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::mail::{Address, Ending};
use crate::store::StoreError;
use crate::swarm::profile::{Name, ParentsWork};
use crate::swarm::supervision::takeover::EarlierChild;
use crate::swarm::{Awaited, Profile, SwarmError};

/// The version of a swarm's records, mail, and values in its agents' runs.
pub(in crate::swarm) const FORMAT: u64 = 2;

#[derive(Serialize, Deserialize)]
pub(in crate::swarm) struct Head {
    pub format: u64,
    pub alive: u64,
    pub spawned: u64,
    /// How many living agents each role has, not counting the children of leaves.
    #[serde(default)]
    pub roles: BTreeMap<String, u64>,
}

impl Head {
    pub(super) fn count(&mut self, agent: &Profile, change: i64) {
        self.alive = self.alive.saturating_add_signed(change);
        if agent.is_queued() {
            let count = self.roles.entry(agent.role().to_owned()).or_default();
            *count = count.saturating_add_signed(change);
            self.roles.retain(|_, count| *count > 0);
        }
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// An agent that has not ended.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::swarm) struct Live {
    pub profile: Profile,
    #[serde(flatten)]
    pub orders: Orders,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub channels: Vec<Address>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parked: Parked,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stuck: Option<Stuck>,
    /// The child whose records it takes over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier: Option<Arc<EarlierChild>>,
}

impl Live {
    /// What it waits for, if no process has it in memory.
    pub fn awaited(&self) -> Vec<Awaited> {
        if self.orders.paused {
            vec![Awaited::Resume]
        } else if self.stuck.is_some() || !self.profile.is_queued() {
            vec![Awaited::Nothing]
        } else if self.parked.waits.is_empty() {
            vec![Awaited::Mail]
        } else {
            self.parked.waits.clone()
        }
    }
}

/// What an agent has been told through its handles.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::swarm) struct Orders {
    /// It rises with every change, so that an older copy never replaces a newer one.
    #[serde(skip_serializing_if = "is_default")]
    pub version: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub paused: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub killed: Option<Kill>,
    #[serde(skip_serializing_if = "is_default")]
    pub preemptions: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::swarm) enum Kill {
    ByHandle,
    /// Its parent is the cause, and needs no notice.
    WithParent,
}

/// What an agent waited for when it last left memory.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::swarm) struct Parked {
    /// It is empty for an agent that only waits for mail, so that most agents never write it.
    pub waits: Vec<Awaited>,
    /// The agents whose ends wake it.
    pub watched: Vec<Name>,
}

/// Why an agent has been set aside.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::swarm) enum Stuck {
    TreeChanged {
        path: String,
        difference: String,
    },
    /// Its run cannot be stored or loaded.
    Unfit(String),
    /// It keeps killing its process. Unlike the others, it is not tried again at each start.
    Crashes(String),
}

impl From<StoreError> for Stuck {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::TreeChanged { path, difference } => Self::TreeChanged { path, difference },
            other => Self::Unfit(other.to_string()),
        }
    }
}

impl Stuck {
    pub fn error(&self) -> StoreError {
        match self.clone() {
            Self::TreeChanged { path, difference } => StoreError::TreeChanged { path, difference },
            Self::Unfit(why) | Self::Crashes(why) => StoreError::Value(why),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::swarm) struct Ended {
    pub profile: Profile,
    pub ending: Ending,
    pub result: Value,
    /// How far it had read its mailbox.
    pub cursor: u64,
    /// For an attached child that another child can replace, the records that the other child takes over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handover: Option<EarlierChild>,
}

impl Ended {
    pub fn result(&self) -> Result<&Value, SwarmError> {
        let agent = self.profile.id().to_owned();
        match &self.ending {
            Ending::Succeeded => Ok(&self.result),
            Ending::Failed(failure) => Err(SwarmError::Failed { agent, failure: failure.clone() }),
            Ending::Killed => Err(SwarmError::Killed(agent)),
        }
    }
}

/// An attached child that is alive.
#[derive(Serialize, Deserialize)]
pub(in crate::swarm) struct Child {
    pub name: Name,
    pub(super) serial: u64,
    #[serde(flatten)]
    pub spawned_in: ParentsWork,
}
