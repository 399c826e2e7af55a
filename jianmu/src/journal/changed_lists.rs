//! Lists that have changed between two attempts at a `for_each`.
//!
//! An item that is new to the list may be an earlier item in another form, or an earlier item that has been added again.
//! The journal cannot tell, so it asks the host before such an item repeats an effect.

use std::collections::BTreeSet;

use super::Journal;
use super::handlers::Doubt;
use super::table::Table;
use super::work::{Frame, Region};

const ITEM_IS_COPY: &str = "it has not run, but its item has been added to the list a second time since an earlier \
    attempt, which may be a mistake, because another attempt keeps the state; approve to run it for this copy too, or \
    give a result to pass over it";

const ITEM_MAY_BE_OLD: &str = "it has succeeded with the same input in an earlier attempt, for an item that has since \
    changed or left the list; give its result if this is the same work, or approve to run it as new work";

/// The identities of a list's items, in an attempt that is not the first.
#[derive(Default)]
pub(crate) struct Items {
    pub all: BTreeSet<u64>,
    /// Those that the first attempt did not have.
    pub added: BTreeSet<u64>,
    /// Those of `added` that the tree may have added again by mistake.
    pub copies: BTreeSet<u64>,
    /// Those that have just been taken for an earlier item which they only resemble.
    pub guessed: BTreeSet<u64>,
}

/// What the journal keeps of [`Items`]. It is not stored, because a resumed `for_each` reports its items again.
pub(super) struct ChangedList {
    body: u32,
    added: BTreeSet<u64>,
    copies: BTreeSet<u64>,
    /// The leaf and the input of each effect that has happened for an item which is gone.
    effects_of_gone_items: BTreeSet<(u32, u64)>,
}

impl Table {
    /// What to tell the host, if the host must be asked before the leaf at `place` has a new effect with this `input`.
    pub fn doubt_about_item(&self, place: &[Frame], input: Option<u64>) -> Option<&'static str> {
        self.changed_lists.iter().find_map(|(entry, list)| {
            let (_, frames) = self.places.of(*entry)?.place().split_last()?;
            let below = place.strip_prefix(frames)?;
            let Frame(_, item) = below.first().filter(|frame| frame.0 == list.body)?;
            if list.copies.contains(item) {
                return Some(ITEM_IS_COPY);
            }
            let effect = (below.last()?.0, input?);
            (list.added.contains(item) && list.effects_of_gone_items.contains(&effect))
                .then_some(ITEM_MAY_BE_OLD)
        })
    }
}

impl Journal {
    /// Notes the `items` of the `for_each` at `place`, whose body is the node `body`.
    pub fn note_items(&self, place: &[Frame], body: u32, items: Items) {
        let table = &mut *self.table();
        let (Some(own), Some((_, frames))) = (table.places.entry_at(place), place.split_last())
        else {
            return;
        };
        let mut effects_of_gone_items = BTreeSet::new();
        for entry in table.places.entries_in(Region { frames, nodes: body..body + 1 }) {
            let below = table.places.of(entry).and_then(|it| it.place().get(frames.len()..));
            let Some(&[Frame(_, item), .., Frame(leaf, _)]) = below else { continue };
            if items.guessed.contains(&item) {
                for key in table.effects_of(entry) {
                    table.put_in_doubt(&key, || Doubt::ItemHasChanged);
                }
            } else if !items.all.contains(&item) {
                let effects = table.effects_of(entry).into_iter();
                let inputs = effects.filter_map(|key| table.records[&key].input);
                effects_of_gone_items.extend(inputs.map(|input| (leaf, input)));
            }
        }
        let Items { added, copies, .. } = items;
        table.changed_lists.insert(own, ChangedList { body, added, copies, effects_of_gone_items });
    }
}
