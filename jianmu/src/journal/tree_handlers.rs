//! The [error handlers](super::handlers) that a tree shows: an arm of a `catch`, a later child of a `selector`, or a refund
//! in an arm of an `if`.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Journal;
use super::handlers::{Doubt, Side};
use super::work::{Frame, Region};

/// How a handler of a tree has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum HandlerEnd {
    /// It has not failed, so it may have done the job in another way.
    MayBeFallback,
    /// It has failed or been halted.
    Failure,
    /// It is there only to tidy up, and has ended in its `force_failure`.
    ForcedFailure,
}

impl Journal {
    /// Whether an effect has happened in `region`.
    pub fn has_acted_in(&self, region: Region<'_>) -> bool {
        let table = self.table();
        table.places.entries_in(region).into_iter().any(|entry| !table.effects_of(entry).is_empty())
    }

    /// Takes a leaf that a failed attempt in `region` has come to for a part of a handler, if `undo_around` gives that
    /// handler's nodes. Of a leaf in a loop, only the last round counts.
    pub fn end_undoing_arms(
        &self,
        region: Region<'_>,
        undo_around: impl Fn(u32) -> Option<Range<u32>>,
    ) {
        let mut last_places = BTreeMap::new();
        let table = self.table();
        let reached = table.places.last_first_in(region).filter_map(|entry| table.places.of(entry));
        for remembered in reached.filter(|it| !it.is_unreached) {
            last_places.entry(remembered.leaf()).or_insert_with(|| remembered.place().to_vec());
        }
        drop(table);
        for (leaf, place) in last_places {
            let Some(nodes) = undo_around(leaf) else { continue };
            let outer = place.iter().take_while(|it| it.0 < nodes.start || it.is_of_tree()).count();
            self.end_handler(
                Region { frames: &place[..outer], nodes },
                HandlerEnd::MayBeFallback,
                |_| true,
            );
        }
    }

    /// Notes that the `handler` of a tree has ended or been halted. If it has had a new effect, the effects of those earlier
    /// leaves that it `may_undo` are put in doubt.
    pub fn end_handler(
        &self,
        handler: Region<'_>,
        end: HandlerEnd,
        may_undo: impl Fn(u32) -> bool,
    ) {
        let table = &mut *self.table();
        let entries = table.places.entries_in(handler.clone());
        let mut effects = Vec::from_iter(entries.into_iter().flat_map(|it| table.effects_of(it)));
        let always_fails = end == HandlerEnd::ForcedFailure;
        for key in &effects {
            if table.records[key].is_no_fallback != always_fails {
                table.edit(key, |record| record.is_no_fallback = always_fails);
            }
        }
        effects.retain(|key| !table.records[key].is_of_handler);
        let Some(first) = effects.first() else { return };

        let place = [handler.frames, &[Frame(handler.nodes.start, 0)]].concat();
        let leaf_of = |entry| Some(table.places.of(entry)?.place().last()?.0);
        let mut earlier = table.entries_beside(&place, Side::Before);
        earlier.retain(|entry| leaf_of(*entry).is_some_and(&may_undo));
        if earlier.is_empty() {
            return;
        }
        let name = table.name_of(first).to_owned();
        for entry in earlier {
            for key in table.effects_of(entry) {
                table.put_in_doubt(&key, || Doubt::UndoneBy(name.clone()));
            }
        }
        for key in &effects {
            table.mark_as_handler(key);
            table
                .edit(key, |record| record.is_of_failed_handler = end != HandlerEnd::MayBeFallback);
        }
    }
}
