//! Whether another effect may already have done the job of an effect that has not run. If so, the host is asked.
//!
//! That other effect is one that the attempt is [leaving behind](crate::journal::other_ways), the same effect in another
//! branch of a `selector` or a `catch`, or the same effect for an item of a
//! [list that has changed](crate::journal::changed_lists).

use super::{Effect, Owner};
use crate::core::catching::StoredError;
use crate::core::description::neighbours::Composite;
use crate::journal::ctx::Ctx;
use crate::journal::handlers::Doubt;
use crate::journal::other_ways::{EffectKind, NewEffect};
use crate::journal::record::{Key, Lifetime, Stage};
use crate::journal::table::Table;

const IN_OTHER_BRANCH: &str = "it has not run here, but it has succeeded with the same input in another branch of a \
    `selector` or a `catch`; give its result if this is the same work, or approve to run it as new work";

const BEFORE_DEPLOY: &str = "it has not run here, but it has succeeded with the same input before a deploy, in a node that \
    has since changed; give its result if this is the same work, or approve to run it as new work";

impl Effect<'_> {
    /// The note with which to ask the host, if the effect is new, but has happened in a node that a deploy has replaced, or
    /// in a [halted round](crate::journal::halted_rounds). The host is asked once about each such effect.
    pub(super) fn take_up_earlier_work(&self, table: &mut Table) -> Option<String> {
        let is_step = matches!(self.lifetime, Lifetime::Work | Lifetime::Idempotent);
        if !(is_step || self.identity.is_some())
            || (table.orphans.is_empty() && !table.has_records_of_run())
            || table.records.contains_key(&self.key)
            || table.is_held_up(&self.key, self.input)
        {
            return None;
        }
        if let Some(orphan) = table.orphan_with(self.input?) {
            table.edit(&orphan, |record| record.is_no_fallback = true);
            return Some(BEFORE_DEPLOY.to_owned());
        }
        let note = table.note_of_halted_round(self.input)?;
        table.forget_halted(self.input);
        Some(note)
    }

    /// Lends the effect as a [`NewEffect`], unless it changes nothing.
    fn as_new<T>(&self, lend: impl FnOnce(&NewEffect<'_>) -> T) -> Option<T> {
        let kind = match self.lifetime {
            _ if self.identity.is_some() => EffectKind::ModelsCall,
            Lifetime::Work => EffectKind::AtMostOnce,
            Lifetime::Idempotent => EffectKind::Idempotent,
            _ => return None,
        };
        let key = self.key_in_leaf();
        Some(lend(&NewEffect {
            kind,
            key,
            input: None,
            is_tool_call: self.is_tool_call,
            name: key.own_name(),
            shared: &self.cx.shared,
            leaf: &self.cx.running_leaf(),
            place: &self.cx.place,
            is_inside_effect: kind != EffectKind::ModelsCall && !self.cx.scope.is_empty(),
        }))
    }

    /// The note with which to ask the host, if the effect has not run, and its job may have been done.
    pub(super) fn doubt_about_new_effect(&self, table: &Table) -> Option<String> {
        // Every other effect that could be in question has a place.
        if !table.has_other_attempts && table.places.is_empty() {
            return None;
        }
        // The host has been asked already, and has said to run it again.
        if table.replaced_seed(&self.key).is_some() {
            return None;
        }
        match table.records.get(&self.key) {
            None => {
                self.as_new(|effect| effect.note(table))?.or_else(|| self.doubt_about_same(table))
            }
            // The host has said only that it did not happen.
            Some(record) if matches!(record.stage, Stage::Allowed) && !record.doubt.is_asked() => {
                self.as_new(|effect| effect.note(table))?
            }
            Some(_) => None,
        }
    }

    /// The same, if this very effect may have happened for another item, or in another branch.
    fn doubt_about_same(&self, table: &Table) -> Option<String> {
        let is_of_leaf = self.cx.scope.is_empty() && !self.cx.is_in_models_call;
        let is_of_node =
            is_of_leaf && self.lifetime == Lifetime::Work && matches!(self.owner, Owner::Node(_));
        if self.identity.is_none() && !is_of_node {
            return None;
        }
        // A step with no step key, in a node that reads no key, may do anything.
        let has_input = self.key.tag().is_some() || self.identity.is_some();
        let input = self.input.filter(|_| has_input || self.cx.inferred_input != Ctx::NO_INPUT);
        if is_of_node && let Some(note) = table.doubt_about_item(&self.cx.place, input) {
            return Some(note.to_owned());
        }
        (has_input && self.has_happened_in_other_branch(table)).then(|| IN_OTHER_BRANCH.to_owned())
    }

    /// Whether the host is about to be asked, because the effect's own code has not come to all its earlier steps.
    pub(super) fn may_be_ahead_of_other_steps(&self) -> bool {
        let table = self.journal().table();
        table.has_other_attempts
            && !table.records.contains_key(&self.key)
            && self.as_new(|effect| effect.passes_over_step(&table)) == Some(true)
    }

    /// Notes that the effect is to run.
    pub(super) fn take_its_way(&self, table: &mut Table) {
        let record = table.records.get(&self.key);
        let is_allowed = record.is_some_and(|record| record.doubt == Doubt::AskedBeforeRun);
        if is_allowed || table.has_other_attempts {
            self.as_new(|effect| {
                if is_allowed {
                    effect.allow(table);
                }
                effect.note_run(table);
            });
        }
    }

    /// The error with which a denial for this `reason` leads to the arm of a `catch` that a time limit has led to before.
    pub(super) fn earlier_timeout(&self, table: &Table, reason: &str) -> Option<StoredError> {
        let leaf = self.cx.running_leaf();
        let mut around = leaf.beside(&self.cx.shared, table, &self.cx.place);
        let has_fallen_back = around.any(|it| {
            it.tree.has_time_limit_in_catch(it.neighbours.parent, it.leaf)
                && table.places.last_first_in(it.after()).next().is_some()
        });
        has_fallen_back.then(|| StoredError::in_place_of_timeout(format!("denied: {reason}")))
    }

    fn has_happened_in_other_branch(&self, table: &Table) -> bool {
        let is_own = |input: &u64| [self.input, self.other_input].contains(&Some(*input));
        let is_same = |key: &Key| {
            let record = &table.records[key];
            // `repeats` compares one call of a model with another.
            let is_compared = self.identity.is_none() || record.identity.is_none();
            let inputs = [record.input, record.written_input].into_iter().flatten();
            let mut inputs =
                inputs.filter(|_| is_compared).chain(record.inner_inputs.iter().copied());
            inputs.any(|input| is_own(&input)) && table.has_happened(key) && !record.is_unknown()
        };
        let leaf = self.cx.running_leaf();
        let beside = leaf.beside(&self.cx.shared, table, &self.cx.place);
        let mut branches = beside.filter(|it| it.neighbours.composite == Composite::Fallbacks);
        branches.any(|it| it.records(table).iter().any(is_same))
    }

    /// Notes the effects inside a model's call that has succeeded, before their own records go.
    pub(super) fn keep_inner_inputs(&self, table: &mut Table) {
        let mut inputs = Vec::new();
        for inner in table.records_inside(&self.key) {
            let record = &table.records[&inner];
            if table.has_happened(&inner) && (inner.tag().is_some() || record.identity.is_some()) {
                inputs.extend(record.input.iter().chain(&record.inner_inputs));
            }
        }
        if !inputs.is_empty() {
            table.edit(&self.key, |record| record.inner_inputs = inputs);
        }
    }
}
