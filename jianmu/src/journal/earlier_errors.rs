//! The errors of a step that its code has tried again.
//!
//! A resume runs the code from its top, and the code must meet the same errors to go the same way.

use serde::{Deserialize, Serialize};

use super::record::{Key, Record};
use super::table::Table;
use crate::core::catching::StoredError;

/// Errors, oldest first, each with how often it has come in a row.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct EarlierErrors(Vec<(StoredError, u64)>);

impl EarlierErrors {
    /// A step that fails in more ways than this is in a long loop. Its later errors count as the last of these, so that its
    /// record stays small.
    const MAX_DIFFERENT: usize = 16;

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, error: StoredError) {
        let is_full = self.0.len() >= Self::MAX_DIFFERENT;
        match self.0.last_mut() {
            Some((last, count)) if is_full || *last == error => *count = count.saturating_add(1),
            _ => self.0.push((error, 1)),
        }
    }
}

impl Record {
    /// The error of the effect's try of this number, counted from 0 in the present attempt.
    pub fn error_of_try(&self, mut number: u64) -> Option<StoredError> {
        for (error, count) in &self.earlier_errors.0 {
            match number.checked_sub(*count) {
                Some(rest) => number = rest,
                None => return Some(error.clone()),
            }
        }
        self.error().filter(|_| number == 0)
    }

    pub fn has_failed_tries(&self) -> bool {
        self.has_failed() || !self.earlier_errors.is_empty()
    }
}

impl Table {
    /// Adds a `fact` about its type to each error of the step at `key` that has this `message`.
    pub fn add_fact(&mut self, key: &Key, message: &str, fact: &str) {
        self.edit(key, |record| {
            if record.error().is_some_and(|last| last.message == message) {
                record.patterns.add(fact);
            }
            let earlier = record.earlier_errors.0.iter_mut().filter(|it| it.0.message == message);
            earlier.for_each(|(error, _)| error.patterns.add(fact));
        });
    }

    /// All the errors that the step at `key` has had with this `input`, for the record of its next try.
    pub fn errors_so_far(&self, key: &Key, input: Option<u64>) -> EarlierErrors {
        let Some(record) = self.records.get(key).filter(|record| record.input == input) else {
            return EarlierErrors::default();
        };
        let mut errors = record.earlier_errors.clone();
        if let Some(last) = record.error() {
            errors.add(last);
        }
        errors
    }
}
