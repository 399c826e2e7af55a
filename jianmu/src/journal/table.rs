//! The journal's records, and the indexes that are kept in step with them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::attempts::Ending;
use super::changed_lists::ChangedList;
use super::claim::Claims;
use super::commit::{Flushes, Unstored};
use super::places::Places;
use super::record::{Key, Record, Seed, Stage};
use crate::core::clock::Moment;
use crate::core::event::Event;
use crate::core::request::{Answer, Request};
use crate::core::store_error::StoreError;

/// No run counts this far, and one that is restored below it cannot overflow.
const MAX_COUNT: u64 = u64::MAX / 2;

/// How many answers a run without a store remembers, so that giving one again is harmless.
const REMEMBERED_ANSWERS: usize = 256;

/// What keeps keys and ids apart, within a run and between runs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Counters {
    pub nonce: u64,
    /// How often the run has started afresh.
    pub(super) restarts: u64,
    pub(super) entries: u64,
    pub(super) requests: u64,
    /// The last entry that began in version 1 of the format. That version leaves this out.
    #[serde(default)]
    pub(super) last_v1_entry: Option<u64>,
}

impl Counters {
    /// Refuses counters from a store that could overflow.
    pub(super) fn check(&self) -> Result<(), StoreError> {
        if self.restarts.max(self.entries).max(self.requests) > MAX_COUNT {
            return Err(StoreError::Corrupt("the run's counters are out of range".into()));
        }
        Ok(())
    }
}

impl Default for Counters {
    fn default() -> Self {
        let nonce = crate::core::unique();
        Self { nonce, restarts: 0, entries: 0, requests: 0, last_v1_entry: Some(0) }
    }
}

#[derive(Default)]
pub(super) struct Table {
    pub is_attached: bool,
    pub counters: Counters,
    pub records: BTreeMap<Key, Record>,
    pub places: Places,
    pub claims: Claims,
    /// Where each open request is, by its id.
    pub requests: BTreeMap<String, Key>,
    /// The records whose outcomes are unknown.
    pub unknown: BTreeSet<Key>,
    /// How many of those have each name and input.
    pub unknown_inputs: BTreeMap<u64, usize>,
    /// A model's calls that were interrupted, or that failed after some steps, oldest first. Each has an entry to itself.
    pub interrupted: BTreeSet<Key>,
    /// For an entry that waits for an answer under a time limit, when that runs out.
    pub expiries: BTreeMap<u64, Moment>,
    pub answered: VecDeque<(Request, Answer)>,
    /// The ends of entries that are still to be carried out. Stored records could nest deeper than the stack
    /// allows, so these are queued.
    pub endings: Vec<Ending>,
    /// In a supervised run, the entries of the rounds that have failed in this tick.
    pub failed_rounds: Option<Vec<u64>>,
    /// In a supervised run, the `while`s that a restart starts over, so that each round gets its mail again.
    pub replayed_loops: Vec<u32>,
    /// Whether any record has been that of an error handler, or been put in doubt by one. It spares other runs a search.
    pub has_handlers: bool,
    /// Whether any effect has failed. It spares other runs a search.
    pub has_failures: bool,
    /// Each entry in whose present attempt a step has failed, with each of that step's
    /// [`OtherFields`](super::other_ways::OtherFields).
    pub failed_fields: BTreeSet<(u64, u64)>,
    /// The records of the steps and operations that have come after a failure in their function, and may be its fallbacks.
    pub fallback_steps: BTreeSet<Key>,
    /// Whether any code may be making another attempt at its work. It spares other runs a search.
    pub has_other_attempts: bool,
    /// Whether the host has been asked about a dropped signal. In other runs, a waiting `receive` allocates nothing.
    pub has_dropped_signals: bool,
    /// Whether any write has come before a model's new reply. It spares other runs a search.
    pub has_new_replies: bool,
    /// How the lists have changed since earlier attempts, by the entry of each `for_each`.
    pub changed_lists: BTreeMap<u64, ChangedList>,
    /// For each record that was loaded from the store with a layout: its entry, and the layout's names.
    pub loaded_layouts: BTreeSet<(u64, u64)>,
    /// The effects that [a deploy has set aside](super::deploy), each after its input.
    pub orphans: BTreeSet<(u64, Key)>,
    /// Whether the run is to leave its records for another run when it finishes.
    pub hands_over: bool,
    /// Events for the listeners, each with the flush that must be stored first.
    pub events: Vec<(u64, Event)>,
    /// Whether a waiting future may now be able to go on.
    pub must_wake: bool,
    pub unstored: Unstored,
    pub flushes: Flushes,
}

impl Table {
    pub fn new_entry(&mut self) -> u64 {
        self.counters.entries += 1;
        self.counters.entries
    }

    /// Whether the steps of `entry` are told apart by their order, as in version 1 of the format.
    pub fn is_v1_entry(&self, entry: u64) -> bool {
        self.counters.last_v1_entry.is_some_and(|last| (1..=last).contains(&entry))
    }

    pub fn seed_of_entry(&self, entry: u64) -> Seed {
        Seed::of_entry(self.counters.restarts, entry)
    }

    /// The seed of the record at `key`. Version 1 of the format made it from the key alone.
    pub fn seed_of(&self, key: &Key) -> Seed {
        let stored = self.records.get(key).and_then(|record| record.seed);
        stored.unwrap_or_else(|| self.seed_of_entry(key.entry).and(key.name.as_bytes()))
    }

    /// Whether any record belongs to the whole run. Unlike a look-up, this allocates nothing.
    pub fn has_records_of_run(&self) -> bool {
        self.records.first_key_value().is_some_and(|(key, _)| key.entry == super::RUN_ENTRY)
    }

    pub fn within<'a>(
        &'a self,
        entry: u64,
        scope: &'a str,
    ) -> impl Iterator<Item = (&'a Key, &'a Record)> {
        let from = self.records.range(Key { entry, name: scope.to_owned() }..);
        from.take_while(move |(key, _)| key.entry == entry && key.name.starts_with(scope))
    }

    pub fn keys_within(&self, entry: u64, scope: &str) -> Vec<Key> {
        self.within(entry, scope).map(|(key, _)| key.clone()).collect()
    }

    /// Sets a record. A request that it replaces is closed, and one that it holds is opened.
    pub fn put(&mut self, key: Key, record: Record) {
        if let Some(old) = self.take(&key) {
            self.close_request(old.stage);
        }
        if let Some(request) = record.request().filter(|_| self.is_attached) {
            self.unstored.opened.push(request.clone());
        }
        self.insert(key, record);
    }

    /// Removes a record, closes its request, and ends what ran inside it.
    pub fn remove(&mut self, key: &Key) {
        let Some(Record { stage, entries, tree, .. }) = self.take(key) else { return };
        self.close_request(stage);
        self.endings.extend(entries.into_iter().map(Ending::Attempt));
        self.endings.extend(tree.map(Ending::Tree));
    }

    /// Changes the stage of a record, and keeps the rest of it.
    pub fn set_stage(&mut self, key: &Key, stage: Stage) {
        let is_plain = |stage: &Stage| !matches!(stage, Stage::Asked { .. });
        if let Some(record) = self.records.get_mut(key)
            && is_plain(&record.stage)
            && is_plain(&stage)
        {
            // With no request, no index changes.
            let was_stored = record.is_stored();
            record.stage = stage;
            if self.is_attached && (was_stored || record.is_stored()) {
                self.unstored.records.insert(key.clone());
            }
            return;
        }
        let Some(mut record) = self.take(key) else { return };
        self.close_request(std::mem::replace(&mut record.stage, stage));
        self.put(key.clone(), record);
    }

    /// Changes a record in any way but its request, or the input of an unknown outcome.
    pub fn edit(&mut self, key: &Key, edit: impl FnOnce(&mut Record)) {
        let Some(record) = self.records.get_mut(key) else { return };
        edit(record);
        if self.is_attached && record.is_stored() {
            self.unstored.records.insert(key.clone());
        }
    }

    /// Moves a record and those inside it. Their requests stay open, and their idempotency keys stay the same.
    pub fn rename(&mut self, from: &Key, to: &Key) {
        self.move_inside(from, to);
        self.move_one(from, to.clone());
    }

    /// As [`rename`](Self::rename), but leaves the record at `from` itself.
    pub fn move_inside(&mut self, from: &Key, to: &Key) {
        for old in self.keys_within(from.entry, &from.scope()) {
            let name = format!("{}{}", to.name, &old.name[from.name.len()..]);
            self.move_one(&old, Key { entry: to.entry, name });
        }
    }

    /// As [`rename`](Self::rename), but leaves the records inside.
    pub fn move_one(&mut self, old: &Key, new: Key) {
        let seed = self.seed_of(old);
        let Some(record) = self.take(old) else { return };
        self.remove(&new);
        self.insert(new, Record { seed: Some(seed), ..record });
    }

    /// Adds a record where there is none.
    pub fn insert(&mut self, key: Key, record: Record) {
        self.has_handlers |= record.is_of_handler || !record.doubt.is_none();
        if !record.follows_failure_of.is_empty() {
            self.fallback_steps.insert(key.clone());
        }
        self.has_failures |= record.has_failed();
        self.has_other_attempts |= record.is_earlier;
        self.has_new_replies |= record.is_before_new_reply;
        self.has_dropped_signals |= key.name.starts_with(super::taken_signals::DROPPED);
        if let Some(request) = record.request() {
            self.requests.insert(request.id.clone(), key.clone());
        }
        if record.is_unknown() {
            self.unknown.insert(key.clone());
            for input in [record.input, record.written_input].into_iter().flatten() {
                *self.unknown_inputs.entry(input).or_default() += 1;
            }
        }
        if self.is_attached && record.is_stored() {
            self.unstored.records.insert(key.clone());
        }
        self.records.insert(key, record);
    }

    fn take(&mut self, key: &Key) -> Option<Record> {
        let (key, record) = self.records.remove_entry(key)?;
        if let Some(request) = record.request() {
            self.requests.remove(&request.id);
        }
        self.fallback_steps.remove(&key);
        if self.unknown.remove(&key) {
            self.must_wake = true;
            for input in [record.input, record.written_input].into_iter().flatten() {
                if let Some(count) = self.unknown_inputs.remove(&input)
                    && count > 1
                {
                    self.unknown_inputs.insert(input, count - 1);
                }
            }
        }
        if self.is_attached && record.is_stored() {
            self.unstored.records.insert(key);
        }
        Some(record)
    }

    fn close_request(&mut self, stage: Stage) {
        let Stage::Asked { request, answer, .. } = stage else { return };
        if self.is_attached {
            self.unstored.closed.push(request.id.clone());
        }
        if let Some(answer) = answer {
            self.answered.push_back((*request, answer));
            self.answered.drain(..self.answered.len().saturating_sub(REMEMBERED_ANSWERS));
        }
    }

    /// The events that can be told now.
    pub fn take_events(&mut self) -> Vec<Event> {
        let stored = self.flushes.stored;
        self.events.extract_if(.., |(flush, _)| *flush <= stored).map(|(_, event)| event).collect()
    }
}
