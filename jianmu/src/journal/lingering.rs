//! Trees inside a leaf that have a saga or a shield at work. A halt of that leaf must wait for them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Journal;

/// What a halt waits for. Where both are at work, the saga counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LingeringKind {
    Shield,
    Saga,
}

#[derive(Default)]
pub(super) struct LingeringTrees {
    /// By the entry of the leaf, and the number of the tree.
    trees: BTreeMap<(u64, u64), LingeringKind>,
    /// The entries of the leaves that are waiting to be halted.
    stopping: BTreeSet<u64>,
}

impl LingeringTrees {
    pub fn set(&mut self, entry: u64, tree: u64, kind: Option<LingeringKind>) {
        match kind {
            Some(kind) => self.trees.insert((entry, tree), kind),
            None => self.trees.remove(&(entry, tree)),
        };
    }

    pub fn of(&self, entry: u64) -> impl Iterator<Item = (u64, LingeringKind)> {
        self.trees.range((entry, 0)..=(entry, u64::MAX)).map(|((_, tree), kind)| (*tree, *kind))
    }

    pub fn is_stopping(&self, entry: u64) -> bool {
        self.stopping.contains(&entry)
    }

    pub fn forget(&mut self, entry: u64) {
        self.stopping.remove(&entry);
        self.trees.retain(|(leaf, _), _| *leaf != entry);
    }
}

impl Journal {
    /// The numbers of the lingering trees inside the leaf of `entry`, to store with that leaf.
    pub fn lingering_trees(&self, entry: u64) -> Vec<(u64, LingeringKind)> {
        self.table().claims.lingering.of(entry).collect()
    }

    /// Takes up what `lingering_trees` gave. The leaf may have to be stopped before it has come to those trees again.
    pub fn restore_lingering_trees(&self, entry: u64, trees: &[(u64, LingeringKind)]) {
        for (tree, kind) in trees {
            self.table().claims.lingering.set(entry, *tree, Some(*kind));
        }
    }

    /// From now on, the trees inside the leaf of `entry` only let their sagas and shields end.
    pub fn stop_inner_trees(&self, entry: u64) {
        self.table().claims.lingering.stopping.insert(entry);
    }
}
