//! Bringing a run to a point where it can be dropped with no effect left in doubt.

use std::sync::atomic::Ordering;
use std::task::Waker;

use super::record::{Key, Stage};
use super::{Book, Journal};

impl Journal {
    /// Lets no more effects begin, and waits until those under way have ended and all is stored. The run
    /// must be driven meanwhile.
    pub async fn drain(&self, runner: &Waker) {
        self.is_draining.store(true, Ordering::Release);
        let is_quiet = |book: &mut Book| {
            let mut records = book.records.values();
            !records.any(|record| {
                record.is_live && record.must_finish && !matches!(record.stage, Stage::Parked)
            })
        };
        self.until(|book| is_quiet(book).then_some(())).await;
        let flush = self.flush(true);
        runner.wake_by_ref();
        self.until(|book| (book.stored >= flush).then_some(())).await;
    }

    /// Whether the effect at `key` is to be left for the run's next owner. One inside an effect that must
    /// finish is not.
    pub(super) fn is_held_back(&self, key: &Key) -> bool {
        let is_needed = |(end, _)| {
            let outer = Key { entry: key.entry, name: key.name[..end].to_owned() };
            self.book().records.get(&outer).is_some_and(|record| record.must_finish)
        };
        self.is_draining.load(Ordering::Acquire) && !key.name.match_indices('/').any(is_needed)
    }
}
