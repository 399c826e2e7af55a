//! Where in its tree each entry is, so that a later attempt at the same work gets the same entry.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Journal;
use super::neighbours::Beside;
use super::table::Table;
use super::work::{Frame, Region};
use crate::core::description::Description;
use crate::core::description::neighbours::Composite;

/// The start of the name of every part that holds an entry's place.
pub(super) const PLACE: &str = "place/";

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
    /// Whether an earlier attempt has come to its leaf, and the present attempt has not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unreached: bool,
    /// A step of it that gave an earlier attempt's result.
    #[serde(skip)]
    pub reused: Option<String>,
}

impl Remembered {
    pub fn place(&self) -> &[Frame] {
        &self.place
    }

    pub fn leaf(&self) -> u32 {
        self.place.last().map_or(0, |frame| frame.0)
    }
}

#[derive(Default)]
pub(super) struct Places {
    by_entry: BTreeMap<u64, Remembered>,
    by_place: ByPlace,
    /// The part of `by_place` that [the present attempt has not come to](Remembered::is_unreached).
    unreached: ByPlace,
}

type ByPlace = BTreeMap<Arc<[Frame]>, u64>;

fn entries_in<'a>(
    by_place: &'a ByPlace,
    Region { frames, nodes }: Region<'_>,
) -> impl DoubleEndedIterator<Item = u64> + use<'a> {
    let found = (!(by_place.is_empty() || nodes.is_empty())).then(|| {
        let [first, end] =
            [nodes.start, nodes.end].map(|node| [frames, &[Frame(node, 0)]].concat());
        by_place.range::<[Frame], _>((Bound::Included(&first[..]), Bound::Excluded(&end[..])))
    });
    found.into_iter().flatten().map(|(_, entry)| *entry)
}

impl Places {
    pub fn of(&self, entry: u64) -> Option<&Remembered> {
        self.by_entry.get(&entry)
    }

    pub fn get_mut(&mut self, entry: u64) -> Option<&mut Remembered> {
        self.by_entry.get_mut(&entry)
    }

    pub fn is_empty(&self) -> bool {
        self.by_entry.is_empty()
    }

    pub fn entry_at(&self, place: &[Frame]) -> Option<u64> {
        self.by_place.get(place).copied()
    }

    pub fn insert(&mut self, entry: u64, remembered: Remembered) {
        self.by_place.insert(remembered.place.clone(), entry);
        if remembered.is_unreached {
            self.unreached.insert(remembered.place.clone(), entry);
        }
        self.by_entry.insert(entry, remembered);
    }

    pub fn remove(&mut self, entry: u64) -> Option<Remembered> {
        let remembered = self.by_entry.remove(&entry)?;
        self.by_place.remove(&remembered.place);
        self.unreached.remove(&remembered.place);
        Some(remembered)
    }

    pub fn entries_after(&self, entry: u64) -> Vec<u64> {
        self.by_entry.range(entry.saturating_add(1)..).map(|(entry, _)| *entry).collect()
    }

    pub fn entries_in(&self, region: Region<'_>) -> Vec<u64> {
        entries_in(&self.by_place, region).collect()
    }

    pub fn last_first_in(&self, region: Region<'_>) -> impl Iterator<Item = u64> {
        entries_in(&self.by_place, region).rev()
    }

    pub fn has_unreached(&self) -> bool {
        !self.unreached.is_empty()
    }

    pub fn unreached_in(&self, region: Region<'_>) -> Vec<u64> {
        entries_in(&self.unreached, region).collect()
    }

    /// Whether no place comes after that of `entry`, and none is unreached. That is so in most first attempts.
    pub fn is_last_and_all_reached(&self, entry: u64) -> bool {
        self.unreached.is_empty()
            && self.by_place.values().next_back().is_none_or(|it| *it == entry)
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
        let Places { by_entry, by_place, .. } = &mut self.places;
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
                is_unreached: false,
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

    /// Notes that another attempt at the work in `region` is to come, and has reached none of the leaves that have records.
    pub fn await_attempt(&mut self, region: Region<'_>) {
        for entry in self.places.entries_in(region) {
            if self.within(entry, "").next().is_some() {
                self.set_unreached(entry, true);
            }
        }
    }

    pub fn set_unreached(&mut self, entry: u64, is_unreached: bool) {
        if self.places.of(entry).is_some_and(|it| it.is_unreached != is_unreached)
            && let Some(remembered) = self.places.remove(entry)
        {
            self.places.insert(entry, Remembered { is_unreached, ..remembered });
            self.note_place(entry);
            self.has_other_attempts = true;
        }
    }

    /// Notes that the present attempt has come to the leaf of `entry`. If an earlier attempt has come to that leaf too, the
    /// two are on the same way again, unless this attempt has left out what may be an undo.
    pub fn reach(&mut self, entry: u64, tree: Option<&Description>) {
        let Some(remembered) = self.places.of(entry).filter(|it| it.is_unreached) else { return };
        let place = remembered.place.clone();
        self.set_unreached(entry, false);
        for key in self.keys_within(entry, "") {
            self.forget_halted(self.records[&key].input);
        }
        for beside in tree.into_iter().flat_map(|tree| Beside::leaf_at(tree, &place)) {
            if beside.neighbours.composite == Composite::Sequence {
                for earlier in self.places.unreached_in(beside.before()) {
                    // An arm that comes after an effect may have undone it.
                    let leaf = self.places.of(earlier).map_or(0, Remembered::leaf);
                    if !(beside.tree.is_in_changing_arm(beside.neighbours.parent, leaf)
                        && self.has_effect_before(earlier))
                    {
                        self.set_unreached(earlier, false);
                    }
                }
            }
        }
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

    /// As [`entry_at`](Self::entry_at), for a leaf of `tree` that is beginning an attempt.
    pub fn enter(&self, place: &[Frame], tree: Option<&Description>) -> u64 {
        let table = &mut *self.table();
        let Some(entry) = table.places.entry_at(place) else { return table.new_entry() };
        table.has_other_attempts = true;
        table.reach(entry, tree);
        entry
    }

    /// As [`Table::await_attempt`].
    pub fn await_attempt(&self, region: Region<'_>) {
        self.table().await_attempt(region);
    }
}
