//! A step that stands in for another use of itself, as in a function that tries several providers for each invoice.
//!
//! The step key `(provider, invoice)` fails, and after it a key succeeds that differs in one field. If no other
//! success is that similar, the step has gone to the next provider. If others are, it has only gone to the next item.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::core::digest::digest_value;
use crate::journal::record::{Key, Record};
use crate::journal::table::Table;

/// A step key with more fields is a whole item, and names no provider.
const MAX_FIELDS: usize = 4;

/// For each field of a step key, a digest of all the other fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(in crate::journal) struct OtherFields(Vec<u64>);

impl OtherFields {
    pub fn of(step_key: &Value) -> Self {
        let fields = match step_key {
            Value::Array(items) => Vec::from_iter(items),
            Value::Object(fields) => Vec::from_iter(fields.values()),
            _ => Vec::new(),
        };
        if !(2..=MAX_FIELDS).contains(&fields.len()) {
            return Self::default();
        }
        let all_but = |left_out| digest_value(&(&fields[..left_out], &fields[left_out + 1..]));
        Self((0..fields.len()).map(all_but).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Table {
    /// Notes that the step at `key` has failed, or that its failure has been replayed.
    pub fn note_failed_step_key(&mut self, key: &Key) {
        let others = self.records.get(key).into_iter().flat_map(|it| &it.other_fields.0);
        self.failed_fields.extend(others.map(|others| (key.entry, *others)));
    }

    /// Notes the `step_key` of the step at `key`, which is about to run.
    pub fn note_step_key(&mut self, key: &Key, step_key: &Value) {
        let other_fields = OtherFields::of(step_key);
        if other_fields.is_empty() {
            return;
        }
        let mut others = other_fields.0.iter();
        let follows_failure = others.any(|it| self.failed_fields.contains(&(key.entry, *it)));
        self.edit(key, |it| {
            (it.other_fields, it.follows_similar_failure) = (other_fields, follows_failure)
        });
    }

    /// Notes that the attempt in `scope` has ended.
    pub fn forget_failed_step_keys(&mut self, entry: u64, scope: &str) {
        // A scope with a `#` is inside an effect, and the function around that goes on.
        if self.failed_fields.is_empty() || scope.contains('#') {
            return;
        }
        while let Some(&failed) = self.failed_fields.range((entry, 0)..=(entry, u64::MAX)).next() {
            self.failed_fields.remove(&failed);
        }
    }

    /// Notes which use of its step has stood in for each use that has failed in `scope`, whose attempt is ending.
    pub fn note_similar_successes(&mut self, entry: u64, scope: &str) {
        let uses = || self.within(entry, scope).filter(|(_, it)| !it.other_fields.is_empty());
        let mut successes = BTreeMap::<(&str, u64), Vec<&Key>>::new();
        for (key, record) in uses().filter(|(key, _)| self.has_happened(key)) {
            for others in &record.other_fields.0 {
                successes.entry((key.stem(), *others)).or_default().push(key);
            }
        }
        let stand_in = |(key, failed): (&Key, &Record)| {
            let mut similar =
                failed.other_fields.0.iter().map(|it| successes.get(&(key.stem(), *it)));
            let found = similar.find_map(|similar| match similar?[..] {
                [only] if self.records[only].follows_similar_failure => Some(only),
                _ => None,
            })?;
            Some((key.clone(), found.name.clone()))
        };
        let failed = uses().filter(|(_, record)| record.has_failed());
        for (key, name) in Vec::from_iter(failed.filter_map(stand_in)) {
            self.edit(&key, |record| record.stand_in = Some(name.into()));
        }
    }

    /// The use of the same step that has stood in for the one at `key` in an earlier attempt, if that use still stands.
    pub fn similar_success(&self, key: &Key) -> Option<Key> {
        let name = self.records.get(&key.of_failure())?.stand_in.as_deref()?.to_owned();
        Some(Key { entry: key.entry, name })
            .filter(|key| self.records.contains_key(key) && self.still_stands(key))
    }
}
