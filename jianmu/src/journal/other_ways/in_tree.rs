//! What an effect would leave behind in the other leaves of its tree.

use super::{EffectKind, NewEffect};
use crate::core::description::neighbours::Composite;
use crate::core::encoding::json::Json;
use crate::journal::Journal;
use crate::journal::neighbours::Beside;
use crate::journal::places::Acts;
use crate::journal::record::{Key, Lifetime, Record, Stage};
use crate::journal::table::Table;
use crate::journal::work::{Frame, Region};

impl NewEffect<'_> {
    /// The effects of other leaves that it would leave behind.
    pub(super) fn left_behind_in_tree(&self, table: &Table) -> Vec<Key> {
        let mut left = Vec::new();
        if self.is_inside_effect || table.places.is_last_and_all_reached(self.key.entry) {
            return left;
        }
        let own_tree = self.leaf.tree(self.shared);
        for beside in self.leaf.beside(self.shared, table, self.place) {
            // The trees around a model's call have been searched for that call.
            let is_own_tree = own_tree.is_some_and(|tree| std::ptr::eq(tree, beside.tree));
            if is_own_tree || self.kind == EffectKind::ModelsCall || !self.is_below_models_call() {
                left.extend(self.left_behind_beside(table, &beside));
            }
        }
        if self.has_failed_before(table) {
            left.extend(self.success_in_later_round(table));
            left.extend(table.orphans_after(self.key.entry));
        }
        left.retain(|key| table.may_have_done_job(key) && !table.records[key].is_no_fallback);
        left
    }

    /// The one success of this leaf in its loop, if a later round or item has had it, and the loop may have stopped at that.
    /// That is how a loop tries one provider after another.
    fn success_in_later_round(&self, table: &Table) -> Vec<Key> {
        let Some(own) = table.places.of(self.key.entry) else { return Vec::new() };
        let [frames @ .., Frame(looping, _), _] = own.place() else { return Vec::new() };
        // The frame of a nested tree names no node.
        let tree = self.leaf.tree(self.shared).filter(|tree| tree.get(*looping).is_some());
        let Some(tree) = tree else { return Vec::new() };
        let rounds = table.places.last_first_in(Region { frames, nodes: *looping..looping + 1 });
        let is_own_leaf =
            |entry: &u64| table.places.of(*entry).is_some_and(|it| it.leaf() == own.leaf());
        let mut effects = rounds.filter(is_own_leaf).map(|entry| table.effects_of(entry));
        let success = if tree.get(*looping).is_some_and(|it| {
            it.info.tries_afresh || it.is_one_of(&["while", "loop_until_success"])
        }) {
            effects.next()
        } else if tree.may_skip_items_after(*looping, own.leaf()) {
            effects.find(|it| !it.is_empty())
        } else {
            None
        };
        let mut success = success.unwrap_or_default();
        success.retain(|key| key.entry > self.key.entry && !table.records[key].is_no_fallback);
        if success.is_empty() || effects.any(|it| !it.is_empty()) { Vec::new() } else { success }
    }

    fn is_below_models_call(&self) -> bool {
        self.leaf.lineage().any(|leaf| leaf.is_in_models_call)
    }

    fn left_behind_beside(&self, table: &Table, beside: &Beside<'_>) -> Vec<Key> {
        let (tree, parent) = (beside.tree, beside.neighbours.parent);
        let composite = beside.neighbours.composite;
        let leaf_of = |entry: &u64| table.places.of(*entry).map_or(0, |it| it.leaf());
        let mut before = table.places.unreached_in(beside.before());
        let mut after = Vec::new();
        match composite {
            Composite::Fallbacks => after = table.places.entries_in(beside.after()),
            Composite::Arms => {
                before.extend(table.places.entries_in(beside.after()));
                before.retain(|entry| !tree.settles_own_condition(parent, leaf_of(entry)));
            }
            Composite::Sequence => {
                let is_optional = tree.is_optional_in(parent, beside.leaf);
                // What was left out may be an alternative to this effect, or the undo of an earlier effect.
                before.retain(|entry| {
                    tree.can_be_left_out_of(parent, leaf_of(entry))
                        && (is_optional || table.has_effect_before(*entry))
                });
                if is_optional || self.has_failed_before(table) {
                    after = possible_stand_ins(table, beside);
                }
            }
        }
        // A motion or a status update is idempotent, and a changed world is reason enough to make another.
        let mut left = table.records_of(before);
        left.retain(|key| {
            self.kind != EffectKind::Idempotent
                && !(composite == Composite::Sequence && table.records[key].is_kept_call())
        });
        left.extend(table.records_of(after));
        // `repeats` compares one call of a model with that of a fallback agent.
        if self.kind == EffectKind::ModelsCall && composite == Composite::Fallbacks {
            left.retain(|key| table.records[key].identity.is_none());
        }
        left
    }
}

/// The entries further on in a `sequence` whose leaves may have run because the leaf that they are beside had not succeeded.
fn possible_stand_ins(table: &Table, beside: &Beside<'_>) -> Vec<u64> {
    if table.places.last_first_in(beside.after()).next().is_none() {
        return Vec::new();
    }
    let (tree, sequence, own) = (beside.tree, beside.neighbours.parent, beside.leaf);
    let is_inverted = tree.is_inverted_in(sequence, own);
    let is_conditional = tree.is_conditional_in(sequence, own);
    let sees_failure = tree.sees_failure_of(sequence, own);
    let may_stand_in = |leaf: u32| {
        is_inverted
            || (is_conditional && tree.is_conditional_in(sequence, leaf))
            || tree.is_conditional_on(sequence, leaf, own)
            || sees_failure(leaf)
    };
    // There may be far more entries than leaves.
    if !beside.neighbours.after.clone().any(|id| tree.uses_ctx(id) && may_stand_in(id)) {
        return Vec::new();
    }
    let mut entries = table.places.entries_in(beside.after());
    entries.retain(|entry| table.places.of(*entry).is_some_and(|it| may_stand_in(it.leaf())));
    entries
}

impl Journal {
    /// Notes at the place of the loop `looping` that its `round`, which is about to be forgotten, has had an effect, if it has.
    pub fn note_acts_of_round(&self, round: Region<'_>, looping: u32) {
        const NAME: &str = "a loop#1";
        let table = &mut *self.table();
        if table.places.is_empty() {
            return;
        }
        let outer = round.frames.iter().copied().take_while(|frame| frame.0 != looping);
        let place = &Vec::from_iter(outer.chain([Frame(looping, 0)]));
        let own = table.places.entry_at(place);
        if own.is_some_and(|entry| table.within(entry, NAME).next().is_some()) {
            return;
        }
        let has_acted =
            table.places.entries_in(round).iter().any(|it| !table.effects_of(*it).is_empty());
        if has_acted {
            let entry = own.unwrap_or_else(|| table.new_entry());
            table.remember_as(entry, place, Acts::Never);
            let note = Record {
                lifetime: Lifetime::Work,
                input: Some(0),
                ..Record::new(Stage::Done(Json::null()))
            };
            table.put(Key { entry, name: NAME.to_owned() }, note);
        }
    }
}
