//! One operation's way through the recorder: it is counted, [replayed](super::replay) or run, and then recorded.

use tokio::time::Instant;

use super::log::{Address, Noted, RECEIVE, Value};
use super::{Recorder, STEP, Scope, State};
use crate::journal::handlers::FailedSteps;

/// What an operation does. Operations that are given different things are counted apart, so that concurrent ones
/// may come up in any order.
#[derive(Clone, Copy)]
pub(crate) enum Action {
    /// It takes mail.
    Receive,
    /// It only looks, or waits. The number is a digest of what it looks at.
    Read(&'static str, u64),
    /// It changes something outside the run. The number is a digest of what it is given.
    Write(&'static str, u64),
    /// It waits for the reply to the request of this number.
    Reply(u64),
}

#[derive(PartialEq)]
pub(super) enum Stage {
    /// Dropping it now records that the code gave it up.
    Open,
    /// Dropping it now changes no record: it is being sat out, or it waits for the host's verdict.
    Replayed,
    Finished,
}

/// What the host has said of an earlier attempt's write that was in doubt.
#[derive(Clone, Copy)]
pub(super) enum DoubtAnswer {
    None,
    RunAgain,
    LetStand,
}

/// An operation that has come up.
pub(crate) struct Operation<'a> {
    pub(super) recorder: &'a Recorder,
    pub(super) address: Address,
    pub(super) action: Action,
    /// For a wait, whether the code may still hold earlier mail. For a write, whether the host may have to be asked.
    pub may_share_work: bool,
    pub(super) doubt_answer: DoubtAnswer,
    /// For a wait, whether the code has done nothing with the mail before it, and so may be collecting a batch.
    pub continues_batch: bool,
    /// For a write, the steps and operations that have failed just before it.
    failed_steps: FailedSteps,
    waiting_since: Option<Instant>,
    /// Whether version 1 of the format recorded it. The records after such a wait for mail have no scope.
    pub(super) has_v1_record: bool,
    /// Whether a later attempt at the same work may use its result.
    outlasts_attempt: bool,
    /// Whether the next attempt gets what it has recorded so far, if it is halted.
    is_kept_if_halted: bool,
    pub(super) stage: Stage,
}

impl Recorder {
    /// Counts one more operation.
    pub fn begin(&self, action: Action) -> Operation<'_> {
        let state = &mut *self.state();
        let is_by_order = self.is_v1 && state.attempt.scope == Scope::default();
        let (name, subject) = match action {
            Action::Receive => (RECEIVE, None),
            Action::Read(name, input) | Action::Write(name, input) => {
                (name, Some(input).filter(|_| !is_by_order))
            }
            Action::Reply(request) => ("reply to", Some(request)),
        };
        let is_receive = matches!(action, Action::Receive);
        if !is_receive {
            self.record_idle_waits(state);
        }
        let attempt = &mut state.attempt;
        let scope = if is_receive { attempt.scope.of_round() } else { attempt.scope };
        let mut address = Address { scope, step: STEP.get(), name, subject, count: 0 };
        address.count = if self.is_v1 && scope == Scope::default() {
            let uses = attempt.effects.entry(address.plain_name()).or_default();
            uses.count += 1;
            uses.count
        } else if is_receive && address.step.is_none() {
            attempt.receives += 1;
            attempt.receives
        } else if matches!(action, Action::Reply(_)) || state.log.is_incomplete() {
            1
        } else {
            attempt.operations.count(address)
        };
        let is_write = matches!(action, Action::Write(..));
        let failed_steps = if is_write {
            std::mem::take(&mut attempt.failed_steps)
        } else {
            FailedSteps::default()
        };
        attempt.is_collecting &= !is_write;
        let continues_batch = attempt.is_collecting;
        attempt.open_operations += 1;
        attempt.is_receiving |= is_receive;
        attempt.replay_cost.0 = attempt.replay_cost.0.saturating_add(1);
        state.rounds.has_operations |= !is_receive;
        let may_share_work = match action {
            Action::Receive => state.attempt.may_hold_mail,
            Action::Write(..) => self.may_need_verdict(state),
            Action::Read(..) | Action::Reply(_) => false,
        };
        Operation {
            recorder: self,
            address,
            action,
            may_share_work,
            doubt_answer: DoubtAnswer::None,
            continues_batch,
            failed_steps,
            waiting_since: None,
            has_v1_record: false,
            outlasts_attempt: matches!(action, Action::Write(..) | Action::Reply(_)),
            is_kept_if_halted: false,
            stage: Stage::Open,
        }
    }

    /// What `work` gave before a resume or a restart, or else what it gives now.
    pub async fn record<T: Value>(&self, action: Action, work: impl Future<Output = T>) -> T {
        self.record_or_reuse(action, |_| false, work).await
    }

    /// As [`record`](Self::record). `may_reuse` says whether the result of an attempt that has failed is good for
    /// this one.
    pub async fn record_or_reuse<T: Value>(
        &self,
        action: Action,
        may_reuse: impl FnOnce(&T) -> bool,
        work: impl Future<Output = T>,
    ) -> T {
        let mut operation = self.begin(action);
        if let Some(value) = operation.replay(may_reuse).await {
            operation.finish();
            return value;
        }
        operation.begin_waiting();
        let value = work.await;
        operation.finish_with(&value);
        value
    }

    /// Whether an earlier attempt has had the reply to the request of this number.
    pub fn has_reply<T: Value>(&self, request: u64, is_reply: impl FnOnce(&T) -> bool) -> bool {
        let state = &mut *self.state();
        let (scope, subject) = (state.attempt.scope, Some(request));
        let address = Address { scope, step: STEP.get(), name: "reply to", subject, count: 1 };
        self.take_up_reply(state, &address, request);
        let noted = state.log.read::<T>(self, &address).ok().flatten();
        noted.is_some_and(|noted| noted.result.is_ok_and(|reply| is_reply(&reply)))
    }
}

impl Operation<'_> {
    pub(super) fn input(&self) -> u64 {
        match self.action {
            Action::Read(_, input) | Action::Write(_, input) => input,
            Action::Receive | Action::Reply(_) => 0,
        }
    }

    pub(super) fn is_v1(&self) -> bool {
        self.recorder.is_v1 && self.address.scope == Scope::default()
    }

    /// Keeps its result for later attempts at the same work, as that of a write is kept.
    pub fn keep_for_later_attempts(&mut self) {
        self.outlasts_attempt = true;
    }

    /// Sets whether the next attempt gets what it has recorded so far, if it is halted. That is needed once it may have acted.
    pub fn keep_if_halted(&mut self, is_kept: bool) {
        self.is_kept_if_halted = is_kept;
    }

    /// Removes its record, so that it runs afresh.
    pub fn forget(&mut self) {
        self.recorder.state().log.remove(self.recorder, &self.address);
    }

    /// Notes the time, for a replay to know how long the code waited if it gives the operation up.
    pub fn begin_waiting(&mut self) {
        self.waiting_since.get_or_insert_with(Instant::now);
    }

    pub fn record<T: Value>(&mut self, value: &T) {
        let noted = self.note(value);
        let state = &mut *self.recorder.state();
        state.log.write(self.recorder, self.address, noted);
        self.handle_failure(state);
    }

    /// If it has just been recorded, and comes right after a failure, puts the code's earlier effects in doubt.
    #[inline]
    fn handle_failure(&mut self, state: &mut State) {
        if self.failed_steps.is_empty() {
            return;
        }
        let failed = std::mem::take(&mut self.failed_steps);
        state.log.move_to_journal(self.recorder);
        let (table, key) =
            (&mut *self.recorder.shared.journal.table(), self.address.key(self.recorder));
        if table.records.contains_key(&key) && table.has_happened(&key) {
            table.begin_handling_step(&key, &failed);
        }
    }

    pub(super) fn note<'v, T>(&mut self, value: &'v T) -> Noted<&'v T> {
        self.has_v1_record = false;
        let lasts = self.recorder.is_at_most_once && self.outlasts_attempt;
        Noted { input: Some(self.input()), lasts, is_earlier: false, result: Ok(value) }
    }

    /// As [`record`](Self::record) and [`finish`](Self::finish).
    pub fn finish_with<T: Value>(mut self, value: &T) {
        let (recorder, noted) = (self.recorder, self.note(value));
        let state = &mut *recorder.state();
        state.log.write(recorder, self.address, noted);
        self.handle_failure(state);
        self.close(state);
    }

    pub fn finish(mut self) {
        let recorder = self.recorder;
        self.close(&mut recorder.state());
    }

    pub(super) fn close(&mut self, state: &mut State) {
        self.stage = Stage::Finished;
        state.attempt.open_operations = state.attempt.open_operations.saturating_sub(1);
    }
}

impl Drop for Operation<'_> {
    fn drop(&mut self) {
        if self.stage == Stage::Finished {
            return;
        }
        let (recorder, address) = (self.recorder, self.address);
        let state = &mut *recorder.state();
        state.attempt.open_operations = state.attempt.open_operations.saturating_sub(1);
        if self.is_kept_if_halted {
            state.log.keep_halted(recorder, &address);
        }
        if state.attempt.is_ending || std::thread::panicking() {
            // It was cut off before it acted, so the next attempt must make it again.
            if self.stage == Stage::Open && matches!(self.action, Action::Write(..)) {
                state.log.remove(recorder, &address);
            }
            return;
        }
        let waited = self.waiting_since.map(|since| since.elapsed()).unwrap_or_default();
        state.attempt.replay_cost.1 = true;
        let is_idle_wait =
            matches!(self.action, Action::Receive) && self.give_up_wait(state, waited);
        if self.stage == Stage::Open && !is_idle_wait {
            state.log.write::<()>(recorder, address, Noted::given_up(waited));
        }
    }
}
