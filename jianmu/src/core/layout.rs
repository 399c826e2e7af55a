//! Knowing a struct's value again after a deploy has added, removed or renamed one of its fields.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::digest::{digest_after, digest_value};

/// How many values of a large struct are compared.
const MAX_VALUES: usize = 64;

/// The names of a value's fields, and apart from those, the texts and numbers in the fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// One digest of all names.
    pub names: u64,
    /// The lowest digests of the values, in order.
    values: Vec<u32>,
}

impl Layout {
    /// `None` if `value` has no named field.
    pub fn of(value: &Value) -> Option<Self> {
        let (mut names, mut values) = (BTreeSet::new(), Vec::new());
        let mut unvisited = vec![value];
        while let Some(value) = unvisited.pop() {
            match value {
                Value::Object(fields) => {
                    names.extend(fields.keys());
                    unvisited.extend(fields.values());
                }
                Value::Array(items) => unvisited.extend(items),
                Value::Null => {}
                plain => values.push(digest_value(plain) as u32),
            }
        }
        if names.is_empty() {
            return None;
        }
        values.sort_unstable();
        values.truncate(MAX_VALUES);
        let names = names.iter().fold(0, |digest, name| digest_after(digest, name.as_bytes()));
        Some(Self { names, values })
    }

    /// Whether the two have other fields, and one has all the values of the other.
    pub fn may_be_same_value(&self, other: &Self) -> bool {
        self.names != other.names && (self.has_values_of(other) || other.has_values_of(self))
    }

    fn has_values_of(&self, other: &Self) -> bool {
        let highest_kept = self.values.get(MAX_VALUES - 1).unwrap_or(&u32::MAX);
        let mut own = self.values.iter();
        let mut wanted = other.values.iter().filter(|value| *value <= highest_kept).peekable();
        wanted.peek().is_some() && wanted.all(|value| own.any(|own| own == value))
    }
}
