//! A moment that a node waits for.

use std::time::Duration;

use super::tick::Tick;

/// A timer on the runner's clock.
#[derive(Debug, Default)]
pub(crate) struct Timer {
    due: Option<Duration>,
}

impl Timer {
    pub fn is_set(&self) -> bool {
        self.due.is_some()
    }

    pub fn set(&mut self, length: Duration, tick: &mut Tick<'_>) {
        self.due = Some(tick.now().saturating_add(length));
    }

    pub fn clear(&mut self) {
        self.due = None;
    }

    /// Whether time is left; if so, the runner wakes when it is up.
    pub fn is_pending(&self, tick: &mut Tick<'_>) -> bool {
        let pending = self.due.filter(|due| tick.now() < *due);
        pending.inspect(|due| tick.wake_at(*due)).is_some()
    }
}
