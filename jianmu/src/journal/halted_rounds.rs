//! The effects of a branch that a guard has halted, in a round that ends before the branch runs again.
//!
//! In `while !done { reactive_selector { interruption, work } }`, the round ends when the interruption succeeds. The next
//! round is new work. But it may only be taking up the work that was halted, and the journal cannot tell. So it notes each
//! effect of the halted branch among the run's own records, and the host is asked once if the same effect comes up again.

use super::record::{Key, Record, Stage};
use super::table::Table;
use super::work::Region;
use super::{Journal, RUN_ENTRY};
use crate::core::encoding::json::Json;

/// What the names of the notes start with. The rest is `input/branch`.
const HALTED: &str = "/halted/";

/// What the host's note starts with.
pub(crate) const HALTED_ROUND: &str =
    "it has run with the same input in an earlier round, whose branch a guard then halted";

fn prefix_of(input: u64) -> String {
    format!("{HALTED}{input:016x}/")
}

impl Table {
    fn halted_with(&self, input: Option<u64>) -> Option<(Key, &Record)> {
        let prefix = prefix_of(input.filter(|_| self.has_records_of_run())?);
        let key = self.within(RUN_ENTRY, &prefix).next()?.0.clone();
        self.records.get(&key).map(|note| (key, note))
    }

    /// What to tell the host, if an effect with this name and `input` has been part of a halted branch.
    pub fn note_of_halted_round(&self, input: Option<u64>) -> Option<String> {
        let result = self.halted_with(input)?.1.result()?.text();
        Some(format!(
            "{HALTED_ROUND}; give its result, which was {result}, if this round continues that work, or approve to run it \
            as new work; to have the halted branch continue by itself, end the interrupting branch in a `force_failure`"
        ))
    }

    pub fn forget_halted(&mut self, input: Option<u64>) {
        if let Some((key, _)) = self.halted_with(input) {
            self.remove(&key);
        }
    }
}

impl Journal {
    /// Notes the effects of a `branch` that a guard has halted inside a loop. They replace those of its last halt.
    pub fn note_halted_branch(&self, branch: Region<'_>) {
        let table = &mut *self.table();
        let entries = table.places.entries_in(branch.clone());
        let mut effects = Vec::from_iter(entries.into_iter().flat_map(|it| table.effects_of(it)));
        effects.retain(|key| {
            let record = &table.records[key];
            record.must_not_repeat(key) && record.doubt.is_none()
        });
        if effects.is_empty() {
            return;
        }
        let own = format!("/{}", branch.nodes.start);
        for key in table.keys_within(RUN_ENTRY, HALTED) {
            if key.name.ends_with(&own) {
                table.remove(&key);
            }
        }
        for key in effects {
            let record = &table.records[&key];
            let result = record.result().cloned().or_else(|| Json::of(&"unknown").ok());
            if let Some((input, result)) = record.input.zip(result) {
                let name = prefix_of(input) + &own[1..];
                table.put(Key::of_run(&name), Record::new(Stage::Done(result)));
            }
        }
    }
}
