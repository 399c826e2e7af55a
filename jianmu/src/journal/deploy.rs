//! What a changed tree does to the journal: its places get other ids.
//!
//! The work of a leaf that is gone, or that has no certain heir, is set aside. Its effects are *orphans*. The new tree may
//! make the same effects in another leaf, so the host is asked about those.

use std::collections::BTreeMap;

use super::Journal;
use super::attempts::Ending;
use super::record::Key;
use super::table::Table;
use super::work::{Frame, NewPlace, Region};

impl Table {
    fn is_set_aside(&self, entry: u64) -> bool {
        let last = self.places.of(entry).and_then(|it| it.place().last());
        last.is_some_and(|Frame(_, value)| (1..Frame::BOOKMARK).contains(value))
    }

    pub fn find_orphans(&mut self) {
        let mut entries = self.places.entries_after(0);
        entries.retain(|entry| self.is_set_aside(*entry));
        let keys = entries.into_iter().flat_map(|entry| self.effects_of(entry));
        self.orphans = keys.filter_map(|key| Some((self.records[&key].input?, key))).collect();
    }

    fn is_orphan(&self, key: &Key) -> bool {
        let is_open = self.records.get(key).is_some_and(|record| !record.is_no_fallback);
        is_open && self.is_set_aside(key.entry) && self.still_stands(key)
    }

    /// An orphan with this name and input, about which the host has not been asked.
    pub fn orphan_with(&self, input: u64) -> Option<Key> {
        let alike = self.orphans.range((input, Key::of_run(""))..).take_while(|it| it.0 == input);
        alike.map(|(_, key)| key).find(|key| self.is_orphan(key)).cloned()
    }

    /// The orphans that came after the first effect of `entry`, and so may have been its fallbacks.
    pub fn orphans_after(&self, entry: u64) -> Vec<Key> {
        let keys = self.orphans.iter().map(|(_, key)| key);
        keys.filter(|key| key.entry > entry && self.is_orphan(key)).cloned().collect()
    }
}

impl Journal {
    /// Moves the work of the run's own tree, or of the nested one of the number `tree`, to where `place_of` says.
    /// `node_of` gives the new id of a composite. Work that gets no place is forgotten. Of two pieces that get the same
    /// place, the earlier is set aside.
    pub fn move_places(
        &self,
        tree: Option<u64>,
        place_of: impl Fn(&[Frame]) -> Option<NewPlace>,
        node_of: impl Fn(u32) -> Option<u32>,
    ) {
        let prefix = Vec::from_iter(tree.map(Frame::of_tree));
        self.change(|table| {
            let (mut moved, mut acts) = (BTreeMap::new(), BTreeMap::new());
            let mut entries =
                table.places.entries_in(Region { frames: &prefix, nodes: 0..u32::MAX });
            entries.sort_unstable();
            for entry in entries {
                let Some(old) = table.places.remove(entry) else { continue };
                table.note_place(entry);
                acts.insert(entry, (old.acts, old.is_unreached));
                let outer_nodes =
                    [old.preempted_by, old.in_success_of].map(|id| id.and_then(&node_of));
                let Some(NewPlace { mut place, new_round, aside }) =
                    place_of(&old.place()[prefix.len()..])
                else {
                    table.endings.push(Ending::Work(entry));
                    continue;
                };
                while let Some(round) = new_round.filter(|_| moved.contains_key(&place)) {
                    place[round].1 += 1;
                }
                if let Some((earlier, outer_nodes, aside)) =
                    moved.insert(place.clone(), (entry, outer_nodes, aside))
                {
                    if aside == place || moved.contains_key(&aside) {
                        table.endings.push(Ending::Work(earlier));
                    } else {
                        moved.insert(aside.clone(), (earlier, outer_nodes, aside));
                    }
                }
            }
            for (place, (entry, outer_nodes, _)) in moved {
                let (acts, is_unreached) = acts[&entry];
                table.remember_as(entry, &[&prefix[..], &place].concat(), acts);
                table.set_unreached(entry, is_unreached);
                table.places.set_outer_nodes(entry, outer_nodes);
            }
            table.find_orphans();
        });
    }
}
