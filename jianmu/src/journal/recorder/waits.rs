//! Waits for mail. Each wait that ends begins a new scope, whether mail came or the code gave the wait up.

use std::time::Duration;

use super::log::{Address, Log, Noted, RECEIVE, Value};
use super::operation::{Operation, Stage};
use super::{After, Attempt, Recorder, STEP, Scope, State};

impl Attempt {
    pub(super) fn enter(&mut self, after: After) {
        self.scope.after = after;
        self.failed_steps = Default::default();
        self.operations.clear();
    }
}

impl Recorder {
    /// Forgets the work on the last mail, if no replay will come back to it.
    fn forget_last_mail(&self, state: &mut State) {
        let (journal, scope) = (&self.shared.journal, state.attempt.scope);
        let has_records = state.rounds.has_effects || matches!(state.log, Log::Journal);
        if has_records
            && scope.after != After::Nothing
            && !(journal.is_replayed() || state.attempt.keeps_mail)
            && STEP.get().is_none()
        {
            journal
                .change(|table| table.end_work(self.entry, &(self.base.clone() + &scope.prefix())));
        }
    }

    /// Records the waits that were given up in a row, now that the code acts on them.
    pub(super) fn record_idle_waits(&self, state: &mut State) {
        let Some((count, waited)) = state.attempt.idle_waits.take() else { return };
        for _ in 0..count {
            state.attempt.receives += 1;
            let (scope, count) = (state.attempt.scope.of_round(), state.attempt.receives);
            let address = Address { scope, step: None, name: RECEIVE, subject: None, count };
            state.log.write::<()>(self, address, Noted::given_up(waited));
            state.attempt.enter(After::Wait(count));
        }
    }
}

impl Operation<'_> {
    /// Readies a node's wait to get the next mail that an earlier attempt has taken. Says whether new mail is to be
    /// [kept](Self::keep_for_later_attempts).
    pub fn recall_earlier_mail(&mut self) -> bool {
        let (recorder, state) = (self.recorder, &mut *self.recorder.state());
        if self.address.step.is_some() {
            return recorder.is_at_most_once;
        }
        if !state.attempt.earlier_mail.is_empty() {
            recorder.move_earlier_mail_to(state, &self.address);
        }
        state.attempt.keeps_mail = recorder.may_keep_mail(state, self.address.count);
        state.attempt.keeps_mail
    }

    /// Forgets the work on the replayed mail whose id has this digest, except what may have been for earlier mail. No
    /// mail was taken after it.
    pub fn forget_mail(&mut self, mail: u64) {
        let (recorder, scope) =
            (self.recorder, Scope { after: After::Mail(mail), ..self.address.scope });
        if recorder.is_whole_run && self.may_share_work {
            recorder.set_aside(&mut recorder.state(), scope);
        }
        recorder.shared.journal.change(|table| {
            table.end_work(recorder.entry, &(recorder.base.clone() + &scope.prefix()))
        });
        let state = &mut *recorder.state();
        state.log.remove(recorder, &self.address);
        state.log.forget(scope);
        state.attempt.unreplayed = (0, 0);
    }

    /// Ends a wait for mail. What the code does next is work on the mail whose id has this digest, if any came.
    /// `fresh` is the result to record, unless it has been replayed.
    pub fn finish_receiving<T: Value>(mut self, mail: Option<u64>, fresh: Option<&T>) {
        let recorder = self.recorder;
        let state = &mut *recorder.state();
        if let Some(value) = fresh {
            state.log.write(recorder, self.address, self.note(value));
        }
        self.close(state);
        recorder.forget_last_mail(state);
        state.rounds.has_operations = true;
        let attempt = &mut state.attempt;
        (attempt.is_receiving, attempt.idle_waits) = (false, None);
        if self.address.step.is_some() {
            return;
        }
        attempt.has_had_mail = true;
        attempt.may_hold_mail |= mail.is_some();
        attempt.is_collecting |= mail.is_some();
        if !self.has_v1_record {
            attempt.enter(mail.map_or(After::Wait(self.address.count), After::Mail));
        }
    }

    /// Notes that the code has given this wait up. Says whether the wait is one of several idle waits in a row, which are
    /// [recorded](Recorder::record_idle_waits) only if the code acts on them.
    pub(super) fn give_up_wait(&self, state: &mut State, waited: Duration) -> bool {
        let attempt = &mut state.attempt;
        attempt.is_receiving = false;
        let is_latest =
            self.address.step.is_none() && !self.is_v1() && attempt.receives == self.address.count;
        if !is_latest {
            return false;
        }
        if let Some((count, longest)) = &mut attempt.idle_waits
            && self.stage == Stage::Open
        {
            *count += 1;
            *longest = waited.max(*longest);
            attempt.receives -= 1;
            return true;
        }
        attempt.idle_waits = Some((0, Duration::ZERO));
        attempt.enter(After::Wait(self.address.count));
        false
    }
}
