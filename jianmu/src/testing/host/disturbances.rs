//! What the explorer's host may do to a run between two ticks: cancel it, pause it, answer early, or change its state.

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{Host, store_fault};
use crate::store::StoreError;
use crate::testing::choices::{Disturbance, Site};
use crate::testing::explorer::Change;
use crate::testing::report::{Fault, Violation};
use crate::testing::world::INSTANT;
use crate::{Runner, SignalError, State};

// The numbers of the options at a `Site::Tick`. A schedule's text holds them, so they must not change.
const CANCEL: usize = 1;
const PAUSE: usize = 2;
const ANSWER_EARLY: usize = 3;
/// The option of the test's first `may`. The others follow it.
const FIRST_CHANGE: usize = 4;

/// A run that waits for so many timers may be polling for one of the test's changes, and gets the next.
const MAX_TIMER_WAITS: u32 = 40;

impl<W: Default, S: State + Serialize + DeserializeOwned> Host<'_, '_, W, S> {
    /// Chooses what the host does before the next tick. If nothing has happened since the last tick, there
    /// is no choice, because every disturbance would have the same result as it would have had then.
    pub(super) fn disturb(
        &mut self,
        runner: &mut Runner<S>,
        has_moved: bool,
        is_answering: bool,
    ) -> Result<(), Violation> {
        let world = self.world;
        let story_lines = world.record().story_lines;
        let story_lines = story_lines + world.record().commits;
        let is_new =
            std::mem::replace(&mut self.story_lines_seen, story_lines) != story_lines || has_moved;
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
        let how = if matches!(change, Change::Signal(_)) { "a signal arrives: " } else { "" };
        self.world.tell(|| format!("{mark}{how}{name}"));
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

    /// Chooses whether one of the test's signals comes before the timer that the run waits for. Neither course is a
    /// disturbance.
    pub(super) fn race_signals_with_timer(&mut self, runner: &Runner<S>) -> Result<(), Violation> {
        self.timer_waits += 1;
        if self.timer_waits.is_multiple_of(MAX_TIMER_WAITS) && !self.explorer.is_endless {
            return self.make_a_last_change(runner).map(drop);
        }
        let story_lines = self.world.record().story_lines;
        let is_new = self.story_lines_at_race.replace(story_lines) != Some(story_lines);
        if !is_new || self.paused_until.is_some() || self.has_cancelled {
            return Ok(());
        }
        let changes = self.explorer.changes.iter().zip(&self.made_changes).enumerate();
        let unsent = changes.filter(|(_, ((_, change), made))| {
            matches!(change, Change::Signal(_)) && made.is_none()
        });
        let options = Vec::from_iter(unsent.map(|(index, _)| (index + 1, None)));
        if options.is_empty() {
            return Ok(());
        }
        match self.world.choose(Site::Signal, options) {
            0 => Ok(()),
            option => self.make_change(runner, option - 1, ""),
        }
    }

    /// A run that waits for nothing else may be waiting for one of the test's changes.
    pub(super) fn make_a_last_change(&mut self, runner: &Runner<S>) -> Result<bool, Violation> {
        let Some(index) = self.made_changes.iter().position(Option::is_none) else {
            return Ok(false);
        };
        self.make_change(runner, index, "at long last, ").map(|()| true)
    }
}
