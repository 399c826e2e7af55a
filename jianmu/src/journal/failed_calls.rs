//! A model's calls that have failed after some of their steps had happened.
//!
//! A model often makes such a call again. The finished steps wait beside the interrupted calls, and the next call that
//! is certainly the same takes them up. That call is approved and charged as a new one,
//! so it takes them up only when it begins.

use std::collections::BTreeSet;

use serde_json::Value;

use super::attempts::Ending;
use super::record::{Key, Lifetime, Record, Stage};
use super::recorder::is_operation;
use super::table::Table;
use super::unknown::INTERRUPTED;
use super::work::{Frame, Region};
use crate::core::encoding::json::Json;

/// How many failed calls a run keeps, so that one which never ends does not grow for ever.
const MAX_FAILED_CALLS: usize = 256;

impl Record {
    /// For a call that has been set aside: whether it has failed, and was not interrupted.
    pub fn is_failed_call(&self) -> bool {
        matches!(self.stage, Stage::Failed(_))
    }

    /// Whether the record, which is at `key`, is of an at-most-once effect that has happened, or may have.
    pub fn must_not_repeat(&self, key: &Key) -> bool {
        let has_happened = match &self.stage {
            Stage::Done(result) if is_operation(&key.name) => !is_error(result),
            stage => matches!(stage, Stage::Done(_) | Stage::Settled(_) | Stage::Unreadable(_)),
        };
        let is_at_most_once = self.lifetime == Lifetime::Work || self.is_in_private_chat;
        let is_unknown = self.is_unknown() && !self.is_waiting_to_run();
        self.input.is_some() && (is_unknown || (has_happened && is_at_most_once))
    }
}

/// Whether the recorded result of an operation is an error. That of a spawn has its `Result` inside `settled`.
fn is_error(result: &Json) -> bool {
    result.decode::<Value>().is_ok_and(|it| it.get("settled").unwrap_or(&it).get("Err").is_some())
}

impl Table {
    /// The records inside the effect at `key`, with those of the trees that have run inside it.
    pub fn records_inside(&self, key: &Key) -> Vec<Key> {
        self.with_inner_trees(self.keys_within(key.entry, &key.scope()))
    }

    /// The records at these keys, and those of the trees that have run inside them.
    pub fn with_inner_trees(&self, mut unvisited: Vec<Key>) -> Vec<Key> {
        let (mut inside, mut trees) = (Vec::new(), BTreeSet::new());
        while let Some(inner) = unvisited.pop() {
            if let Some(tree) = self.records[&inner].tree.filter(|tree| trees.insert(*tree)) {
                let region = Region { frames: &[Frame::of_tree(tree)], nodes: 0..u32::MAX };
                for entry in self.places.entries_in(region) {
                    unvisited.extend(self.keys_within(entry, ""));
                }
            }
            inside.push(inner);
        }
        inside
    }

    /// Sets aside the finished steps of the effect at `key`, if it is a model's call that has any. Says whether it is.
    pub fn keep_failed_call(&mut self, key: &Key) -> bool {
        let Some(call) = self.records.get(key).filter(|it| it.lifetime == Lifetime::ModelsCall)
        else {
            return false;
        };
        let inside = self.records_inside(key);
        if !inside.iter().any(|inner| self.has_happened(inner)) {
            return false;
        }
        let failed = Record {
            lifetime: Lifetime::ModelsCall,
            input: call.input,
            caller: call.caller,
            identity: call.identity.clone(),
            seed: call.seed,
            edited: call.edited.clone(),
            ..Record::new(Stage::Failed(String::new()))
        };
        // The host is asked again about what it has denied, as in any new call.
        for inner in inside {
            if matches!(self.records[&inner].stage, Stage::Denied(_)) {
                self.remove(&inner);
            }
        }
        let aside = Key { entry: self.new_entry(), name: INTERRUPTED.to_owned() };
        self.put(aside.clone(), failed);
        self.move_inside(key, &aside);
        self.endings.push(Ending::Attempt(aside.entry));
        self.interrupted.insert(aside);

        let too_old = self.failed_calls().rev().skip(MAX_FAILED_CALLS).map(|(key, _)| key.clone());
        for call in Vec::from_iter(too_old) {
            self.drop_interrupted(&call);
        }
        true
    }

    /// Gives the model's call at `key` the steps and the idempotency key of the failed call at `aside`. Says whether it
    /// could: the host must have edited both calls alike, and the new call must have no steps of its own yet.
    pub fn continue_failed_call(&mut self, aside: &Key, key: &Key) -> bool {
        let (Some(failed), Some(call)) = (self.records.get(aside), self.records.get(key)) else {
            return false;
        };
        if failed.edited != call.edited || self.within(key.entry, &key.scope()).next().is_some() {
            return false;
        }
        let seed = failed.seed;
        self.move_inside(aside, key);
        self.edit(key, |call| call.seed = seed);
        self.drop_interrupted(aside);
        true
    }

    /// Oldest first.
    pub fn failed_calls(&self) -> impl DoubleEndedIterator<Item = (&Key, &Record)> {
        let calls = self.interrupted.iter().filter_map(|key| self.records.get_key_value(key));
        calls.filter(|(_, call)| call.is_failed_call())
    }
}
