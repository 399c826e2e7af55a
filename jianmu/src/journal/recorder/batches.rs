//! Whether code works on several pieces of mail together, and what it [sets aside](crate::journal::dead_letters) when
//! one of them becomes a dead letter.

use super::log::{Address, Log};
use super::{Attempt, Recorder, Scope, State};
use crate::journal::dead_letters::EarlierMail;

impl Attempt {
    /// Notes an effect, or an operation that writes.
    pub(super) fn note_act(&mut self) {
        self.last_mail = self.last_mail.min(EarlierMail::ActedOn);
    }
}

impl Recorder {
    /// Notes that the role's main loop begins a round, whether or not the last round is forgotten.
    pub fn note_round(&self) {
        let attempt = &mut self.state().attempt;
        attempt.last_mail = attempt.last_mail.min(EarlierMail::Deferred);
    }

    /// Sets aside what was finished in `scope`, whose mail is a dead letter that the wait number `wait` gave.
    pub(super) fn set_aside(&self, state: &mut State, scope: Scope, wait: u32) {
        let earlier = state.attempt.last_mail;
        if earlier == EarlierMail::None || !self.base.is_empty() {
            return;
        }
        state.dead_letter_wait = Some((scope.round, wait));
        self.shared.journal.change(|table| {
            table.add_dead_letter_holder(self.entry, (scope.round, wait));
            for key in table.keys_within(self.entry, &scope.prefix()) {
                table.set_aside_for_next_mail(&key, self.entry, earlier);
            }
        });
        if earlier >= EarlierMail::Deferred {
            state.log.set_aside(scope);
        }
    }

    /// Gives the operation at `address` the record that was set aside for it, if there is one.
    pub(super) fn take_up_set_aside(&self, state: &mut State, address: &Address, input: u64) {
        if let Log::Journal = state.log {
            let table = &mut *self.shared.journal.table();
            table.has_acted = true;
            table.take_up_from_dead_letter(&address.key(self), Some(input), &self.place);
        } else if state.dead_letter_wait.is_some() {
            state.log.take_up_set_aside(address);
        }
    }

    /// Forgets what was set aside, if the code has acted since it took the mail after the dead letter. Call it when the
    /// code has finished with its mail.
    pub(super) fn forget_set_aside(&self, state: &mut State) {
        let Attempt { scope, receives, last_mail, .. } = state.attempt;
        let is_past = |wait: &mut _| (scope.round, receives) >= *wait;
        if last_mail <= EarlierMail::ActedOn && state.dead_letter_wait.take_if(is_past).is_some() {
            self.shared.journal.change(|table| table.forget_set_aside(self.entry));
            state.log.forget(Scope::SET_ASIDE);
        }
    }
}
