//! The records of the nodes [beside a leaf](crate::core::description::neighbours), in the leaf's own round or item.

use std::collections::BTreeSet;
use std::ops::Range;

use super::callers::Caller;
use super::hidden::RunningLeaf;
use super::record::{Key, Lifetime, Record};
use super::shared::Shared;
use super::table::Table;
use super::work::{Frame, Region};
use crate::core::description::Description;
use crate::core::description::neighbours::Neighbours;

/// A leaf's [`Neighbours`], in one piece of work.
pub(super) struct Beside<'a> {
    pub tree: &'a Description,
    /// The id of the leaf, in that tree.
    pub leaf: u32,
    pub neighbours: Neighbours,
    /// The rounds and items around the neighbours' parent.
    frames: &'a [Frame],
}

impl<'a> Beside<'a> {
    /// What is beside the leaf at `place`, innermost first.
    pub fn leaf_at(tree: &'a Description, place: &'a [Frame]) -> impl Iterator<Item = Self> {
        place.split_last().into_iter().flat_map(move |(&Frame(leaf, _), frames)| {
            tree.neighbours_of(leaf).map(move |neighbours| {
                let is_outside =
                    |frame: &&Frame| frame.0 <= neighbours.parent || frame.is_of_tree();
                let frames = &frames[..frames.iter().take_while(is_outside).count()];
                Self { tree, leaf, neighbours, frames }
            })
        })
    }

    pub fn before(&self) -> Region<'a> {
        self.region(self.neighbours.before.clone())
    }

    pub fn after(&self) -> Region<'a> {
        self.region(self.neighbours.after.clone())
    }

    fn region(&self, nodes: Range<u32>) -> Region<'a> {
        Region { frames: self.frames, nodes }
    }

    /// All the records of the neighbours, at any depth.
    pub fn records(&self, table: &Table) -> Vec<Key> {
        let mut entries = table.places.entries_in(self.before());
        entries.extend(table.places.entries_in(self.after()));
        table.records_of(entries)
    }

    /// Whether the turns of two callers in different branches are simply two tries at one job. They are not if either
    /// is in a loop or a private chat, or if a step has come after the first, since that step may have been a refund.
    pub fn are_plain_alternatives(&self, table: &Table, callers: [Caller; 2]) -> bool {
        let is_plain = |caller: &Caller| {
            let place = table.places.of(caller.work).and_then(|it| it.place().split_last());
            caller.agents == 0 && place.is_some_and(|(_, frames)| frames == self.frames)
        };
        let first_turn = callers[0].work.min(callers[1].work);
        let nodes = self.neighbours.before.start..self.neighbours.after.end;
        let entries = table.places.entries_in(self.region(nodes));
        let later = entries.into_iter().filter(|entry| *entry > first_turn);
        let mut records = later.flat_map(|entry| table.within(entry, ""));
        let has_step = records.any(|(_, record)| {
            record.lifetime == Lifetime::Work && record.input.is_some() && !record.is_kept_call()
        });
        callers.iter().all(is_plain) && !has_step
    }
}

impl RunningLeaf {
    /// What is beside this leaf, and then beside the leaves that its tree is nested in. `place` counts only if the leaf's
    /// entry has no place yet.
    pub(super) fn beside<'a>(
        &'a self,
        shared: &'a Shared,
        table: &'a Table,
        place: &'a [Frame],
    ) -> impl Iterator<Item = Beside<'a>> {
        let placed = self.lineage().filter_map(move |leaf| {
            let remembered = table.places.of(leaf.entry).map(|it| it.place());
            Some((leaf.tree(shared)?, remembered.or((leaf.entry == self.entry).then_some(place))?))
        });
        placed.flat_map(|(tree, place)| Beside::leaf_at(tree, place))
    }
}

impl Table {
    /// The records of these entries, of the trees inside them, and of the calls that their turns have set aside.
    pub fn records_of(&self, mut unvisited: Vec<u64>) -> Vec<Key> {
        let mut visited = BTreeSet::new();
        let mut keys = Vec::new();
        while let Some(entry) = unvisited.pop() {
            if !visited.insert(entry) {
                continue;
            }
            for (key, record) in self.within(entry, "") {
                keys.push(key.clone());
                if let Some(tree) = record.tree {
                    let region = Region { frames: &[Frame::of_tree(tree)], nodes: 0..u32::MAX };
                    unvisited.extend(self.places.entries_in(region));
                }
            }
            let is_own = |call: &Record| call.caller.work == entry;
            for aside in &self.interrupted {
                if self.records.get(aside).is_some_and(is_own) {
                    unvisited.push(aside.entry);
                }
            }
        }
        keys.sort_unstable();
        keys
    }
}
