//! Whether another effect may already have done the job of an effect that is new to the journal. If so, the host is asked.
//!
//! That other effect is a fallback, the same effect in another branch of a `selector` or a `catch`, or the same
//! effect for an item of a [list that has changed](crate::journal::changed_lists).

use super::{Effect, Owner};
use crate::journal::RUN_ENTRY;
use crate::journal::ctx::Ctx;
use crate::journal::record::{Key, Lifetime, Record};
use crate::journal::recorder::is_receive;
use crate::journal::table::Table;

const IN_OTHER_BRANCH: &str = "it has not run here, but it has succeeded with the same input in another branch of a \
    `selector` or a `catch`; give its result if this is the same work, or approve to run it as new work";

impl Effect<'_> {
    /// The note with which to ask the host, if the effect is new, and its job may have been done.
    pub(super) fn doubt_about_new_effect(&self, table: &Table) -> Option<String> {
        let is_of_node = matches!(self.lifetime, Lifetime::Work | Lifetime::Idempotent)
            && matches!(self.owner, Owner::Node(_))
            && self.key.entry != RUN_ENTRY;
        let is_once_per_run = self.key.entry == RUN_ENTRY && self.lifetime == Lifetime::Work;
        if !(is_of_node || is_once_per_run || self.identity.is_some())
            || table.records.contains_key(&self.key)
        {
            return None;
        }
        // The host has been asked already, and has said to run it again.
        if table.replaced_seed(&self.key).is_some() {
            return None;
        }
        if let Some(fallback) = self.fallbacks(table).first() {
            return Some(format!(
                "it has not succeeded, but in an earlier attempt `{}` ran in its place; deny it to stay with that \
                fallback, or approve to run it as well; to be spared this question, mark a check or a handler that \
                changes nothing `read_only`",
                table.name_of(fallback)
            ));
        }
        let is_at_most_once = is_of_node && self.lifetime == Lifetime::Work;
        if self.identity.is_none() && !(is_at_most_once && self.is_of_leaf()) {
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

    /// Notes that the host has allowed the effect, and with it the rest of its branch.
    pub(super) fn overrule_fallbacks(&self, table: &mut Table) {
        for key in self.fallbacks(table) {
            table.edit(&key, |record| record.is_no_fallback = true);
        }
    }

    /// Whether it is inside no other effect.
    fn is_of_leaf(&self) -> bool {
        self.cx.scope.is_empty() && !self.cx.is_in_models_call
    }

    /// The effects that an earlier attempt has run because this effect, or its branch, had failed.
    fn fallbacks(&self, table: &Table) -> Vec<Key> {
        let follows_own_failure = |(key, record): &(&Key, &Record)| {
            record.follows_failure_of.as_deref() == Some(self.key.own_name())
                && key.tag().zip(self.key.tag()).is_none_or(|(other, own)| other == own)
        };
        let mut keys = Vec::new();
        if table.has_handlers {
            let steps = table.within(self.key.entry, self.key.outer_scope());
            keys.extend(steps.filter(follows_own_failure).map(|(key, _)| key.clone()));
        }
        if self.identity.is_some() || self.is_of_leaf() {
            // `repeats` compares one call of a model with another.
            let is_fallback = |record: &Record| {
                !record.is_no_fallback && (self.identity.is_none() || record.identity.is_none())
            };
            for branches in self.cx.other_branches(table) {
                let later = branches.later_records(table).into_iter();
                keys.extend(later.filter(|key| is_fallback(&table.records[key])));
            }
        }
        // A handler that is itself in doubt was a refund, and the host has had the charge made again.
        keys.retain(|key| {
            let record = &table.records[key];
            record.is_earlier
                && record.doubt.is_none()
                && table.has_happened(key)
                && !is_receive(&key.name)
        });
        keys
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
        self.cx.other_branches(table).iter().any(|it| it.records(table).iter().any(is_same))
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
