//! The records of a model call that has no reply: that it has failed, or that it is under way.
//!
//! By the second, a resumed run knows that it owes its budgets for the call. That record is written only under a budget, and the model call does not wait until it is stored. For a node's first
//! call, it goes with the commit that stores the node as running. Any other call asks for a commit.

use super::{Cleared, Effect};
use crate::core::encoding::json::Json;
use crate::journal::Journal;
use crate::journal::record::{Key, Record, Stage};
use crate::journal::table::Table;

/// Where a model call is recorded, and its input.
pub(crate) struct CallKey(Key, Option<u64>);

impl Journal {
    /// Records what has come of a model call whose effect has been dropped.
    pub fn keep_for_replay(&self, CallKey(key, input): CallKey, result: Json) {
        self.change(|table| table.put(key, Record { input, ..Record::new(Stage::Done(result)) }));
    }
}

impl Cleared<'_> {
    /// Gives `None` if the run's code is never replayed.
    pub fn key_for_replay(&self) -> Option<CallKey> {
        let Effect { key, input, .. } = &self.effect;
        self.effect.journal().is_replayed().then(|| CallKey(key.clone(), *input))
    }

    /// Replaces the record of the model call. If the call `has_budget`, the new one says that it is under way.
    pub fn mark_model_call(&mut self, has_budget: bool) {
        let is_resumed = self.is_resumed();
        let effect = &mut self.effect;
        let journal = effect.journal();
        if !(is_resumed || (has_budget && journal.is_attached())) {
            return;
        }
        let is_nodes_first = effect.cx.scope.is_empty()
            && effect.cx.prefix().is_empty()
            && effect.key.name.ends_with("#1");
        journal.change(|table| {
            effect.start_afresh(table);
            effect.is_marked = has_budget;
            if has_budget {
                table.set_stage(&effect.key, Stage::Begun);
                if !is_nodes_first {
                    table.flush(false);
                }
            }
        });
    }
}

impl Effect<'_> {
    /// Notes that the model call is not under way. If it was halted, it has been charged already.
    pub(super) fn unmark(&self, table: &mut Table) {
        if table.records.get(&self.key).is_some_and(|record| matches!(record.stage, Stage::Begun)) {
            table.set_stage(&self.key, Stage::Unrecorded);
        }
    }
}
