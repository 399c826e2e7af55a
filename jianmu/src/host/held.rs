//! A run that a host holds: driving it until it ends, only waits, or must be handed over.

use std::ops::ControlFlow;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::claims::{Host, PAUSE};
use super::hosted::{AnyRunner, HostedRun};
use crate::core::clock::Time;
use crate::core::future::first;
use crate::run::drive::{Activity, Drive};
use crate::run::outcome::{Outcome, RunError};
use crate::store::{Claim, Hold, Release, StoreError};
use crate::tree::Backoff;

/// A run that only waits stays in memory for this long after its last step, since more often follows soon.
const LINGER: Duration = Duration::from_millis(500);
/// A parked run is due this long before its timer, since a store is looked at only now and then.
const LEAD: Duration = Duration::from_secs(1);
/// A run that its host has held for this long did not cause the crashes that were counted against it.
const CLEARED_AFTER: Duration = Duration::from_secs(60);

/// Why a host has stopped driving a run.
pub(crate) enum Stop {
    Ended(Outcome),
    /// It only waits, and all of it is stored.
    Idle,
    /// The host is stopping.
    HandedOver,
}

impl From<ControlFlow<Stop, Outcome>> for Stop {
    fn from(driven: ControlFlow<Stop, Outcome>) -> Self {
        match driven {
            ControlFlow::Break(stop) => stop,
            ControlFlow::Continue(outcome) => Self::Ended(outcome),
        }
    }
}

/// What a run takes of its host's `concurrency`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ConcurrencySlot {
    Taken,
    /// It waits in memory, and takes a place again when it goes on.
    Free,
    /// It is not counted, whatever it does.
    Exempt,
}

/// Dropping it without a [`release`](Self::release) counts as a crash.
pub(crate) struct HeldRun {
    host: Arc<Host>,
    pub id: String,
    /// It is empty for a run that was not claimed.
    pub queue: String,
    pub hold: Arc<dyn Hold>,
    /// How many claims of it in a row have ended in a crash.
    pub crashes: u32,
    last_panic: Option<String>,
    place: ConcurrencySlot,
    since: Instant,
    /// How many commits it had made when last looked at, and until when the last one keeps it in memory.
    linger: (u64, Instant),
    release_watch: Option<Arc<()>>,
}

impl HeldRun {
    pub(super) fn claimed(host: &Arc<Host>, claim: Claim) -> Self {
        let mut run = Self::new(host, claim.run, claim.hold);
        run.queue = claim.queue;
        run.crashes = claim.crashes;
        run.last_panic = claim.reason;
        run.set_place(ConcurrencySlot::Taken);
        run
    }

    /// A run that has been taken by its id, and not from a queue.
    pub fn new(host: &Arc<Host>, id: String, hold: Box<dyn Hold>) -> Self {
        host.load.send_modify(|load| load.held += 1);
        let now = Instant::now();
        Self {
            host: host.clone(),
            id,
            queue: String::new(),
            hold: hold.into(),
            crashes: 0,
            last_panic: None,
            place: ConcurrencySlot::Exempt,
            since: now,
            linger: (0, now),
            release_watch: None,
        }
    }

    /// Gives what can be upgraded for as long as the run is held.
    pub(super) fn watch_for_release(&mut self) -> Weak<()> {
        Arc::downgrade(self.release_watch.get_or_insert_default())
    }

    fn set_place(&mut self, place: ConcurrencySlot) {
        let was_busy = std::mem::replace(&mut self.place, place) == ConcurrencySlot::Taken;
        match (was_busy, place == ConcurrencySlot::Taken) {
            (false, true) => self.host.load.send_modify(|load| load.busy += 1),
            (true, false) => self.host.load.send_modify(|load| load.busy -= 1),
            _ => {}
        }
    }

    /// Stops counting it against the host's `concurrency`.
    pub fn exempt(&mut self) {
        self.set_place(ConcurrencySlot::Exempt);
    }

    /// Why it must not be run as it stands, if it has crashed too often.
    pub fn too_many_crashes(&self) -> Option<String> {
        let last = match &self.last_panic {
            Some(panic) => format!("the last panic: {panic}"),
            None => "its process died".to_owned(),
        };
        (self.crashes >= self.host.limits.max_crashes)
            .then(|| format!("it crashed {} times in a row; {last}", self.crashes))
    }

    pub async fn attach(&mut self, run: &HostedRun) -> Result<(), StoreError> {
        run.attach(self.host.store.clone(), self.id.clone(), self.hold.clone()).await
    }

    /// Ticks `run`, which must be attached. Unless it `may_park`, it is never [`Stop::Idle`].
    pub async fn drive(
        &mut self,
        run: &HostedRun,
        drive: &mut Drive,
        may_park: bool,
    ) -> Result<Stop, RunError> {
        if may_park {
            run.link().shared().journal.set_evictable();
        }
        let host = self.host.clone();
        let drained = async {
            host.stopping().await;
            let shared = run.link().shared();
            first(shared.journal.drain(&shared.waker), sleep(host.limits.grace)).await;
            Ok(ControlFlow::Break(Stop::HandedOver))
        };
        let driven =
            run.drive(drive, |runner, drive, nap| self.after_advance(runner, drive, nap, may_park));
        first(driven, drained).await.map(Stop::from)
    }

    /// Stops the drive, or says how long it may rest.
    fn after_advance(
        &mut self,
        runner: &mut dyn AnyRunner,
        drive: &Drive,
        mut nap: Option<Duration>,
        may_park: bool,
    ) -> ControlFlow<Stop, Option<Duration>> {
        let (now, is_stopping) = (Instant::now(), self.host.is_stopping());
        let mut wake_at = |time: Instant| nap = nap.into_iter().chain([time - now]).min();
        if may_park && runner.note_waiting(drive) {
            return ControlFlow::Continue(Some(Duration::ZERO));
        }
        if self.crashes > 0 {
            if now >= self.since + CLEARED_AFTER {
                self.crashes = 0;
                runner.force_step();
            }
            wake_at(self.since + CLEARED_AFTER);
        }
        if runner.commits() != self.linger.0 {
            self.linger = (runner.commits(), now + LINGER);
        }
        let activity = runner.activity(drive);
        if self.place != ConcurrencySlot::Exempt {
            self.set_place(if activity == Activity::Busy {
                ConcurrencySlot::Taken
            } else {
                ConcurrencySlot::Free
            });
        }
        if activity == Activity::Waits && may_park {
            if now >= self.linger.1 || is_stopping {
                return ControlFlow::Break(Stop::Idle);
            }
            wake_at(self.linger.1);
        } else if activity != Activity::Busy && is_stopping && runner.is_paused() {
            // Its effects are not polled, so there is nothing to wait for.
            return ControlFlow::Break(Stop::HandedOver);
        }
        ControlFlow::Continue(nap)
    }

    /// How to release a run that is [`Stop::Idle`].
    pub fn parking(&self, run: &HostedRun) -> Release {
        let timer = run.with(|runner| runner.next_timer());
        if let Some(timer) = timer {
            self.wake_after(run, timer);
        }
        Release::Wait(timer.map(|timer| timer.saturating_sub(LEAD)))
    }

    /// Makes the run due after `time`, if it follows a clock of the user's. Its store knows only the real time.
    pub(super) fn wake_after(&self, run: &HostedRun, time: Duration) {
        if let mut clock @ Time::Host(_) = run.with(|runner| runner.time()) {
            let due = clock.now().saturating_add(time);
            self.host.alarms.set(&self.id, clock.moment(due));
        }
    }

    /// How to release a run that has stopped with `error`.
    pub fn release_after(&self, error: RunError) -> Release {
        match error {
            RunError::Store(error) if error.may_pass() => Release::Wait(Some(PAUSE)),
            RunError::Store(error) => Release::SetAside(error.to_string()),
            panic => Release::Crashed {
                reason: panic.to_string(),
                after: Backoff::doubling(Duration::from_millis(100))
                    .after(u64::from(self.crashes) + 1),
            },
        }
    }

    /// Gives the run back to its store. If that fails, the run's next owner finds it as after a crash.
    pub async fn release(self, how: Release) {
        if let Release::SetAside(reason) = &how {
            tracing::error!(run = self.id, reason, "a run is set aside");
        }
        if let Err(error) = self.hold.release(how).await {
            tracing::warn!(run = self.id, %error, "a run is left to its next owner");
        }
    }
}

impl Drop for HeldRun {
    fn drop(&mut self) {
        self.release_watch = None;
        self.exempt();
        self.host.load.send_modify(|load| load.held -= 1);
    }
}
