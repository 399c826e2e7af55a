//! How futures and handles wake a sleeping runner.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use super::lock;

/// The waker that every future of a run is polled with, whichever task is driving the run.
#[derive(Debug, Default)]
pub(crate) struct Signal {
    raised: AtomicBool,
    driver: Mutex<Option<Waker>>,
}

impl Signal {
    /// Lowers the signal. Call it before a tick, so that a wake during the tick is kept.
    pub fn lower(&self) {
        self.raised.swap(false, Ordering::AcqRel);
    }

    /// Whether the signal is raised; if not, `driver` is woken when it is.
    pub fn poll(&self, driver: &Waker) -> bool {
        match &mut *lock(&self.driver) {
            Some(known) => known.clone_from(driver),
            unknown => *unknown = Some(driver.clone()),
        }
        self.is_raised()
    }

    pub fn is_raised(&self) -> bool {
        self.raised.load(Ordering::Acquire)
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.raised.swap(true, Ordering::AcqRel) {
            let driver = lock(&self.driver).take();
            if let Some(driver) = driver {
                driver.wake();
            }
        }
    }
}
