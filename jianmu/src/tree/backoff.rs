//! The pauses between the rounds of a loop.

use std::time::Duration;

/// How long a loop pauses between rounds. A plain [`Duration`] means [`Backoff::doubling`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    /// The same pause every time.
    pub fn fixed(pause: Duration) -> Self {
        Self { first: pause, longest: pause }
    }

    /// Starts at `first` and doubles, up to a minute, or `first` if that is longer.
    pub fn doubling(first: Duration) -> Self {
        Self { first, longest: first.max(Duration::from_secs(60)) }
    }

    /// Sets the longest pause.
    #[must_use]
    pub fn up_to(mut self, longest: Duration) -> Self {
        self.longest = longest;
        self
    }

    /// The pause after `rounds` rounds, counting from 1.
    pub(crate) fn after(&self, rounds: u64) -> Duration {
        let doublings = rounds.saturating_sub(1).min(31);
        self.first.saturating_mul(1 << doublings).min(self.longest)
    }
}

impl From<Duration> for Backoff {
    fn from(first: Duration) -> Self {
        Self::doubling(first)
    }
}
