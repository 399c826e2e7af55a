//! When agents are restarted.

use std::time::Duration;

use crate::tree::Backoff;

/// When an agent whose run has ended runs again, with its state and its mail kept.
///
/// After a failure, that is another attempt at the same work: an effect that has succeeded is not repeated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Restart {
    pub(in crate::swarm) after_failure: bool,
    pub(in crate::swarm) after_success: bool,
    pub(in crate::swarm) max: u32,
    pub(in crate::swarm) backoff: Backoff,
}

impl Restart {
    /// After a failure or a panic, 3 times at most, after 0.2 s and then twice as long each time. This is
    /// the default.
    pub fn on_failure() -> Self {
        Self {
            after_failure: true,
            after_success: false,
            max: 3,
            backoff: Duration::from_millis(200).into(),
        }
    }

    /// Also after a success.
    pub fn always() -> Self {
        Self { after_success: true, ..Self::on_failure() }
    }

    /// Not at all.
    pub fn never() -> Self {
        Self { after_failure: false, ..Self::on_failure() }
    }

    /// Sets how often in its life. A failure with mail in hand counts against that mail instead.
    pub fn max(self, restarts: u32) -> Self {
        Self { max: restarts, ..self }
    }

    /// Sets the pause before a restart.
    pub fn backoff(self, backoff: impl Into<Backoff>) -> Self {
        Self { backoff: backoff.into(), ..self }
    }
}

impl Default for Restart {
    fn default() -> Self {
        Self::on_failure()
    }
}
