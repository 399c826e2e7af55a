//! The parts that say which run this is, where it stands, and which tree it belongs to.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::outcome::Outcome;
use super::store::RunStatus;
use crate::core::description::Description;
use crate::core::failure::Failure;
use crate::journal::Counters;

pub(super) const RUN: &str = "run";
pub(super) const TREE: &str = "tree";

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

/// The part [`TREE`]: each node's path and signature, depth first.
///
/// A signature has the keys that a node uses, and the kind of a composite or decorator. It leaves out
/// constants, and a leaf's function, so that `#[id]` lets that be renamed.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Fingerprint(pub Vec<(String, String)>);

impl Fingerprint {
    pub fn of(tree: &Description) -> Self {
        let nodes = tree.infos().map(|(id, info)| {
            let wires = info.wires.iter().filter(|wire| !wire.key.is_empty());
            let keys: BTreeSet<_> = wires
                .map(|wire| {
                    format!("{}{}", if wire.writes { "writes " } else { "reads " }, wire.key)
                })
                .collect();
            let kind = if info.is_function { "node" } else { info.kind };
            (
                tree.path(id, &[]),
                keys.iter().fold(kind.to_owned(), |signature, key| format!("{signature}, {key}")),
            )
        });
        Self(nodes.collect())
    }

    /// The first path at which `now` differs from this, and how.
    pub fn first_difference(&self, now: &Self) -> Option<(String, String)> {
        let index = self.0.iter().zip(&now.0).take_while(|(was, is)| was == is).count();
        let has = |tree: &Self, path: &str| tree.0.iter().any(|(other, _)| other == path);
        Some(match (self.0.get(index), now.0.get(index)) {
            (Some((path, was)), Some((same, is))) if path == same => {
                (path.clone(), format!("it was `{was}`, and is now `{is}`"))
            }
            (was, Some((path, _))) if !has(self, path) => {
                let gone = was
                    .filter(|(old, _)| !has(now, old))
                    .map(|(old, _)| format!(", in the place of `{old}`"));
                (path.clone(), format!("it is new{}", gone.unwrap_or_default()))
            }
            (Some((path, _)), _) => (
                path.clone(),
                if has(now, path) { "it has moved" } else { "it is gone" }.to_owned(),
            ),
            _ => return None,
        })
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
