//! What a changed tree does to the journal: its places get other ids.

use std::collections::BTreeMap;

use super::Journal;
use super::attempts::Ending;
use super::work::{Frame, Region};

impl Journal {
    /// Moves the work of the run's own tree, or of the nested one of the number `tree`, to where `place_of` says.
    /// `node_of` gives the new id of a composite. Work that gets no place is forgotten, as is the earlier of two pieces
    /// that get the same.
    pub fn move_places(
        &self,
        tree: Option<u64>,
        place_of: impl Fn(&[Frame]) -> Option<Vec<Frame>>,
        node_of: impl Fn(u32) -> Option<u32>,
    ) {
        let prefix = Vec::from_iter(tree.map(Frame::of_tree));
        self.change(|table| {
            let mut moved = BTreeMap::new();
            let mut entries =
                table.places.entries_in(Region { frames: &prefix, nodes: 0..u32::MAX });
            entries.sort_unstable();
            for entry in entries {
                let Some(old) = table.places.remove(entry) else { continue };
                table.note_place(entry);
                let preempted_by = old.preempted_by.and_then(&node_of);
                let dropped = match place_of(&old.place()[prefix.len()..]) {
                    Some(place) => {
                        moved.insert(place, (entry, preempted_by)).map(|(entry, _)| entry)
                    }
                    None => Some(entry),
                };
                table.endings.extend(dropped.map(Ending::Work));
            }
            for (place, (entry, preempted_by)) in moved {
                table.remember(entry, &[&prefix[..], &place].concat());
                table.places.set_preempted_by(entry, preempted_by);
            }
        });
    }
}
