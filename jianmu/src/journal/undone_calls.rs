//! A model's calls that a saga has undone.
//!
//! Two things remember a model's call for longer than the saga step that it was made in: the chat, and the calls that
//! have been set aside. So a saga notes the idempotency keys that each undo is for. When the undo has succeeded, the
//! calls that were set aside are dropped, and the keys go on a list that each chat looks at before its next model call.

use std::collections::BTreeSet;

use super::Journal;
use super::record::{Key, Lifetime, Record, Seed, Stage};
use super::table::Table;
use super::work::Frame;
use crate::core::encoding::json::Json;

/// The start of the name of each record, in a saga's entry, that lists what an undo is for.
pub(super) const UNDO_OF: &str = "undo-of/";

/// The name of the lasting list. It outlasts the run, as a chat does.
const UNDONE_CALLS: &str = "undone-calls";

/// The journal cannot tell when a chat has gone, so the list keeps only so many calls.
const MAX_UNDONE_CALLS: usize = 1024;

/// How the journal knows an undo of a saga. A deploy may move the undo's step, so the step's index will not do.
#[derive(Clone, Copy)]
pub(crate) struct UndoName<'a> {
    /// How many undos of earlier steps are due.
    pub earlier_undos: usize,
    /// The name of the step's node.
    pub step: &'a str,
}

impl UndoName<'_> {
    fn key(self, entry: u64) -> Key {
        Key { entry, name: format!("{UNDO_OF}{}/{}", self.earlier_undos, self.step) }
    }
}

impl Table {
    /// The idempotency keys of the call at `key`, and of the effects inside it.
    fn idempotency_keys_in(&self, key: &Key) -> Vec<String> {
        let records = self.records_inside(key).into_iter().chain([key.clone()]);
        records.map(|record| self.seed_of(&record).to_key(self.counters.nonce)).collect()
    }
}

impl Journal {
    /// Notes that the undo of this name, in the saga at this place, is for the effects of the step that has this entry.
    pub fn note_calls_to_undo(&self, step: u64, saga: &[Frame], undo: UndoName<'_>) {
        let traces = self.kept(step);
        if traces.is_empty() || saga.is_empty() {
            return;
        }
        let key = undo.key(self.entry_at(saga));
        self.change(|table| {
            let set_aside = table.interrupted.iter().flat_map(|it| table.idempotency_keys_in(it));
            let set_aside = BTreeSet::from_iter(set_aside);
            let mut effects = Vec::from_iter(traces.into_iter().map(|(effect, _)| effect));
            effects.retain(|effect| {
                (Seed::is_key_of_call(effect) || set_aside.contains(effect))
                    && !table.is_kept(saga, effect)
            });
            if effects.is_empty() {
                table.remove(&key);
            } else if let Ok(effects) = Json::of(&effects) {
                table.remember(key.entry, saga);
                let record = Record::new(Stage::Done(effects));
                table.put(key, Record { lifetime: Lifetime::Work, ..record });
            }
        });
    }

    /// Notes that the undo of this name, in the saga at this place, has succeeded.
    pub fn note_calls_undone(&self, saga: &[Frame], undo: UndoName<'_>) {
        let effects = self.change(|table| {
            let key = undo.key(table.places.entry_at(saga)?);
            let Stage::Done(effects) = &table.records.get(&key)?.stage else { return None };
            let effects: Vec<String> = effects.decode().ok()?;
            table.remove(&key);
            for call in table.interrupted.clone() {
                if table.idempotency_keys_in(&call).iter().any(|it| effects.contains(it)) {
                    table.drop_interrupted(&call);
                }
            }
            Some(effects)
        });
        let Some(effects) = effects else { return };
        let mut calls = self.undone_calls();
        calls.extend(effects.into_iter().filter(|effect| Seed::is_key_of_call(effect)));
        calls.drain(..calls.len().saturating_sub(MAX_UNDONE_CALLS));
        self.set_lasting(UNDONE_CALLS.to_owned(), &calls);
    }

    /// The idempotency keys of the models' calls that have been undone.
    pub fn undone_calls(&self) -> Vec<String> {
        self.lasting(UNDONE_CALLS).ok().flatten().unwrap_or_default()
    }
}
