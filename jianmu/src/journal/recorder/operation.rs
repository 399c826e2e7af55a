//! One operation's way through the recorder.

use std::time::Duration;

use tokio::time::Instant;

use super::log::{Address, Log, Noted, RECEIVE, Value};
use super::{After, Recorder, STEP, Scope, State, differs};
use crate::core::future::yield_once;
use crate::journal::dead_letters::EarlierMail;

/// How much longer than the first time a replay sits out a wait that was given up.
const REPLAY_SLACK: Duration = Duration::from_secs(5);
/// How often an operation that is held looks at the replay.
const HOLD_INTERVAL: Duration = Duration::from_millis(10);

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
enum Stage {
    /// Dropping it now records that the code gave it up.
    Open,
    /// It was given up the first time, and is being sat out.
    Replayed,
    Finished,
}

/// An operation that has come up.
pub(crate) struct Operation<'a> {
    recorder: &'a Recorder,
    address: Address,
    action: Action,
    waiting_since: Option<Instant>,
    /// Whether version 1 of the format recorded it. The records after such a wait for mail have no scope.
    has_v1_record: bool,
    /// Whether a later attempt at the same work may use its result.
    outlasts_attempt: bool,
    /// Whether the next attempt gets what it has recorded so far, if it is halted.
    is_kept_if_halted: bool,
    stage: Stage,
}

/// What the record says is to be done.
enum Replay<T> {
    Run,
    Give(T),
    SitOut(Duration),
    /// It is new, so it may run only once the replay has come to all that is recorded. If the replay never does,
    /// this says how it differs.
    Hold(String),
    Stop(String),
}

impl<T> Replay<T> {
    fn forget_value(self) -> Replay<()> {
        match self {
            Self::Run => Replay::Run,
            Self::Give(_) => Replay::Give(()),
            Self::SitOut(waited) => Replay::SitOut(waited),
            Self::Hold(how) => Replay::Hold(how),
            Self::Stop(why) => Replay::Stop(why),
        }
    }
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
        } else if STEP.get().is_none() {
            self.forget_set_aside(state);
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
        attempt.open_operations += 1;
        attempt.is_receiving |= is_receive;
        attempt.replay_cost.0 = attempt.replay_cost.0.saturating_add(1);
        state.rounds.has_operations |= !is_receive;
        if let Action::Write(_, input) = action {
            state.attempt.note_act();
            self.take_up_set_aside(state, &address, input);
        }
        Operation {
            recorder: self,
            address,
            action,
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
        self.take_up_set_aside(state, &address, 0);
        let noted = state.log.read::<T>(self, &address).ok().flatten();
        noted.is_some_and(|noted| noted.result.is_ok_and(|reply| is_reply(&reply)))
    }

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
            state.log.write::<()>(self, address, given_up(waited));
            state.attempt.enter(After::Wait(count));
        }
    }
}

fn given_up<T>(waited: Duration) -> Noted<T> {
    Noted { input: Some(0), lasts: false, is_earlier: false, result: Err(waited) }
}

impl super::Attempt {
    pub(super) fn enter(&mut self, after: After) {
        self.scope.after = after;
        self.operations.clear();
    }
}

impl Operation<'_> {
    fn input(&self) -> u64 {
        match self.action {
            Action::Read(_, input) | Action::Write(_, input) => input,
            Action::Receive | Action::Reply(_) => 0,
        }
    }

    /// Its recorded result, if it is not to run. `may_reuse` says whether the result of an attempt that has
    /// failed is good for this one. If the code gave it up the first time, this waits for the code to do so again.
    pub async fn replay<T: Value>(&mut self, may_reuse: impl FnOnce(&T) -> bool) -> Option<T> {
        match self.read_record(may_reuse) {
            Replay::Run => None,
            Replay::Give(value) => Some(value),
            replay => {
                Box::pin(self.wait_or_stop(replay.forget_value())).await;
                None
            }
        }
    }

    /// Returns only if the operation may run.
    async fn wait_or_stop(&mut self, replay: Replay<()>) {
        let (recorder, name) = (self.recorder, self.address.name);
        let why = match replay {
            Replay::Run | Replay::Give(()) => return,
            Replay::Stop(why) => why,
            Replay::Hold(how) => {
                let deadline = Instant::now() + REPLAY_SLACK;
                yield_once().await;
                while recorder.state().attempt.unreplayed.0 > 0 && Instant::now() < deadline {
                    tokio::time::sleep(HOLD_INTERVAL).await;
                }
                if recorder.state().attempt.unreplayed.0 == 0 {
                    return;
                }
                differs(&how)
            }
            Replay::SitOut(waited) => {
                self.stage = Stage::Replayed;
                tracing::debug!(name, ?waited, "a replay sits out a wait that was given up");
                tokio::time::sleep(waited.saturating_mul(2).saturating_add(REPLAY_SLACK)).await;
                differs(&format!("it gave up a `{name}` after {waited:?}, and now does not"))
            }
        };
        self.stage = Stage::Finished;
        recorder.stop(why).await
    }

    fn read_record<T: Value>(&mut self, may_reuse: impl FnOnce(&T) -> bool) -> Replay<T> {
        let (recorder, Address { name, count, .. }) = (self.recorder, self.address);
        let noted = {
            let state = recorder.state();
            if !state.log.may_have_records() {
                return Replay::Run;
            }
            state.log.read::<T>(recorder, &self.address)
        };
        let noted = match noted {
            Ok(Some(noted)) => noted,
            Ok(None) => return self.unrecorded(),
            Err(why) => return Replay::Stop(why),
        };
        let is_same_input = noted.input.is_none_or(|input| input == self.input());
        if noted.is_earlier {
            let Some(value) = noted.result.ok().filter(|it| is_same_input && may_reuse(it)) else {
                return self.unrecorded();
            };
            recorder.state().log.take_up(recorder, &self.address);
            return Replay::Give(value);
        }
        if self.address.step.is_none() {
            let (all, waits) = &mut recorder.state().attempt.unreplayed;
            *all = all.saturating_sub(1);
            *waits = waits.saturating_sub(u32::from(name == RECEIVE));
        }
        match noted.result {
            Ok(_) if !is_same_input => Replay::Stop(differs(&format!(
                "its `{name}` number {count} has another recipient or other content"
            ))),
            Ok(value) => {
                self.has_v1_record = noted.input.is_none();
                Replay::Give(value)
            }
            Err(waited) => Replay::SitOut(waited),
        }
    }

    /// What to do with an operation that has no record.
    fn unrecorded<T>(&self) -> Replay<T> {
        let (recorder, state) = (self.recorder, self.recorder.state());
        let is_in_history = state.attempt.unreplayed.0 > 0 && self.address.step.is_none();
        match self.action {
            Action::Receive if self.is_v1() && state.log.has_later(recorder, &self.address) => {
                Replay::SitOut(Duration::MAX / 4)
            }
            Action::Receive if is_in_history && !recorder.is_v1 => Replay::Hold(
                "it waits for new mail before it has done all that it had done".to_owned(),
            ),
            Action::Write(name, _) if is_in_history => Replay::Hold(format!(
                "it makes a `{name}` that it did not make then, or gives it other content"
            )),
            _ => Replay::Run,
        }
    }

    fn is_v1(&self) -> bool {
        self.recorder.is_v1 && self.address.scope == Scope::default()
    }

    /// Keeps its result for later attempts at the same work, as that of a write is kept.
    pub fn keep_for_later_attempts(&mut self) {
        self.outlasts_attempt = true;
    }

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
        self.recorder.state().log.write(self.recorder, self.address, noted);
    }

    fn note<'v, T>(&mut self, value: &'v T) -> Noted<&'v T> {
        self.has_v1_record = false;
        let lasts = self.recorder.is_at_most_once && self.outlasts_attempt;
        Noted { input: Some(self.input()), lasts, is_earlier: false, result: Ok(value) }
    }

    /// Forgets the work on the replayed mail whose id has this digest, except what may have been for earlier mail. No
    /// mail was taken after it.
    pub fn forget_mail(&mut self, mail: u64) {
        let (recorder, scope) =
            (self.recorder, Scope { after: After::Mail(mail), ..self.address.scope });
        recorder.set_aside(&mut recorder.state(), scope, self.address.count);
        recorder.shared.journal.change(|table| {
            table.end_work(recorder.entry, &(recorder.base.clone() + &scope.prefix()))
        });
        let state = &mut *recorder.state();
        state.log.remove(recorder, &self.address);
        state.log.forget(scope);
        state.attempt.unreplayed = (0, 0);
    }

    /// As [`record`](Self::record) and [`finish`](Self::finish).
    pub fn finish_with<T: Value>(mut self, value: &T) {
        let (recorder, noted) = (self.recorder, self.note(value));
        let state = &mut *recorder.state();
        state.log.write(recorder, self.address, noted);
        self.close(state);
    }

    pub fn finish(mut self) {
        let recorder = self.recorder;
        self.close(&mut recorder.state());
    }

    fn close(&mut self, state: &mut State) {
        self.stage = Stage::Finished;
        state.attempt.open_operations = state.attempt.open_operations.saturating_sub(1);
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
        if mail.is_some() {
            attempt.last_mail = EarlierMail::Batched;
        }
        if !self.has_v1_record {
            attempt.enter(mail.map_or(After::Wait(self.address.count), After::Mail));
        }
    }
}

impl Drop for Operation<'_> {
    fn drop(&mut self) {
        if self.stage == Stage::Finished {
            return;
        }
        let (recorder, address, is_v1) = (self.recorder, self.address, self.is_v1());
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
        let is_own_receive = matches!(self.action, Action::Receive) && address.step.is_none();
        let attempt = &mut state.attempt;
        attempt.replay_cost.1 = true;
        attempt.is_receiving &= !matches!(self.action, Action::Receive);
        let is_latest = is_own_receive && !is_v1 && attempt.receives == address.count;
        if let Some((count, longest)) = &mut attempt.idle_waits
            && is_latest
            && self.stage == Stage::Open
        {
            (*count, *longest) = (*count + 1, waited.max(*longest));
            attempt.receives -= 1;
            return;
        }
        if is_latest {
            attempt.idle_waits = Some((0, Duration::ZERO));
            attempt.enter(After::Wait(address.count));
        }
        if self.stage == Stage::Open {
            state.log.write::<()>(recorder, address, given_up(waited));
        }
    }
}
