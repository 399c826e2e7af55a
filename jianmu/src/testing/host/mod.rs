//! The host of an explored run: it ticks the run, and starts it again after a crash. Between ticks it
//! applies `disturbances`, gives `answers` and makes `checks`.

mod answers;
mod checks;
mod disturbances;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;
use tokio::time::{Instant, sleep, sleep_until};

use super::choices::Site;
use super::explorer::Explorer;
use super::report::{Fault, Violation};
use super::search::ScheduleEnd;
use super::storage::{RUN, Storage};
use super::world::{HORIZON, INSTANT, Release, World};
use crate::core::future::first;
use crate::run::drive::{Advance, Drive};
use crate::store::StoreError;
use crate::{Outcome, RunError, Runner, State};

/// Why the host stops ticking a runner.
enum Interruption {
    /// The process is gone, and another is to take the run up.
    Crashed,
    Violated(Violation),
}

impl From<Violation> for Interruption {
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
    /// The requests that the host has chosen to answer late, each with its time.
    late_answers: Vec<(String, Instant)>,
    paused_until: Option<Instant>,
    has_cancelled: bool,
    /// How many story lines and commits there had been at the last tick that could be disturbed.
    story_lines_seen: u64,
    /// How many story lines there had been when a signal could last come before a timer.
    story_lines_at_race: Option<u64>,
    /// How often the run has waited only for a timer.
    timer_waits: u32,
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
            story_lines_seen: 0,
            story_lines_at_race: None,
            timer_waits: 0,
            ticks: 0,
        }
    }

    /// Runs the schedule, in as many processes as its crashes take.
    pub fn run(&mut self) -> Result<ScheduleEnd, Violation> {
        loop {
            match self.process() {
                Ok(ending) => return Ok(ending),
                Err(Interruption::Violated(violation)) => return Err(violation),
                Err(Interruption::Crashed) => self.recover()?,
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
        self.paused_until = None;
        self.has_cancelled = false;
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

    /// Makes a runner, attaches it and drives it, until the run ends or the simulated process crashes.
    fn process(&mut self) -> Result<ScheduleEnd, Interruption> {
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

    fn attach(&self, runner: Runner<S>) -> Result<Runner<S>, Interruption> {
        let Storage { store, .. } = &**self.storage;
        let mut attaching =
            pin!(runner.attach_held(store.clone(), RUN.to_owned(), self.storage.clone()));
        let attached = self.runtime.block_on(poll_fn(|task| match attaching.as_mut().poll(task) {
            Poll::Pending if self.world.record().is_killed => Poll::Ready(None),
            other => other.map(Some),
        }));
        attached.ok_or(Interruption::Crashed)?.map_err(|error| self.after_store_error(error))
    }

    fn after_store_error(&self, error: StoreError) -> Interruption {
        if self.storage.take_failure() { Interruption::Crashed } else { store_fault(error).into() }
    }

    fn drive(
        &mut self,
        runner: &mut Runner<S>,
        answers_at_once: bool,
    ) -> Result<ScheduleEnd, Interruption> {
        let mut drive = runner.begin_drive();
        self.check(runner)?;
        self.disturb(runner, true, answers_at_once)?;
        loop {
            let advance = runner.drive_once(&mut drive);
            self.check(runner)?;
            if self.world.record().is_killed {
                return Err(Interruption::Crashed);
            }
            let has_moved = drive.flags.is_some_and(|flags| flags.has_changed || flags.has_moved);
            let nap = match advance {
                Err(RunError::Store(error)) => return Err(self.after_store_error(error)),
                Err(panic) => return Err(Fault::Panic.because(panic.to_string()).into()),
                Ok(Advance::Over(Outcome::Suspended(_))) => {
                    drive = runner.begin_drive();
                    self.disturb(runner, has_moved, true)?;
                    if !drive.is_woken() && self.answer_requests(runner)? {
                        Some(Duration::ZERO)
                    } else {
                        runner.next_timer()
                    }
                }
                Ok(Advance::Over(outcome)) => return Ok(self.check_end(runner, &outcome)?),
                Ok(Advance::Rest(nap)) => {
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
            let is_resting = nap.is_some_and(|nap| !nap.is_zero()) && !drive.is_woken();
            if is_resting && runner.waits_only_for_time() {
                self.race_signals_with_timer(runner)?;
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
}

fn store_fault(error: StoreError) -> Violation {
    Fault::Store.because(error.to_string())
}
