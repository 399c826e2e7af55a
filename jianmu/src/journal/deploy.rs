//! What a changed tree does to the journal: its places get other ids.

use std::collections::BTreeMap;

use super::Journal;
use super::attempts::Ending;
use super::work::{Frame, NewPlace, Region};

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
        });
    }
}
