//! `Runner::run`: ticking when there is cause to, and sleeping otherwise.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, Sleep};

use super::clock::Time;
use super::failure::Reason;
use super::node::Status;
use super::outcome::{Outcome, RunError};
use super::runner::Runner;
use super::signal::Signal;
use super::state::State;
use super::tick::Flags;
use super::unwind::panic_message;

/// Keeps a far deadline clear of the overflow of an `Instant`.
const LONGEST_NAP: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// The bounds on one call of `run`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub frame: Duration,
    pub ticks: Option<u64>,
    pub time: Option<Duration>,
}

impl Default for Limits {
    fn default() -> Self {
        Self { frame: Duration::from_secs(1) / 60, ticks: None, time: None }
    }
}

impl<S: State> Runner<S> {
    /// Ticks the tree until it finishes, sleeping while it waits.
    ///
    /// A finished tree starts afresh, with its state kept. Dropping the future pauses the run:
    /// nothing is halted, and the next call carries on from the same place.
    ///
    /// # Errors
    ///
    /// If a node panics, the tree is halted and the error gives the node's path.
    pub async fn run(&mut self) -> Result<Outcome, RunError> {
        let limits = self.limits.as_deref().copied().unwrap_or_default();
        let deadline = limits.time.map(|limit| self.tree.run.time.now().saturating_add(limit));
        let signal = self.tree.run.shared().signal.clone();
        let mut sleep = pin!(None);
        let mut ticks = 0;
        loop {
            signal.lower();
            self.tree.run.wake_at = deadline;
            let (mut status, flags) = self.step(None).map_err(|panic| RunError::Panic {
                path: self.last_cause().path().to_owned(),
                message: panic_message(&*panic).to_owned(),
            })?;
            ticks += 1;
            if status == Status::Running {
                if let Some(limit) = limits.ticks.filter(|limit| ticks >= *limit) {
                    status = self.stop(Reason::TickLimit(limit));
                } else if deadline.is_some_and(|deadline| self.tree.run.time.now() >= deadline) {
                    status = self.stop(Reason::TimedOut(limits.time.unwrap_or_default()));
                }
            }
            match (status, &self.tree.run.cause.reason) {
                (Status::Success, _) => return Ok(Outcome::Succeeded),
                (Status::Failure, Reason::Cancelled) => return Ok(Outcome::Cancelled),
                (Status::Failure, _) => return Ok(Outcome::Failed(self.last_cause())),
                (Status::Running, _) => {
                    rest(self.nap(flags, limits.frame), &signal, sleep.as_mut()).await
                }
            }
        }
    }

    /// How long the tree can be left alone, if nothing wakes it sooner.
    fn nap(&mut self, flags: Flags, frame: Duration) -> Option<Duration> {
        if flags.again || (flags.changed && flags.moved) {
            return Some(Duration::ZERO);
        }
        let run = &mut self.tree.run;
        let timer = run.wake_at.map(|due| due.saturating_sub(run.time.now()));
        // The host's clock may jump at any moment, so its timers are polled.
        let polls = flags.polling || (timer.is_some() && matches!(run.time, Time::Host(_)));
        timer.into_iter().chain(polls.then_some(frame)).min()
    }
}

/// Waits for the signal or the end of the nap. It always yields, so that no tree starves its thread.
async fn rest(nap: Option<Duration>, signal: &Signal, mut sleep: Pin<&mut Option<Sleep>>) {
    let at_once = nap == Some(Duration::ZERO);
    let alarm = nap.filter(|_| !at_once).map(|nap| Instant::now() + nap.min(LONGEST_NAP));
    let mut yielded = false;
    poll_fn(|cx| {
        let ready = at_once
            || signal.poll(cx.waker())
            || alarm.is_some_and(|alarm| {
                match sleep.as_mut().as_pin_mut() {
                    Some(sleep) if sleep.deadline() == alarm => {}
                    Some(sleep) => sleep.reset(alarm),
                    None => sleep.set(Some(tokio::time::sleep_until(alarm))),
                }
                sleep.as_mut().as_pin_mut().is_some_and(|sleep| sleep.poll(cx).is_ready())
            });
        match (ready, std::mem::replace(&mut yielded, true)) {
            (true, true) => return Poll::Ready(()),
            (true, false) => cx.waker().wake_by_ref(),
            (false, _) => {}
        }
        Poll::Pending
    })
    .await;
}
