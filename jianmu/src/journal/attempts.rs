//! What is remembered when an attempt ends, and forgotten when its work does.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::record::{Key, Lifetime, Record, Stage};
use super::table::Table;
use super::work::{Frame, Region};
use super::{Journal, LASTING_ENTRY};
use crate::core::encoding::json::Json;

/// The start of the name of every part that holds an entry's place.
pub(super) const PLACE: &str = "place/";

/// The name of the record that a node leaves for its next attempt.
const LEFT: &str = "left";

/// How far the code of an entry may have changed the world.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Acts {
    /// It has had only read-only effects, or it is a mark.
    Never,
    /// Only in steps that have step keys.
    ByStepKey,
    #[default]
    Freely,
}

impl Acts {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// An entry that later attempts will get again.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Remembered {
    /// The rounds and items around its leaf, and then the leaf.
    place: Arc<[Frame]>,
    /// The reactive composite that has halted it, until that returns to its branch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preempted_by: Option<u32>,
    #[serde(default, skip_serializing_if = "Acts::is_default")]
    pub acts: Acts,
    /// The outermost loop that has succeeded with a round in which it ran, until a later round uses it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_success_of: Option<u32>,
    /// A step of it that gave an earlier attempt's result.
    #[serde(skip)]
    reused: Option<String>,
}

impl Remembered {
    pub fn place(&self) -> &[Frame] {
        &self.place
    }
}

#[derive(Default)]
pub(super) struct Places {
    by_entry: BTreeMap<u64, Remembered>,
    by_place: BTreeMap<Arc<[Frame]>, u64>,
}

impl Places {
    pub fn of(&self, entry: u64) -> Option<&Remembered> {
        self.by_entry.get(&entry)
    }

    pub fn entry_at(&self, place: &[Frame]) -> Option<u64> {
        self.by_place.get(place).copied()
    }

    pub fn insert(&mut self, entry: u64, remembered: Remembered) {
        self.by_place.insert(remembered.place.clone(), entry);
        self.by_entry.insert(entry, remembered);
    }

    pub fn remove(&mut self, entry: u64) -> Option<Remembered> {
        let remembered = self.by_entry.remove(&entry)?;
        self.by_place.remove(&remembered.place);
        Some(remembered)
    }

    pub fn entries_after(&self, entry: u64) -> Vec<u64> {
        self.by_entry.range(entry.saturating_add(1)..).map(|(entry, _)| *entry).collect()
    }

    pub fn entries_in(&self, Region { frames, nodes }: Region<'_>) -> Vec<u64> {
        if self.by_place.is_empty() {
            return Vec::new();
        }
        let first = [frames, &[Frame(nodes.start, 0)]].concat();
        let is_inside = |place: &[Frame]| {
            let below = place.strip_prefix(frames).and_then(<[Frame]>::first);
            below.is_some_and(|Frame(node, _)| nodes.contains(node))
        };
        let from = (std::ops::Bound::Included(&first[..]), std::ops::Bound::Unbounded);
        let found = self.by_place.range::<[Frame], _>(from);
        found.take_while(|(place, _)| is_inside(place)).map(|(_, entry)| *entry).collect()
    }

    /// Sets [`Remembered::preempted_by`] and [`Remembered::in_success_of`].
    pub fn set_outer_nodes(&mut self, entry: u64, [composite, looping]: [Option<u32>; 2]) {
        if let Some(remembered) = self.by_entry.get_mut(&entry) {
            remembered.preempted_by = composite;
            remembered.in_success_of = looping;
        }
    }

    pub fn note_reuse(&mut self, entry: u64, name: &str) {
        if let Some(remembered) = self.by_entry.get_mut(&entry) {
            remembered.reused = Some(name.to_owned());
            remembered.in_success_of = None;
        }
    }
}

/// Something that has ended, whose records are still to be dealt with.
pub(super) enum Ending {
    /// One attempt, in this entry.
    Attempt(u64),
    /// The work of this entry.
    Work(u64),
    /// The work of the nested tree of this number.
    Tree(u64),
}

impl Table {
    /// Makes later attempts at `place` get `entry`. A leaf that its tree does not describe has no place.
    pub fn remember(&mut self, entry: u64, place: &[Frame]) {
        self.remember_as(entry, place, Acts::Freely);
        if !place.is_empty() {
            self.join_present_round(entry);
        }
    }

    /// Notes that `entry` has done something in the present round, so that it is forgotten if that round fails.
    pub fn join_present_round(&mut self, entry: u64) {
        if self.places.by_entry.get_mut(&entry).and_then(|it| it.in_success_of.take()).is_some() {
            self.note_place(entry);
        }
    }

    /// The same, for code that is about to act no further than `acts` says.
    pub fn remember_as(&mut self, entry: u64, place: &[Frame], acts: Acts) {
        let Places { by_entry, by_place } = &mut self.places;
        if let Some(remembered) = by_entry.get_mut(&entry) {
            if remembered.acts < acts {
                remembered.acts = acts;
                self.note_place(entry);
            }
        } else if !(place.is_empty() || by_place.contains_key(place)) {
            let remembered = Remembered {
                place: place.into(),
                preempted_by: None,
                in_success_of: None,
                acts,
                reused: None,
            };
            self.places.insert(entry, remembered);
            self.note_place(entry);
        }
    }

    pub fn note_place(&mut self, entry: u64) {
        if self.is_attached {
            self.unstored.places.insert(entry);
        }
    }

    pub fn finish_endings(&mut self) {
        while let Some(ending) = self.endings.pop() {
            match ending {
                Ending::Attempt(entry) => {
                    self.expiries.remove(&entry);
                    self.claims.forget_entry(entry);
                    if let Some(scope) = self.interrupted_in(entry).map(Key::scope) {
                        self.end_attempt(entry, &scope);
                    } else if self.places.of(entry).is_some() {
                        self.end_attempt(entry, "");
                    } else {
                        self.end_work(entry, "");
                    }
                }
                Ending::Work(entry) => {
                    self.changed_lists.remove(&entry);
                    if self.places.remove(entry).is_some() {
                        self.note_place(entry);
                    }
                    self.end_work(entry, "");
                }
                Ending::Tree(number) => {
                    let region = Region { frames: &[Frame::of_tree(number)], nodes: 0..u32::MAX };
                    let entries = self.places.entries_in(region);
                    self.endings.extend(entries.into_iter().map(Ending::Work));
                }
            }
        }
    }

    /// The records in `scope` that no future works on. Those that were under way have been interrupted.
    fn idle_records(&mut self, entry: u64, scope: &str) -> Vec<Key> {
        let mut keys = self.keys_within(entry, scope);
        keys.retain(|key| !self.claims.is_claimed(key));
        // Inner ones come first, since an outer one may move and take them along.
        for key in keys.iter().rev() {
            self.interrupt(key);
        }
        keys
    }

    /// Keeps, of the records in `scope`, what another attempt needs.
    pub fn end_attempt(&mut self, entry: u64, scope: &str) {
        for key in self.idle_records(entry, scope) {
            let Some(record) = self.records.get(&key) else { continue };
            if record.is_finished_private_call() {
                self.keep_finished_call(&key);
                continue;
            }
            let may_last = matches!(record.lifetime, Lifetime::Work | Lifetime::Unstated);
            if record.is_sent() {
                self.set_stage(&key, Stage::Sent);
                self.edit(&key, |record| record.is_earlier = true);
            } else if !(record.is_unknown() || (may_last && record.is_decided())) {
                self.remove(&key);
            } else if !record.is_earlier {
                self.edit(&key, |record| record.is_earlier = true);
            }
        }
    }

    /// Removes the records in `scope`, except for unknown outcomes.
    pub fn end_work(&mut self, entry: u64, scope: &str) {
        for key in self.idle_records(entry, scope) {
            self.report_unused_result(&key);
            if self.unknown.contains(&key) {
                let seed = self.seed_of(&key);
                self.edit(&key, |record| {
                    record.lifetime = Lifetime::Request;
                    record.seed = Some(seed);
                });
            } else {
                self.remove(&key);
            }
        }
    }

    /// The interrupted call that has `entry` to itself, if one has.
    fn interrupted_in(&self, entry: u64) -> Option<&Key> {
        self.interrupted
            .range(Key { entry, name: String::new() }..)
            .next()
            .filter(|key| key.entry == entry)
    }

    /// Whether a model that makes this interrupted call again, in any later turn, must be told of it.
    fn outlasts_run(&self, call: &Key) -> bool {
        self.records
            .get(call)
            .is_some_and(|it| !matches!(it.stage, Stage::Begun | Stage::Failed(_)))
    }
}

impl Journal {
    /// The entry that an earlier attempt at `place` had, or else a new one.
    pub fn entry_at(&self, place: &[Frame]) -> u64 {
        let table = &mut *self.table();
        table.places.entry_at(place).unwrap_or_else(|| table.new_entry())
    }

    /// Gives `entry` its `place`, if it began in version 1 of the format, which has no places.
    pub fn place_v1_entry(&self, entry: u64, place: &[Frame]) {
        let table = &mut *self.table();
        if table.is_v1_entry(entry) {
            table.remember(entry, place);
        }
    }

    /// What an earlier attempt of the node at `place` has left with [`leave_for_next_attempt`](Self::leave_for_next_attempt).
    pub fn left_by_last_attempt(&self, place: &[Frame]) -> Option<Json> {
        let table = self.table();
        let key = Key { entry: table.places.entry_at(place)?, name: LEFT.to_owned() };
        let Stage::Done(value) = &table.records.get(&key)?.stage else { return None };
        Some(value.clone())
    }

    /// Keeps a `value` for the node at `place`, which has no effects of its own, until its work ends.
    pub fn leave_for_next_attempt(&self, place: &[Frame], value: Json) {
        let entry = self.entry_at(place);
        self.change(|table| {
            table.remember_as(entry, place, Acts::Never);
            let record = Record { lifetime: Lifetime::Work, ..Record::new(Stage::Done(value)) };
            table.put(Key { entry, name: LEFT.to_owned() }, record);
        });
    }

    /// Notes that a leaf has ended or been halted.
    pub fn end_attempt(&self, entry: u64) {
        self.change(|table| table.endings.push(Ending::Attempt(entry)));
    }

    /// Notes that the code inside an effect is to run again from its top.
    pub(super) fn end_attempt_inside(&self, key: &Key) {
        self.change(|table| table.end_attempt(key.entry, &key.scope()));
    }

    pub fn end_work(&self, region: Region<'_>) {
        self.change(|table| {
            let entries = table.places.entries_in(region);
            table.endings.extend(entries.into_iter().map(Ending::Work));
        });
    }

    /// Keeps the round with which the loop `looping` has succeeded, for the next attempt at that loop.
    pub fn keep_last_round(&self, round: Region<'_>, looping: u32) {
        let table = &mut *self.table();
        for entry in table.places.entries_in(round) {
            // An outer node has a smaller id.
            if let Some(remembered) = table.places.by_entry.get_mut(&entry)
                && remembered.in_success_of.is_none_or(|other| other > looping)
            {
                remembered.in_success_of = Some(looping);
                table.note_place(entry);
            }
        }
    }

    /// Forgets a round after which `looping` tries afresh, but not the parts of an earlier success that it did not reach.
    pub fn end_unsuccessful_round(&self, round: Region<'_>, looping: u32) {
        self.change(|table| {
            let mut entries = table.places.entries_in(round);
            entries.retain(|entry| {
                let succeeded = table.places.of(*entry).and_then(|it| it.in_success_of);
                succeeded.is_none_or(|other| other > looping)
            });
            table.endings.extend(entries.into_iter().map(Ending::Work));
        });
    }

    /// Forgets a reactive branch that has ended by itself, but not what a guard inside it has halted.
    pub fn end_branch(&self, region: Region<'_>) {
        self.change(|table| {
            let mut entries = table.places.entries_in(region);
            entries.retain(|entry| {
                table.places.of(*entry).is_some_and(|it| it.preempted_by.is_none())
            });
            table.endings.extend(entries.into_iter().map(Ending::Work));
        });
    }

    /// Notes that `composite` has halted this branch, or has returned to it.
    pub fn set_preempted(&self, branch: Region<'_>, composite: u32, is_preempted: bool) {
        let table = &mut *self.table();
        let (old, new) =
            if is_preempted { (None, Some(composite)) } else { (Some(composite), None) };
        for entry in table.places.entries_in(branch) {
            if let Some(remembered) = table.places.by_entry.get_mut(&entry)
                && remembered.preempted_by == old
            {
                remembered.preempted_by = new;
                table.note_place(entry);
            }
        }
    }

    pub fn reused_in(&self, region: Region<'_>) -> Option<String> {
        let places = &self.table().places;
        places.entries_in(region).into_iter().find_map(|entry| places.of(entry)?.reused.clone())
    }

    /// Ends all work, for a run that has finished or starts afresh.
    pub fn clear(&self) {
        {
            let table = &mut *self.table();
            if table.records.is_empty() && table.places.by_entry.is_empty() {
                table.counters.restarts += 1;
                return;
            }
        }
        self.change(|table| {
            let with_records = table.records.keys().map(|key| key.entry);
            let mut entries =
                Vec::from_iter(with_records.chain(table.places.by_entry.keys().copied()));
            entries.dedup();
            entries
                .retain(|entry| *entry != LASTING_ENTRY && table.interrupted_in(*entry).is_none());
            table.endings.extend(entries.into_iter().map(Ending::Work));
            table.finish_endings();
            let ended = table.interrupted.iter().filter(|call| !table.outlasts_run(call));
            for call in Vec::from_iter(ended.cloned()) {
                table.drop_interrupted(&call);
            }
            table.finish_endings();
            table.expiries.clear();
            table.counters.restarts += 1;
        });
    }
}
