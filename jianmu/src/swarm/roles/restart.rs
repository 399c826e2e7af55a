//! When agents are restarted.

use std::time::Duration;

use crate::tree::Backoff;

/// The rule for when an agent whose run has ended runs again. The agent keeps its state and its mail.
///
/// A restart after a failure is another attempt at the same work, so an effect that has succeeded is not
/// repeated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Restart {
    pub(in crate::swarm) after_failure: bool,
    pub(in crate::swarm) after_success: bool,
    pub(in crate::swarm) max: u32,
    pub(in crate::swarm) backoff: Backoff,
}

impl Restart {
    /// Restarts after a failure or a panic, at most 3 times. The pause is 0.2 s at first, and doubles each
    /// time. This is the default.
    pub fn on_failure() -> Self {
        Self {
            after_failure: true,
            after_success: false,
            max: 3,
            backoff: Duration::from_millis(200).into(),
        }
    }

    /// Like [`on_failure`](Self::on_failure), but also restarts after a success.
    pub fn always() -> Self {
        Self { after_success: true, ..Self::on_failure() }
    }

    /// Never restarts.
    pub fn never() -> Self {
        Self { after_failure: false, ..Self::on_failure() }
    }

    /// Sets how often one agent may be restarted in its life. A failure while the agent handles mail does not
    /// count: it counts towards [`max_deliveries`](crate::swarm::SwarmBuilder::max_deliveries) instead.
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
