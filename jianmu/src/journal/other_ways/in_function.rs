//! What an effect would leave behind among the steps and operations of its own function.
//!
//! A function has no structure that the journal can see. So the journal goes by the order in which the code comes to its steps.

use std::collections::BTreeSet;

use super::{EffectKind, NewEffect};
use crate::core::encoding::json::Json;
use crate::journal::record::{Key, Lifetime, Record, Stage};
use crate::journal::recorder::{MARK, is_operation};
use crate::journal::table::Table;

/// What follows an effect's name in the name of the record which says that the effect has failed in an earlier attempt.
pub(in crate::journal) const FAILED: &str = " failed";

impl Key {
    /// Where it is noted that the function of this step has come to a step at which an earlier attempt has failed.
    fn of_catching_up(&self) -> Self {
        Self { entry: self.entry, name: [self.outer_scope(), "%caught up"].concat() }
    }

    /// The use of the same step with the step key whose digest is `tag`.
    pub fn with_tag(&self, tag: &str) -> Self {
        Self { entry: self.entry, name: format!("{}@{tag}#1", self.stem()) }
    }

    pub fn of_failure(&self) -> Self {
        Self { entry: self.entry, name: [&self.name, FAILED].concat() }
    }
}

impl Record {
    /// Whether it is from an earlier attempt or from before a resume, and the code has not come to it since.
    pub fn is_unreached(&self) -> bool {
        let is_earlier = self.is_earlier || matches!(self.stage, Stage::Settled(_));
        (is_earlier && !self.is_reached) || (self.is_replay_due && !self.has_failed())
    }
}

impl NewEffect<'_> {
    /// Whether its function has not come to a step that an earlier attempt has finished.
    pub fn passes_over_step(&self, table: &Table) -> bool {
        !self.passed_over_steps(table).is_empty()
    }

    /// The effects of the same function that it would leave behind.
    pub(super) fn left_behind_in_code(&self, table: &Table) -> Vec<Key> {
        if !table.has_other_attempts || self.kind == EffectKind::ModelsCall {
            return Vec::new();
        }
        let similar = Vec::from_iter(table.similar_success(self.key));
        [self.fallbacks_in_code(table), self.passed_over_steps(table), similar].concat()
    }

    /// Whether the step at `key` may be about the same thing as this effect. Two step keys say that it is not, and so do
    /// two calls of one tool.
    fn may_share_subject(&self, key: &Key, record: &Record) -> bool {
        let are_comparable =
            key.stem() == self.key.stem() || !(self.is_tool_call || record.is_tool_call);
        !are_comparable || key.tag().zip(self.key.tag()).is_none_or(|(other, own)| other == own)
    }

    /// The effects that its function has had because this effect had failed, as far as their order shows.
    fn fallbacks_in_code(&self, table: &Table) -> Vec<Key> {
        let scope = self.key.outer_scope();
        let steps = table.fallback_steps_in(self.key.entry, scope);
        let is_fallback = |key: &&Key| {
            let Some(record) = table.records.get(key) else { return false };
            let is_next_provider =
                || self.has_failed_before(table) && table.is_only_success(key, self.key);
            record.follows_failure_of.contains(self.name)
                && (record.is_unreached()
                    || (record.is_earlier && self.kind != EffectKind::Operation))
                && key.outer_scope() == scope
                && table.may_have_done_job(key)
                && (self.may_share_subject(key, record) || is_next_provider())
                && !self.runs_as_well_as(table, key)
        };
        steps.filter(is_fallback).cloned().collect()
    }

    /// Whether this effect's step and the step at `other` have both succeeded for some step key, unasked. Each step then
    /// has a job of its own.
    fn runs_as_well_as(&self, table: &Table, other: &Key) -> bool {
        let has_simply_happened = |key: &Key| {
            table.records.get(key).is_some_and(|it| !it.is_no_fallback)
                && table.has_happened(key)
                && !table.records.contains_key(&key.of_failure())
        };
        let mut uses = table.within(other.entry, other.stem()).map(|(key, _)| key);
        other.stem() != self.key.stem()
            && uses.any(|key| {
                key.stem() == other.stem()
                    && has_simply_happened(key)
                    && key.tag().is_some_and(|tag| has_simply_happened(&self.key.with_tag(tag)))
            })
    }

    /// The finished effects of its function that this attempt has not come to, if no attempt has come to this effect.
    fn passed_over_steps(&self, table: &Table) -> Vec<Key> {
        if !self.is_first_try(table) || table.has_caught_up(self.key) {
            return Vec::new();
        }
        let is_passed_over = |(key, record): &(&Key, &Record)| {
            record.is_unreached()
                && !record.is_kept_call()
                && key.outer_scope() == self.key.outer_scope()
                && self.may_share_subject(key, record)
                && table.still_stands(key)
        };
        let steps = table.within(self.key.entry, self.key.outer_scope());
        steps.filter(is_passed_over).map(|(key, _)| key.clone()).collect()
    }

    /// Whether no attempt has come to this step, with any step key, or to an operation of this kind.
    fn is_first_try(&self, table: &Table) -> bool {
        let Key { entry, .. } = *self.key;
        let stem = self.key.stem();
        // A deploy may give a step a step key or `once_per_run`, or take that away.
        let form_of = |key: &Key| (key.tag().is_some(), key.is_of_once_per_run());
        match self.kind {
            EffectKind::AtMostOnce => table.within(entry, stem).all(|(key, record)| {
                key.stem() != stem
                    || form_of(key) != form_of(self.key)
                    || (key == self.key && record.is_waiting_to_run())
            }),
            // The stem of an operation ends in a digest of what the operation is given.
            EffectKind::Operation => {
                let kind = stem.rsplit_once(' ').map_or(stem, |(kind, _)| kind);
                table.within(entry, kind).next().is_none()
            }
            EffectKind::Idempotent | EffectKind::ModelsCall => false,
        }
    }

    pub(super) fn has_failed_before(&self, table: &Table) -> bool {
        table.has_other_attempts && table.records.contains_key(&self.key.of_failure())
    }

    /// Notes that the effect runs. If an earlier attempt has failed at it, the two attempts are on the same way again.
    pub fn note_run(&self, table: &mut Table) {
        if !self.has_failed_before(table) {
            return;
        }
        table.remove(&self.key.of_failure());
        table.put(self.key.of_catching_up(), Record::new(Stage::Done(Json::null())));
    }
}

impl Table {
    fn has_caught_up(&self, step: &Key) -> bool {
        self.records.contains_key(&step.of_catching_up())
    }

    pub fn note_reached(&mut self, key: &Key) {
        let Some(record) = self.records.get_mut(key) else { return };
        record.is_replay_due = false;
        // A replay changes nothing that is stored, so a wake does not write the finished steps again.
        if record.is_unreached() {
            self.edit(key, |record| record.is_reached = true);
        }
    }

    /// Notes it if the leaf of `entry`, whose attempt is ending, has left out one of its finished steps.
    pub fn note_left_out_steps(&mut self, entry: u64) {
        let is_left_out = |(key, record): (&Key, &Record)| {
            record.is_unreached()
                && !record.is_kept_call()
                && self.still_stands(key)
                && !self.has_caught_up(key)
        };
        if self.within(entry, "").any(is_left_out) {
            self.set_unreached(entry, true);
        }
    }

    /// Notes which earlier failures the step at `key`, which is about to run, may make up for. It may be a second pass over the
    /// items that another step has failed on, or the next provider for a step that has so far only failed.
    pub fn note_earlier_failures(&mut self, key: &Key) {
        let Some(tag) = key.tag() else { return };
        let uses = self.first_uses(key.entry, key.outer_scope()).map(|step| step.with_tag(tag));
        // A failure that has not reached the code yet is of a step beside this one.
        let has_failed = |other: &Key| {
            self.records.get(other).is_some_and(Record::has_failed)
                && !self.claims.is_claimed(other)
        };
        let mut failures = Vec::from_iter(uses.filter(has_failed));
        // A few uses stand for all, so that a long loop stays linear. `is_only_success` looks at the rest.
        let others = self
            .within(key.entry, key.stem())
            .filter(|(it, _)| *it != key && it.stem() == key.stem());
        let others = Vec::from_iter(others.take(4).map(|(other, _)| other));
        if !others.is_empty() && others.into_iter().all(has_failed) {
            failures.push(key.clone());
        }
        for failed in failures {
            self.note_fallback(key, &failed);
        }
    }

    fn note_fallback(&mut self, key: &Key, failed: &Key) {
        self.edit(key, |record| record.follows_failure_of.add(failed.own_name().to_owned()));
        self.fallback_steps.insert(key.clone());
    }

    /// Notes it if the attempt that is ending has left a failed step alone, and has succeeded at that step with another step
    /// key. That is how a `retry` tries one provider after another.
    pub fn note_success_with_other_key(&mut self, entry: u64) {
        let stems_of = |is_wanted: fn(&Record) -> bool| {
            let records = self.within(entry, "").filter(|(_, record)| is_wanted(record));
            BTreeSet::from_iter(records.map(|(key, _)| key.stem()))
        };
        let left_alone = &stems_of(|it| matches!(it.stage, Stage::FailedEarlier))
            - &stems_of(Record::has_failed);
        let successes = self.within(entry, "").filter(|(key, record)| {
            !record.is_earlier && left_alone.contains(key.stem()) && self.has_happened(key)
        });
        for key in Vec::from_iter(successes.map(|(key, _)| key.clone())) {
            self.note_fallback(&key, &key);
        }
    }

    /// Notes that the code in `scope` has returned an error. If only one of its steps has failed, that is the cause. So the
    /// other uses of that step have not made up for it: they are other items of a batch.
    pub fn note_failed_code(&mut self, entry: u64, scope: &str) {
        if self.fallback_steps.is_empty() {
            return;
        }
        let failed = self.within(entry, scope).filter(|(_, it)| {
            it.has_failed() || it.is_unknown() || matches!(it.stage, Stage::FailedEarlier)
        });
        let failed = BTreeSet::from_iter(failed.map(|(key, _)| key.stem().to_owned()));
        if failed.len() <= 1 {
            self.doubt_rest_of_handler(entry, scope);
        }
        let Some(stem) = failed.first().filter(|_| failed.len() == 1) else { return };
        for key in self.keys_within(entry, stem) {
            if key.stem() == stem && self.fallback_steps.contains(&key) {
                self.edit(&key, |record| record.follows_failure_of.remove(key.own_name()));
            }
        }
    }

    /// One use of each step in `scope` that has step keys. It passes over the other uses, and over sends and spawns.
    fn first_uses<'a>(&'a self, entry: u64, scope: &'a str) -> impl Iterator<Item = &'a Key> {
        let first_from = move |name: String| {
            let (key, _) = self.records.range(Key { entry, name }..).next()?;
            (key.entry == entry && key.name.starts_with(scope)).then_some(key)
        };
        let next = move |key: &&Key| {
            let name = &key.name[scope.len()..];
            let start = if name.starts_with(MARK) {
                MARK
            } else {
                name.split_inclusive(['@', '#']).next()?
            };
            first_from(format!("{scope}{start}{}", char::MAX))
        };
        let firsts = std::iter::successors(first_from(scope.to_owned()), next);
        firsts.filter(move |key| key.tag().is_some() && key.outer_scope() == scope)
    }

    /// Whether the record at `key` is of the same step as `other`, and no other use of that step has happened.
    fn is_only_success(&self, key: &Key, other: &Key) -> bool {
        let mut uses = self.within(key.entry, key.stem()).map(|(key, _)| key);
        key.stem() == other.stem()
            && uses.all(|it| it == key || it.stem() != key.stem() || !self.has_happened(it))
    }

    /// Replaces the record at `key`, whose attempt has ended, by a note that its effect has failed, if it has.
    pub fn remove_and_note_failure(&mut self, key: &Key) {
        let record = self.records.get(key).filter(|record| {
            matches!(record.lifetime, Lifetime::Work | Lifetime::Idempotent)
                && !is_operation(&key.name)
        });
        let error = record.and_then(Record::error);
        let stand_in = record.and_then(|record| record.stand_in.clone());
        self.remove(key);
        if let Some(error) = error {
            let mut note =
                Record { lifetime: Lifetime::Work, stand_in, ..Record::new(Stage::FailedEarlier) };
            note.earlier_errors.add(error);
            self.put(key.of_failure(), note);
        }
    }
}
