//! What the journal knows of one effect.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::request::{Answer, Request};
use crate::engine::durable::store::StoreError;

/// The start of the name of every part that holds a record.
pub(super) const RECORD: &str = "effect/";

/// Which effect it is. It depends on neither the arguments nor a provider's id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    /// The entry of a leaf, or 0 for the whole run.
    pub entry: u64,
    /// Such as `charge#1`, after the names of the effects that it is inside.
    pub name: String,
}

impl Key {
    /// What the names of the effects inside this one start with.
    pub fn scope(&self) -> String {
        format!("{}/", self.name)
    }

    pub fn part_name(&self) -> String {
        format!("{RECORD}{}/{}", self.entry, self.name)
    }

    pub fn from_part_name(part: &str) -> Result<Self, StoreError> {
        let halves = part.strip_prefix(RECORD).and_then(|key| key.split_once('/'));
        let key = halves.and_then(|(entry, name)| {
            Some(Self { entry: entry.parse().ok()?, name: name.to_owned() })
        });
        key.ok_or_else(|| StoreError::Corrupt(format!("`{part}` is not the name of an effect")))
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    /// Under way, and harmless to lose. It is not stored.
    Unrecorded,
    /// It waits for the host. The answer is stored apart, so that a fork from here asks afresh.
    Asked {
        request: Box<Request>,
        #[serde(skip)]
        answer: Option<Answer>,
        #[serde(skip)]
        flush: u64,
    },
    /// It may be happening.
    Begun,
    /// It has stopped at a request of its own, and can be run again from its top.
    Parked,
    Done(Box<RawValue>),
    Failed(String),
    Denied(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Record {
    pub stage: Stage,
    /// A digest of what it was asked to do. A result for other input is not reused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<u64>,
    /// The arguments that the host put in place of the model's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edited: Option<Value>,
    /// The entries of the nodes that run inside it, which end when it goes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub entries: Vec<u64>,
    /// Whether all those nodes wait for the host.
    #[serde(skip)]
    pub is_idle: bool,
    /// Whether a future in this process is working on it.
    #[serde(skip)]
    pub is_live: bool,
    /// Whether that future is past waiting for the host, and for its turn.
    #[serde(skip)]
    pub is_working: bool,
    /// Whether dropping that future would leave the effect in doubt, or waste a model call.
    #[serde(skip)]
    pub must_finish: bool,
}

impl Record {
    pub fn new(stage: Stage) -> Self {
        Self {
            stage,
            input: None,
            edited: None,
            entries: Vec::new(),
            is_idle: false,
            is_live: false,
            is_working: false,
            must_finish: false,
        }
    }

    pub fn is_stored(&self) -> bool {
        !matches!(self.stage, Stage::Unrecorded)
    }

    pub fn request(&self) -> Option<&Request> {
        match &self.stage {
            Stage::Asked { request, .. } => Some(request),
            _ => None,
        }
    }

    /// Whether a future waits for its answer.
    pub fn is_waiting(&self) -> bool {
        self.is_idle || (self.is_live && matches!(self.stage, Stage::Asked { answer: None, .. }))
    }
}
