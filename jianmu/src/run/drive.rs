//! `Runner::run`: ticking when there is cause to, and sleeping otherwise.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, Sleep};

use super::attachment::{ANSWER_INTERVAL, PARKED};
use super::outcome::{Outcome, RunError};
use super::runner::Runner;
use crate::core::board::Encode;
use crate::core::clock::Time;
use crate::core::failure::Reason;
use crate::core::failure::panic_message;
use crate::core::state::State;
use crate::core::status::Status;
use crate::core::wake::WakeFlag;
use crate::tick::Flags;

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
    /// Whether a swarm runs it as an agent.
    pub is_hosted: bool,
    /// Whether a worker runs it.
    pub parks: bool,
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
            is_hosted: false,
            parks: false,
            encode: None,
        }
    }
}

/// What one call of `run` keeps from tick to tick.
pub(crate) struct Drive {
    signal: Arc<WakeFlag>,
    deadline: Option<Duration>,
    ticks: u64,
    /// Those of the last tick, if there has been one.
    pub flags: Option<Flags>,
    /// Whether answers may come through the store alone, so that it must be asked for them.
    pub polls_for_answers: bool,
    sleep: Option<Pin<Box<Sleep>>>,
}

impl Drive {
    /// Waits until the run is woken, or the nap is over.
    pub fn rest(&mut self, nap: Option<Duration>) -> impl Future<Output = ()> {
        rest(nap, &self.signal, &mut self.sleep)
    }

    pub fn is_woken(&self) -> bool {
        self.signal.is_raised()
    }
}

pub(crate) enum Turn {
    Over(Outcome),
    /// For this long at most.
    Rest(Option<Duration>),
}

/// Stops a run's timeouts if the future of `run` is dropped, until its next tick.
struct PauseOnDrop<'a, S: State>(Option<&'a mut Runner<S>>);

impl<S: State> Drop for PauseOnDrop<'_, S> {
    fn drop(&mut self) {
        if let Some(runner) = self.0.take() {
            runner.mailbox().clone().count_pause(true, || runner.tree.run.time.now());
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
            let nap = match self.turn(&mut drive)? {
                Turn::Over(outcome) => return Ok(outcome),
                Turn::Rest(nap) => nap,
            };
            let mut resting = PauseOnDrop(Some(&mut *self));
            drive.rest(nap).await;
            resting.0 = None;
        }
    }

    /// Waits until a suspended run may have something to do.
    pub(crate) async fn rest_while_suspended(&mut self) {
        let nap = self.next_timer().map_or(ANSWER_INTERVAL, |timer| timer.min(ANSWER_INTERVAL));
        self.begin_drive().rest(Some(nap)).await;
    }

    pub(crate) fn begin_drive(&mut self) -> Drive {
        let time = self.options.as_ref().and_then(|options| options.time);
        let deadline = time.map(|limit| self.tree.run.time.now().saturating_add(limit));
        let signal = self.tree.run.shared().signal.clone();
        self.attachment.iter_mut().for_each(|attachment| attachment.answers_asked = None);
        if self.attachment.as_ref().is_some_and(|it| it.has_finished() && it.state_changed) {
            tracing::warn!(
                "this stored run has finished, and ignores its new state until `restart` is called"
            );
        }
        Drive { signal, deadline, ticks: 0, flags: None, polls_for_answers: true, sleep: None }
    }

    /// One tick, and what follows it. It is apart from `run`, so that a resting run's future is small.
    pub(crate) fn turn(&mut self, drive: &mut Drive) -> Result<Turn, RunError> {
        drive.ticks += 1;
        let Drive { ticks, deadline, ref signal, polls_for_answers, .. } = *drive;
        // Whether the last tick left the run waiting only for wakers and timers.
        let is_calm = drive.flags.is_some_and(|flags| !(flags.wants_tick() || flags.polling));
        let options = self.options.as_deref().copied().unwrap_or_default();
        self.tree.run.is_narrow =
            signal.lower() && is_calm && self.next_timer() != Some(Duration::ZERO);
        self.tree.run.pending = 0;
        if options.is_hosted {
            self.open_board();
        }
        let stepped = self.step();
        self.tree.run.is_narrow = false;
        let (status, flags) = stepped.map_err(|panic| RunError::Panic {
            path: self.last_cause().path().to_owned(),
            message: panic_message(&*panic).to_owned(),
        })?;
        drive.flags = Some(flags);
        if options.is_hosted {
            self.publish_pending(flags);
        }
        if options.parks && self.note_parking(flags) {
            return Ok(Turn::Rest(Some(Duration::ZERO)));
        }
        if let Some(outcome) = self.conclusion(status, flags, signal)? {
            return Ok(Turn::Over(outcome));
        }
        let time_left = deadline.map(|deadline| deadline.saturating_sub(self.tree.run.time.now()));
        let limit = match options.ticks {
            Some(limit) if ticks >= limit => Some(Reason::TickLimit(limit)),
            _ => options.time.filter(|_| time_left == Some(Duration::ZERO)).map(Reason::TimedOut),
        };
        Ok(match limit.filter(|_| self.tree.is_running()).map(|limit| self.stop(limit)) {
            Some(status) if self.attachment.is_none() => {
                self.publish(flags, false);
                Turn::Over(self.outcome(status))
            }
            // The next tick stores it.
            Some(_) => Turn::Rest(Some(Duration::ZERO)),
            None => Turn::Rest(self.nap(flags, options.frame, time_left, polls_for_answers)),
        })
    }

    pub(super) fn is_hosted(&self) -> bool {
        self.options.as_ref().is_some_and(|options| options.is_hosted)
    }

    /// Keeps the note in step with whether the run is about to be parked. Says whether it has just made it.
    fn note_parking(&mut self, flags: Flags) -> bool {
        let is_parked =
            flags.is_idle() && self.tree.is_running() && self.tree.run.wake_at.is_some();
        let Some(attachment) =
            self.attachment.as_mut().filter(|attachment| attachment.is_parked != is_parked)
        else {
            return false;
        };
        attachment.is_parked = is_parked;
        let journal = &self.tree.run.shared().journal;
        match is_parked {
            true => journal.set_note(PARKED.to_owned(), &self.tree.run.time.wall()),
            false => journal.remove_note(PARKED),
        }
        is_parked
    }

    fn publish_pending(&self, flags: Flags) {
        let run = &self.tree.run;
        let rests = self.tree.is_running()
            && !(flags.wants_tick() || flags.polling || run.wake_at.is_some())
            && self.attachment.as_ref().is_none_or(|attachment| !attachment.is_committing());
        run.shared().pending.store(if rests { run.pending } else { u32::MAX }, Ordering::Relaxed);
    }

    /// What `run` returns after a tick that came to `status`, if it returns now.
    fn conclusion(
        &self,
        status: Status,
        flags: Flags,
        signal: &WakeFlag,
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
        let parks = self.options.as_ref().is_some_and(|options| options.parks);
        let is_stuck = flags.is_idle()
            && !self.is_hosted()
            && (parks || self.options.as_ref().is_none_or(|options| !options.waits_for_answers))
            && (journal.has_open_requests() || (parks && self.tree.is_running()))
            && !signal.is_raised()
            && attachment.is_none_or(|attachment| attachment.is_settled());
        Ok(is_stuck
            .then(|| journal.open_requests())
            .filter(|requests| parks || !requests.is_empty())
            .map(Outcome::Suspended))
    }

    /// How long the tree can be left alone, if nothing wakes it sooner.
    fn nap(
        &mut self,
        flags: Flags,
        frame: Duration,
        time_left: Option<Duration>,
        polls_for_answers: bool,
    ) -> Option<Duration> {
        if !self.tree.is_running() || flags.wants_tick() {
            return self.tree.is_running().then_some(Duration::ZERO);
        }
        let timer = self.next_timer().into_iter().chain(time_left).min();
        // The host's clock may jump at any moment, so its timers are polled.
        let polls =
            flags.polling || (timer.is_some() && matches!(self.tree.run.time, Time::Host(_)));
        let listens = polls_for_answers
            && self.attachment.is_some()
            && self.tree.run.shared().journal.has_open_requests();
        [timer, polls.then_some(frame), listens.then_some(ANSWER_INTERVAL)]
            .into_iter()
            .flatten()
            .min()
    }
}

/// Waits for the signal or the end of the nap. It always yields, so that no tree starves its thread.
fn rest(
    nap: Option<Duration>,
    signal: &WakeFlag,
    sleep: &mut Option<Pin<Box<Sleep>>>,
) -> impl Future<Output = ()> {
    let at_once = nap == Some(Duration::ZERO);
    let alarm = nap.filter(|_| !at_once).map(|nap| Instant::now() + nap.min(LONGEST_NAP));
    let mut yielded = false;
    poll_fn(move |cx| {
        let ready = at_once
            || signal.poll(cx.waker())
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
