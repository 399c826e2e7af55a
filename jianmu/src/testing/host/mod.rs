//! The host of an explored run: it ticks the run, disturbs it, answers it, and starts it again after a crash.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;
use tokio::time::{Instant, sleep, sleep_until};

use super::choices::{Disturbance, Site};
use super::explorer::{Change, Explorer};
use super::report::{Fault, Violation};
use super::search::Ending;
use super::storage::{RUN, Storage, at_once};
use super::story::unordered_digest;
use super::world::{HORIZON, INSTANT, Release, World};
use crate::core::future::first;
use crate::run::drive::{Drive, Turn};
use crate::store::{RunStatus, Store, StoreError};
use crate::{
    Answer, AnswerError, Outcome, Request, RequestKind, RunError, Runner, SignalError, State,
};

/// How often the host of one schedule has a failed undo tried again.
const MAX_RETRIED_UNDOS: usize = 3;

const CANCEL: usize = 1;
const PAUSE: usize = 2;
const ANSWER_EARLY: usize = 3;
/// The option of the test's first `may`. The others follow it.
const FIRST_CHANGE: usize = 4;

/// Why the host stops ticking a runner.
enum Stop {
    /// The process is gone, and another is to take the run up.
    Crashed,
    Violated(Violation),
}

impl From<Violation> for Stop {
    fn from(violation: Violation) -> Self {
        Self::Violated(violation)
    }
}

pub(super) struct Host<'a, 'e, W, S: 'static> {
    explorer: &'a Explorer<'e, W, S>,
    runtime: &'a Runtime,
    world: &'a World,
    storage: &'a Arc<Storage>,
    outside: W,
    /// For each node, whether it has been ticked.
    pub reached: &'a mut Vec<bool>,
    /// For each `may` that has been made, how many commits had begun by then.
    made_changes: Vec<Option<u64>>,
    /// The requests that it has chosen to answer late, and when.
    late_answers: Vec<(String, Instant)>,
    paused_until: Option<Instant>,
    has_cancelled: bool,
    /// The count of happenings at the last tick that could be disturbed.
    happenings_seen: u64,
    ticks: u64,
}

impl<'a, 'e, W: Default, S: State + Serialize + DeserializeOwned> Host<'a, 'e, W, S> {
    pub fn new(
        explorer: &'a Explorer<'e, W, S>,
        runtime: &'a Runtime,
        world: &'a World,
        storage: &'a Arc<Storage>,
        reached: &'a mut Vec<bool>,
    ) -> Self {
        if explorer.make_next_runner.is_some() {
            world.record().release = Release::BeforeDeploy;
        }
        Self {
            explorer,
            runtime,
            world,
            storage,
            outside: W::default(),
            reached,
            made_changes: vec![None; explorer.changes.len()],
            late_answers: Vec::new(),
            paused_until: None,
            has_cancelled: false,
            happenings_seen: 0,
            ticks: 0,
        }
    }

    /// Runs the schedule, in as many processes as its crashes take.
    pub fn run(&mut self) -> Result<Ending, Violation> {
        loop {
            match self.process() {
                Ok(ending) => return Ok(ending),
                Err(Stop::Violated(violation)) => return Err(violation),
                Err(Stop::Crashed) => self.recover()?,
            }
        }
    }

    fn recover(&mut self) -> Result<(), Violation> {
        let last_stored = self.storage.sync().map_err(store_fault)?;
        let timer = {
            let record = &mut *self.world.record();
            record.ledger.crash(last_stored);
            record.is_killed = false;
            record.next_timer.take()
        };
        (self.paused_until, self.has_cancelled) = (None, false);
        // A change that the crash has lost can be made again.
        for made in &mut self.made_changes {
            made.take_if(|commits_before| *commits_before >= last_stored);
        }
        if let Some(due) = timer.filter(|_| self.world.choose(Site::Downtime, [(1, None)]) == 1) {
            self.runtime.block_on(sleep_until(due + INSTANT));
        }
        self.world.tell(|| "a new process takes the run up".to_owned());
        Ok(())
    }

    /// The life of one process.
    fn process(&mut self) -> Result<Ending, Stop> {
        let is_deployed = self.world.record().release == Release::Deployed;
        let make_next = self.explorer.make_next_runner.as_ref().filter(|_| is_deployed);
        let mut runner = make_next.unwrap_or(&self.explorer.make_runner)(&self.outside);
        let answers_at_once = runner.simulate();
        let mut runner = self.attach(runner)?;
        let result = self.drive(&mut runner, answers_at_once);
        if !is_deployed {
            self.reached.resize(runner.reached().count(), false);
            for (known, is_reached) in self.reached.iter_mut().zip(runner.reached()) {
                *known |= is_reached;
            }
        }
        // What the runner's drop halts is no part of the story.
        self.world.record().is_killed = true;
        result
    }

    fn attach(&self, runner: Runner<S>) -> Result<Runner<S>, Stop> {
        let Storage { store, .. } = &**self.storage;
        let mut attaching =
            pin!(runner.attach_held(store.clone(), RUN.to_owned(), self.storage.clone()));
        let attached = self.runtime.block_on(poll_fn(|task| match attaching.as_mut().poll(task) {
            Poll::Pending if self.world.record().is_killed => Poll::Ready(None),
            other => other.map(Some),
        }));
        attached.ok_or(Stop::Crashed)?.map_err(|error| self.after_store_error(error))
    }

    fn after_store_error(&self, error: StoreError) -> Stop {
        if self.storage.take_failure() { Stop::Crashed } else { store_fault(error).into() }
    }

    fn drive(&mut self, runner: &mut Runner<S>, answers_at_once: bool) -> Result<Ending, Stop> {
        let mut drive = runner.begin_drive();
        self.check(runner)?;
        self.disturb(runner, true, answers_at_once)?;
        loop {
            let turn = runner.turn(&mut drive);
            self.check(runner)?;
            if self.world.record().is_killed {
                return Err(Stop::Crashed);
            }
            let has_moved = drive.flags.is_some_and(|flags| flags.changed || flags.moved);
            let nap = match turn {
                Err(RunError::Store(error)) => return Err(self.after_store_error(error)),
                Err(panic) => return Err(Fault::Panic.because(panic.to_string()).into()),
                Ok(Turn::Over(Outcome::Suspended(_))) => {
                    drive = runner.begin_drive();
                    self.disturb(runner, has_moved, true)?;
                    if !drive.is_woken() && self.answer_requests(runner)? {
                        Some(Duration::ZERO)
                    } else {
                        runner.next_timer()
                    }
                }
                Ok(Turn::Over(outcome)) => return Ok(self.check_end(runner, &outcome)?),
                Ok(Turn::Rest(nap)) => {
                    self.disturb(runner, has_moved, answers_at_once)?;
                    if answers_at_once && self.paused_until.is_none() {
                        self.answer_requests(runner)?;
                    }
                    nap
                }
            };
            self.ticks += 1;
            if self.ticks >= self.explorer.max_ticks {
                return Ok(self.without_end(
                    runner,
                    &format!("is still going after {} ticks, the limit of `max_ticks`", self.ticks),
                )?);
            }
            if !self.rest(runner, &mut drive, nap) && !self.make_a_last_change(runner)? {
                return Ok(self.without_end(runner, "waits for something that cannot come")?);
            }
        }
    }

    /// Waits for the next tick's cause. Returns `false` if there will never be one.
    fn rest(&mut self, runner: &Runner<S>, drive: &mut Drive, nap: Option<Duration>) -> bool {
        let is_due = nap == Some(Duration::ZERO) || drive.is_woken();
        // Only tasks that the run has spawned, and timers, need the runtime to be driven.
        if is_due && self.runtime.metrics().num_alive_tasks() == 0 {
            return true;
        }
        let now = Instant::now();
        let alarms = self.late_answers.iter().map(|(_, due)| *due).chain(self.paused_until);
        let alarm = alarms.filter(|due| *due > now).map(|due| due - now).min();
        let nap = nap.into_iter().chain(alarm).min();
        let woken = async {
            drive.rest(nap).await;
            true
        };
        let never = async {
            sleep(HORIZON).await;
            false
        };
        let is_woken = self.runtime.block_on(first(woken, never));
        if self.paused_until.take_if(|due| *due <= Instant::now()).is_some() {
            self.world.tell(|| "the host resumes the run".to_owned());
            runner.handle().resume();
        }
        is_woken
    }

    /// Chooses what the host does before the next tick. One tick like the last is no new chance.
    fn disturb(
        &mut self,
        runner: &mut Runner<S>,
        has_moved: bool,
        is_answering: bool,
    ) -> Result<(), Violation> {
        let world = self.world;
        let happenings = world.record().happenings;
        let happenings = happenings + world.record().commits;
        let is_new =
            std::mem::replace(&mut self.happenings_seen, happenings) != happenings || has_moved;
        if !is_new || self.paused_until.is_some() || self.has_cancelled {
            return Ok(());
        }
        let timer = world.record().next_timer;
        let can_answer_early = !is_answering && !runner.requests().is_empty();
        let own = [
            Some((CANCEL, Some(Disturbance::Cancel))),
            timer.map(|_| (PAUSE, Some(Disturbance::Pause))),
            can_answer_early.then_some((ANSWER_EARLY, Some(Disturbance::AnswerTiming))),
        ];
        let unmade = self.made_changes.iter().enumerate().filter(|(_, made)| made.is_none());
        let changes = unmade.map(|(index, _)| (FIRST_CHANGE + index, Some(Disturbance::Change)));
        match world.choose(Site::Tick, own.into_iter().flatten().chain(changes)) {
            CANCEL => {
                world.tell(|| "* the host cancels the run".to_owned());
                self.has_cancelled = true;
                runner.handle().cancel();
            }
            PAUSE => {
                world.tell(|| "* the host pauses the run".to_owned());
                self.paused_until = timer.map(|due| due.max(Instant::now()) + INSTANT);
                runner.handle().pause();
            }
            ANSWER_EARLY => {
                world.tell(|| "* the host does not wait for the run to suspend".to_owned());
                self.answer_requests(runner)?;
            }
            option if option >= FIRST_CHANGE => {
                self.make_change(runner, option - FIRST_CHANGE, "* ")?;
            }
            _ => {}
        }
        Ok(())
    }

    fn make_change(
        &mut self,
        runner: &Runner<S>,
        index: usize,
        mark: &str,
    ) -> Result<(), Violation> {
        let (name, change) = &self.explorer.changes[index];
        self.world.tell(|| format!("{mark}{name}"));
        match change {
            Change::Update(update) => {
                self.made_changes[index] = Some(self.world.record().commits);
                let update = update.clone();
                runner.handle().update(move |state| update(state));
                Ok(())
            }
            Change::Signal(send) => {
                // A write that is synced takes the earlier ones to the disk with it.
                self.storage.sync().map_err(store_fault)?;
                self.made_changes[index] = Some(0);
                match send(runner.handle()) {
                    Ok(()) | Err(StoreError::Signal(SignalError::Ended(_))) => Ok(()),
                    Err(error) => Err(Fault::Setup.because(error.to_string())),
                }
            }
        }
    }

    /// A run that waits for nothing else may be waiting for one of the test's changes.
    fn make_a_last_change(&mut self, runner: &Runner<S>) -> Result<bool, Violation> {
        let Some(index) = self.made_changes.iter().position(Option::is_none) else {
            return Ok(false);
        };
        self.make_change(runner, index, "at long last, ").map(|()| true)
    }

    /// Answers the open requests, but those that are to wait. Says whether it answered any.
    fn answer_requests(&mut self, runner: &Runner<S>) -> Result<bool, Violation> {
        let mut has_answered = false;
        for request in runner.requests() {
            if !self.is_time_to_answer(&request) {
                continue;
            }
            let answer = self.choose_answer(&request)?;
            self.world
                .tell(|| format!("asked \"{request}\", the host answers {}", describe(&answer)));
            match at_once(runner.resolve(request.id(), answer.clone())) {
                Err(StoreError::Answer(AnswerError::NotOpen(_)))
                    if request.kind() != RequestKind::UnknownOutcome =>
                {
                    self.world.tell(|| "the answer is too late, and is refused".to_owned());
                    continue;
                }
                resolved => resolved.map_err(store_fault)?,
            }
            let violation = self.world.record().ledger.answer(&request, &answer);
            violation.map_or(Ok(()), Err)?;
            has_answered = true;
        }
        Ok(has_answered)
    }

    fn is_time_to_answer(&mut self, request: &Request) -> bool {
        if let Some((_, due)) = self.late_answers.iter().find(|(id, _)| id == request.id()) {
            return *due <= Instant::now();
        }
        let Some(timer) = self.world.record().next_timer else { return true };
        if self.world.choose(Site::AnswerTime, [(1, Some(Disturbance::AnswerTiming))]) == 0 {
            return true;
        }
        self.world.tell(|| format!("* asked \"{request}\", the host takes its time"));
        self.late_answers.push((request.id().to_owned(), timer.max(Instant::now()) + INSTANT));
        false
    }

    fn choose_answer(&self, request: &Request) -> Result<Answer, Violation> {
        let mut answers = match request.kind() {
            RequestKind::UnknownOutcome => return Ok(self.world.record().ledger.truth(request)),
            // A host does not give up on an undo at once, nor try it for ever.
            RequestKind::FailedUndo
                if self.world.record().ledger.retried_undos < MAX_RETRIED_UNDOS =>
            {
                return Ok(Answer::Approve);
            }
            RequestKind::FailedUndo => return Ok(Answer::Deny("the explorer gives up".to_owned())),
            RequestKind::Approval => vec![Answer::Approve],
            RequestKind::Question => {
                let listed =
                    self.explorer.answers.iter().filter(|(name, _)| name == request.name());
                Vec::from_iter(listed.map(|(_, value)| Answer::Value(value.clone())))
            }
        };
        let name = request.name();
        if answers.is_empty() {
            let why =
                format!("the run asks `{name}`; list its answers with `.answers(\"{name}\", […])`");
            return Err(Fault::Setup.because(why));
        }
        if request.kind() == RequestKind::Question && !request.note().is_empty() {
            return Err(Fault::Setup
                .because(format!("an answer that is listed for `{name}`: {}", request.note())));
        }
        answers.push(Answer::Deny("the explorer denies it".to_owned()));
        let option =
            self.world.choose(Site::Answer, (1..answers.len()).map(|option| (option, None)));
        Ok(answers.swap_remove(option))
    }

    /// What must hold after every tick.
    fn check(&self, runner: &mut Runner<S>) -> Result<(), Violation> {
        let timer =
            runner.next_timer().and_then(|left| Instant::now().checked_add(left.min(HORIZON)));
        let (explorer, state) = (self.explorer, runner.state());
        {
            let record = &mut *self.world.record();
            record.next_timer = timer;
            if let Some(story) = record.story.as_mut().filter(|_| !record.is_killed) {
                story
                    .tell_state(self.world.time(), serde_json::to_value(state).unwrap_or_default());
            }
        }
        if let Some((name, _)) =
            explorer.invariants.iter().find(|(_, holds)| !holds(&self.outside, state))
        {
            return Err(Fault::Property.because(name.clone()));
        }
        self.check_order(false)?;
        self.world.record().violation.take().map_or(Ok(()), Err)
    }

    fn check_order(&self, has_ended: bool) -> Result<(), Violation> {
        let history = &self.world.record().ledger.history;
        let broken = self.explorer.rules.iter().find(|rule| rule.is_broken(history, has_ended));
        broken.map_or(Ok(()), |rule| Err(Fault::Property.because(rule.to_string())))
    }

    fn check_end(&self, runner: &Runner<S>, outcome: &Outcome) -> Result<Ending, Violation> {
        let (status, words) = match outcome {
            Outcome::Succeeded => (RunStatus::Succeeded, "succeeds"),
            Outcome::Cancelled => (RunStatus::Cancelled, "ends as cancelled"),
            _ => (RunStatus::Failed, "fails"),
        };
        self.world.tell(|| format!("the run {words}"));
        let mut properties = self.explorer.final_properties.iter();
        if let Some((name, _)) =
            properties.find(|(_, holds)| !holds(&self.outside, runner.state(), outcome))
        {
            return Err(Fault::Property.because(name.clone()));
        }
        self.check_order(true)?;

        // The store is read as a power cut would leave it: an outcome that has been returned must last.
        let store = &self.storage.store;
        let stored_status = at_once(store.run(RUN)).map_err(store_fault)?.map(|run| run.status);
        let stored_state = at_once(store.state_at(RUN, None)).map_err(store_fault)?;
        let state =
            serde_json::to_vec(runner.state()).and_then(|json| serde_json::from_slice(&json));
        // A change that comes as the end is being stored is too late for it.
        let is_same = self.made_changes.iter().any(Option::is_some)
            || state.is_ok_and(|state| {
                state == stored_state || unordered_digest(&state) == unordered_digest(&stored_state)
            });
        if stored_status != Some(status) || !is_same {
            return Err(Fault::LostWork
                .because("the run has ended, but the store has not got its end".to_owned()));
        }
        let open = at_once(store.requests(RUN)).map_err(store_fault)?;
        if let Some(request) =
            open.iter().find(|request| request.kind() != RequestKind::UnknownOutcome)
        {
            return Err(Fault::LostWork
                .because(format!("the run has ended, and \"{request}\" is still open")));
        }
        self.world.record().ledger.discarded_outcome(&open).map_or(Ok(Ending::Finished), Err)
    }

    fn without_end(&self, runner: &Runner<S>, how: &str) -> Result<Ending, Violation> {
        if self.explorer.is_endless {
            return Ok(Ending::CutOff);
        }
        let mut why = format!("the run {how}, at `{}`", runner.running().join("` and `"));
        if let Some(request) = runner.requests().first() {
            why += &format!("; it asks \"{request}\", but `run` never returns that to its host");
        }
        Err(Fault::NoEnd.because(why))
    }
}

fn store_fault(error: StoreError) -> Violation {
    Fault::Store.because(error.to_string())
}

fn describe(answer: &Answer) -> String {
    match answer {
        Answer::Approve => "`Approve`".to_owned(),
        Answer::Deny(_) => "`Deny`".to_owned(),
        Answer::Edit(value) | Answer::Value(value) => {
            crate::text::shorten(&value.to_string(), 100).into_owned()
        }
    }
}
