//! A `once_per_run` step, as the nodes around it see it.
//!
//! The step's record belongs to the whole run. But the step can be a fallback, or be undone by a handler, like any other.
//! So the leaf that makes the step keeps a note of it among its own records, for as long as the leaf's work lasts.

use super::Effect;
use crate::core::encoding::json::Json;
use crate::journal::handlers::Doubt;
use crate::journal::places::Acts;
use crate::journal::record::{Key, Lifetime, Record, Stage};
use crate::journal::table::Table;

impl Key {
    /// Whether it is that of such a note, or of the failure of such a step.
    pub fn is_of_once_per_run(&self) -> bool {
        self.name.rsplit('#').next().is_some_and(|count| count.starts_with('0'))
    }
}

impl Effect<'_> {
    /// Says that it is a step of the whole run.
    pub(in crate::journal) fn noted_in_leaf(mut self) -> Self {
        // The uses of any other step are counted from 1.
        self.note_in_leaf = Some(Box::new(self.cx.key(&self.key.name, 0)));
        self
    }

    /// Where the effect is among the records of its leaf.
    pub(super) fn key_in_leaf(&self) -> &Key {
        self.note_in_leaf.as_deref().unwrap_or(&self.key)
    }

    /// Notes that the step is about to act.
    pub(super) fn leave_note_in_leaf(&self, table: &mut Table) {
        let Some(key) = self.note_in_leaf.as_deref() else { return };
        table.remember_as(key.entry, &self.cx.place, Acts::Never);
        if table.records.get(key).is_none_or(|note| note.is_earlier || note.result().is_none()) {
            let earlier_errors = table.errors_so_far(key, self.input);
            let note = Record { earlier_errors, ..Record::new(Stage::Done(Json::null())) };
            table.put(key.clone(), Record { lifetime: Lifetime::Work, input: self.input, ..note });
        }
    }

    /// Puts the step in doubt, if a handler has put its note in doubt.
    pub(super) fn take_doubt_from_leaf(&self, table: &mut Table) {
        let Some(key) = self.note_in_leaf.as_deref() else { return };
        let note = table.records.get(key).filter(|note| note.note_of_doubt().is_some());
        let Some(doubt) = note.map(|note| note.doubt.clone()) else { return };
        table.edit(key, |note| note.doubt = Doubt::None);
        if table.records.get(&self.key).is_some_and(|step| step.result().is_some()) {
            table.edit(&self.key, |step| (step.doubt, step.is_earlier) = (doubt, true));
        }
    }
}
