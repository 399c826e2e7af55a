//! A moment that a node waits for, and the time that is left of a timeout.

use std::time::Duration;

use super::Tick;
use super::progress::Progress;
use crate::core::clock::unix_millis;
use crate::core::outline::NodeId;

/// A timer on the runner's clock.
#[derive(Debug, Default)]
pub(crate) struct Timer {
    due: Option<Duration>,
    /// As it is stored: when it is due, in milliseconds since 1970, and how many were left then.
    /// Worked out once, so that waiting changes nothing.
    stored: Option<(u64, u64)>,
}

fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}

impl Timer {
    pub fn is_set(&self) -> bool {
        self.due.is_some()
    }

    pub fn set(&mut self, length: Duration, tick: &mut Tick<'_>) {
        *self = Self { due: Some(tick.now().saturating_add(length)), stored: None };
    }

    pub fn clear(&mut self) {
        self.due = None;
    }

    /// Whether time is left; if so, the runner wakes when it is up.
    pub fn is_pending(&self, tick: &mut Tick<'_>) -> bool {
        self.pending(tick).inspect(|due| tick.wake_at(*due)).is_some()
    }

    /// When it is due, if that is still to come.
    pub fn pending(&self, tick: &mut Tick<'_>) -> Option<Duration> {
        self.due.filter(|due| tick.now() < *due)
    }

    /// Keeps the moment on the wall clock, so that downtime counts.
    pub fn persist_moment(&mut self, id: &NodeId, progress: &mut Progress<'_>) {
        let (now, wall) = progress.now;
        let left = self.due.map(|due| due.saturating_sub(now));
        self.stored = left
            .map(|left| self.stored.unwrap_or((millis(wall.saturating_add(left)), millis(left))));
        progress.field(id, "until", &mut self.stored);
        if progress.is_restoring() {
            // A wall clock that was put back does not lengthen the wait.
            let left = |(until, most): (u64, u64)| {
                Duration::from_millis(until).saturating_sub(wall).min(Duration::from_millis(most))
            };
            self.due = self.stored.map(|stored| now.saturating_add(left(stored)));
        }
    }

    /// When it is due, in milliseconds since 1970.
    pub fn wall_moment(&mut self, tick: &mut Tick<'_>) -> Option<u64> {
        if self.stored.is_none() {
            let left = self.due?.saturating_sub(tick.now());
            let wall = Duration::from_millis(unix_millis(tick.run.time.wall()));
            self.stored = Some((millis(wall.saturating_add(left)), millis(left)));
        }
        self.stored.map(|(until, _)| until)
    }
}

/// The time that is left of a timeout. It stands still while the work under it cannot act.
#[derive(Debug, Default)]
pub(crate) enum Countdown {
    #[default]
    Idle,
    /// It runs out at `due`, on a clock that stops while the run is paused.
    Running {
        due: Duration,
        is_overtime: bool,
    },
    Stopped {
        left: Duration,
    },
}

/// What has become of a [`Countdown`].
pub(crate) enum Remaining {
    Time(Duration),
    /// It stands still.
    Unlimited,
    None,
}

impl Countdown {
    /// Starts it with `limit`, or lets it go on. Call it before the work is polled.
    pub fn run(&mut self, limit: Duration, now: Duration) {
        let left = match *self {
            Self::Idle => limit,
            Self::Stopped { left } => left,
            Self::Running { .. } => return,
        };
        *self = Self::Running { due: now.saturating_add(left), is_overtime: left.is_zero() };
    }

    /// Stops it if the work `is_held`. Work that is held just as the time runs out gets to the end of that
    /// wait, since it may only have its result to store.
    pub fn check(&mut self, is_held: bool, now: Duration) -> Remaining {
        let Self::Running { due, is_overtime } = *self else { return Remaining::Unlimited };
        let left = due.saturating_sub(now);
        if is_held && !is_overtime {
            *self = Self::Stopped { left };
            Remaining::Unlimited
        } else if left.is_zero() {
            Remaining::None
        } else {
            Remaining::Time(left)
        }
    }

    /// Keeps the time that is left, so that downtime is free.
    pub fn persist(&mut self, id: &NodeId, progress: &mut Progress<'_>) {
        let now = progress.now.0.saturating_sub(progress.run.paused_time());
        let (mut left, mut is_stopped) = match *self {
            Self::Idle => (None, false),
            Self::Running { due, .. } => (Some(millis(due.saturating_sub(now))), false),
            Self::Stopped { left } => (Some(millis(left)), true),
        };
        progress.ticking_field(id, "left", &mut left);
        progress.ticking_field(id, "is_stopped", &mut is_stopped);
        if progress.is_restoring() {
            let parked = if is_stopped { Duration::ZERO } else { progress.parked };
            *self = left.map(Duration::from_millis).map_or(Self::Idle, |left| {
                // An answer that the store has accepted is acted on, however late an owner finds it.
                let is_overdue = progress.has_answers && parked >= left;
                Self::Stopped { left: if is_overdue { left } else { left.saturating_sub(parked) } }
            });
        }
    }
}
