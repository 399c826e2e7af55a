//! The sends and spawns that the host is asked about: after a [dead letter](crate::journal::dead_letters), after an
//! [error handler](crate::journal::handlers), or when an attempt [goes another way](crate::journal::other_ways).

use super::log::{Address, Log, MARK, Value};
use super::operation::{DoubtAnswer, Stage};
use super::{Operation, Recorder, Scope, State};
use crate::journal::dead_letters::Sought;
use crate::journal::other_ways::{ALREADY_DONE, EffectKind, NewEffect};
use crate::journal::record::{Key, Subject};
use crate::journal::verdict::Verdict;

impl Recorder {
    /// Sets aside what a function has done in `scope`, whose mail is a dead letter.
    pub(super) fn set_aside(&self, state: &mut State, scope: Scope) {
        if state.log.has_writes_in_memory(scope) {
            state.log.move_to_journal(self);
        }
        self.shared.journal.change(|table| {
            let keys = table.keys_within(self.entry, &scope.prefix());
            table.set_aside_for_later_mail(keys);
        });
    }

    /// Whether the record of a write may have been set aside or put in doubt, or the write may leave an effect behind.
    pub(super) fn may_need_verdict(&self, state: &State) -> bool {
        matches!(state.log, Log::Journal) && self.is_at_most_once && {
            let table = self.shared.journal.table();
            table.has_handlers || table.has_other_attempts || table.has_had_dead_letter()
        }
    }

    /// Moves the records to the journal, where an error handler can put them in doubt.
    pub(in crate::journal) fn show_to_handlers(&self) {
        self.state().log.move_to_journal(self);
    }

    fn has_had_dead_letter(&self, state: &State) -> bool {
        matches!(state.log, Log::Journal)
            && self.is_at_most_once
            && self.shared.journal.table().has_had_dead_letter()
    }

    pub(super) fn subject(&self, name: &str, details: serde_json::Value) -> Subject {
        let path = self.shared.path(self.leaf.within.as_deref(), self.leaf.node, &[]);
        Subject { path, name: name.to_owned(), details }
    }

    fn sought<'a>(&'a self, key: &'a Key, input: Option<u64>) -> Sought<'a> {
        Sought { key, input, place: &self.place, held_calls: None }
    }

    /// Takes up what was set aside of the reply to the request of this number: its record at `address`, or its reservation.
    pub(super) fn take_up_reply(&self, state: &State, address: &Address, request: u64) {
        if !self.has_had_dead_letter(state) {
            return;
        }
        let reservation = self.reserved_reply_key(state.attempt.scope, request);
        self.shared.journal.change(|table| {
            table.take_up_set_aside(&self.sought(&address.key(self), Some(0)));
            table.take_up_set_aside(&self.sought(&reservation, None));
        });
    }

    /// The results of the operations of this `name` that have been set aside.
    pub fn set_aside_results<T: Value>(&self, name: &str) -> Vec<T> {
        let results = self.shared.journal.table().set_aside_results(&format!("{MARK}{name}"));
        results.iter().filter_map(|result| result.decode().ok()).collect()
    }
}

impl Operation<'_> {
    /// Asks the host whether this write is the same work as one that was set aside, or that an error handler may have
    /// undone. The host is shown `name` and `details`.
    pub async fn ask_if_in_doubt(&mut self, name: &str, details: serde_json::Value) -> Verdict {
        let recorder = self.recorder;
        let journal = &recorder.shared.journal;
        let halted = self.address.key_if_halted(recorder);
        let was_halted = journal.table().records.contains_key(&halted);
        let subject = recorder.subject(name, details);
        let key = if was_halted { halted } else { self.address.key(recorder) };
        let sought = recorder.sought(&key, Some(self.input()));
        // A halt during the wait must leave the earlier attempt's record as it is.
        self.stage = Stage::Replayed;
        let verdict =
            journal.wait_for_verdict(sought, (recorder.entry, recorder.outer), subject).await;
        self.stage = Stage::Open;
        self.doubt_answer = match verdict {
            Verdict::NewWork(_) => DoubtAnswer::RunAgain,
            Verdict::SameWork => DoubtAnswer::LetStand,
            Verdict::Unrelated | Verdict::Denied(_) => DoubtAnswer::None,
        };
        verdict
    }

    /// Notes that the write, which an earlier attempt has made, is being made anew.
    pub fn note_new_try(&self) {
        let key = self.address.key(self.recorder);
        self.recorder.shared.journal.table().doubt_later_handlers(&key);
    }

    /// Asks the host, if this write is about to be made, and would [leave an effect behind](crate::journal::other_ways).
    /// The host is shown `name` and `details`, and `wait` is the name of the operation that shows whether such a write has
    /// failed. Gives the reason, if the write is not to be made.
    pub async fn ask_if_it_may_run(
        &mut self,
        name: &str,
        wait: &str,
        details: serde_json::Value,
    ) -> Result<(), String> {
        let recorder = self.recorder;
        let effect = NewEffect {
            kind: EffectKind::Operation,
            key: &self.address.key(recorder),
            input: Some(self.input()),
            is_tool_call: false,
            name: wait,
            shared: &recorder.shared,
            leaf: &recorder.leaf,
            place: &recorder.place,
            is_inside_effect: recorder.outer.is_some() || self.address.step.is_some(),
        };
        let journal = &recorder.shared.journal;
        match self.doubt_answer {
            DoubtAnswer::RunAgain => effect.allow(&mut journal.table()),
            DoubtAnswer::LetStand if effect.note(&journal.table()).is_some() => {
                return Err(ALREADY_DONE.to_owned());
            }
            DoubtAnswer::LetStand => {}
            DoubtAnswer::None => {
                self.stage = Stage::Replayed;
                let answer = effect.ask(recorder.outer, recorder.subject(name, details)).await;
                self.stage = Stage::Open;
                return answer;
            }
        }
        Ok(())
    }
}
