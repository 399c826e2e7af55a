//! Which item was at each index of a list that its tree changes in place. Each mark is a place with no records, inside
//! its item, so it is stored and forgotten with the item's work.

use std::collections::BTreeMap;

use super::Journal;
use super::attempts::Acts;
use super::work::{Frame, Region};

/// A mark's value is its item's index, counted from 1.
const LAST_MARK: u64 = u32::MAX as u64;

impl Journal {
    /// Removes the marks of the `for_each` with this `body` inside `frames`. Gives the identity at each index.
    pub fn take_item_marks(&self, frames: &[Frame], body: u32) -> BTreeMap<usize, u64> {
        let table = &mut *self.table();
        let mut identities = BTreeMap::new();
        for entry in table.places.entries_in(Region { frames, nodes: body..body + 1 }) {
            let place = table.places.of(entry).map(|it| &it.place()[frames.len()..]);
            // The last frame of a leaf's place has the value 0, and that of a deploy's has a digest.
            if let Some(&[Frame(_, identity), Frame(node, mark @ 1..=LAST_MARK)]) = place
                && node == body
            {
                identities.insert(mark as usize - 1, identity);
                table.places.remove(entry);
                table.note_place(entry);
            }
        }
        identities
    }

    /// Marks the `identities` of a list's items, which are in the list's order.
    pub fn mark_items(&self, frames: &[Frame], body: u32, identities: impl Iterator<Item = u64>) {
        let table = &mut *self.table();
        for (mark, identity) in (1..=LAST_MARK).zip(identities) {
            let entry = table.new_entry();
            let place = [frames, &[Frame(body, identity), Frame(body, mark)]].concat();
            table.remember_as(entry, &place, Acts::Never);
        }
    }
}
