//! The parts that say which run this is, where it stands, and which tree it belongs to.

use serde::{Deserialize, Serialize};

use super::outcome::Outcome;
use super::store::RunStatus;
use crate::core::failure::Failure;
use crate::journal::Counters;

pub(super) const RUN: &str = "run";
/// The part that holds the tree's shape.
pub(super) const TREE: &str = "tree";
/// The part that lists the migrations which the run has had, or was made after.
pub(super) const MIGRATIONS: &str = "migrations";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Phase {
    /// The next tick starts a run.
    Fresh,
    Running,
    Succeeded,
    Failed(Failure),
    Cancelled,
}

/// The part [`RUN`].
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Header {
    pub phase: Phase,
    pub counters: Counters,
    #[serde(default, skip_serializing_if = "InboxProgress::is_default")]
    pub inbox: InboxProgress,
    /// When the run finished, in milliseconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<u64>,
    /// The number of the last event before this step, or 0.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub last_event: u64,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

/// What a run has made of its inbox, beside the entries that it has removed from there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct InboxProgress {
    pub is_paused: bool,
    /// The position of the last signal that has set a key, and was left for a `receive` too.
    pub last_applied: u64,
}

impl InboxProgress {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl Phase {
    pub fn status(&self, suspended: bool, inbox: InboxProgress) -> RunStatus {
        match self {
            Self::Fresh | Self::Running if inbox.is_paused => RunStatus::Paused,
            Self::Fresh | Self::Running if suspended => RunStatus::Suspended,
            Self::Fresh | Self::Running => RunStatus::Running,
            Self::Succeeded => RunStatus::Succeeded,
            Self::Failed(_) => RunStatus::Failed,
            Self::Cancelled => RunStatus::Cancelled,
        }
    }

    pub fn outcome(&self) -> Option<Outcome> {
        match self {
            Self::Fresh | Self::Running => None,
            Self::Succeeded => Some(Outcome::Succeeded),
            Self::Failed(failure) => Some(Outcome::Failed(failure.clone())),
            Self::Cancelled => Some(Outcome::Cancelled),
        }
    }
}
