//! The messages that agents send each other. Stores keep them, so this module is below both the stores and
//! the swarm.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::core::clock::from_unix_millis;
use crate::core::failure::Failure;

/// The recipient of mail. A string converts into the address of the agent with that id.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Address {
    /// One agent, which must be alive.
    Agent(Arc<str>),
    /// Every present member of a group, except the sender. Sending fails if there is none.
    Group(Arc<str>),
    /// Every present subscriber of a topic, except the sender. There may be none.
    Topic(Arc<str>),
    /// The host, in a reply.
    Host,
}

impl Address {
    /// The group of this name.
    pub fn group(name: &str) -> Self {
        Self::Group(name.into())
    }

    /// The topic of this name.
    pub fn topic(name: &str) -> Self {
        Self::Topic(name.into())
    }
}

impl From<&str> for Address {
    fn from(agent: &str) -> Self {
        Self::Agent(agent.into())
    }
}

impl From<String> for Address {
    fn from(agent: String) -> Self {
        Self::Agent(agent.into())
    }
}

impl From<&String> for Address {
    fn from(agent: &String) -> Self {
        agent.as_str().into()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Agent(id) => write!(f, "agent `{id}`"),
            Self::Group(name) => write!(f, "group `{name}`"),
            Self::Topic(name) => write!(f, "topic `{name}`"),
            Self::Host => f.write_str("the host"),
        }
    }
}

/// The unique id of one piece of mail. A sender's later mail has higher ids.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MailId {
    /// The sender's key, which no later agent of the same id shares.
    pub(crate) origin: Arc<str>,
    pub(crate) number: u64,
}

impl fmt::Display for MailId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.origin, self.number)
    }
}

/// How an agent ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Ending {
    /// The agent has a result. Join the agent to get it.
    Succeeded,
    /// The agent has failed, and is not restarted again.
    Failed(Failure),
    /// The agent was killed, or the agent that it was attached to ended.
    Killed,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Succeeded => f.write_str("succeeded"),
            Self::Failed(failure) => write!(f, "failed: {}", failure.message()),
            Self::Killed => f.write_str("was killed"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Plain,
    /// A message whose sender waits for the reply.
    Request,
    Reply(MailId),
    /// Says that the request with this id has become a dead letter. The payload says why.
    Refusal(MailId),
    /// Says that the sender, a child, has ended. The payload says how.
    Notice,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Envelope {
    pub id: MailId,
    pub from: Option<Arc<str>>,
    pub to: Address,
    pub kind: Kind,
    pub hops: u32,
    /// Whether its sender is a child of its recipient.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_to_parent: bool,
    /// Whether a resume may send it again, so that its recipient must drop a second copy.
    pub may_repeat: bool,
    /// In milliseconds since 1970.
    pub time: u64,
    pub payload: Value,
}

/// A message between agents. A clone shares it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mail(pub(crate) Arc<Envelope>);

impl Mail {
    /// Mail from the agent `from` that was never sent, for a unit test of a node or a store.
    pub fn for_test(from: &str, number: u64, payload: impl Into<Value>) -> Self {
        Self(Arc::new(Envelope {
            id: MailId { origin: from.into(), number },
            from: Some(from.into()),
            to: Address::Host,
            kind: Kind::Plain,
            hops: 1,
            is_to_parent: false,
            may_repeat: false,
            time: 0,
            payload: payload.into(),
        }))
    }

    /// The mail's id, which a reply gives as its [`reply_to`](Self::reply_to).
    pub fn id(&self) -> &MailId {
        &self.0.id
    }

    /// The agent that sent it, or `None` for the host.
    pub fn from(&self) -> Option<&str> {
        self.0.from.as_deref()
    }

    /// Whom it was sent to.
    pub fn to(&self) -> &Address {
        &self.0.to
    }

    /// The payload, as a `T`. It comes from another agent, and so is untrusted.
    ///
    /// # Errors
    ///
    /// If it is no `T`.
    pub fn payload<T: DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        T::deserialize(&self.0.payload)
    }

    /// The payload, as it was sent.
    pub fn json(&self) -> &Value {
        &self.0.payload
    }

    /// Whether its sender waits for a reply.
    pub fn is_request(&self) -> bool {
        self.0.kind == Kind::Request
    }

    /// The mail that it answers, if it is a reply.
    pub fn reply_to(&self) -> Option<&MailId> {
        match &self.0.kind {
            Kind::Reply(request) | Kind::Refusal(request) => Some(request),
            _ => None,
        }
    }

    /// How its sender ended, if it is the swarm's notice to a parent.
    pub fn ending(&self) -> Option<Ending> {
        (self.0.kind == Kind::Notice).then(|| self.payload().ok())?
    }

    /// The length of the chain of messages that led to it, itself included. Each was sent in answer to the one
    /// before. An agent that hands out jobs starts a new chain with each.
    pub fn hops(&self) -> u32 {
        self.0.hops
    }

    /// When it was sent.
    pub fn time(&self) -> SystemTime {
        from_unix_millis(self.0.time)
    }
}

/// Mail that its recipient did not handle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The recipient.
    pub agent: String,
    /// The mail.
    pub mail: Mail,
    /// Why it was set aside.
    pub reason: String,
}

impl DeadLetter {
    /// Makes a dead letter, as a store does when it reads one back.
    pub fn new(agent: impl Into<String>, mail: Mail, reason: impl Into<String>) -> Self {
        Self { agent: agent.into(), mail, reason: reason.into() }
    }
}
