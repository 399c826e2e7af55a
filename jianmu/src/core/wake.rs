//! How futures and handles wake a sleeping runner.

use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use super::lock;

/// Only items of a `for_each` have been woken, so the tick may skip the other items.
const NARROW: u8 = 1;
/// Something else has been woken.
const BROAD: u8 = 2;

/// The waker that every future of a run is polled with, whichever task is driving the run.
#[derive(Debug, Default)]
pub(crate) struct WakeFlag {
    raised: AtomicU8,
    driver: Mutex<Option<Waker>>,
}

impl WakeFlag {
    /// Lowers the flag, and gives whether only narrow wakers had raised it. Call it before a tick, so that a
    /// wake during the tick is not lost.
    pub fn lower(&self) -> bool {
        self.raised.swap(0, Ordering::AcqRel) == NARROW
    }

    /// Whether the flag is raised. If it is not, `driver` is woken when it is.
    pub fn poll(&self, driver: &Waker) -> bool {
        if self.is_raised() {
            return true;
        }
        match &mut *lock(&self.driver) {
            Some(known) => known.clone_from(driver),
            unknown => *unknown = Some(driver.clone()),
        }
        // The flag may have been raised before the waker was in place.
        self.is_raised()
    }

    pub fn is_raised(&self) -> bool {
        self.raised.load(Ordering::Acquire) != 0
    }

    pub fn narrow_waker(self: &Arc<Self>) -> Waker {
        Arc::new(Narrow(self.clone())).into()
    }

    fn raise(&self, how: u8) {
        if self.raised.fetch_or(how, Ordering::AcqRel) == 0 {
            let driver = lock(&self.driver).take();
            if let Some(driver) = driver {
                driver.wake();
            }
        }
    }
}

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.raise(BROAD);
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.raise(BROAD);
    }
}

struct Narrow(Arc<WakeFlag>);

impl Wake for Narrow {
    fn wake(self: Arc<Self>) {
        self.0.raise(NARROW);
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.raise(NARROW);
    }
}
