//! Knowing an effect again after a deploy has changed the type of its step key or its arguments.

use serde_json::Value;

use super::{Effect, Intent};
use crate::core::digest::digest_identity;
use crate::core::layout::Layout;
use crate::journal::record::{Key, Record};
use crate::journal::table::Table;

impl Effect<'_> {
    /// Whether it is new, but may have succeeded in a release in which its input had another type.
    pub(super) fn may_have_had_other_input_type(&self, table: &Table, intent: Intent<'_>) -> bool {
        self.may_have_had_other_fields(table, intent)
            || self.has_had_key_as_text_or_number(table, intent)
    }

    /// Whether it is new, and the same step has succeeded with the step key `7` in place of `"7"`, or the other way round.
    fn has_had_key_as_text_or_number(&self, table: &Table, intent: Intent<'_>) -> bool {
        if !table.has_other_attempts || table.records.contains_key(&self.key) {
            return false;
        }
        let tag = match intent.details {
            Value::Number(number) => Some(digest_identity(&number.to_string())),
            Value::String(text) => text.parse::<i128>().ok().map(|number| digest_identity(&number)),
            _ => None,
        };
        let other = tag.map(|tag| self.key.with_tag(&format!("{tag:016x}")));
        let is_from_before = |key: &Key| table.records.get(key).is_some_and(Record::is_unreached);
        other.is_some_and(|other| is_from_before(&other) && table.has_happened(&other))
    }

    /// Whether it is new, and the same step has succeeded with the same values in other fields.
    fn may_have_had_other_fields(&self, table: &Table, intent: Intent<'_>) -> bool {
        let Key { entry, .. } = self.key;
        let mut loaded = table.loaded_layouts.range((entry, 0)..=(entry, u64::MAX)).peekable();
        if loaded.peek().is_none() || table.records.contains_key(&self.key) {
            return false;
        }
        let Some(own) = Layout::of(intent.details) else { return false };
        let is_same = |(key, record): (&Key, &Record)| {
            key.stem() == self.key.stem()
                && record.layout.as_ref().is_some_and(|layout| layout.may_be_same_value(&own))
                && table.has_happened(key)
        };
        loaded.any(|(_, names)| *names != own.names)
            && table.within(entry, self.key.stem()).any(is_same)
    }
}
