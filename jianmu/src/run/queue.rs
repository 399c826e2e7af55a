//! What passes between a store and whoever takes runs from its queues.

use std::fmt;
use std::time::Duration;

use super::store::Hold;

/// A run that has been taken from a queue. See [`Store::claim`](super::store::Store::claim).
#[non_exhaustive]
pub struct Claim {
    /// Its id.
    pub run: String,
    /// Its queue.
    pub queue: String,
    /// How many claims of it in a row have ended without a clean [`Release`]. If the last one had committed a
    /// step, that is 1.
    pub crashes: u32,
    /// The reason of the last [`Release::Crashed`] among those.
    pub reason: Option<String>,
    /// The hold on it.
    pub hold: Box<dyn Hold>,
}

impl Claim {
    /// A claim as a store gives it.
    pub fn new(
        run: String,
        queue: String,
        crashes: u32,
        reason: Option<String>,
        hold: Box<dyn Hold>,
    ) -> Self {
        Self { run, queue, crashes, reason, hold }
    }
}

impl fmt::Debug for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim")
            .field("run", &self.run)
            .field("crashes", &self.crashes)
            .finish_non_exhaustive()
    }
}

/// What becomes of a queued run when its hold is given up.
///
/// A claim whose hold is only dropped, or whose owner dies, counts as a crash, and the run is due at once.
///
/// A store must handle every variant, so none will be added.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Release {
    /// It is due after this long, if at all, or when a request gets an answer; at once, if one has since the
    /// claim.
    Wait(Option<Duration>),
    /// It counts as a crash, and is due after this long.
    Crashed {
        /// What happened.
        reason: String,
        /// The pause.
        after: Duration,
    },
    /// It is not claimed until it is enqueued again. This is the reason.
    SetAside(String),
    /// It leaves its queue.
    Done,
}
