//! `Runner::run`: ticking when there is cause to, and sleeping otherwise.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, Sleep};

use super::attachment::{EVENT_INTERVAL, PARKED};
use super::inbox_watch::POLL_INTERVAL;
use super::outcome::{Outcome, RunError};
use super::runner::Runner;
use crate::core::board::Encode;
use crate::core::failure::panic_message;
use crate::core::state::State;
use crate::core::status::Status;
use crate::core::wake::WakeFlag;
use crate::tick::TickFlags;
use crate::tick::stopping::RunStop;

/// Keeps a far deadline clear of the overflow of an `Instant`.
const LONGEST_NAP: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// What a runner's builder methods set.
#[derive(Clone, Copy, Debug)]
pub(super) struct Options {
    pub frame: Duration,
    pub ticks: Option<u64>,
    pub time: Option<Duration>,
    pub restart_if_changed: bool,
    pub forgotten_fields: &'static [&'static str],
    pub waits_for_answers: bool,
    /// `None` leaves it to whoever runs it.
    pub stores_events: Option<bool>,
    /// How its state is shown to a viewer.
    pub encode: Option<Encode>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            frame: Duration::from_secs(1) / 60,
            ticks: None,
            time: None,
            restart_if_changed: false,
            forgotten_fields: &[],
            waits_for_answers: false,
            stores_events: None,
            encode: None,
        }
    }
}

/// What one call of `run` keeps from tick to tick.
pub(crate) struct Drive {
    wake_flag: Arc<WakeFlag>,
    deadline: Option<Duration>,
    ticks: u64,
    /// Those of the last tick, if there has been one.
    pub flags: Option<TickFlags>,
    /// Whether the drive ends when only an answer can move the run on.
    pub suspends: bool,
    sleep: Option<Pin<Box<Sleep>>>,
}

impl Drive {
    /// Waits until the run is woken, or the nap is over.
    pub fn rest(&mut self, nap: Option<Duration>) -> impl Future<Output = ()> {
        rest(nap, &self.wake_flag, &mut self.sleep)
    }

    /// Whether the runner's own `timeout` is running.
    pub fn has_time_limit(&self) -> bool {
        self.deadline.is_some()
    }

    pub fn is_woken(&self) -> bool {
        self.wake_flag.is_raised()
    }
}

/// What a run that has not ended is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    Busy,
    /// It only waits, but dropping it would lose something, such as a Tokio timer of its own.
    WaitsInMemory,
    /// It only waits, and all of it is stored.
    Waits,
}

pub(crate) enum Advance {
    Over(Outcome),
    /// For this long at most.
    Rest(Option<Duration>),
}

/// Stops a run's timeouts if the future of `run` is dropped, until its next tick.
struct PauseOnDrop<'a, S: State>(Option<&'a mut Runner<S>>);

impl<S: State> Drop for PauseOnDrop<'_, S> {
    fn drop(&mut self) {
        if let Some(runner) = self.0.take() {
            runner.controls().clone().count_pause(true, || runner.tree.run.time.now());
        }
    }
}

impl<S: State> Runner<S> {
    /// Ticks the tree until it finishes or needs an answer, sleeping while it waits.
    ///
    /// A finished tree starts afresh, with its state kept; one that is attached to a store returns its
    /// outcome until [`restart`](Self::restart). Dropping the future pauses the run: nothing is halted,
    /// its timeouts stand still, and the next call carries on from the same place.
    ///
    /// # Errors
    ///
    /// If a node panics, or the store fails. The tree is then halted, and a stored run is left as it
    /// was last committed.
    ///
    /// # Panics
    ///
    /// If it must sleep for a timer or a frame outside a Tokio runtime that has its time driver.
    pub async fn run(&mut self) -> Result<Outcome, RunError> {
        let mut drive = self.begin_drive();
        loop {
            let nap = match self.drive_once(&mut drive)? {
                Advance::Over(outcome) => return Ok(outcome),
                Advance::Rest(nap) => nap,
            };
            let mut resting = PauseOnDrop(Some(&mut *self));
            drive.rest(nap).await;
            resting.0 = None;
        }
    }

    pub(crate) fn begin_drive(&mut self) -> Drive {
        let time = self.options.as_ref().and_then(|options| options.time);
        let deadline = time.map(|limit| self.tree.run.time.now().saturating_add(limit));
        let wake_flag = self.tree.run.shared().wake_flag.clone();
        let suspends = self.options.as_ref().is_none_or(|options| !options.waits_for_answers);
        // A store tells of another process's answer a moment late, and the caller may have just given one.
        if let Some(attachment) = &mut self.attachment
            && self.tree.run.shared().journal.has_open_requests()
        {
            attachment.inbox_watch.look_soon();
        }
        if self.attachment.as_ref().is_some_and(|it| it.has_finished() && it.state_changed) {
            tracing::warn!(
                "this stored run has finished, and ignores its new state until `restart` is called"
            );
        }
        Drive { wake_flag, deadline, ticks: 0, flags: None, suspends, sleep: None }
    }

    /// One tick, and what follows it. It is apart from `run`, so that a resting run's future is small.
    pub(crate) fn drive_once(&mut self, drive: &mut Drive) -> Result<Advance, RunError> {
        drive.ticks += 1;
        let Drive { ticks, deadline, ref wake_flag, suspends, .. } = *drive;
        // Whether the last tick left the run waiting only for wakers and timers.
        let is_calm = drive.flags.is_some_and(|flags| !(flags.wants_tick() || flags.is_polling));
        let options = self.options.as_deref().copied().unwrap_or_default();
        self.tree.run.is_narrow =
            wake_flag.lower() && is_calm && self.next_timer() != Some(Duration::ZERO);
        self.tree.run.pending = 0;
        let stepped = self.step();
        self.tree.run.is_narrow = false;
        let (status, flags) = stepped.map_err(|panic| RunError::Panic {
            path: self.last_cause().path().to_owned(),
            message: panic_message(&*panic).to_owned(),
        })?;
        drive.flags = Some(flags);
        if let Some(outcome) = self.conclusion(status, flags, suspends, wake_flag)? {
            return Ok(Advance::Over(outcome));
        }
        // A run that is being stopped has no limits left to reach.
        if self.run_stop().is_some() {
            return Ok(Advance::Rest(self.nap(flags, options.frame, None)));
        }
        let time_left = deadline.map(|deadline| deadline.saturating_sub(self.tree.run.time.now()));
        let limit = match options.ticks {
            Some(limit) if ticks >= limit => Some(RunStop::TickLimit(limit)),
            _ => options.time.filter(|_| time_left == Some(Duration::ZERO)).map(RunStop::TimeLimit),
        };
        Ok(match limit.filter(|_| self.tree.is_running()).map(|it| self.begin_stop(it)) {
            Some(Some(status)) if self.attachment.is_none() => {
                self.publish(flags, false);
                Advance::Over(self.outcome(status))
            }
            // The next tick stores it, or goes on stopping it.
            Some(_) => Advance::Rest(Some(Duration::ZERO)),
            None => Advance::Rest(self.nap(flags, options.frame, time_left)),
        })
    }

    /// Whether nothing but its store or a distant timer can move the run on, and all of it is stored.
    fn is_at_rest(&self, flags: TickFlags, wake_flag: &WakeFlag) -> bool {
        flags.is_idle() && self.is_settled(wake_flag)
    }

    fn is_settled(&self, wake_flag: &WakeFlag) -> bool {
        !wake_flag.is_raised() && self.attachment.as_ref().is_none_or(|it| it.is_settled())
    }

    /// What the run waits for after the last tick of `drive`.
    pub(crate) fn activity(&self, drive: &Drive) -> Activity {
        let (Some(flags), journal) = (drive.flags, &self.tree.run.shared().journal) else {
            return Activity::Busy;
        };
        let is_paused = self.is_paused();
        let is_waiting = if is_paused {
            self.is_settled(&drive.wake_flag)
        } else {
            self.tree.is_running() && self.is_at_rest(flags, &drive.wake_flag)
        };
        if !is_waiting {
            Activity::Busy
        } else if journal.needs_memory() || (is_paused && journal.has_running_effects()) {
            Activity::WaitsInMemory
        } else {
            Activity::Waits
        }
    }

    /// Whether it has a timer, and no effect is under way.
    pub(crate) fn waits_only_for_time(&self) -> bool {
        self.tree.run.wake_at.is_some() && !self.tree.run.shared().journal.has_running_effects()
    }

    /// How many of its leaves wait on a waker, unless the run will go on by itself.
    pub(crate) fn waiting_leaves(&self, drive: &Drive) -> Option<u32> {
        let (flags, run) = (drive.flags?, &self.tree.run);
        let is_paused = self.is_paused();
        let rests = (self.tree.is_running() || is_paused)
            && !(flags.wants_tick() || flags.is_polling || run.wake_at.is_some())
            && self.attachment.as_ref().is_none_or(|attachment| !attachment.is_committing());
        rests.then_some(run.pending)
    }

    /// Stores since when the run has only waited, if it has a timer, so that its timeouts count the time for which
    /// it is parked. Says whether that needs a tick.
    pub(crate) fn note_waiting(&mut self, drive: &Drive) -> bool {
        let is_waiting = drive.flags.is_some_and(TickFlags::is_idle)
            && self.tree.is_running()
            && self.tree.run.wake_at.is_some();
        let Some(attachment) = self.attachment.as_mut().filter(|it| it.is_parked != is_waiting)
        else {
            return false;
        };
        attachment.is_parked = is_waiting;
        let journal = &self.tree.run.shared().journal;
        if is_waiting {
            journal.set_note(PARKED.to_owned(), &self.tree.run.time.wall());
        } else {
            journal.remove_note(PARKED);
        }
        is_waiting || self.is_paused()
    }

    /// What `run` returns after a tick that came to `status`, if it returns now.
    fn conclusion(
        &self,
        status: Status,
        flags: TickFlags,
        suspends: bool,
        wake_flag: &WakeFlag,
    ) -> Result<Option<Outcome>, RunError> {
        let attachment = self.attachment.as_deref();
        if let Some(error) = attachment.and_then(|attachment| attachment.error()) {
            return Err(error.clone().into());
        }
        if status != Status::Running {
            return Ok(attachment
                .map_or_else(|| Some(self.outcome(status)), |attachment| attachment.outcome()));
        }
        let journal = &self.tree.run.shared().journal;
        if !(suspends && journal.has_open_requests() && self.is_at_rest(flags, wake_flag)) {
            return Ok(None);
        }
        Ok(Some(journal.open_requests()).filter(|it| !it.is_empty()).map(Outcome::Suspended))
    }

    /// How long the run can be left alone, if nothing wakes it sooner.
    fn nap(
        &mut self,
        flags: TickFlags,
        frame: Duration,
        time_left: Option<Duration>,
    ) -> Option<Duration> {
        let nap = self.tree.nap(flags, frame, time_left);
        let Some(attachment) = self.attachment.as_ref().filter(|it| it.is_settled()) else {
            return nap;
        };
        let look = attachment.inbox_watch.must_poll().then_some(POLL_INTERVAL);
        let events = self.tree.run.shared().events.has_unstored().then_some(EVENT_INTERVAL);
        [nap, look, events].into_iter().flatten().min()
    }
}

/// Waits for a wake-up or the end of the nap. It always yields, so that no tree starves its thread.
fn rest(
    nap: Option<Duration>,
    wake_flag: &WakeFlag,
    sleep: &mut Option<Pin<Box<Sleep>>>,
) -> impl Future<Output = ()> {
    let at_once = nap == Some(Duration::ZERO);
    let alarm = nap.filter(|_| !at_once).map(|nap| Instant::now() + nap.min(LONGEST_NAP));
    let mut yielded = false;
    poll_fn(move |cx| {
        let ready = at_once
            || wake_flag.poll(cx.waker())
            || alarm.is_some_and(|alarm| {
                let sleep = sleep.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(alarm)));
                if sleep.deadline() != alarm {
                    sleep.as_mut().reset(alarm);
                }
                sleep.as_mut().poll(cx).is_ready()
            });
        match (ready, std::mem::replace(&mut yielded, true)) {
            (true, true) => return Poll::Ready(()),
            (true, false) => cx.waker().wake_by_ref(),
            (false, _) => {}
        }
        Poll::Pending
    })
}
