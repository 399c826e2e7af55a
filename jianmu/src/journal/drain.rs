//! Bringing a run to a point where it can be dropped with no effect left in doubt.

use std::sync::atomic::Ordering;
use std::task::Waker;

use super::Journal;

impl Journal {
    /// Lets no more effects begin, and waits until those under way have ended and all is stored. The run
    /// must be driven meanwhile.
    pub async fn drain(&self, runner: &Waker) {
        self.is_draining.store(true, Ordering::Release);
        self.until(|table, _| table.claims.are_finished().then_some(())).await;
        let flush = self.flush(true);
        runner.wake_by_ref();
        self.until_stored(flush).await;
    }

    pub(super) fn is_draining(&self) -> bool {
        self.is_draining.load(Ordering::Acquire)
    }
}
