//! Whether a model's call repeats an earlier one: a call that has been kept, has failed or has been interrupted.
//!
//! If it certainly does, it takes up the earlier call's record. If it only may, the host is asked.

use super::Effect;
use crate::core::description::neighbours::Composite;
use crate::journal::record::{Key, Lifetime, Record, Stage};
use crate::journal::table::Table;

const IN_OTHER_BRANCH: &str = "an agent in another branch of a `selector` or a `catch` has made the same call, which may \
    have acted";

const RESULT_IS_LOST: &str = "the same call has succeeded before, but its result was not kept";

const MAY_HAVE_ACTED: &str = "the same call has been made before, and may have acted";

/// An earlier call that the present one may repeat.
struct EarlierCall {
    key: Key,
    /// Why the present call may be other work. It is `None` if the two calls are certainly the same.
    doubt: Option<&'static str>,
    has_failed: bool,
}

/// Whether the agent that has made the kept call at `key` has gone on to another tool, which may have undone that call.
fn has_later_call(table: &Table, key: &Key) -> bool {
    let call = &table.records[key];
    let is_later = |(other, record): (&Key, &Record)| {
        record.is_kept_call()
            && record.seed > call.seed
            && table.name_of(other) != table.name_of(key)
    };
    table.within(call.caller.work, "").any(is_later)
}

impl Effect<'_> {
    /// Finds the record of a model's call: its own from before a resume, or that of the same call from earlier.
    pub(super) fn find_models_call(&mut self, table: &mut Table) {
        if let Some(record) = table.records.get(&self.key) {
            // The release that made the record may have converted the arguments in another way, or not at all.
            if record.written_input.or(record.input) == self.other_input.or(self.input) {
                self.input = record.input;
            }
            return;
        }
        let mut calls = self.earlier_calls(table).into_iter();
        let Some(same) = calls.find(|call| call.doubt.is_none() && !call.has_failed) else {
            return;
        };
        let earlier = &table.records[&same.key];
        if self.is_sent_again && earlier.is_kept_call() {
            self.earlier_seed = Some(table.seed_of(&same.key));
            return;
        }
        let was_interrupted = table.interrupted.remove(&same.key);
        table.rename(&same.key, &self.key);
        table.edit(&self.key, |record| {
            self.input = record.input;
            record.lifetime = Lifetime::ModelsCall;
            record.caller = self.cx.caller;
            record.is_earlier &= was_interrupted;
        });
        // A private chat is rebuilt on a resume, and must then get the very same text. Nor does it show the earlier call.
        self.is_taken_up = was_interrupted || self.cx.caller.agents == 0;
    }

    /// Gives the call the finished steps of the same call that has failed, if one has.
    pub(super) fn take_up_failed_call(&self, table: &mut Table) {
        for call in self.earlier_calls(table) {
            if call.has_failed
                && call.doubt.is_none()
                && table.continue_failed_call(&call.key, &self.key)
            {
                return;
            }
        }
    }

    /// The note with which to ask the host, if the call is new to the journal but may repeat an earlier call.
    pub(super) fn doubt_about_repeat(&self, table: &Table) -> Option<String> {
        if self.identity.is_none()
            || self.earlier_seed.is_some()
            || table.records.contains_key(&self.key)
        {
            return None;
        }
        let calls = self.earlier_calls(table);
        if calls.iter().any(|call| call.has_failed && call.doubt.is_none()) {
            return None;
        }
        let earlier = calls.first()?;
        if let Some(note) = table.records.get(&earlier.key)?.note_of_doubt() {
            return Some(note);
        }
        let why = earlier.doubt.unwrap_or(MAY_HAVE_ACTED);
        let result = match &table.records.get(&earlier.key)?.stage {
            Stage::Done(result) | Stage::Settled(result) => {
                format!("; its result was {}", result.text())
            }
            _ => String::new(),
        };
        Some(format!(
            "this call has not run: {why}{result}; give a result if this is the same work, or approve to run it as new work"
        ))
    }

    /// The earlier calls with this input that the chat does not hold. Those of the call's own chat or turn come first.
    fn earlier_calls(&self, table: &Table) -> Vec<EarlierCall> {
        let mut found = Vec::<EarlierCall>::new();
        let Some(identity) = self.identity else { return found };
        if !self.is_in_private_chat && table.interrupted.is_empty() {
            return found;
        }
        let caller = self.cx.caller;
        let mut consider = |key: Key, is_same_work: &dyn Fn(&Record) -> bool| {
            let Some(record) = table.records.get(&key) else { return };
            let has_same_input =
                record.input.is_some() && [self.input, self.other_input].contains(&record.input);
            if !has_same_input || self.is_held(table, &key) || found.iter().any(|it| it.key == key)
            {
                return;
            }
            let doubt = record.identity.as_ref().and_then(|earlier| identity.difference(earlier));
            let doubt = doubt.or((!is_same_work(record)).then_some(IN_OTHER_BRANCH));
            let is_in_doubt = record.is_kept_call() && !record.doubt.is_none();
            let doubt = doubt.or(is_in_doubt.then_some(MAY_HAVE_ACTED));
            let doubt = doubt.or(record.is_kept_without_result().then_some(RESULT_IS_LOST));
            found.push(EarlierCall { key, doubt, has_failed: record.is_failed_call() });
        };
        if self.is_in_private_chat {
            for key in table.kept_calls(&self.key, self.input, caller) {
                consider(key, &|_| true);
            }
        }
        for key in &table.interrupted {
            if table.records.get(key).is_some_and(|call| caller.continues(call.caller)) {
                consider(key.clone(), &|_| true);
            }
        }
        let leaf = self.cx.running_leaf();
        for branches in leaf.beside(&self.cx.shared, table, &self.cx.place) {
            if branches.neighbours.composite != Composite::Fallbacks {
                continue;
            }
            let mut calls = branches.records(table);
            calls
                .retain(|key| table.records[key].is_kept_call() || table.interrupted.contains(key));
            for key in calls {
                let may_be_undone = has_later_call(table, &key);
                consider(key, &|earlier| {
                    !may_be_undone
                        && earlier.identity.as_ref().is_some_and(|it| identity.has_tool_of(it))
                        && branches.are_plain_alternatives(table, [caller, earlier.caller])
                });
            }
        }
        found
    }

    /// Whether the model has the result of the call at `key` in its present turn. To repeat that call is then its choice.
    fn is_held(&self, table: &Table, key: &Key) -> bool {
        self.held_calls.contains(&table.seed_of(key).to_key(table.counters.nonce))
    }
}
