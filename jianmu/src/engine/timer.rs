//! A moment that a node waits for.

use std::time::Duration;

use super::durable::progress::Progress;
use super::outline::NodeId;
use super::tick::Tick;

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

    /// The same for a limit on other work, which is no reason to keep a run from suspending.
    pub fn has_time_left(&self, tick: &mut Tick<'_>) -> bool {
        self.pending(tick).inspect(|due| tick.set_alarm(*due)).is_some()
    }

    fn pending(&self, tick: &mut Tick<'_>) -> Option<Duration> {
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

    /// Keeps the time that is left, so that downtime is free.
    pub fn persist_time_left(&mut self, id: &NodeId, progress: &mut Progress<'_>) {
        let (now, _) = progress.now;
        let mut left = self.due.map(|due| millis(due.saturating_sub(now)));
        progress.ticking_field(id, "left", &mut left);
        if progress.is_restoring() {
            let left = left.map(|left| Duration::from_millis(left).saturating_sub(progress.parked));
            self.due = left.map(|left| now.saturating_add(left));
        }
    }
}
