//! The models' calls in the other branches of a `selector` or a `catch`.
//!
//! The branches are ways to do one piece of work. So an agent that takes over from a failed one may make a call which
//! that agent has made already. In the next attempt, the first agent may in turn make a call of the fallback's.

use std::collections::BTreeSet;
use std::ops::Range;

use super::callers::Caller;
use super::ctx::Ctx;
use super::record::{Key, Lifetime, Record};
use super::table::Table;
use super::work::{Frame, Region};

/// A `selector` or a `catch` around a call, without the branch that holds the call.
pub(super) struct OtherBranches {
    /// The rounds and items around the `selector`.
    frames: Vec<Frame>,
    /// The ids of the nodes before and after the call's own branch.
    nodes: [Range<u32>; 2],
}

impl Ctx {
    /// The other branches around this code, in its own tree and in the trees around that, innermost first.
    pub(super) fn other_branches(&self, table: &Table) -> Vec<OtherBranches> {
        let mut found = Vec::new();
        for leaf in self.running_leaf().lineage() {
            let Some(tree) = leaf.tree(&self.shared) else { continue };
            let place = match table.places.of(leaf.entry) {
                Some(remembered) => remembered.place(),
                None if leaf.entry == self.entry => &self.place,
                None => continue,
            };
            for (choice, nodes) in tree.alternatives_to(leaf.node) {
                let is_outside =
                    |frame: &Frame| frame.0 <= choice || *frame == Frame::of_tree(frame.1);
                let frames = place.iter().copied().take_while(is_outside).collect();
                found.push(OtherBranches { frames, nodes });
            }
        }
        found
    }
}

impl OtherBranches {
    /// The calls that the branches have finished or set aside, at any depth.
    pub fn calls(&self, table: &Table) -> Vec<Key> {
        let mut calls = self.records(table);
        calls.retain(|key| table.records[key].is_kept_call() || table.interrupted.contains(key));
        calls
    }

    /// All the records of the branches, at any depth.
    pub fn records(&self, table: &Table) -> Vec<Key> {
        self.records_in(&self.nodes, table)
    }

    /// The same, for the branches after the code's own.
    pub fn later_records(&self, table: &Table) -> Vec<Key> {
        self.records_in(&self.nodes[1..], table)
    }

    fn records_in(&self, branches: &[Range<u32>], table: &Table) -> Vec<Key> {
        let mut unvisited = Vec::new();
        for nodes in branches.iter().cloned() {
            unvisited.extend(table.places.entries_in(Region { frames: &self.frames, nodes }));
        }
        let mut visited = BTreeSet::new();
        let mut keys = Vec::new();
        while let Some(entry) = unvisited.pop() {
            if !visited.insert(entry) {
                continue;
            }
            for (key, record) in table.within(entry, "") {
                keys.push(key.clone());
                if let Some(tree) = record.tree {
                    let region = Region { frames: &[Frame::of_tree(tree)], nodes: 0..u32::MAX };
                    unvisited.extend(table.places.entries_in(region));
                }
            }
            for aside in &table.interrupted {
                if table.records.get(aside).is_some_and(|call| call.caller.work == entry) {
                    unvisited.push(aside.entry);
                }
            }
        }
        keys.sort_unstable();
        keys
    }

    /// Whether the agent that has made the kept call at `key` has gone on to another tool, which may have undone that call.
    pub fn has_later_call(table: &Table, key: &Key) -> bool {
        let call = &table.records[key];
        let is_later = |(other, record): (&Key, &Record)| {
            record.is_kept_call()
                && record.seed > call.seed
                && table.name_of(other) != table.name_of(key)
        };
        table.within(call.caller.work, "").any(is_later)
    }

    /// Whether the turns of two callers in different branches are simply two tries at one job. They are not if either
    /// is in a loop or a private chat, or if a step has come after the first, since that step may have been a refund.
    pub fn are_plain_alternatives(&self, table: &Table, callers: [Caller; 2]) -> bool {
        let is_plain = |caller: &Caller| {
            let place = table.places.of(caller.work).and_then(|it| it.place().split_last());
            caller.agents == 0 && place.is_some_and(|(_, frames)| frames == self.frames)
        };
        let first_turn = callers[0].work.min(callers[1].work);
        let nodes = self.nodes[0].start..self.nodes[1].end;
        let entries = table.places.entries_in(Region { frames: &self.frames, nodes });
        let later = entries.into_iter().filter(|entry| *entry > first_turn);
        let mut records = later.flat_map(|entry| table.within(entry, ""));
        let has_step = records.any(|(_, record)| {
            record.lifetime == Lifetime::Work && record.input.is_some() && !record.is_kept_call()
        });
        callers.iter().all(is_plain) && !has_step
    }
}
