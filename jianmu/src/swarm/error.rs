//! Why a swarm refused something.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::core::failure::Failure;
use crate::mail::Address;
use crate::store::StoreError;

/// One of a swarm's caps. It displays as the [`SwarmBuilder`](super::SwarmBuilder) method that sets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    /// The limit on how many agents are alive.
    Agents,
    /// The limit on how many agents one agent spawns.
    Spawns,
    /// The limit on how many ancestors an agent has.
    Depth,
    /// The limit on the length of a chain of mail.
    Hops,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Agents => "max_agents",
            Self::Spawns => "max_spawns",
            Self::Depth => "max_depth",
            Self::Hops => "max_hops",
        })
    }
}

/// Why a swarm refused something, or an agent gave no result. A refusal leaves nothing behind.
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SwarmError {
    /// No role has this name.
    #[error("there is no role `{role}`; the roles are: {}", if known.is_empty() { "none".into() } else { known.join(", ") })]
    #[non_exhaustive]
    UnknownRole {
        /// The name that was asked for.
        role: String,
        /// The names of the swarm's roles.
        known: Vec<String>,
    },
    /// The agent is not alive, or the group has no other member.
    #[error("there is no {0}{alive}", alive = alive(.0))]
    UnknownRecipient(Address),
    /// An agent has, or had, this id.
    #[error("the id `{0}` is taken")]
    DuplicateId(String),
    /// A name, a task, a payload or a setting is not what it must be.
    #[error("{0}")]
    Invalid(String),
    /// The host has denied a send or a spawn that it was asked about. An agent that fails with it is not restarted.
    #[error("{0}")]
    Denied(String),
    /// A payload or a task is too large.
    #[error("the message has {bytes} bytes, and `max_message_bytes` is {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// Its size as JSON.
        bytes: usize,
        /// The limit.
        limit: usize,
    },
    /// A cap is reached. An agent that fails with this is not restarted.
    #[error("the swarm's limit `{limit}` of {value} is reached")]
    #[non_exhaustive]
    Limit {
        /// Which limit it is.
        limit: Limit,
        /// What it is set to.
        value: u64,
    },
    /// The agent failed, and is not restarted again.
    #[error("the agent `{agent}` failed: {}", failure.message())]
    #[non_exhaustive]
    Failed {
        /// Its id.
        agent: String,
        /// Where and why.
        #[source]
        failure: Failure,
    },
    /// The agent of this id was killed.
    #[error("the agent `{0}` was killed")]
    Killed(String),
    /// A request will get no reply.
    #[error("the agent `{agent}` did not reply: {reason}")]
    #[non_exhaustive]
    NoReply {
        /// The id of the agent that was asked.
        agent: String,
        /// Why it will not reply.
        reason: String,
    },
    /// A tool provider could not start.
    #[error("the tool provider `{provider}` failed: {reason}")]
    #[non_exhaustive]
    Provider {
        /// Its name.
        provider: String,
        /// What it said.
        reason: String,
    },
    /// The run is not in a swarm.
    #[error(
        "this run is not an agent; spawn it from a role, or give its runner `.extension(swarm)` to send and spawn"
    )]
    NoSwarm,
    /// The swarm has been closed or dropped.
    #[error("the swarm is closed")]
    Closed,
    /// The store failed.
    #[error(transparent)]
    #[serde(with = "as_text")]
    Store(#[from] StoreError),
}

impl SwarmError {
    /// The host has denied the send or the spawn of this `name`.
    pub(super) fn denied(name: &str, reason: &str) -> Self {
        Self::Denied(format!("the host has denied the {name}: {reason}"))
    }
}

/// A journal keeps only the message of a store's error.
mod as_text {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::StoreError;

    pub fn serialize<S: Serializer>(error: &StoreError, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(error)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<StoreError, D::Error> {
        String::deserialize(deserializer).map(StoreError::Value)
    }
}

/// The end of the message for an unknown recipient. An agent with that id may have existed, and ended.
fn alive(address: &Address) -> &'static str {
    if matches!(address, Address::Agent(_)) { " that is alive" } else { "" }
}
