//! Where timers get the time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use super::simulation::wall_time;

/// A source of time for `timeout`, `wait` and back-off. See [`Runner::clock`](crate::Runner::clock).
pub trait Clock: Send + Sync + 'static {
    /// The time since some fixed moment. It never goes back.
    fn now(&self) -> Duration;

    /// The wall-clock time. A stored run uses it to count the time that has passed while no process ran it.
    fn wall(&self) -> SystemTime {
        wall_time()
    }
}

/// A clock that moves only when the host calls [`advance`](Self::advance), for games and tests. Clones share
/// one time. Its wall time starts at 1970.
#[derive(Clone, Debug, Default)]
pub struct ManualClock {
    nanos: Arc<AtomicU64>,
}

impl ManualClock {
    /// A clock that stands at zero.
    pub fn new() -> Self {
        Self::default()
    }

    /// Moves the time forward. It stops at about 584 years.
    pub fn advance(&self, by: Duration) {
        let by = u64::try_from(by.as_nanos()).unwrap_or(u64::MAX);
        let add = |now: u64| Some(now.saturating_add(by));
        let _ = self.nanos.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Duration {
        Duration::from_nanos(self.nanos.load(Ordering::Relaxed))
    }

    fn wall(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + self.now()
    }
}

/// The clock of one runner.
#[derive(Clone, Default)]
pub(crate) enum Time {
    /// No timer has read the clock yet. The first reading starts it.
    #[default]
    Unread,
    /// Tokio's clock, counted from the first reading. It needs no runtime, and tests can pause it.
    Since(tokio::time::Instant),
    /// The host's clock. The extra box makes the pointer one word, which keeps a runner small.
    Host(Arc<Box<dyn Clock>>),
}

/// A moment on a runner's clock. It carries the clock, so any thread can tell whether it has passed.
#[derive(Clone)]
pub(crate) struct Moment(Time, Duration);

impl Moment {
    pub fn has_passed(&self) -> bool {
        self.0.clone().now() >= self.1
    }

    /// Whether this moment comes first. Each nested tree has a clock of its own, so this compares the times
    /// that are left.
    pub fn is_before(&self, other: &Self) -> bool {
        let left = |Self(time, moment): &Self| moment.saturating_sub(time.clone().now());
        left(self) < left(other)
    }
}

impl Time {
    pub fn moment(&self, time: Duration) -> Moment {
        Moment(self.clone(), time)
    }

    pub fn wall(&self) -> SystemTime {
        if let Self::Host(clock) = self { clock.wall() } else { wall_time() }
    }

    pub fn now(&mut self) -> Duration {
        match self {
            Self::Unread => {
                *self = Self::Since(tokio::time::Instant::now());
                Duration::ZERO
            }
            Self::Since(origin) => origin.elapsed(),
            Self::Host(clock) => clock.now(),
        }
    }
}

pub(crate) fn unix_millis(time: SystemTime) -> u64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since.as_millis().try_into().unwrap_or(u64::MAX)
}

pub(crate) fn from_unix_millis(millis: u64) -> SystemTime {
    let time = SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis));
    time.unwrap_or(SystemTime::UNIX_EPOCH)
}
