//! The record that a model call is under way, by which a resumed run knows that it owes its budgets for the call.
//!
//! A model call does not wait for a commit, and the record must not cause one. So it is written only for a node's first
//! call, where it goes with the commit that stores the node as running. After a resume it is written for any call, until
//! one has ended. So a run that is killed again and again at the same call is charged for all but the first.

use super::{Cleared, Effect};
use crate::journal::record::Stage;
use crate::journal::table::Table;

impl Cleared<'_> {
    /// Replaces the record of the model call. If the call `has_budget`, the new one may say that it is under way.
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
            effect.is_marked = has_budget && (is_nodes_first || table.is_just_resumed);
            if effect.is_marked {
                table.set_stage(&effect.key, Stage::Begun);
            }
        });
    }
}

impl Effect<'_> {
    /// Notes that the model call is not under way. If it was halted, it has been charged already.
    pub(super) fn unmark(&self, table: &mut Table) {
        match table.records.get(&self.key).map(|record| &record.stage) {
            Some(Stage::Begun) => table.set_stage(&self.key, Stage::Unrecorded),
            Some(Stage::Done(_)) => table.is_just_resumed = false,
            _ => {}
        }
    }
}
